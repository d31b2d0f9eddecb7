"""Exceptions and warnings."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from sys import _getframe
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .result import Result


class Error(Exception):
    """Anything that lego-interp refuses or cannot do. `result` holds any numbers that were had before."""

    result: "Result | None" = None


class UsageError(Error, ValueError):
    """The request is wrong: an unknown name, a value out of range, pairs that do not line up."""


class FileError(Error, OSError):
    """A file or a model cannot be read or written, or does not hold what it should."""


class MissingFileError(FileError, FileNotFoundError):
    """A file is not there."""


class DriftError(Error, AssertionError):
    """A model has moved from its baseline."""


class ResultWarning(UserWarning):
    """Something limits what a result means."""


def warn(messages: Iterable[str]) -> None:
    """Warns at the caller's own line, however deep in the package the call began."""
    package, level = str(Path(__file__).parent), 1
    while _getframe(level - 1).f_code.co_filename.startswith(package):
        level += 1
    for message in messages:
        shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
        warnings.warn(shown, ResultWarning, stacklevel=level)
