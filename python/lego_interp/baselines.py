"""Whether a model has moved from a baseline."""

from collections.abc import Iterable

from ._call import Call, loaded
from ._values import FilePath
from .errors import DriftError
from .model import Model
from .result import Result
from .run_model import RunModel


def check(
    model: Model | FilePath,
    texts: Iterable[str] | FilePath | None = None,
    *,
    baseline: FilePath | None = None,
    save_baseline: FilePath | None = None,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Saves a model's signatures and accuracies as a baseline, or raises `DriftError` if they have moved.

    As in the command, the model is read again from its files, and measured in f32 with its tokenizer's own
    tokens.

    Args:
        model: A `Model`, or a name. A run's name is checked at the snapshot that the baseline names.
        texts: For a pretrained model, a list of texts or a file of them.
        baseline: The file to compare with.
        save_baseline: The file to write.
        inputs: A new baseline's number of test chains.
        on: On chains, the test set; by default, the experience then being trained.
        length: The clauses in a test chain.
        layers: Another depth to run at.
    """
    options = {key: value for key, value in locals().items() if key not in ("model", "texts")}
    if isinstance(model, RunModel):
        options |= model._pick if baseline is None else {"step": model.step}
    source = loaded(model)._source if isinstance(model, Model) else model
    return Call("check").add(ckpt=source, text_file=texts, **options).run(failure=DriftError)
