"""A continual-learning strategy of your own."""

import dataclasses
import functools
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from . import _native
from .errors import UsageError

Row = tuple[list[list[int]], list[int], list[int], list[int]]


@dataclasses.dataclass(frozen=True)
class Example:
    """One training example, as token ids.

    Attributes:
        tokens: An id for each position. On LEGO a position may have several, whose embeddings are summed.
        readouts: The positions, from 0, at which the model predicts something.
        targets: The token or class that is wanted at each read-out.
        types: Each token's segment; empty if all are in the first.
        experience: The experience that it comes from, from 1; `None` if you made it.
        index: Its place in that experience's training set, from 0.
    """

    tokens: Sequence[int] | Sequence[Sequence[int]]
    readouts: Sequence[int]
    targets: Sequence[int]
    types: Sequence[int] = ()
    experience: int | None = None
    index: int | None = None


def _rows(examples: Iterable[Example]) -> list[Row]:
    def row(example: Example) -> Row:
        if not isinstance(example, Example):
            raise UsageError(f"a batch holds lego_interp.Example objects, not {type(example).__name__}")
        fields: list[Any] = [example.tokens, example.types, example.readouts, example.targets]
        tokens, types, readouts, targets = (
            one.tolist() if hasattr(one, "tolist") else list(one) for one in fields
        )
        is_summed = bool(tokens) and isinstance(tokens[0], Sequence)
        slots = [list(slot) for slot in zip(*tokens, strict=True)] if is_summed else [tokens]
        if not all(
            0 <= number < 1 << 32 for numbers in [*slots, types, readouts, targets] for number in numbers
        ):
            raise UsageError(
                "an example's tokens, read-outs and targets count from 0; leave out a read-out to ignore it"
            )
        return slots, types or [0] * len(tokens), readouts, targets

    if rows := [row(example) for example in examples]:
        return rows
    raise UsageError("the batch is empty; give at least one example")


class Step:
    """The training step that a `Strategy` is called in.

    Attributes:
        step: The steps that were taken before this one.
        experience: The experience being trained, from 1.
        epoch: The epochs that have ended, across experiences.
    """

    def __init__(self, live: _native.StrategyStep, place: tuple[int, int, int, int], method: str) -> None:
        seed, self.step, self.experience, self.epoch = place
        self._live, self._key = live, f"{seed} {self.step} {method}"

    @functools.cached_property
    def parameters(self) -> dict[str, torch.Tensor]:
        """The trained parameters, with autograd: no frozen part, and of a LoRA only its factors."""
        return dict(self._live.parameters())

    @functools.cached_property
    def examples(self) -> list[Example]:
        """The step's batch."""

        def example(row: Row, origin: tuple[int, int] | None) -> Example:
            slots, types, readouts, targets = row
            tokens = tuple(slots[0]) if len(slots) == 1 else tuple(zip(*slots, strict=True))
            place = (origin[0] + 1, origin[1]) if origin else (None, None)
            return Example(
                tokens, tuple(readouts), tuple(targets), tuple(types) if any(types) else (), *place
            )

        return [example(*one) for one in self._live.examples()]

    @functools.cached_property
    def logits(self) -> torch.Tensor:
        """`[target, class]`, example by example, with autograd and the step's dropout, by a second pass."""
        return self._live.logits()

    @functools.cached_property
    def targets(self) -> torch.Tensor:
        """What is wanted at each row of `logits`."""
        device = next(iter(self.parameters.values())).device
        return torch.tensor([target for one in self.examples for target in one.targets], device=device)

    def logits_of(
        self, examples: Iterable[Example], parameters: Mapping[str, torch.Tensor] | None = None
    ) -> torch.Tensor:
        """`[target, class]` for any examples, without dropout.

        Args:
            examples: What to run the model on.
            parameters: Tensors to use in place of some or all of the live ones, such as an earlier model's.
        """
        for name, tensor in (parameters or {}).items():
            if name not in self.parameters or tensor.shape != self.parameters[name].shape:
                raise UsageError(
                    f"the model has no trained parameter {name!r} of shape {tuple(tensor.shape)}"
                )
        return self._live.logits_of(_rows(examples), list({**self.parameters, **(parameters or {})}.values()))

    @functools.cached_property
    def random(self) -> random.Random:
        """Random numbers that depend only on the run's seed and the step, so that resuming is exact."""
        return random.Random(self._key)

    @functools.cached_property
    def generator(self) -> torch.Generator:
        """As `random`, for torch's functions on the CPU."""
        return torch.Generator().manual_seed(random.Random(f"{self._key} torch").getrandbits(63))


class Strategy:
    """Changes how a run learns; override what you need, and pass it to `train` as `strategy`.

    Training works on a copy of the object, so one object serves any number of runs.
    """

    def begin_experience(self, step: Step) -> None:
        """The first step of an experience is about to be taken. The parameters may be changed in place."""

    def batch(self, step: Step) -> Iterable[Example] | None:
        """The examples to train on in place of `step.examples`; `None` keeps those."""
        return None

    def loss(self, step: Step) -> torch.Tensor | None:
        """A scalar to add to the batch's mean cross-entropy; `None` adds nothing."""
        return None

    def end_experience(self, step: Step) -> None:
        """An experience has ended, and another follows. The parameters may be changed in place."""

    def state_dict(self) -> dict[str, Any]:
        """All that resuming needs: by default, every attribute.

        It may hold tensors, examples, numbers and text, in lists, tuples, sets and dicts.
        """
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes back to what `state_dict` gave."""
        vars(self).update(state)
