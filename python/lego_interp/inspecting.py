"""What a head or a neuron does."""

from . import _native
from ._inputs import native_pairs, native_texts, refuse_columns
from ._job import native_model, native_options, run
from ._values import Columns, FilePath, Pairs, Texts
from .model import Model
from .result import Result


def inspect(
    model: Model | FilePath,
    unit: str,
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
    """The tokens that a head or a neuron promotes, where it fires, and what it adds to an answer.

    A notebook shows the result as a page. Its tables are `results`, `composition`, and for a head `copying`
    and `query_key`; with texts, `examples` and `histogram`; and with pairs, `attention` or `activations`.

    Args:
        model: A `TextModel`, or a name for `load`.
        unit: A head such as `"L9H9"`, or a neuron such as `"L11N2627"`.
        texts: A text, a list of them, or the `Path` of a file of any size.
        pairs: As in `patch`. A run on text that gets neither texts nor pairs reads its own.
        columns: What a file or table calls its columns.
        top: The rows at each end of a ranking; by default, 10.
        tokens: Stop after the text that reaches this many tokens.
        context: Split longer texts into pieces of this many tokens; by default, at most 1024.
        inputs: The number of pairs.
        seed: The seed of a built-in task's or a run's pairs.
        on: The experience whose test examples and pairs a run reads.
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
