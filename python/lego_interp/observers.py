"""Watching a model while it trains, and recording measures of your own."""

import json
import numbers
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from . import _native
from ._generators import Generators
from ._values import as_in_the_program
from .errors import UsageError
from .loading import load
from .text_model import TextModel

EVENTS = ["begin", "step", "epoch", "snapshot"]
#: The columns that stand beside the measures in a run's and a study's tables.
RESERVED = {"epoch", "step", "trained_on", "seed", "measure", "value"}

#: Numbers by name. A list or a dict in place of a number gives a measure for each entry: `norm/0`, `norm/1`.
Measures: TypeAlias = Mapping[str, Any] | None


class Moment(SimpleNamespace):
    """The state of training that an observer receives. `Observer` lists its attributes."""

    __slots__ = ("_listener", "_live", "_model")
    _listener: "Listener"
    _live: _native.Live
    _model: Any

    @property
    def model(self) -> Any:
        """A copy of the current model: a `TextModel`, or a `RunModel` for LEGO.

        The copy is made on first access, and nothing that you do with it affects training. Access it during
        the observer's call. You can keep the copy after the call returns.
        """
        if self._model is None:
            self._listener.takes_measures = True
            name = f"{self._listener.folder.name}@step-{self.step}"
            if native := self._live.text_model(name):
                self._model = TextModel(native, name)
            else:
                # Measures read a LEGO model from its run's files, which last as long as the model does.
                folder = Path(tempfile.mkdtemp(prefix="lego-interp-"), self._listener.folder.name)
                self._live.save_run(folder)
                self._model = load(folder)
                weakref.finalize(self._model, shutil.rmtree, folder.parent, ignore_errors=True)
        return self._model

    def record(self, measures: Measures = None, /, **named: Any) -> None:
        """Adds measures to the run's `measures.csv`. Returning them from the observer does the same."""
        self._listener.record(self, {**(measures or {}), **named})

    def __reduce__(self) -> tuple[Any, ...]:
        return SimpleNamespace, (), vars(self)


class Observer:
    """The base class for watching a run while it trains. Override the methods that you need.

    Each method receives a `Moment` with `step`, `steps`, `epoch`, `experience` and the current `model`. Every
    method except `begin` may return a dict of numbers, or pass the numbers to `moment.record`. They are
    written to the run's `measures.csv`.

    An exception in an observer stops training, and the run is saved first. If the observer measures the
    model, the run is not saved. It then resumes from its previous save, so that no measure is lost. After a
    resume, the observer receives the events since that save again.
    """

    def begin(self, moment: Moment) -> None:
        """Called before training starts or resumes."""

    def step(self, moment: Moment) -> Measures:
        """Called after each training step."""
        return None

    def epoch(self, moment: Moment) -> Measures:
        """Called after the test sets are scored.

        A LEGO run is scored after each epoch. For a run on text, `record.evaluate_every` sets the schedule.

        `moment` also has `accuracy`, `restricted_accuracy`, `loss` and `signatures`, each a dict keyed by
        test set. For LEGO, the scores are given by chain position and the signatures by layer. For text, each
        score is one number and the signatures are given by layer and head. A run on text also provides
        `train_accuracy` and `train_loss`.
        """
        return None

    def snapshot(self, snapshot: Moment) -> Measures:
        """Called after a snapshot is saved.

        The moment also has the snapshot's `label`. `load(out, step=snapshot.step)` opens the snapshot.
        """
        return None


#: An `Observer`, or a function that is called as its `epoch` is.
AnyObserver: TypeAlias = Observer | Callable[[Moment], object]


def flat(name: str, value: Any) -> Iterator[tuple[str, float]]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flat(f"{name}/{key}", inner)
    elif value is None or isinstance(value, numbers.Real):
        yield name, float("nan" if value is None else value)
    else:
        raise UsageError(f"the measure {name} is {value!r:.60}, which is no number; record only numbers")


class Listener:
    """Calls one run's observer for the native module, and returns what it records."""

    def __init__(self, observer: AnyObserver, folder: Path, generators: Generators) -> None:
        self.folder, self.generators = folder.absolute(), generators
        if isinstance(observer, type):
            raise UsageError(f"the observer is a class; give an instance, as in {observer.__name__}()")
        methods = {event: getattr(observer, event, None) for event in EVENTS}
        methods["epoch"] = observer if callable(observer) else methods["epoch"]
        self.methods = {
            event: method
            for event, method in methods.items()
            if method and getattr(method, "__func__", None) is not getattr(Observer, event)
        }
        if not self.methods and not isinstance(observer, Observer):
            raise UsageError(f"a {type(observer).__name__} is no observer; give a function, or an Observer")
        self.events = list(self.methods)
        #: Whether a call that fails would leave a gap in `measures.csv`.
        self.takes_measures = (folder / "measures.csv").exists()
        self.current: Moment | None = None
        self.step, self.recorded = -1, dict[str, float]()

    def record(self, moment: Moment, measures: Mapping[str, Any]) -> None:
        if moment is not self.current:
            raise UsageError(
                "measures are recorded during a call of `step`, `epoch` or `snapshot`, on its moment"
            )
        self.takes_measures = True
        for key, value in measures.items():
            if not isinstance(key, str) or not key.strip() or key.strip().lower() in RESERVED:
                raise UsageError(
                    f"a measure cannot be named {key!r}; give a text other than {', '.join(sorted(RESERVED))}"
                )
            for name, number in flat(key, value):
                if str(self.recorded.setdefault(name, number)) != str(number):
                    raise UsageError(
                        f"{name} has two values at step {self.step}; give each a name of its own"
                    )

    def __call__(self, event: str, details: str, live: _native.Live) -> dict[str, float]:
        moment = Moment(**json.loads(details))
        moment._listener, moment._live, moment._model = self, live, None
        if moment.step != self.step:
            self.step, self.recorded = moment.step, {}
        # `begin` comes again with every resume, so its measures would depend on where training had stopped.
        self.current, earlier = None if event == "begin" else moment, len(self.recorded)
        self.generators.restore()
        try:
            # On leaving, this undoes any mode of torch that the observer has switched.
            with as_in_the_program():
                returned = self.methods[event](moment)
            if isinstance(returned, Mapping):
                self.record(moment, returned)
        finally:
            self.current = None
            self.generators.save()
        return dict(list(self.recorded.items())[earlier:])
