"""Checking a model against a saved baseline."""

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
    """Saves a baseline of a model's loss, accuracy and attention, or checks the model against a baseline.

    Args:
        model: A `Model`, which is measured as it is in memory, or a name that `load` accepts. A run given by
            name is checked at the snapshot that the baseline records.
        texts: A list of texts, or a file of texts. Without texts, a run is measured on its test sets.
        pairs: Pairs of prompts, as in `patch`.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        objective: The metric on the pairs. The default is the baseline's metric, or else the logit
            difference. If the metric is a function, pass it again at every check.
        baseline: The baseline file to compare with.
        save_baseline: The baseline file to write.
        inputs: The number of test chains, examples or pairs for a new baseline.
        on: A run's test set. The default is the experience that the snapshot was training on.
        length: For a LEGO run, the number of clauses per test chain.
        layers: For a LEGO run, the number of layers to run, if not the run's own depth.

    Raises:
        DriftError: The model has drifted from the baseline.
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
