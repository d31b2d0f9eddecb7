"""The report that every measuring function returns."""

import copy
import html
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from . import _native
from ._values import FilePath, Names, listed
from .errors import UsageError, warn

if TYPE_CHECKING:
    import pandas

Rows = list[dict[str, Any]]


def is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def flat(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"cost": {"low": 1}}` as `{"cost_low": 1}`, without any table inside it."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= flat(value, f"{prefix}{key}_")
        elif not is_table(value):
            cells[prefix + key] = value
    return cells


class Result:
    """The report of a measuring function. `print` shows its text, and a notebook displays its figure.

    You can store a result with `pickle` or `torch.save`. The restored result keeps its figure as it was
    drawn, so its `save` accepts no layout keywords.

    Attributes:
        data: The data that the command prints with `--json`. `result["key"]` is short for
            `result.data["key"]`.
    """

    #: Whether a notebook shows the page, where there is a figure too.
    _prefers_page = False

    def __init__(
        self, outcome: _native.Outcome, table: str | Callable[[dict[str, Any]], Rows] = "results"
    ) -> None:
        self._outcome = outcome
        self._table: str | Callable[[dict[str, Any]], Rows] | Rows = table
        self.data: dict[str, Any] = outcome.data()

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __getstate__(self) -> dict[str, Any]:
        table = self._rows(None) if callable(self._table) else self._table
        return vars(self) | {"_outcome": self._outcome.stored(), "_table": table}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _outcome=_native.Outcome.restore(state["_outcome"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Result":
        # A copy by way of `__getstate__` would lose the figure's layout.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), data=copy.deepcopy(self.data, memo))
        return twin

    def __repr__(self) -> str:
        return self._outcome.text()

    @property
    def warnings(self) -> list[str]:
        """Caveats that affect how the numbers should be interpreted."""
        return list(self.data.get("warnings", []))

    def _rows(self, table: str | None) -> Rows:
        name = table or self._table
        if not isinstance(name, str):
            return name(self.data) if callable(name) else name
        if is_table(self.data.get(name)) or self.data.get(name) == []:
            return [flat(row) for row in self.data[name]]
        outer = self.data["results"] if is_table(self.data.get("results")) else []
        if outer and is_table(outer[0].get(name)):
            return [flat(row) | flat(inner) for row in outer for inner in row[name]]
        known = [
            key
            for key, value in [*self.data.items(), *(outer[0].items() if outer else [])]
            if is_table(value)
        ]
        raise UsageError(f"this result has no table `{name}`; choose from: {', '.join(known)}")

    def to_pandas(self, table: str | None = None) -> "pandas.DataFrame":
        """Returns the main table as a DataFrame, or the table that you name, such as a circuit's `sizes`."""
        import pandas

        return pandas.DataFrame(self._rows(table))

    def to_html(self) -> str:
        """Returns the HTML page that comes from `view`, `inspect`, or `diff` on a series of checkpoints."""
        return self._outcome.html()

    def save(
        self,
        path: FilePath,
        *,
        table: str | None = None,
        panels: Names | None = None,
        title: bool = True,
        caption: bool = True,
        width: float | str | None = None,
        color_scale: str | tuple[float, float] | None = None,
        hide_special: bool = False,
        numbers: bool = False,
    ) -> None:
        """Saves the result in the format that the file extension names.

        An existing file is replaced only if it is an earlier output of the same kind.

        Args:
            path: The file to write. Use `.svg`, `.png` or `.pdf` for the figure, `.csv` for a table, `.html`
                for the viewer, or `.json` for `data`. For a circuit, `.json` writes the file that `test=`
                reads, and `.dot` writes a Graphviz file.
            table: The table to write to a CSV file, as in `to_pandas`.
            panels: The letters of the panels to keep.
            title: Whether to draw the title.
            caption: Whether to draw the caption.
            width: The figure's width in inches, or a string with a unit, such as `"84mm"`.
            color_scale: The colour range of heatmaps: `"shared"` for a common range, or a minimum and a
                maximum.
            hide_special: Whether to omit special tokens, such as `[CLS]`, from heatmaps.
            numbers: Whether to also write the plotted values to `NAME.numbers.csv`, beside the figure.
        """
        scale = color_scale if isinstance(color_scale, str | None) else ",".join(map(str, color_scale))
        layout = {
            "panels": [letter for given in listed(panels or []) for letter in given.split(",")],
            "title": title,
            "caption": caption,
            "width": None if width is None else str(width),
            "color_scale": scale,
            "hide_special": hide_special,
            "numbers": numbers,
        }
        match Path(path).suffix.lower():
            case ".svg" | ".png" | ".pdf":
                warn(filter(None, [self._outcome.save_figure(path, layout)]))
            case ".csv":
                rows = self._rows(table)
                empty = dict.fromkeys(key for row in rows for key in row)
                records = json.dumps([empty | row for row in rows])
                _native.save_table(path, records, self._outcome)
            case ".json":
                self._outcome.save_json(path)
            case ".html" | ".htm":
                self._outcome.save_page(path)
            case ".dot" | ".gv":
                self._outcome.save_dot(path)
            case _:
                raise UsageError(f"{path}: the name must end in .svg, .png, .pdf, .csv, .json, .html or .dot")

    def _repr_svg_(self) -> str | None:
        has_figure, _, _ = self._outcome.parts()
        try:
            return self._outcome.svg() if has_figure else None
        except UsageError as error:
            warn([f"no figure is drawn: {error}"])
            return None

    def _repr_html_(self) -> str | None:
        has_figure, has_page, _ = self._outcome.parts()
        return frame(self.to_html()) if has_page and (self._prefers_page or not has_figure) else None


torch.serialization.add_safe_globals([Result])


def frame(page: str) -> str:
    """A page in a frame of its own, where its scripts cannot reach the notebook."""
    style = "border: 1px solid #ddd; height: 720px; max-height: 85vh; resize: vertical; width: 100%"
    allowed = "allow-scripts allow-downloads"
    return f'<iframe sandbox="{allowed}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
