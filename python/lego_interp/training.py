"""Training BERT and ALBERT on continual LEGO."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from . import _native
from ._generators import Generators
from ._job import native_options, run
from ._values import FilePath
from .result import Result, Rows


class Observer:
    """Is told of training as it goes; override what you need. An exception stops it, after saving the run.

    A `moment` has `step`, `steps`, `epoch` and `experience`.
    """

    def begin(self, moment: SimpleNamespace) -> None:
        """Training is about to start or go on."""

    def step(self, moment: SimpleNamespace) -> None:
        """A step was taken."""

    def epoch(self, moment: SimpleNamespace) -> None:
        """An epoch ended.

        By test set, `moment` also has `accuracy` and `loss` by position, and `signatures` by layer.
        """

    def snapshot(self, snapshot: SimpleNamespace) -> None:
        """A snapshot was saved, which `load(out, step=snapshot.step)` opens. It has a `label` too."""


def toml(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(os.fspath(value) if isinstance(value, os.PathLike) else value, ensure_ascii=False)


def assignments(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from assignments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={toml(value)}"


def train(
    out: FilePath,
    *,
    preset: str | None = None,
    arch: str | None = None,
    strategy: str | None = None,
    seed: int | None = None,
    config: FilePath | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    init: FilePath | None = None,
    init_after: int | None = None,
    tensorboard: FilePath | None = None,
    threads: int | None = None,
    device: str | None = None,
    engine: str | None = None,
    precision: str | None = None,
    observer: Observer | Callable[[SimpleNamespace], object] | None = None,
    progress: bool = True,
) -> Result:
    """Trains a model on a story's experiences, one after another; `load(out)` then opens it.

    Ctrl-C saves the run before it raises, and `resume=True` ends with the same files as a run that never
    stopped. The rows are the accuracies at the end.

    Args:
        out: The run's folder; it must be new or empty, unless you resume.
        preset: The defaults: `compact`, `narrow`, `structured`, `tokens`, `paper` or `looped`.
        arch: `albert` or `bert`.
        strategy: The continual-learning strategy.
        seed: That of the weights, the data and dropout.
        config: A TOML file of settings.
        settings: Further ones, such as `{"train.replay": 0.01}`.
        resume: Go on with the run in that folder, or begin it if there is none.
        init: A run or an import to start from. A pretrained model trains at 5e-5, unless you set a rate.
        init_after: Start from its snapshot after this experience.
        tensorboard: A folder for TensorBoard's files.
        threads: CPU threads; 0 for one on each core.
        device: `cpu`, or `cuda` for torch's current GPU.
        engine: `auto`, `fused` or `libtorch`.
        precision: `f32` or `bf16`.
        observer: An `Observer`, or a function that is called as its `epoch` is.
        progress: Whether to show a bar.
    """
    options = native_options(
        {
            key: value
            for key, value in locals().items()
            if key not in ("config", "settings", "observer", "progress")
        }
    )
    options["set"] = list(assignments(settings or {}))
    generators = Generators()

    def tell(event: str, details: str) -> None:
        listener = observer if callable(observer) and event == "epoch" else getattr(observer, event, None)
        if listener:
            generators.restore()
            try:
                listener(SimpleNamespace(**json.loads(details)))
            finally:
                generators.save()

    def rows(data: dict[str, Any]) -> Rows:
        sets = data["accuracy_by_set"].items()
        return [
            {"tested_on": name, "position": at, "accuracy": one}
            for name, row in sets
            for at, one in enumerate(row, 1)
        ]

    try:
        return run(
            _native.train,
            config,
            None if observer is None else tell,
            options,
            table=rows,
            shows_progress=progress,
        )
    finally:
        generators.restore()
