"""Models that take text as input."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch

from . import _native
from ._batches import CPU_TOKENS, Inputs
from ._units import SitesAndUnits
from ._values import Names, Numbers, listed, strings
from .errors import UsageError, warn
from .hooks import Visitor
from .model import Model

if TYPE_CHECKING:
    from .generation import Generated

#: What a `transformers` tokenizer or collator returns that has no part in the logits.
UNUSED_KEYS = {"labels", "length", "offset_mapping", "overflow_to_sample_mapping", "special_tokens_mask"}
#: What the model reads for each token, in the order that the native module takes.
TOKEN_KEYS = ["input_ids", "token_type_ids", "position_ids"]


@dataclass(frozen=True)
class Tokens:
    """Tokenised texts as one padded batch.

    Attributes:
        ids: The token ids, with shape `[input, position]`. Padding has the id 0.
        mask: The attention mask, with the same shape. It is true at real tokens.
        types: The segment ids, with the same shape. They are 1 in a second sentence.
        strings: The tokens of each text as readable strings, without padding.
    """

    ids: torch.Tensor
    mask: torch.Tensor
    types: torch.Tensor
    strings: list[list[str]]


class TextModel(Model):
    """A pretrained model, or a snapshot of a run on text, together with its tokenizer.

    The inputs are texts, `Tokens`, the output of a `transformers` tokenizer, or a tensor of ids without
    padding. `position_ids` and `token_type_ids` work as in `transformers`. A start token is added only if the
    tokenizer adds it or you pass `start_token=True` to `load`.

    Hooks and caches take a unit wherever they take a site: a head such as `L9H9`, a neuron such as `L11N7`,
    the path of a saved direction, or a dictionary's folder for all of its features. `DIR:123` is one feature,
    and `DIR:remainder` is what the features leave unexplained.

    The logits have the shape `[input, position, class]`, or `[input, class]` for a sequence classifier. A
    model without an output head returns an empty tensor.

    Attributes:
        output: What the logits predict, such as `next token`. It is `None` if the model has no output head.
        snapshot: The snapshot's label, such as `after-1`. It is `None` if the model is not from a run.
        step: The snapshot's training step, or `None`.
    """

    def __init__(self, native: _native.TextModel, name: str) -> None:
        super().__init__(native, name)
        self._native, self.output = native, native.output()
        self._find: SitesAndUnits = SitesAndUnits(native, self._find)
        of_run = native.snapshot()
        self.snapshot: str | None = of_run[1] if of_run else None
        self.step: int | None = of_run[2] if of_run else None

    def tokenize(
        self, texts: Names, pair: Names | None = None, *, padding_side: Literal["left", "right"] | None = None
    ) -> Tokens:
        """Tokenises texts without truncating them. `pair` gives a second sentence for each text.

        By default, a decoder's texts are padded on the left, so position -1 is the last token of every text.
        An encoder's texts are padded on the right, so position 0 is the first token of every text.
        """
        padding_side = padding_side or ("left" if self._native.is_causal() else "right")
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

    def generate(self, texts: Any, **keywords: Any) -> "Generated":
        """Generates text or chat replies. It accepts the same keywords as `lego_interp.generate`."""
        from .generation import generate

        return generate(self, texts, **keywords)

    def token_id(self, text: str) -> int:
        """Returns the id of a string that is exactly one token. Spaces count, as in GPT-2's `" Paris"`."""
        ids = self._native.ids_of(text)
        if len(ids) != 1:
            raise UsageError(
                f"{text!r} is {len(ids)} tokens, {self._native.texts_of(ids)}; choose one of them"
            )
        return ids[0]

    def class_names(self, ids: Numbers) -> list[str]:
        """Returns the name of each logit index: a classifier's label, or else the token as a string."""
        return self._native.class_names(listed(ids))

    def _tensors(self, inputs: Any) -> dict[str, torch.Tensor]:
        """Any input under the keys of `transformers`."""
        if isinstance(inputs, torch.Tensor):
            inputs = {"input_ids": inputs}
        if not isinstance(inputs, Mapping):
            tokens = inputs if isinstance(inputs, Tokens) else self.tokenize(inputs)
            # GPT-2 adds an embedding even for a type of 0, but only if types are given.
            types = tokens.types if tokens.types.any() else None
            inputs = {"input_ids": tokens.ids, "attention_mask": tokens.mask, "token_type_ids": types}
        given = {key: value for key, value in inputs.items() if value is not None and key not in UNUSED_KEYS}
        if "input_ids" not in given or given.keys() - {*TOKEN_KEYS, "attention_mask"}:
            raise UsageError(
                f"the input has {', '.join(given) or 'no key'}; give input_ids, and nothing else but "
                "attention_mask, token_type_ids and position_ids"
            )
        tensors = {key: torch.atleast_2d(torch.as_tensor(value)).cpu() for key, value in given.items()}
        if len(tensors.get("position_ids", [])) == 1:
            tensors["position_ids"] = tensors["position_ids"].expand(len(tensors["input_ids"]), -1)
        if (
            "position_ids" in given
            and "attention_mask" not in given
            and (tensors["position_ids"].diff() != 1).any()
        ):
            raise UsageError(
                "position_ids jump, which without an attention_mask may mean several texts packed into one "
                "row; give each text a row of its own, or add an attention_mask if the row is one text"
            )
        return tensors

    def _inputs(self, inputs: Any) -> Inputs:
        tensors = self._tensors(inputs)
        ids = tensors["input_ids"]
        mask = tensors.pop("attention_mask", torch.ones_like(ids)).bool()
        is_faulty = any(
            tensor.is_floating_point() or tensor.shape != mask.shape for tensor in tensors.values()
        )
        if is_faulty or ids.dim() != 2 or not ids.numel():
            raise UsageError(
                "ids, mask, types and positions must be whole numbers of one shape, [input, position]"
            )
        at_start = torch.arange(ids.shape[1], device="cpu") < mask.sum(1, keepdim=True)
        pads_left = not mask.equal(at_start)
        if not mask.all(1).any() or (pads_left and not mask.equal(at_start.flip(1))):
            raise UsageError(
                "the padding must be on one side, and only up to the longest input; tokenise with "
                "padding=True"
            )

        def rows(chosen: slice = slice(None)) -> list[tuple[list[int] | None, ...]]:
            return [
                tuple(tensors[key][row, mask[row]].tolist() if key in tensors else None for key in TOKEN_KEYS)
                for row in range(len(mask))[chosen]
            ]

        def run(chosen: slice, visitor: Visitor, with_logits: bool) -> torch.Tensor | None:
            return self._native.forward(rows(chosen), pads_left, visitor.names, visitor, with_logits)

        find = partial(self._find, rows=rows)
        batch_tokens = self._native.batch_tokens(CPU_TOKENS, mask.shape[1])
        return Inputs(mask.sum(1).tolist(), pads_left, self._native.on_gpu(), run, find, batch_tokens)
