"""Heads, neurons, directions and features as the names of sites."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from . import _native
from ._values import as_in_the_program
from .errors import UsageError, warn
from .sites import FindSites, Site, SiteRow

#: Gives each input's ids, and any token types and positions.
TokenRows: TypeAlias = Callable[[], list[tuple[list[int] | None, ...]]]


def version(source: str) -> list[tuple[int, int]]:
    """Changes whenever a file, or a file in a folder, is written again. A hub address has none."""
    path = Path(source)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [(file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.is_file()]


class SitesAndUnits:
    """Finds a model's sites, or else a unit. A direction or dictionary stays open until its files change."""

    def __init__(self, model: _native.TextModel, find: FindSites) -> None:
        self._model, self._find = model, find
        self._bases: dict[str, tuple[list[tuple[int, int]], _native.Basis]] = {}

    def __call__(self, name: str | None, rows: TokenRows = list) -> list[SiteRow]:
        """A dictionary that is not open yet has its fit measured on `rows`."""
        name = os.fspath(name) if isinstance(name, os.PathLike) else name
        try:
            return self._find(name)
        except UsageError:
            is_unit, source = _native.unit_source(name or "")
            if name is None or not is_unit:
                raise
        unit = _native.Unit(self._model, name, self._basis(source, rows) if source else None)
        return [Site(name, name, unit.layer(), False, 1, 0, unit.is_one_number(), unit)]

    def _basis(self, source: str, rows: TokenRows) -> _native.Basis:
        key, current = os.path.realpath(source), version(source)
        if key not in self._bases or self._bases[key][0] != current:
            with as_in_the_program():
                self._bases[key] = current, _native.Basis(self._model, source, rows())
            warn(self._bases[key][1].warnings)
        return self._bases[key][1]
