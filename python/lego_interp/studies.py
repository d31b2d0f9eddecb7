"""Running studies, and plotting a study's tables, a run's logs or any other table."""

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
    """Returns a study's tables as DataFrames, by name. The table `runs` lists every run with its status.

    A study is a grid of configs and seeds. The function runs the study first if `name` is a dict, or if you
    give `run`, `observer` or `strategies`. Only the missing runs are trained. If a run fails, it is left out
    of the tables, and the function then raises an `Error`.

    Args:
        name: A study's name, folder or file. You can also give a dict with the keys of a `study.toml`, plus a
            `name` for its folder under `analyses`. In a dict, an experience may hold examples as in `train`,
            and `strategy` may be a `Strategy`.
        run: Train the missing runs and collect the tables, as `lego-interp study` does.
        observer: An observer, as in `train`. Each run gets its own copy. The recorded measures form the table
            `measures`.
        strategies: The `Strategy` for each `"python:NAME"` in the study's file. Each run gets its own copy.
        analyses: The folder in which to look up a study's name.
        preset: For a LEGO study, the preset that sets the model size.
        runs: The folder for the runs, which all studies share. The default is `runs`.
        jobs: The maximum number of runs in parallel. The default is as many as the cores allow, or 1 with an
            observer or a strategy.
        device: `cpu` or `cuda`, to override the study's setting.
        precision: `f32` or `bf16`, to override the study's setting.
        progress: Whether to show a progress bar.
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

    tables, warnings = _native.study_tables(name, analyses, preset)
    warn(warnings)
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
    """Plots any column of a table, showing each seed and the mean with its confidence interval.

    `analyses` and `preset` work as in `study`.

    Args:
        name: A study, a run, a CSV file, or a DataFrame with one row per observation.
        y: One or more columns or metrics to plot.
        x: The study axis or column on the x axis, such as `layer`.
        color: Give each value of this axis or column its own colour.
        facet: Give each value of this axis or column its own panel.
        where: Keep only the rows that match. Map each column to a value or a list of values.
        mean_over: Columns to average over within each seed.
        against: Plot the difference from this condition, such as `"replay=0"`, paired by seed.
        table: The table to read. The default is the first table that has the columns.
        seeds: The column of a CSV file or a DataFrame that identifies repeats. The default is `seed`.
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
