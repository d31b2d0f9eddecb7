"""One call of a command: keywords become flags, and what is in memory stands in for files."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import torch
from tqdm import tqdm

from . import _native
from ._values import as_in_the_program, flags, listed, parameters, strings
from .errors import Error, UsageError, warn
from .loading import load
from .model import Model
from .result import Result, Rows
from .run_model import RunModel
from .text_model import TextModel

# No path can contain this character. It begins the argument that stands for a model in memory.
IN_MEMORY = "\0"
# What reports call inputs that are in memory. A file of such a name is passed by its whole path.
STAND_INS = {
    "pairs": "the given pairs",
    "new_pairs": "the given new pairs",
    "text_file": "the given texts",
    "new_text_file": "the given new texts",
}


def loaded(model: Any) -> TextModel | RunModel:
    return model if isinstance(model, TextModel | RunModel) else load(model)


def records(table: Any) -> Any:
    """A DataFrame as a list of dicts; anything else as it is."""
    if hasattr(table, "columns") and hasattr(table, "notna"):
        return table.astype(object).where(table.notna(), None).to_dict("records")
    return table


def example_rows(texts: Any) -> list[Mapping[str, Any]]:
    """Texts, or dicts with `prompt` and `answer`, all as dicts."""
    rows = [texts] if isinstance(texts, Mapping) else listed(records(texts))
    if rows and all(isinstance(row, Mapping) for row in rows):
        return rows
    return [{"text": text} for text in strings(rows)]


def json_lines(rows: list[Mapping[str, Any]]) -> str:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return "".join(json.dumps(dict(row), default=plain) + "\n" for row in rows)


def pair_rows(pairs: Any) -> list[Mapping[str, Any]]:
    pairs = records(pairs)
    rows = [pairs] if isinstance(pairs, Mapping) and isinstance(pairs.get("clean"), str) else listed(pairs)
    if not all(isinstance(row, Mapping) for row in rows):
        raise UsageError(
            "pairs are a task's name, a file, a DataFrame, or a list of dicts with clean, corrupted, "
            "correct and incorrect"
        )
    return rows


class Call:
    """The native module reads `progress`, and every public attribute but `arguments`."""

    def __init__(self, command: str) -> None:
        self.arguments = [command]
        self.models: list[tuple[str, _native.TextModel]] = []
        self.pairs: list[tuple[str, str]] = []
        self.texts: list[tuple[str, list[str]]] = []
        self.examples: list[tuple[str, str]] = []
        self.objective: Callable[..., torch.Tensor] | None = None
        self.observer: Callable[[str, str], None] | None = None
        self._kept: list[Model] = []
        self._bar: Any = None

    def name_of(self, model: Any) -> str:
        """The argument that stands for a model, or for a model's name."""
        if isinstance(model, RunModel):
            return model._source
        if not isinstance(model, TextModel):
            return str(os.fspath(model))
        # Figures show only the last part of a name, so that part must differ too.
        name, taken = model.name, {PurePath(known.removeprefix(IN_MEMORY)).name for known, _ in self.models}
        while PurePath(name).name in taken:
            name += f" ({len(self.models) + 1})"
        self.models.append((IN_MEMORY + name, model._native))
        self._kept.append(model)
        return IN_MEMORY + name

    def on(self, model: Any, reads_text: bool, options: dict[str, Any]) -> "Call":
        """Adds a model and the keywords that are about it."""
        model = loaded(model)
        if reads_text != isinstance(model, TextModel):
            raise UsageError(
                f"{model.name} is a LEGO run, which reads chains; leave the texts or pairs out"
                if reads_text
                else f"{model.name} is a pretrained model, not a LEGO run; give it texts or pairs, in a "
                "function that takes those"
            )
        about = {"step": model.step} if isinstance(model, RunModel) else {"threads": torch.get_num_threads()}
        return self.add(ckpt=self.name_of(model), **about, **options)

    def add(self, **options: Any) -> "Call":
        for key, stand_in in STAND_INS.items():
            value = options.get(key)
            if not isinstance(value, str | os.PathLike | None):
                if key.endswith("pairs"):
                    self.pairs.append((stand_in, json_lines(pair_rows(value))))
                elif self.arguments[0] == "diff":
                    self.examples.append((stand_in, json_lines(example_rows(value))))
                else:
                    self.texts.append((stand_in, strings(value)))
                options[key] = stand_in
            elif value is not None and str(PurePath(value)) in STAND_INS.values():
                options[key] = os.path.abspath(value)
        if callable(options.get("objective")):
            self.objective, options["objective"] = with_answers(options["objective"]), "custom"
        self.arguments += flags(**options)
        return self

    def progress(self, share: float, message: str) -> None:
        self._bar.set_postfix_str(message, refresh=False)
        self._bar.update(share - self._bar.n)

    def run(
        self,
        table: str | Callable[[dict[str, Any]], Rows] = "results",
        *,
        shows_progress: bool = True,
        failure: type[Error] = Error,
    ) -> Result:
        layout = "{desc} {percentage:3.0f}% |{bar:24}| {remaining} left{postfix}"
        self._bar = tqdm(
            desc=self.arguments[0],
            total=1,
            # A notebook shows standard error in red.
            file=sys.stdout if "ipykernel" in sys.modules else sys.stderr,
            bar_format=layout,
            delay=2,
            miniters=0,
            leave=False,
            disable=not shows_progress,
        )
        with self._bar, as_in_the_program():
            outcome = _native.run(self.arguments, self)
        result = Result(outcome, table)
        warn(result.warnings)
        if message := outcome.failure():
            error = failure(f"{message}\n{result}")
            error.result = result
            raise error
        return result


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


def text_flags(texts: Any, pair: Any) -> dict[str, Any]:
    """A string is one text, and a `Path` is a file of them."""
    if texts is None or isinstance(texts, os.PathLike):
        return {"text_file": texts, "pair": pair}
    return {"text": strings(texts), "pair": None if pair is None else strings(pair)}
