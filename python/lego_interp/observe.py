"""What an untouched model answers."""

from typing import Any

from . import _native
from ._job import native_model, native_options, native_texts, run
from ._values import FilePath, Names, Texts, strings
from .model import Model
from .result import Result, Rows


def predict(
    model: Model | FilePath, texts: Texts, pair: Names | None = None, *, top: int | None = None
) -> Result:
    """A pretrained model's likeliest next tokens, masked tokens or labels.

    Args:
        model: A `Model`, or a name for `load`.
        texts: A text, a list of them, or the `Path` of a file with one on each line.
        pair: A second sentence for each text.
        top: The number of answers; by default, 5.
    """
    return run(
        _native.predict,
        native_model(model),
        native_texts(texts),
        [] if pair is None else strings(pair),
        native_options({"top": top}),
        table="top",
    )


def evaluate(
    model: Model | FilePath,
    *,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """A LEGO run's accuracy at each chain position, as `eval` gives it. The arguments are those of `attn`."""

    def rows(data: dict[str, Any]) -> Rows:
        positions = range(len(data["accuracy"]))
        return [
            {"position": at + 1} | {key: data[key][at] for key in ("accuracy", "chance", "loss")}
            for at in positions
        ]

    options = native_options({"inputs": inputs, "on": on, "length": length, "layers": layers})
    return run(_native.evaluate, native_model(model), options, table=rows)
