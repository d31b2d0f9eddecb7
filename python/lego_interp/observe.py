"""What an untouched model answers, and what it attends to."""

from typing import Any

from . import _native
from ._call import Call, loaded, text_flags
from ._job import native_model, native_options, native_texts, run
from ._values import FilePath, Names, Texts, strings
from .errors import UsageError
from .model import Model
from .result import Result, Rows
from .text_model import TextModel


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


def attn(
    model: Model | FilePath,
    texts: Texts | None = None,
    pair: Names | None = None,
    *,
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
        texts: As in `predict`. For a LEGO run, one typed chain, or else none for its test chains.
        pair: A second sentence for each text.
        layer: The layer to draw, from 1; by default, the last.
        head: One head: a number from 1, or a name such as `L9H9`.
        repeated_tokens: Use so many inputs of random tokens twice over, on which induction heads stand out.
        rank: Sort the heads by this score, such as `induction`.
        draw: `heatmap`, `overview`, `rollout` or `heads`.
        show: Which text to draw, from 1.
        save: A safetensors file for the capture of every layer.
        sites: The kinds of site that it holds.
        inputs: The number of test chains.
        order: `chain` or `shown`: how the heatmap arranges clauses.
        on: On chains, the test set; by default, the experience then being trained.
        length: The clauses in a test chain.
        layers: Another depth to run at.
    """
    options = {key: value for key, value in locals().items() if key not in ("model", "texts", "pair")}
    model = loaded(model)
    is_text = isinstance(model, TextModel) and (texts is not None or repeated_tokens is not None)
    return (
        Call("attn")
        .on(
            model, is_text, options | (text_flags(texts, pair) if is_text else {"input": texts, "pair": pair})
        )
        .run("heads")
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


def view(
    model: Model | FilePath,
    texts: Texts | None = None,
    pair: Names | None = None,
    *,
    other: Model | FilePath | None = None,
    on: int | Names | None = None,
    inputs: int | None = None,
    own_chains: bool = False,
    max_mb: int | None = None,
) -> Result:
    """The interactive viewer, which shows itself in a notebook and is saved as `.html`.

    Args:
        model: A `Model`, or a name for `load`.
        texts: As in `predict`; none for a LEGO run, which is shown all through its training.
        pair: A second sentence for each text.
        other: A second model, shown beside the first on the same inputs, with their difference.
        on: Keep only these test sets of a run.
        inputs: The chains of each.
        own_chains: Show the second run its own test chains.
        max_mb: The largest page, in MB.
    """
    if isinstance(texts, Model):
        raise UsageError("the second argument is the texts; give a second model as other=")
    call = Call("view").add(
        **text_flags(texts, pair), on=on, inputs=inputs, own_chains=own_chains, max_mb=max_mb
    )
    models = [loaded(one) for one in (model, other) if one is not None]
    if any(isinstance(one, TextModel) != (texts is not None) for one in models):
        raise UsageError("a pretrained model is viewed on texts, and a LEGO run without any")
    call.arguments += ["--ckpt", *map(call.name_of, models)]
    return call.run("runs")
