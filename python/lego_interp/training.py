"""Training a model on a sequence of tasks, on text or on LEGO."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._experiences import ExampleFiles, Experiences
from ._generators import Generators
from ._job import native_options, run
from ._settings import dotted, toml
from ._strategy import Adapter, settings_of
from ._values import FilePath
from .errors import Error, UsageError
from .model import Model
from .observers import AnyObserver, Listener
from .result import Result, Rows
from .run_model import RunModel
from .strategy import Strategy
from .text_model import TextModel

#: The setting that each of these keywords of `train` stands for.
SETTINGS = {
    "preset": "preset",
    "arch": "model.arch",
    "seed": "seed",
    "threads": "compute.threads",
    "device": "compute.device",
    "engine": "compute.engine",
    "precision": "compute.precision",
}


def train(
    out: FilePath,
    *,
    experiences: Experiences | None = None,
    preset: str | None = None,
    arch: str | None = None,
    strategy: str | Strategy | type[Strategy] | None = None,
    seed: int | None = None,
    config: FilePath | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    init: FilePath | Model | None = None,
    init_after: int | None = None,
    tensorboard: FilePath | None = None,
    threads: int | None = None,
    device: str | None = None,
    engine: str | None = None,
    precision: str | None = None,
    observer: AnyObserver | None = None,
    progress: bool = True,
) -> Result:
    """Trains a model on a sequence of tasks, which are called experiences. `load(out)` opens the model.

    If you give `experiences`, or a config that has experiences, any model family is trained on text.
    Otherwise, BERT or ALBERT is trained on LEGO. The result's main table has the scores after each
    experience, or for LEGO the final scores.

    Ctrl-C saves the run before it raises `KeyboardInterrupt`. `resume=True` then produces the same files as
    an uninterrupted run.

    Args:
        out: The folder for the run. It must be new or empty, unless you resume.
        experiences: A list of experiences, or a dict of experiences by name. An experience is a dict with the
            keys of an `[[experience]]` table, or just its training examples. Examples are a file, a
            DataFrame, or a list or generator of dicts or strings. Examples that do not come from a file are
            saved in the run's folder.
        preset: The default settings for LEGO: `compact`, `narrow`, `structured`, `tokens`, `paper` or
            `looped`.
        arch: The model family, such as `gpt2`, `llama` or `bert`. LEGO takes `albert` or `bert`.
        strategy: The name of a continual-learning strategy, or your own `Strategy`.
        seed: The seed for the initial weights, the data and dropout.
        config: A TOML file of settings, or the same settings as a dict.
        settings: Settings that override the config, such as `{"train.replay": 0.01}` or
            `{"lora": {"rank": 4}}`.
        resume: Resume the run in `out`, or start the run if the folder has none.
        init: The model to start from: a loaded model, or a name that `load` accepts. For a pretrained model,
            the default learning rate is 5e-5.
        init_after: If `init` names a run, start from its snapshot after this experience.
        tensorboard: A folder for TensorBoard's files.
        threads: The number of CPU threads, or 0 for one per core.
        device: `cpu`, or `cuda` for torch's current GPU.
        engine: The engine that computes the training steps: `auto`, `fused` or `libtorch`.
        precision: The training precision: `f32` or `bf16`.
        observer: An `Observer`, or a function that is called like `Observer.epoch`. It has access to the
            current model. If it returns a dict of numbers, they are written to the run's `measures.csv`.
        progress: Whether to show a progress bar.
    """
    flags = native_options({key: value for key, value in locals().items() if key in SETTINGS})
    folder, generators = Path(out), Generators()
    listener = None if observer is None else Listener(observer, folder, generators)
    # A keyword outranks the config, and `settings` outrank both.
    given = dict(dotted(config)) if isinstance(config, Mapping) else {}
    given = {key: value for key, value in given.items() if key not in map(SETTINGS.get, flags)}
    given = {key: value for key, value in given.items() if init is None or not key.startswith("init.")}
    given |= {} if experiences is None else {"experience": experiences}
    if isinstance(strategy, str):
        given["strategy.name"] = strategy
    elif strategy is not None:
        given |= settings_of(strategy)
    given |= dotted(settings or {})

    with stored_examples(folder, resume) as files, start(init, init_after) as start_options:
        if "experience" in given:
            given["experience"] = files.tables(given["experience"])
        options = (
            flags | start_options | native_options({"out": out, "resume": resume, "tensorboard": tensorboard})
        )
        options["set"] = [f"{key}={toml(value)}" for key, value in given.items()]
        try:
            return run(
                _native.train,
                None if isinstance(config, Mapping) else config,
                listener,
                None if isinstance(strategy, str | None) else Adapter(strategy),
                options,
                table=final_rows,
                shows_progress=progress,
            )
        finally:
            generators.restore()


def final_rows(data: dict[str, Any]) -> Rows:
    if "results" in data:
        return list(data["results"])
    sets = data["accuracy_by_set"].items()
    return [
        {"tested_on": name, "position": at, "accuracy": one}
        for name, row in sets
        for at, one in enumerate(row, 1)
    ]


@contextlib.contextmanager
def stored_examples(folder: Path, resume: bool) -> Iterator[ExampleFiles]:
    """Files for the examples that are in memory. Those that the run does not use are removed again."""
    _native.check_run_folder(folder, resume)
    files, is_new = ExampleFiles(folder / "examples"), not folder.exists()
    try:
        yield files
    except Error as error:
        error.args = (files.explain(str(error)),)
        raise
    finally:
        files.remove_unused(folder / "run.toml")
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


@contextlib.contextmanager
def start(init: Any, after: int | None) -> Iterator[dict[str, Any]]:
    """The options that name a start. A model in memory is written to a folder, which the run then copies."""
    if isinstance(init, str | os.PathLike | None):
        yield native_options({"init": init, "init_after": after})
    elif after is not None or not isinstance(init, TextModel | RunModel):
        raise UsageError(
            "init is a name, perhaps with init_after; or else a model that `load` gave, as in "
            "load(model, tokenizer)"
        )
    elif isinstance(init, RunModel):
        init._check_unchanged()
        yield {"init": f"{init._folder}@step-{init.step}"}
    else:
        with tempfile.TemporaryDirectory(prefix="lego-interp-", ignore_cleanup_errors=True) as scratch:
            name = re.sub(r"[^\w.-]+", "-", Path(init.name).name).strip(".") or "model"
            yield {"init": _native.as_start(init._native, Path(scratch, name))}


def metrics(run_or_table: FilePath) -> Result:
    """Computes forgetting, transfer and other continual-learning metrics.

    For a run on text, the result also plots accuracy and loss over training.

    Args:
        run_or_table: A run, or a CSV file of accuracies in a layout that `lego-interp metrics --csv` accepts.
    """

    def rows(data: dict[str, Any]) -> Rows:
        values = {name: value for name, value in data.items() if isinstance(value, float | None)}
        return [
            {"metric": name, "value": value, "undefined_because": data["undefined"].get(name)}
            for name, value in values.items()
        ]

    return run(_native.metrics, run_or_table, table=rows)
