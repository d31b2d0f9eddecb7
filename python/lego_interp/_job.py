"""Calling a job of the library: Python's models, inputs and keywords in the forms that it takes."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from . import _native
from ._inputs import Given
from ._progress import showing_progress
from ._sweep_hooks import SweepVisitor
from ._values import as_in_the_program, listed, parameters
from .errors import Error, UsageError, warn
from .loading import load
from .result import Result, Rows
from .run_model import RunModel
from .text_model import TextModel

#: These may be given as numbers or as names, and the library reads both from text.
NUMBERS_OR_NAMES = {"head", "neuron", "on", "to_head"}


def run(
    function: Callable[..., _native.Outcome],
    *arguments: Any,
    table: str | Callable[[dict[str, Any]], Rows] = "results",
    shows_progress: bool = True,
    failure: type[Error] = Error,
    hooks: SweepVisitor | None = None,
) -> Result:
    """Calls a native job. Every `str` or path among its arguments counts as a file that it may read."""
    named = [argument.file if isinstance(argument, Given) else argument for argument in arguments]
    inputs = [name for name in named if isinstance(name, str | os.PathLike)]
    reads_text = any(isinstance(argument, _native.TextModel) for argument in arguments)
    standing = (hooks.names, hooks.label(), hooks.intervene) if hooks and hooks.names else None
    with showing_progress(function.__name__, shows_progress) as progress, as_in_the_program():
        outcome = function(_native.Job(progress, inputs, reads_text, standing), *arguments)
    result = Result(outcome, table)
    warn(result.warnings)
    if message := outcome.failure():
        error = failure(f"{message}\n{result}")
        error.result = result
        raise error
    return result


def loaded(model: Any) -> TextModel | RunModel:
    return model if isinstance(model, TextModel | RunModel) else load(model)


def native_model(model: Any) -> _native.TextModel | _native.RunModel:
    """A `Model`, or a name for `load`."""
    if isinstance(model, RunModel):
        model._check_unchanged()
    return loaded(model)._native


def native_options(keywords: Mapping[str, Any], lists: Collection[str] = ()) -> dict[str, Any]:
    """The keywords that were given, as plain values. Those in `lists` take one value or several."""

    def plain(name: str, value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, float) and not math.isfinite(value):
            raise UsageError(f"{name} is {value}; give a finite number")
        return str(value) if name in NUMBERS_OR_NAMES or isinstance(value, os.PathLike) else value

    options = {}
    for keyword, value in keywords.items():
        name = keyword.rstrip("_")
        if value is not None:
            options[name] = (
                [plain(name, one) for one in listed(value)] if name in lists else plain(name, value)
            )
            # The library would take an empty list for all layers or heads.
            if options[name] == []:
                raise UsageError(f"{keyword} is empty; give at least one value, or leave it out")
    return options


def with_answers(objective: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Gives an objective those of `correct` and `incorrect` that it has parameters for."""
    wanted = {
        name: side for side, name in enumerate(["correct", "incorrect"]) if name in parameters(objective)
    }

    def measure(logits: torch.Tensor, answers: list[torch.Tensor] | None) -> torch.Tensor:
        if wanted and answers is None:
            raise UsageError(
                "some answer is several tokens or has alternatives, so it has no one id; use a "
                "built-in objective"
            )
        return objective(logits, **{name: answers[side] for name, side in wanted.items() if answers})

    return measure
