"""Texts and pairs, in the one form in which the library takes them."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._values import Columns, FilePath, listed, strings
from .errors import UsageError


@dataclass(frozen=True)
class Given:
    """A file or a task's name; or else rows as JSON Lines, which reports call `source`."""

    file: FilePath | None
    source: str
    rows: str
    columns: Columns | None

    @classmethod
    def of(cls, value: FilePath | list[Mapping[str, Any]], source: str, columns: Columns | None) -> "Given":
        if isinstance(value, list):
            lines = "".join(json.dumps(dict(row), default=_plain) + "\n" for row in value)
            return cls(None, source, lines, columns)
        return cls(value, source, "", columns)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def records(table: Any) -> list[Any]:
    """The rows of a DataFrame or of a dict of columns, any other dict as one row, and the rest as a list."""
    if hasattr(table, "columns") and hasattr(table, "notna"):
        return list(table.astype(object).where(table.notna(), None).to_dict("records"))
    if not isinstance(table, Mapping):
        return listed(table)
    columns = list(table.values())
    if all(isinstance(cells, list) and not _is_conversation(cells) for cells in columns):
        if len({len(cells) for cells in columns}) > 1:
            raise UsageError("the columns differ in length; give each one value for every row")
        return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
    return [table]


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(isinstance(turn, Mapping) and {"role", "content"} <= turn.keys() for turn in value)
    )


def refuse_columns(columns: Columns | None) -> None:
    if columns:
        raise UsageError("columns= names the columns of texts or pairs, and none are given; leave it out")


def example_rows(texts: Any) -> list[Mapping[str, Any]]:
    """Texts, conversations or dicts, all as dicts."""
    rows = records(texts)
    rows = [rows] if _is_conversation(rows) else rows
    rows = [{"messages": row} if _is_conversation(row) else row for row in rows]
    strings(["" if isinstance(row, Mapping) else row for row in rows])
    return [row if isinstance(row, Mapping) else {"text": row} for row in rows]


def native_texts(texts: Any, columns: Columns | None = None) -> Given | None:
    """A string is one text, and a `Path` is a file of them."""
    return native_examples([texts] if isinstance(texts, str) else texts, columns=columns)


def native_examples(
    texts: Any, source: str = "the given texts", columns: Columns | None = None
) -> Given | None:
    """As `native_texts`, but a string names a file."""
    if texts is None:
        return None
    return Given.of(texts if isinstance(texts, str | os.PathLike) else example_rows(texts), source, columns)


def texts_and_seconds(
    texts: Any, pair: Any, columns: Columns | None = None
) -> tuple[Given | None, list[str]]:
    """Any texts, and the second sentence of each."""
    if texts is None:
        refuse_columns(columns)
        if pair is not None:
            raise UsageError("pair= has the second sentence of each text; give texts too")
    return native_texts(texts, columns), [] if pair is None else strings(pair)


def native_pairs(pairs: Any, source: str = "the given pairs", columns: Columns | None = None) -> Given | None:
    """A task's name, a file, dicts or a DataFrame."""
    if isinstance(pairs, str | os.PathLike | None):
        return None if pairs is None else Given.of(pairs, source, columns)
    rows = records(pairs)
    if not all(isinstance(row, Mapping) for row in rows):
        raise UsageError(
            "pairs are a task's name, a file, a DataFrame, or a list of dicts with clean, corrupted, "
            "correct and incorrect"
        )
    return Given.of(rows, source, columns)
