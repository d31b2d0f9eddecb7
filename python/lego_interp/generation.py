"""Generating text, with hooks and a cache at every step."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from . import _native
from ._inputs import native_texts
from ._job import loaded, native_model, native_options, run
from ._values import Columns, FilePath, Names, Paths, Texts, listed
from .cache import Cache
from .errors import UsageError
from .hooks import Hook, HookPoint, Hooks, Visitor, hooked
from .model import Model
from .result import Result
from .sites import FindSites, Site, SiteNames, sites_named
from .text_model import Tokens

#: What the forward pass puts in place of a masked score.
MASKED_SCORE = -1e30
_packed: "weakref.WeakKeyDictionary[Model, _native.PackedCopy]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class StepPoint(HookPoint):
    """The value that a hook receives in its parameter `hook` during generation.

    Attributes:
        step: 0 while the model reads the prompts. After that, the number of the new token that the model is
            reading.
        positions: Each token's position in its own text, counted from 0, with shape `[input, position]`. The
            value is -1 at padding and in a text that has ended.
    """

    step: int
    positions: torch.Tensor


class StepVisitor(Visitor):
    """Runs the hooks at each step, and joins the steps' activations into one cache."""

    def __init__(self, find: FindSites, hooks: Hooks, cached: list[Site]) -> None:
        super().__init__(find, hooks, cached)
        self.positions: list[torch.Tensor] = []
        self._steps: dict[tuple[str, int], list[torch.Tensor]] = {}

    def begin_step(self, positions: torch.Tensor) -> None:
        self.positions.append(positions)

    def run(self, hook: Hook, site: Site, tensor: torch.Tensor) -> torch.Tensor:
        point = StepPoint(site.name, len(self.positions) - 1, self.positions[-1].clone())
        return hooked(hook, site, tensor, point)

    def keep(self, name: str, turn: int, tensor: torch.Tensor) -> torch.Tensor:
        self._steps.setdefault((name, turn), []).append(tensor)
        return tensor

    def joined(self) -> Cache:
        # Turns with no hook between them share their tensors.
        shared: dict[tuple[int, ...], torch.Tensor] = {}
        for (name, turn), steps in self._steps.items():
            key = tuple(map(id, steps))
            if key not in shared:
                shared[key] = join_steps(name, steps)
            self.cache._tensors[name][turn] = shared[key]
        return self.cache


def join_steps(name: str, steps: list[torch.Tensor]) -> torch.Tensor:
    """Positions are the last axis but one. An early step's scores and pattern lack the later keys."""
    unseen = MASKED_SCORE if name.endswith(".scores") else 0.0
    width = steps[-1].shape[-1]
    padded = [torch.nn.functional.pad(step, (0, width - step.shape[-1]), value=unseen) for step in steps]
    return torch.cat(padded, -2)


class Generated(Result):
    """The result of `generate`. Its lists have one entry for each sample of each prompt.

    Attributes:
        cache: The activations of the sites in `names_filter` at every token that the model read, or `None`.
            The model never reads the last new token.
        positions: The position of each cached token, with shape `[input, position]`, as in `StepPoint`.
    """

    cache: Cache | None = None
    positions: torch.Tensor | None = None

    @property
    def texts(self) -> list[str]:
        """The generated texts, without their prompts."""
        return [row["text"] for row in self.data["results"]]

    @property
    def ids(self) -> list[list[int]]:
        """The ids of the generated tokens, including any end-of-text token."""
        return [row["ids"] for row in self.data["results"]]


torch.serialization.add_safe_globals([Generated])


def id_rows(tokens: Tokens | torch.Tensor) -> list[list[int]]:
    if isinstance(tokens, Tokens):
        return [ids[real].tolist() for ids, real in zip(tokens.ids, tokens.mask, strict=True)]
    if tokens.is_floating_point() or tokens.dim() not in (1, 2) or not tokens.numel():
        raise UsageError("ids must be whole numbers, [input, position], with no padding")
    return list(torch.atleast_2d(tokens).tolist())


def generate(
    model: Model | FilePath,
    texts: Texts | Tokens | torch.Tensor,
    *,
    tokens: int | None = None,
    ablate: Paths | None = None,
    steer: Mapping[Any, float] | Names | None = None,
    judge: FilePath | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    samples: int | None = None,
    seed: int | None = None,
    stop: Names | None = None,
    ignore_eos: bool = False,
    chat: bool = False,
    system: str | None = None,
    batch: int | None = None,
    columns: Columns | None = None,
    fwd_hooks: Hooks = (),
    names_filter: SiteNames | None = None,
    stream: Callable[[int, str], object] | None = None,
) -> Generated:
    """Generates text or chat replies. Decoding is greedy unless you pass a sampling argument.

    Args:
        model: A `TextModel`, or a name that `load` accepts.
        texts: The prompts: a text, a conversation, a list of either, the `Path` of a file, `Tokens`, or a
            tensor of ids.
        tokens: The maximum number of new tokens per text. The default is 50.
        ablate: Units to set to zero: heads, neurons or blocks such as `"L9H9"`, saved directions by their
            paths, or a dictionary's `"DIR:123"` and `"DIR:remainder"`. Each row of the result then also has
            the text without the ablation, as `unchanged`.
        steer: Units with their scales, such as `{"L11N2627": 5}`. For a neuron, a direction or a feature, the
            scale is added to the activation. Any other unit's output is multiplied by 1 plus the scale.
        judge: The folder or `hf:NAME` of a classifier that labels each text. The result's table `judgement`
            then has each label's share, the texts' loss under the untouched model, and their repetition.
        temperature: The sampling temperature, where 0 is greedy decoding. The default is 0, or 1 if you give
            `top_k`, `top_p` or `samples`.
        top_k: Sample only from this many of the most likely tokens.
        top_p: Sample only from the most likely tokens whose probabilities add up to this value.
        samples: The number of samples per prompt.
        seed: The seed for sampling. The default is 1.
        stop: Stop a text at the first occurrence of any of these strings.
        ignore_eos: Whether to keep generating after the end-of-text token.
        chat: Whether to wrap each text in the chat template, as a user message.
        system: A system message to put before each prompt. Implies `chat`.
        batch: The number of texts to generate in one batch. The default is 16. With hooks or a cache, all
            texts form one batch.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        fwd_hooks: Hooks, as in `run_with_hooks`, but without gradients. At each step, a hook receives only
            the new positions. Its `StepPoint` says which positions those are.
        names_filter: The sites to keep in the result's `cache`.
        stream: A function that is called with a text's index and each new piece of that text.
    """
    opened = loaded(model)
    cached = [] if names_filter is None else sites_named(opened._find, names_filter)
    visitor = StepVisitor(opened._find, fwd_hooks, cached)
    if isinstance(steer, Mapping):
        steer = [f"{unit}={float(scale)}" for unit, scale in steer.items()]
    if stream is not None and not callable(stream):
        raise UsageError("stream must be a function, such as lambda index, text: print(text, end='')")
    lists: dict[str, object] = {"ablate": ablate, "steer": steer, "stop": stop}
    options = {name: listed(value) or None for name, value in lists.items() if value is not None}
    numbers = {"tokens": tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    numbers |= {"samples": samples, "seed": seed, "batch": batch}
    switches = {"ignore_eos": ignore_eos, "chat": chat, "system": system, "judge": judge}
    given = None if isinstance(texts, Tokens | torch.Tensor) else native_texts(texts, columns)
    ids = id_rows(texts) if isinstance(texts, Tokens | torch.Tensor) else []
    result = run(
        _native.generate,
        native_model(opened),
        given,
        ids,
        native_options(options | numbers | switches, lists),
        (_packed.setdefault(opened, _native.PackedCopy()), visitor if visitor.names else None, stream),
        shows_progress=stream is None,
    )
    generated = Generated(result._outcome)
    if cached and visitor.positions:
        generated.cache, generated.positions = visitor.joined(), torch.cat(visitor.positions, 1)
    return generated
