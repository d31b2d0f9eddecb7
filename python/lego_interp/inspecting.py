"""Describing one head, neuron, direction or feature."""

from . import _native
from ._inputs import native_pairs, native_texts, refuse_columns
from ._job import native_model, native_options, run
from ._values import Columns, FilePath, Pairs, Texts
from .model import Model
from .result import Result


def inspect(
    model: Model | FilePath,
    unit: FilePath,
    texts: Texts | None = None,
    *,
    pairs: Pairs | None = None,
    columns: Columns | None = None,
    top: int | None = None,
    tokens: int | None = None,
    context: int | None = None,
    inputs: int | None = None,
    seed: int | None = None,
    on: int | str | None = None,
) -> Result:
    """Shows which tokens a unit promotes, where it activates, and what it adds to an answer.

    A notebook displays the result as a page. The result has the tables `results` and `composition`. A head
    adds `copying` and `query_key`. Texts add `examples` and `histogram`. Pairs add `attention` or
    `activations`.

    Args:
        model: A `TextModel`, or a name that `load` accepts.
        unit: A head such as `"L9H9"`, a neuron such as `"L11N2627"`, the path of a saved direction, or
            `"DIR:123"` or `"DIR:remainder"` of a dictionary. These names count from 0.
        texts: A text, a list of texts, or the `Path` of a file of any size.
        pairs: Pairs of prompts, as in `patch`. Without texts or pairs, a run on text uses its own test
            examples and pairs.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        top: The number of rows from each end of a ranking. The default is 10.
        tokens: Stop reading after the text that brings the total to this many tokens.
        context: Split longer texts into chunks of this many tokens. The default is 1024, or the context
            length of the model or the dictionary if shorter.
        inputs: The number of pairs.
        seed: The seed for generating the pairs of a built-in task or a run.
        on: For a run, use the test examples and pairs of this experience.
    """
    if texts is None and pairs is None:
        refuse_columns(columns)
    options = {"top": top, "tokens": tokens, "context": context, "inputs": inputs, "seed": seed, "on": on}
    result = run(
        _native.inspect,
        native_model(model),
        str(unit),
        native_texts(texts, columns),
        native_pairs(pairs, columns=columns),
        native_options(options),
    )
    result._prefers_page = True
    return result
