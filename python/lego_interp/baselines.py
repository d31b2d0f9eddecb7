"""Whether a model has moved from a baseline."""

from . import _native
from ._inputs import native_examples, native_pairs, refuse_columns
from ._job import loaded, native_model, native_options, run, with_answers
from ._values import Columns, FilePath, Objective, Pairs, Texts
from .errors import DriftError
from .model import Model
from .result import Result
from .run_model import RunModel
from .text_model import TextModel


def check(
    model: Model | FilePath,
    texts: Texts | FilePath | None = None,
    *,
    pairs: Pairs | None = None,
    columns: Columns | None = None,
    objective: Objective | None = None,
    baseline: FilePath | None = None,
    save_baseline: FilePath | None = None,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Saves a model's loss, accuracy and attention as a baseline, or raises `DriftError` if they have moved.

    Args:
        model: A `Model`, which is measured as it is in memory, or a name. A run's name is checked at the
            snapshot that the baseline names.
        texts: A list of texts or a file of them. A run needs none, and is measured on its test sets.
        pairs: Pairs of prompts as in `patch`.
        columns: What a file or table calls its columns, such as `{"text": "body"}`.
        objective: What is measured on the pairs; by default, the baseline's, or the logit difference. A
            function must be given again at each check.
        baseline: The file to compare with.
        save_baseline: The file to write.
        inputs: A new baseline's number of test chains, examples or pairs.
        on: A run's test set; by default, the experience then being trained.
        length: The clauses in a test chain.
        layers: Another depth to run at.
    """
    if texts is None and pairs is None:
        refuse_columns(columns)
    conditions = {"inputs": inputs, "on": on, "length": length, "layers": layers}
    if not isinstance(model, Model) and _native.names_snapshot(model):
        model = loaded(model)
    if isinstance(model, RunModel | TextModel) and model.step is not None and texts is None and pairs is None:
        conditions |= model._pick if baseline is None else {"step": model.step}
    return run(
        _native.check,
        native_model(model),
        native_examples(texts, columns=columns),
        native_pairs(pairs, columns=columns),
        with_answers(objective) if callable(objective) else None,
        baseline,
        native_options(
            {"objective": None if callable(objective) else objective, "save_baseline": save_baseline}
        ),
        native_options(conditions),
        failure=DriftError,
    )
