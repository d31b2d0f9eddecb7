"""Training a model on one experience after another: of text, or of LEGO."""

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
    """Trains a model on one experience after another; `load(out)` then opens it.

    With `experiences`, or a config that has them, any family is trained on text. Otherwise, BERT or ALBERT is
    trained on LEGO. Ctrl-C saves the run before it raises, and `resume=True` ends with the same files as a
    run that never stopped. The rows are the scores after each experience, or for LEGO those at the end.

    Args:
        out: The run's folder; it must be new or empty, unless you resume.
        experiences: A list, or a dict by name. Each one is a dict with the keys of an `[[experience]]`,
            or just its training examples. Examples are a file, a DataFrame, or a list or a generator of dicts
            or strings. Those that are no file are stored in the run's folder.
        preset: LEGO's defaults: `compact`, `narrow`, `structured`, `tokens`, `paper` or `looped`.
        arch: The family, such as `gpt2`, `llama` or `bert`; for LEGO, `albert` or `bert`.
        strategy: The name of a continual-learning strategy, or a `Strategy` of your own.
        seed: That of the weights, the data and dropout.
        config: A TOML file of settings, or the same as a dict.
        settings: Further ones, such as `{"train.replay": 0.01}` or `{"lora": {"rank": 4}}`.
        resume: Go on with the run in that folder, or begin it if there is none.
        init: What to start from: a name for `load`, or a model that `load` gave. A pretrained model trains at
            5e-5, unless you set a rate.
        init_after: Start from the named run's snapshot after this experience.
        tensorboard: A folder for TensorBoard's files.
        threads: CPU threads; 0 for one on each core.
        device: `cpu`, or `cuda` for torch's current GPU.
        engine: `auto`, `fused` or `libtorch`.
        precision: `f32` or `bf16`.
        observer: An `Observer`, or a function that is called as its `epoch` is. It gets the live model, and
            the numbers that it returns by name go to the run's `measures.csv`.
        progress: Whether to show a bar.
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
    """Forgetting, transfer and the other metrics of continual learning. A run on text also has its curves.

    Args:
        run_or_table: A run, or a CSV file of accuracies as `metrics --csv` reads it.
    """

    def rows(data: dict[str, Any]) -> Rows:
        values = {name: value for name, value in data.items() if isinstance(value, float | None)}
        return [
            {"metric": name, "value": value, "undefined_because": data["undefined"].get(name)}
            for name, value in values.items()
        ]

    return run(_native.metrics, run_or_table, table=rows)
