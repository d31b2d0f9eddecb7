"""Pretrained models, which read text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from . import _native
from ._values import Names, Numbers, listed, strings
from .errors import UsageError, warn
from .hooks import Visitor
from .model import Model

UNEQUAL = (
    "The texts have unequal lengths and are padded on the right, so logits[:, -1] is not every "
    "text's next token. "
    'Pass model.tokenize(texts, padding_side="left"), or "right" to keep this.'
)


@dataclass(frozen=True)
class Tokens:
    """Texts as one padded batch.

    Attributes:
        ids: `[input, position]`; 0 at padding.
        mask: The same shape, true at real tokens.
        types: The same shape, 1 in a second sentence.
        strings: Each text's tokens as readable text, without padding.
    """

    ids: torch.Tensor
    mask: torch.Tensor
    types: torch.Tensor
    strings: list[list[str]]


class TextModel(Model):
    """A pretrained model with its tokenizer.

    It runs on texts, on `Tokens`, on what a `transformers` tokenizer returns, or on a tensor of ids with no
    padding. As in `transformers`, its logits are `[input, position, class]`, and a sequence classifier's
    `[input, class]`. A model without a head gives an empty tensor. No start token is added unless the
    tokenizer or `load` asks for one.

    Attributes:
        output: What its logits are about, such as `next token`; `None` if it has no head.
    """

    def __init__(self, native: _native.TextModel, name: str, source: str) -> None:
        super().__init__(native, name)
        self._native, self._source, self.output = native, source, native.output()

    def tokenize(
        self, texts: Names, pair: Names | None = None, *, padding_side: Literal["left", "right"] = "right"
    ) -> Tokens:
        """Tokenises texts, each with its second sentence if `pair` has those. No text is cut short."""
        if padding_side not in ("left", "right"):
            raise UsageError(f"padding_side is {padding_side!r}; choose left or right")
        rows, warnings = self._native.tokenize(strings(texts), [] if pair is None else strings(pair))
        warn(warnings)

        def padded(lists: list[list[int]]) -> torch.Tensor:
            tensors = [torch.tensor(values, device="cpu") for values in lists]
            return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=padding_side)

        ids, types = ([row[part] for row in rows] for part in (0, 1))
        mask = padded([[1] * len(row) for row in ids]).bool()
        return Tokens(padded(ids), mask, padded(types), [self._native.texts_of(row) for row in ids])

    def token_id(self, text: str) -> int:
        """The id of a text that is one token, exactly as typed: in GPT-2, `" Paris"` with its space."""
        ids = self._native.ids_of(text)
        if len(ids) != 1:
            raise UsageError(
                f"{text!r} is {len(ids)} tokens, {self._native.texts_of(ids)}; choose one of them"
            )
        return ids[0]

    def class_names(self, ids: Numbers) -> list[str]:
        """What some logits stand for: a classifier's labels, or else tokens as readable text."""
        return self._native.class_names(listed(ids))

    def _tokens(self, inputs: Any) -> Tokens:
        if isinstance(inputs, Tokens):
            return inputs
        if isinstance(inputs, torch.Tensor):
            inputs = {"input_ids": inputs}
        if not isinstance(inputs, Mapping):
            tokens = self.tokenize(inputs)
            warn([UNEQUAL] if self.output == "next token" and not tokens.mask.all() else [])
            return tokens
        ids = torch.atleast_2d(torch.as_tensor(inputs["input_ids"]))
        mask, types = (
            torch.atleast_2d(torch.as_tensor(inputs.get(key, torch.full_like(ids, usual))))
            for key, usual in [("attention_mask", 1), ("token_type_ids", 0)]
        )
        return Tokens(ids, mask.bool(), types, [])

    def _forward(self, inputs: Any, visitor: Visitor) -> torch.Tensor:
        tokens = self._tokens(inputs)
        ids, mask, types = (tensor.cpu() for tensor in (tokens.ids, tokens.mask, tokens.types))
        if (
            ids.dim() != 2
            or ids.is_floating_point()
            or not ids.numel()
            or not ids.shape == mask.shape == types.shape
        ):
            raise UsageError("ids, mask and types must be whole numbers of one shape, [input, position]")
        at_start = torch.arange(ids.shape[1], device="cpu") < mask.sum(1, keepdim=True)
        pads_left = not mask.equal(at_start)
        if not mask.all(1).any() or (pads_left and not mask.equal(at_start.flip(1))):
            raise UsageError(
                "the padding must be on one side, and only up to the longest input; tokenise with "
                "padding=True"
            )
        rows = [[ids[row, real].tolist(), types[row, real].tolist()] for row, real in enumerate(mask)]
        logits = self._native.forward(rows, pads_left, visitor.names, visitor)
        return torch.empty(*ids.shape, 0) if logits is None else logits
