"""A model's predictions, accuracy and loss."""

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
    """Returns a model's top predictions for the next token, a masked token or a label.

    Args:
        model: A `Model`, or a name that `load` accepts.
        texts: A text, a conversation, a list of either, or the `Path` of a file. Dicts with `text`, `prompt`
            or `messages` also work. Without texts, a run on text uses some of its test examples.
        pair: A second sentence for each text, for a model that takes sentence pairs.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        top: The number of predictions. The default is 5.
        on: For a run, the experience whose test examples to use. The default is the experience that the
            snapshot was training on.
        inputs: The number of test examples. The default is 4.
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
    """Measures accuracy and loss, like the `eval` command.

    The result has one row per test set, or for a LEGO run one row per position of the chain. Arguments that
    are not listed here work as in `attn`.

    Args:
        examples: A file of examples to score instead of a run's test sets. This works with any `TextModel`.
        columns: A map from the expected column names to the names in that file.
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
