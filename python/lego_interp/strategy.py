"""Writing your own continual-learning strategy."""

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
        tokens: The token id at each position. On LEGO, a position may have several ids, whose embeddings are
            summed.
        readouts: The positions at which the model makes a prediction, counted from 0.
        targets: The correct token or class at each position in `readouts`.
        types: The segment id of each token. It is empty if all tokens are in the first segment.
        experience: The experience that the example comes from, counted from 1. It is `None` for an example
            that you made.
        index: The example's index in that experience's training set, counted from 0.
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
    """The current training step, which each method of a `Strategy` receives.

    Attributes:
        step: The number of steps taken before this step.
        experience: The experience being trained, counted from 1.
        epoch: The number of completed epochs, over all experiences.
    """

    def __init__(self, live: _native.StrategyStep, place: tuple[int, int, int, int], method: str) -> None:
        seed, self.step, self.experience, self.epoch = place
        self._live, self._key = live, f"{seed} {self.step} {method}"

    @functools.cached_property
    def parameters(self) -> dict[str, torch.Tensor]:
        """The trainable parameters by name, with autograd. With LoRA, these are only the LoRA factors."""
        return dict(self._live.parameters())

    @functools.cached_property
    def examples(self) -> list[Example]:
        """The examples in this step's batch."""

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
        """The batch's logits, with shape `[target, class]` and the rows in the order of the examples.

        They come from a second forward pass, with autograd and with the same dropout as the step.
        """
        return self._live.logits()

    @functools.cached_property
    def targets(self) -> torch.Tensor:
        """The correct class for each row of `logits`."""
        device = next(iter(self.parameters.values())).device
        return torch.tensor([target for one in self.examples for target in one.targets], device=device)

    def logits_of(
        self, examples: Iterable[Example], parameters: Mapping[str, torch.Tensor] | None = None
    ) -> torch.Tensor:
        """Returns the logits of any examples, with shape `[target, class]`. Dropout is off.

        Args:
            examples: The examples to run the model on.
            parameters: Tensors that replace some or all of the current parameters, such as the parameters of
                an earlier model.
        """
        for name, tensor in (parameters or {}).items():
            if name not in self.parameters or tensor.shape != self.parameters[name].shape:
                raise UsageError(
                    f"the model has no trained parameter {name!r} of shape {tuple(tensor.shape)}"
                )
        return self._live.logits_of(_rows(examples), list({**self.parameters, **(parameters or {})}.values()))

    @functools.cached_property
    def random(self) -> random.Random:
        """A random generator seeded only by the run's seed and the step, so that resuming is exact."""
        return random.Random(self._key)

    @functools.cached_property
    def generator(self) -> torch.Generator:
        """A CPU `torch.Generator` that is seeded in the same way as `random`."""
        return torch.Generator().manual_seed(random.Random(f"{self._key} torch").getrandbits(63))


class Strategy:
    """The base class for your own continual-learning strategy.

    Override the methods that you need, and pass an instance to `train` as `strategy`. Training works on a
    copy of the instance, so you can use one instance for any number of runs.
    """

    def begin_experience(self, step: Step) -> None:
        """Called before the first step of an experience. You may change the parameters in place."""

    def batch(self, step: Step) -> Iterable[Example] | None:
        """Returns the examples to train on instead of `step.examples`, or `None` to keep the batch."""
        return None

    def loss(self, step: Step) -> torch.Tensor | None:
        """Returns a scalar to add to the batch's mean cross-entropy, or `None` to add nothing."""
        return None

    def end_experience(self, step: Step) -> None:
        """Called after each experience except the last. You may change the parameters in place."""

    def state_dict(self) -> dict[str, Any]:
        """Returns the state that is needed to resume the run. The default is every attribute.

        The state may hold tensors, examples, numbers and strings, inside lists, tuples, sets and dicts.
        """
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores a state that `state_dict` returned."""
        vars(self).update(state)
