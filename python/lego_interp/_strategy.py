"""Between a user's `Strategy` and the native training loop."""

import copy
import io
import pickle
from typing import Any

import torch

from . import _native
from ._fingerprint import fingerprint
from .errors import UsageError
from .strategy import Example, Row, Step, Strategy, _rows

METHODS = ["begin_experience", "batch", "loss", "end_experience"]
WORD = 8
Place = tuple[int, int, int, int]


def instance_of(strategy: Any) -> Strategy:
    """The object itself, or one of the class."""
    made = strategy() if isinstance(strategy, type) and issubclass(strategy, Strategy) else strategy
    if not isinstance(made, Strategy):
        raise UsageError(f"a strategy is a name, or a subclass of lego_interp.Strategy, not {strategy!r}")
    return made


def settings_of(strategy: Strategy | type[Strategy]) -> dict[str, str]:
    """What a run records of its strategy."""
    return {"strategy.name": "custom", "strategy.custom": fingerprint(instance_of(strategy))}


class Adapter:
    """Serves one run, with a copy of the strategy."""

    def __init__(self, given: Strategy | type[Strategy]) -> None:
        strategy = instance_of(given)
        self.name = type(strategy).__name__
        try:
            self.strategy = copy.deepcopy(strategy)
        except (TypeError, RuntimeError) as error:
            raise UsageError(
                f"training works on a copy of {self.name}, which cannot be copied ({error}); "
                "keep that outside the object"
            ) from None
        self.defined = [
            name for name in METHODS if getattr(type(strategy), name) is not getattr(Strategy, name)
        ]
        if not self.defined:
            raise UsageError(f"{self.name} would change nothing; define one of {', '.join(METHODS)}")
        #: What `batch` chose. Unlike the native batch, it knows where replayed examples came from.
        self.chosen: list[Example] | None = None
        # A state that cannot be saved is refused before any work is done.
        self.save()

    def step(self, live: _native.StrategyStep, place: Place, method: str) -> Step:
        step = Step(live, place, method)
        if self.chosen is not None:
            step.examples = list(self.chosen)
        return step

    def begin_experience(self, live: _native.StrategyStep, place: Place) -> None:
        self.strategy.begin_experience(Step(live, place, "begin_experience"))

    def batch(self, live: _native.StrategyStep, place: Place) -> tuple[list[Row], list[int | None]]:
        step = Step(live, place, "batch")
        drawn = list(step.examples)
        places = {id(example): index for index, example in enumerate(drawn)}
        chosen = self.strategy.batch(step)
        self.chosen = list(step.examples if chosen is None else chosen)
        return _rows(self.chosen), [places.get(id(example)) for example in self.chosen]

    def loss(self, live: _native.StrategyStep, place: Place) -> torch.Tensor | None:
        loss: Any = self.strategy.loss(self.step(live, place, "loss"))
        if isinstance(loss, torch.Tensor) and loss.numel() != 1:
            raise UsageError(
                f"{self.name}.loss gave a tensor of shape {tuple(loss.shape)}; give its sum or its mean"
            )
        if isinstance(loss, torch.Tensor) and loss.requires_grad:
            return loss.reshape(())
        # An empty sum is 0.
        if loss is None or loss == 0:
            return None
        raise UsageError(
            f"{self.name}.loss gave {loss!r}, which has no gradient; "
            "compute it from this step's parameters or logits, "
            "without item(), detach() or no_grad"
        )

    def end_experience(self, live: _native.StrategyStep, place: Place) -> None:
        self.strategy.end_experience(self.step(live, place, "end_experience"))

    def save(self) -> bytes:
        """The length of the state, the state, and zeros up to a whole word."""
        file, state = io.BytesIO(), self.strategy.state_dict()
        try:
            torch.save(state, file)
            file.seek(0)
            with torch.serialization.safe_globals([Example]):
                refused = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(file))
        except (pickle.PickleError, AttributeError, TypeError) as error:
            refused = f"what cannot be pickled ({error})"
        if refused:
            raise UsageError(
                f"the state of {self.name} holds {refused}, "
                "and a run saves only tensors, examples, numbers and text, in "
                "lists, tuples, sets and dicts; convert it in state_dict and load_state_dict"
            )
        saved = file.getbuffer()
        return b"".join([len(saved).to_bytes(WORD, "little"), saved, bytes(-len(saved) % WORD)])

    def restore(self, saved: bytes) -> None:
        # Resuming must not run code from the run's folder.
        file = io.BytesIO(memoryview(saved)[WORD : WORD + int.from_bytes(saved[:WORD], "little")])
        with torch.serialization.safe_globals([Example]):
            self.strategy.load_state_dict(torch.load(file, weights_only=True))
