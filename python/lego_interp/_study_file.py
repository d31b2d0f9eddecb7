"""A study that is given as a dict, written as the `study.toml` that every command reads."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._experiences import ExampleFiles
from ._settings import dotted, toml
from .errors import UsageError
from .strategy import Strategy

HEADING = "# Written by lego_interp.study from a dict, and replaced whenever that is called again.\n"


class StudyFile:
    """The settings of a study, with Python's strategies and examples replaced by their names."""

    def __init__(self, definition: Mapping[str, Any], analyses: Path) -> None:
        name = str(definition.get("name", "study"))
        if Path(name).name != name or name.startswith("."):
            raise UsageError(
                f"a study's name is that of its folder, so it cannot be {name!r}; choose another"
            )
        self.path = analyses / name / "study.toml"
        if self.path.exists() and not self.path.read_text().startswith(HEADING):
            raise UsageError(f"{self.path} was not written from a dict; give this study another `name`")
        self.strategies: dict[str, Strategy] = {}
        self.files = ExampleFiles(self.path.parent / "examples")
        # Paths in a dict start at the working folder.
        self.table: dict[str, Any] = {"paths_from": os.path.relpath(Path.cwd(), self.path.parent.resolve())}
        for key, value in definition.items():
            if key == "base" and isinstance(value, Mapping):
                self.table[key] = self.settings(value)
            elif key == "conditions" and isinstance(value, Mapping):
                self.table[key] = {
                    name: self.settings(inner, name) if isinstance(inner, Mapping) else inner
                    for name, inner in value.items()
                }
            elif key == "axes" and isinstance(value, Mapping):
                self.table[key] = self.axes(value)
            elif key != "name":
                self.table[key] = value

    def settings(self, settings: Mapping[str, Any], condition: str | None = None) -> dict[str, Any]:
        return {whole(key): self.value(key, value, condition) for key, value in dotted(settings)}

    def axes(self, axes: Mapping[str, Any]) -> dict[str, Any]:
        return {
            whole(key): [self.value(key, one) for one in values]
            if isinstance(values, list | tuple)
            else values
            for key, values in dotted(axes)
        }

    def value(self, key: str, value: Any, condition: str | None = None) -> Any:
        if whole(key) == "experience":
            return self.files.tables(value)
        if whole(key) != "strategy.name" or isinstance(value, str):
            return value
        name = str(condition or getattr(value, "name", getattr(value, "__name__", type(value).__name__)))
        if self.strategies.setdefault(name, value) is not value:
            raise UsageError(
                f"two strategies are called {name}; give each an attribute `name`, or a condition of its own"
            )
        return f"python:{name}"

    def write(self) -> None:
        text = HEADING + "".join(f"{toml(key)} = {toml(value)}\n" for key, value in self.table.items())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        (partial := self.path.with_name(f".study-{os.getpid()}.toml")).write_text(text)
        partial.replace(self.path)


def whole(key: str) -> str:
    """The config's key for one that is named like a keyword of `train`."""
    return "strategy.name" if key == "strategy" else key
