"""Exceptions and warnings."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from sys import _getframe
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .result import Result


class Error(Exception):
    """The base class of lego-interp's errors. `result` holds any results computed before the error."""

    result: "Result | None" = None


class UsageError(Error, ValueError):
    """The request is invalid, such as an unknown name, a value out of range, or pairs that do not align."""


class FileError(Error, OSError):
    """A file or a model cannot be read or written, or its contents are invalid."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class DriftError(Error, AssertionError):
    """`check` found that a model has drifted from its baseline."""


class ResultWarning(UserWarning):
    """A caveat that affects how a result should be interpreted."""


def warn(messages: Iterable[str]) -> None:
    """Warns at the caller's own line, however deep in the package the call began."""
    package, level = str(Path(__file__).parent), 1
    while _getframe(level - 1).f_code.co_filename.startswith(package):
        level += 1
    for message in messages:
        shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
        warnings.warn(shown, ResultWarning, stacklevel=level)
