"""Running a study, and its tables; plots of those, of a run's logs or of any table."""

import contextlib
import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _job, _native
from ._fingerprint import fingerprint
from ._generators import Generators
from ._job import native_options
from ._strategy import Adapter, settings_of
from ._study_file import StudyFile
from ._values import FilePath, Names, listed
from .errors import Error, UsageError, warn
from .observers import AnyObserver, Listener
from .result import Result
from .strategy import Strategy

if TYPE_CHECKING:
    import pandas

# Their cells may look like numbers, but are names.
TEXT_COLUMNS = {"tested_on", "id", "config_id", "condition", "measure"}


def study(
    name: FilePath | Mapping[str, Any],
    *,
    run: bool = False,
    observer: AnyObserver | None = None,
    strategies: Mapping[str, Strategy] | None = None,
    analyses: FilePath = "analyses",
    preset: str | None = None,
    runs: FilePath | None = None,
    jobs: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: bool = True,
) -> "dict[str, pandas.DataFrame]":
    """A study's tables by name; `runs` lists every run with its status.

    The study is run first if it is a dict, or if `run`, `observer` or `strategies` is given. Only what is
    missing is trained. A run that fails is left out of the tables, and the call then raises an `Error`.

    Args:
        name: A study's name, its folder or its file. Or a dict with the keys of a `study.toml`, and a `name`
            for its folder under `analyses`. In a dict, an experience may hold examples as in `train`, and
            `strategy` may be a `Strategy`.
        run: Train the missing runs and gather the tables, as `lego-interp study` does.
        observer: As in `train`. Each run gets a copy of it, and its measures make the table `measures`.
        strategies: The `Strategy` for each `"python:NAME"` in the study's file. Each run gets a copy.
        analyses: The folder that names are looked for in.
        preset: The size of a study of LEGO.
        runs: The folder of runs that studies share; by default, `runs`.
        jobs: The most runs at once; by default, as many as the cores allow, or 1 with an observer or a
            strategy.
        device: `cpu` or `cuda`, in place of the study's own.
        precision: `f32` or `bf16`, in place of the study's own.
        progress: Whether to show a bar.
    """
    import pandas

    options = native_options({"runs": runs, "jobs": jobs, "device": device, "precision": precision})
    if isinstance(name, Mapping):
        file = StudyFile(name, Path(analyses))
        file.write()
        try:
            run_study(
                file.path,
                analyses,
                preset,
                observer,
                {**file.strategies, **(strategies or {})},
                options,
                progress,
            )
        except Error as error:
            error.args = (file.files.explain(str(error)),)
            raise
        name = file.path
    elif run or observer is not None or strategies:
        run_study(name, analyses, preset, observer, strategies or {}, options, progress)
    elif options:
        raise UsageError(f"{', '.join(options)}= is for running a study; add run=True, or leave it out")

    tables, are_stale = _native.study_tables(name, analyses, preset)
    warn(
        [f"The tables of {name} are from other settings than its file now gives; run the study again."]
        * are_stale
    )
    frames = {}
    for table, columns, cells in tables:
        frame = frames[table] = pandas.DataFrame(
            [[cell or None for cell in row] for row in cells], columns=columns
        )
        for column in set(columns) - TEXT_COLUMNS:
            with contextlib.suppress(ValueError):
                frame[column] = pandas.to_numeric(frame[column])
            if set(frame[column]) <= {"true", "false"}:
                frame[column] = frame[column] == "true"
    return frames


def run_study(
    name: FilePath,
    analyses: FilePath,
    preset: str | None,
    observer: AnyObserver | None,
    strategies: Mapping[str, Strategy],
    options: dict[str, Any],
    progress: bool,
) -> None:
    generators = Generators()

    def own_code(folder: FilePath, strategy: str | None) -> tuple[Listener | None, Any]:
        """Copies, so that nothing that one run remembers reaches the next."""
        return (
            None if observer is None else Listener(copy.deepcopy(observer), Path(folder), generators),
            None if strategy is None else Adapter(strategies[strategy]),
        )

    marks = {name: settings_of(strategy)["strategy.custom"] for name, strategy in strategies.items()}
    code = (None if observer is None else fingerprint(observer), marks, own_code)
    try:
        _job.run(
            _native.study,
            name,
            analyses,
            preset,
            None if observer is None and not strategies else code,
            options,
            shows_progress=progress,
        )
    finally:
        generators.restore()


def plot(
    name: "FilePath | pandas.DataFrame",
    y: Names,
    *,
    x: str | None = None,
    color: str | None = None,
    facet: Names | None = None,
    where: Mapping[str, Any] | None = None,
    mean_over: Names | None = None,
    against: str | None = None,
    table: str | None = None,
    seeds: str | None = None,
    analyses: FilePath = "analyses",
    preset: str | None = None,
) -> Result:
    """Draws any column against the others, with each seed and the mean's interval.

    `analyses` and `preset` are those of `study`.

    Args:
        name: A study, a run, a CSV file, or a DataFrame with a row for each observation.
        y: A column or a metric, or several.
        x: An axis of the study, or a column such as `layer`.
        color: The same, for colours.
        facet: The same, for panels.
        where: The value, or the values, to keep of some columns.
        mean_over: Columns to average over within each seed.
        against: A condition such as `"replay=0"`, to draw each seed's difference from.
        table: The table to read; by default, the first that has the columns.
        seeds: The column of a CSV file or a DataFrame that tells repeats apart; by default, `seed`.
    """
    options = native_options({"x": x, "color": color, "against": against, "table": table, "seeds": seeds})
    several = {"y": y, "facet": facet, "mean_over": mean_over}
    # As on the command line, one string may name several columns.
    for key, names in native_options(several, lists=several).items():
        options[key] = ",".join(map(str, names)).split(",")
    options["where"] = [
        f"{column}={','.join(map(str, listed(values)))}" for column, values in (where or {}).items()
    ]
    source: Any = name
    if hasattr(source, "to_csv"):
        # An index counts as columns if it has names, as after `groupby`.
        source = "DataFrame", source.to_csv(index=any(source.index.names))
    elif not isinstance(name, str | os.PathLike):
        raise UsageError(
            f"a {type(name).__name__} cannot be plotted; give a study, a run, a CSV file or a DataFrame"
        )
    return _job.run(_native.plot, source, analyses, options, preset)
