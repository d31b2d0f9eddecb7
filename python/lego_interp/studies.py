"""The tables of a study, and plots of them."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._job import native_options, run
from ._values import FilePath, Names, listed
from .errors import warn
from .result import Result

if TYPE_CHECKING:
    import pandas

# Their cells may look like numbers, but are names.
TEXT_COLUMNS = {"tested_on", "id", "condition"}


def study(
    name: FilePath, *, analyses: FilePath = "analyses", preset: str | None = None
) -> "dict[str, pandas.DataFrame]":
    """The tables that `lego-interp study` made, by name; `runs` lists every run with its status.

    Args:
        name: A study's name, its folder or its file.
        analyses: The folder that names are looked for in.
        preset: Use the tables that were made at this size.
    """
    import pandas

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


def plot(
    name: FilePath,
    y: Names,
    *,
    x: str | None = None,
    color: str | None = None,
    facet: Names | None = None,
    where: Mapping[str, Any] | None = None,
    mean_over: Names | None = None,
    against: str | None = None,
    table: str | None = None,
    analyses: FilePath = "analyses",
    preset: str | None = None,
) -> Result:
    """Draws any column of a study's tables against its axes, with each seed and the mean's interval.

    `name`, `analyses` and `preset` are those of `study`.

    Args:
        y: A column or a metric, or several.
        x: An axis of the study, or a column such as `layer`.
        color: The same, for colours.
        facet: The same, for panels.
        where: The value, or the values, to keep of some columns.
        mean_over: Columns to average over within each seed.
        against: A condition such as `"replay=0"`, to draw each seed's difference from.
        table: The table to read; by default, the first that has the columns.
    """
    options = native_options({"x": x, "color": color, "against": against, "table": table})
    several = {"y": y, "facet": facet, "mean_over": mean_over}
    # As on the command line, one string may name several columns.
    for key, names in native_options(several, lists=several).items():
        options[key] = ",".join(map(str, names)).split(",")
    options["where"] = [
        f"{column}={','.join(map(str, listed(values)))}" for column, values in (where or {}).items()
    ]
    return run(_native.plot, name, analyses, options, preset)
