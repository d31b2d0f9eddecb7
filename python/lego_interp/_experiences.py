"""Experiences from Python: examples in memory are written to JSON Lines files, one row at a time."""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ._inputs import records
from .errors import UsageError

#: Stops a generator that never ends before it fills the disk.
MAX_EXAMPLES = 10_000_000
#: A DataFrame is converted this many rows at a time.
CHUNK = 10_000
EXAMPLE_KEYS = {"prompt", "answer", "text", "label", "messages"}

#: A list of experiences, or a dict of them by name. Each is a table with the keys of an `[[experience]]`, or
#: just its `train`. That and `test` are each a file, a DataFrame, or any iterable of dicts or strings.
Experiences: TypeAlias = Iterable[Any] | Mapping[str, Any]


def rows_of(examples: Any, where: str) -> Iterator[Any]:
    examples = examples() if callable(examples) else examples
    if hasattr(examples, "iloc") and hasattr(examples, "columns"):
        chunks = (examples.iloc[start : start + CHUNK] for start in range(0, len(examples), CHUNK))
        return itertools.chain.from_iterable(map(records, chunks))
    if isinstance(examples, set | frozenset):
        raise UsageError(f"{where} are a set, whose order changes between sessions; give sorted(…) of it")
    if isinstance(examples, Mapping) or not isinstance(examples, Iterable):
        raise UsageError(
            f"{where} are a {type(examples).__name__}; give a file, a DataFrame, or a list or a generator of "
            "dicts or strings"
        )
    return iter(examples)


def line_of(row: Any, number: int, where: str) -> bytes:
    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"it holds a {type(value).__name__}")

    if number > MAX_EXAMPLES:
        raise UsageError(
            f"{where} are more than {MAX_EXAMPLES:,}; end the generator, or write them to a file"
        )
    try:
        if not isinstance(row, str | Mapping):
            raise TypeError(f"it is {row!r:.60}")
        cells = {"text": row} if isinstance(row, str) else row
        cells = {key: cell for key, cell in cells.items() if cell is not None}
        line = json.dumps(cells, default=plain, sort_keys=True, ensure_ascii=False, allow_nan=False)
        return line.encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"row {number} of {where} cannot be stored ({error}); give a string, or a dict of plain values"
        ) from None


class ExampleFiles:
    """Files of examples in a folder. Each is named after its contents, so none ever replaces another."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: The files that were not there before.
        self.new: list[Path] = []
        #: What messages call each file.
        self.meanings: dict[Path, str] = {}
        # A generator can be read only once, and may be given as both `train` and `test`.
        self._written: list[tuple[Any, Path]] = []

    def tables(self, experiences: Experiences) -> list[dict[str, Any]]:
        """Each experience as a config has it."""
        if isinstance(experiences, str | os.PathLike) or hasattr(experiences, "columns"):
            raise UsageError("experiences are a list, or a dict by name; put this one in brackets")
        is_named = isinstance(experiences, Mapping)
        named = experiences.items() if isinstance(experiences, Mapping) else enumerate(experiences, 1)
        tables = []
        for name, experience in named:
            table = dict(experience) if isinstance(experience, Mapping) else {"train": experience}
            if table.keys() & EXAMPLE_KEYS and not table.keys() & {"train", "task"}:
                raise UsageError(
                    "this is an example, and not an experience; give a list of examples for each experience, "
                    'as in experiences={"first": examples}'
                )
            for key in ("train", "test"):
                if not isinstance(table.get(key), str | os.PathLike | None):
                    table.setdefault("name", name if is_named else f"task{name}")
                    table[key] = self._file(table[key], f"the `{key}` examples of {table['name']}")
            tables.append(({"name": name} if is_named else {}) | table)
        return tables

    def _file(self, examples: Any, where: str) -> Path:
        for earlier, path in self._written:
            if earlier is examples:
                return path
        rows, digest = rows_of(examples, where), hashlib.sha256()
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".partial-") as scratch:
            with open(partial := Path(scratch, "examples"), "wb") as file:
                for number, row in enumerate(rows, 1):
                    digest.update(line := line_of(row, number, where))
                    file.write(line)
                file.flush()
                os.fsync(file.fileno())
            if not partial.stat().st_size:
                raise UsageError(f"{where} are none; if they are a generator, it may have been used up")
            path = self.folder / f"{digest.hexdigest()[:16]}.jsonl"
            self.new += [] if path.exists() else [path]
            partial.replace(path)
        self._written.append((examples, path))
        self.meanings.setdefault(path, where)
        return path

    def explain(self, message: str) -> str:
        """A message about these files, in the user's terms."""
        for path, meaning in self.meanings.items():
            message = message.replace(str(path.resolve()), meaning)
        return message

    def remove_unused(self, config: Path) -> None:
        """Removes each new file that a `run.toml` does not name, and then the folder if it is empty."""
        used = config.read_text() if config.exists() else ""
        for path in self.new:
            if path.name not in used:
                path.unlink(missing_ok=True)
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
