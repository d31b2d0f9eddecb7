"""What a model attends to: scores and heatmaps, and the interactive viewer."""

import os

from . import _native
from ._inputs import texts_and_seconds
from ._job import native_model, native_options, run
from ._values import Columns, FilePath, Names, Texts
from .errors import UsageError
from .loading import load
from .model import Model
from .result import Result
from .text_model import TextModel


def attn(
    model: Model | FilePath,
    texts: Texts | None = None,
    pair: Names | None = None,
    *,
    columns: Columns | None = None,
    layer: int | None = None,
    head: int | str | None = None,
    repeated_tokens: int | None = None,
    rank: str | None = None,
    draw: str | None = None,
    show: int | None = None,
    save: FilePath | None = None,
    sites: Names | None = None,
    inputs: int | None = None,
    order: str | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Scores what each head attends to, and draws one layer.

    Args:
        model: A `Model`, or a name for `load`.
        texts: As in `predict`. For a LEGO run, one typed chain. With none, a run reads its test set.
        pair: A second sentence for each text.
        columns: What a file or table calls its columns, such as `{"text": "body"}`.
        layer: The layer to draw, from 1; by default, the last.
        head: One head: a number from 1, or a name such as `L9H9`.
        repeated_tokens: Use so many inputs of random tokens twice over, on which induction heads stand out.
        rank: Sort the heads by this score, such as `induction`.
        draw: `heatmap`, `overview`, `rollout` or `heads`.
        show: Which text to draw, from 1.
        save: A safetensors file for the capture of every layer.
        sites: The kinds of site that it holds.
        inputs: The number of test chains or examples.
        order: `chain` or `shown`: how the heatmap arranges clauses.
        on: A run's test set; by default, the experience then being trained.
        length: The clauses in a test chain.
        layers: Another depth to run at.
    """
    options = {
        key: value for key, value in locals().items() if key not in ("model", "texts", "pair", "columns")
    }
    return run(
        _native.attn,
        native_model(model),
        *texts_and_seconds(texts, pair, columns),
        native_options(options, ["sites"]),
        table="heads",
    )


def view(
    model: Model | FilePath,
    texts: Texts | None = None,
    pair: Names | None = None,
    *,
    columns: Columns | None = None,
    other: Model | FilePath | None = None,
    on: int | Names | None = None,
    inputs: int | None = None,
    own_chains: bool = False,
    max_mb: int | None = None,
) -> Result:
    """The interactive viewer, which shows itself in a notebook and is saved as `.html`.

    Args:
        model: A `Model`, or a name for `load`.
        texts: As in `predict`; with none, a run is shown all through its training.
        pair: A second sentence for each text.
        columns: What a file or table calls its columns, such as `{"text": "body"}`.
        other: A second model, shown beside the first on the same inputs, with their difference. If only
            one of the two is open, the other opens with its precision, device and start token.
        on: Keep only these test sets of a run.
        inputs: The chains or examples of each.
        own_chains: Show the second run its own test chains or examples.
        max_mb: The largest page, in MB.
    """
    if isinstance(texts, Model):
        raise UsageError("the second argument is the texts; give a second model as other=")
    options = native_options({"on": on, "inputs": inputs, "own_chains": own_chains, "max_mb": max_mb}, ["on"])
    given = [one for one in (model, other) if one is not None]
    opened = next((one for one in given if isinstance(one, TextModel)), None)
    models = [_beside(opened, one) for one in given]
    return run(
        _native.view,
        models[0],
        models[1] if models[1:] else None,
        *texts_and_seconds(texts, pair, columns),
        options,
        table="runs",
    )


def _beside(opened: TextModel | None, model: Model | FilePath) -> _native.TextModel | _native.RunModel:
    """Opens a name as `opened` was opened. Another precision, device or start token would show as a
    difference between the two models."""
    if opened and isinstance(model, str | os.PathLike) and _native.reads_text(model):
        device, precision, start_token, chat = _native.loading_of(opened._native)
        model = load(model, device=device, precision=precision, start_token=start_token, chat=chat)
    return native_model(model)
