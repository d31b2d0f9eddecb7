"""Attention scores, heatmaps and the interactive viewer."""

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
    """Scores what each head attends to, and draws one layer's attention.

    Args:
        model: A `Model`, or a name that `load` accepts.
        texts: The inputs, in any form that `predict` accepts. For a LEGO run, one chain as a string. Without
            texts, a run uses its test set.
        pair: A second sentence for each text, for a model that takes sentence pairs.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        layer: The layer to draw, counted from 1. The default is the last layer.
        head: One head to show: a number counted from 1, or a name such as `L9H9`, which counts from 0.
        repeated_tokens: Use this many inputs that each repeat random tokens twice. These inputs reveal
            induction heads.
        rank: Sort the heads by this score, such as `induction`.
        draw: What to draw: `heatmap`, `overview`, `rollout` or `heads`.
        show: Which text to draw, counted from 1.
        save: A safetensors file to save the activations of every layer to.
        sites: The kinds of activation to save, such as `pattern` or `residual`.
        inputs: The number of test chains or examples.
        order: The order of LEGO clauses in the heatmap. Use `chain` for the order of computation, or `shown`
            for the order in the input.
        on: A run's test set. The default is the experience that the snapshot was training on.
        length: For a LEGO run, the number of clauses per test chain.
        layers: For a LEGO run, the number of layers to run, if not the run's own depth.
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
    inspect: Names | None = None,
) -> Result:
    """Builds the interactive attention viewer.

    The result displays itself in a notebook. Use `save("NAME.html")` to write it as a page.

    Args:
        model: A `Model`, or a name that `load` accepts.
        texts: The inputs, in any form that `predict` accepts. Without texts, the viewer shows a run across
            its training.
        pair: A second sentence for each text, for a model that takes sentence pairs.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        other: A second model. The viewer shows both models on the same inputs, with their difference. If one
            model is loaded and the other is a name, the named model is loaded with the same precision, device
            and start token.
        on: Include only these test sets of a run.
        inputs: The number of chains or examples per test set.
        own_chains: Give the second run its own test inputs instead of the first run's.
        max_mb: The maximum size of the page in MB.
        inspect: Heads, such as `"L9H9"`, whose reports from `inspect` go into a page of texts.
    """
    if isinstance(texts, Model):
        raise UsageError("the second argument is the texts; give a second model as other=")
    options = native_options(
        {"on": on, "inputs": inputs, "own_chains": own_chains, "max_mb": max_mb, "inspect": inspect},
        ["on", "inspect"],
    )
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
