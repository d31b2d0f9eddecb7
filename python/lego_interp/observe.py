"""What an untouched model answers."""

from typing import Any

from . import _native
from ._inputs import texts_and_seconds
from ._job import native_model, native_options, run
from ._values import Columns, FilePath, Names, Texts
from .model import Model
from .result import Result, Rows


def predict(
    model: Model | FilePath,
    texts: Texts | None = None,
    pair: Names | None = None,
    *,
    columns: Columns | None = None,
    top: int | None = None,
    on: int | str | None = None,
    inputs: int | None = None,
) -> Result:
    """A model's likeliest next tokens, masked tokens or labels.

    Args:
        model: A `Model`, or a name for `load`.
        texts: A text or a conversation, a list of them, dicts with `text`, `prompt` or `messages`, or the
            `Path` of a file. A run on text needs none, and then answers some of its test examples.
        pair: A second sentence for each text.
        columns: What a file or table calls its columns, such as `{"text": "body"}`.
        top: The number of answers; by default, 5.
        on: The experience of those examples; by default, the one then being trained.
        inputs: Their number; by default, 4.
    """
    return run(
        _native.predict,
        native_model(model),
        *texts_and_seconds(texts, pair, columns),
        native_options({"top": top, "on": on, "inputs": inputs}),
        table="top",
    )


def evaluate(
    model: Model | FilePath,
    *,
    examples: FilePath | None = None,
    columns: Columns | None = None,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Accuracy and loss, as `eval` gives them: on each test set, or for a LEGO run at each chain position.

    The other arguments are those of `attn`.

    Args:
        examples: A file of examples to score instead of a run's test sets; any `TextModel` will do.
        columns: What that file calls its columns.
    """

    def rows(data: dict[str, Any]) -> Rows:
        if "results" in data:
            return list(data["results"])
        positions = range(len(data["accuracy"]))
        return [
            {"position": at + 1} | {key: data[key][at] for key in ("accuracy", "chance", "loss")}
            for at in positions
        ]

    options: dict[str, Any] = {
        "examples": examples,
        "inputs": inputs,
        "on": on,
        "length": length,
        "layers": layers,
    }
    options["columns"] = columns
    return run(_native.evaluate, native_model(model), native_options(options), table=rows)
