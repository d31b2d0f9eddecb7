"""Generating text, with hooks and a cache at every step."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch

from . import _native
from ._inputs import native_texts
from ._job import loaded, native_model, native_options, run
from ._values import Columns, FilePath, Names, Texts, listed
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
    """What a hook with a parameter `hook` is given during generation.

    Attributes:
        step: 0 while the prompts are read, and then the number of the new token that is being read.
        positions: `[input, position]`, each token's place in its own text, from 0. It is -1 at padding, and
            in a text that has ended.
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
    """The result of `generate`. Its lists have an entry for each sample of each prompt.

    Attributes:
        cache: The sites of `names_filter` at every token that was read, or `None`. The last new token is
            never read.
        positions: For that cache, `[input, position]`, as in `StepPoint`.
    """

    cache: Cache | None = None
    positions: torch.Tensor | None = None

    @property
    def texts(self) -> list[str]:
        """The new texts, without their prompts."""
        return [row["text"] for row in self.data["results"]]

    @property
    def ids(self) -> list[list[int]]:
        """The new tokens, with any end token."""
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
    ablate: Names | None = None,
    steer: Mapping[str, float] | Names | None = None,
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
    """Continues texts, or answers conversations. It is greedy unless asked to sample.

    Args:
        model: A `TextModel`, or a name for `load`.
        texts: A text or a conversation, a list of them, the `Path` of a file, `Tokens`, or a tensor of ids.
        tokens: The most new tokens for each text; by default, 50.
        ablate: Units to set to zero, such as `"L9H9"`. Each row then also has the `unchanged` text.
        steer: Units and their scales, such as `{"L11N2627": 5}`. A scale is added to a neuron's activation.
            A head or a block has its output multiplied by 1 plus the scale.
        temperature: 0 is greedy; by default 0, or 1 with `top_k`, `top_p` or `samples`.
        top_k: Sample only from this many of the likeliest tokens.
        top_p: Sample only from the likeliest tokens that together have this probability.
        samples: The texts to sample for each prompt.
        seed: The seed of sampling; by default, 1.
        stop: Texts at which a text ends.
        ignore_eos: Whether to go on past the model's end-of-text token.
        chat: Whether each text is a user's message, for the chat template.
        system: A system message before each prompt; it implies `chat`.
        batch: The texts that are generated together; by default, 16. Hooks and caches take all at once.
        columns: What a file or a table calls its columns.
        fwd_hooks: As in `run_with_hooks`, but without gradients. At each step a hook sees only the new
            positions; a `StepPoint` says which.
        names_filter: The sites to keep in the result's `cache`.
        stream: Called with a text's index and each new piece of that text.
    """
    opened = loaded(model)
    cached = [] if names_filter is None else sites_named(opened._find, names_filter)
    visitor = StepVisitor(opened._find, fwd_hooks, cached)
    if isinstance(steer, Mapping):
        steer = [f"{unit}={float(scale)}" for unit, scale in steer.items()]
    if stream is not None and not callable(stream):
        raise UsageError("stream must be a function, such as lambda index, text: print(text, end='')")
    lists: dict[str, Iterable[str] | None] = {"ablate": ablate, "steer": steer, "stop": stop}
    options = {name: listed(value) or None for name, value in lists.items() if value is not None}
    numbers = {"tokens": tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    numbers |= {"samples": samples, "seed": seed, "batch": batch}
    given = None if isinstance(texts, Tokens | torch.Tensor) else native_texts(texts, columns)
    ids = id_rows(texts) if isinstance(texts, Tokens | torch.Tensor) else []
    result = run(
        _native.generate,
        native_model(opened),
        given,
        ids,
        native_options(options | numbers | {"ignore_eos": ignore_eos, "chat": chat, "system": system}, lists),
        (_packed.setdefault(opened, _native.PackedCopy()), visitor if visitor.names else None, stream),
        shows_progress=stream is None,
    )
    generated = Generated(result._outcome)
    if cached and visitor.positions:
        generated.cache, generated.positions = visitor.joined(), torch.cat(visitor.positions, 1)
    return generated
