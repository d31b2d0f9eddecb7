"""Linear probes, with their controls and their causal effects."""

from . import _native
from ._inputs import native_examples, native_pairs, refuse_columns
from ._job import native_model, native_options, run
from ._values import Columns, FilePath, Numbers, Pairs, Texts
from .errors import UsageError
from .model import Model
from .result import Result


def probe(
    model: Model | FilePath,
    examples: Texts | None = None,
    *,
    pairs: Pairs | None = None,
    columns: Columns | None = None,
    method: str | None = None,
    site: str | None = None,
    layer: Numbers | None = None,
    span: str | None = None,
    label: str | int | None = None,
    sparse: int | None = None,
    steps: int | None = None,
    inputs: int | None = None,
    group: str | None = None,
    seed: int | None = None,
    save: FilePath | None = None,
    target: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Finds the direction that separates some labels at each layer, and tests whether the model uses it.

    Each row has the probe's held-out `accuracy`, and the effects of a `swap` and a `removal` of the
    direction. Each comes with the same number for shuffled labels and for random directions.
    `result["best"]` is the row of the layer that does best on the validation split.

    Args:
        model: A `Model`, or a name that `load` accepts.
        examples: A file, a DataFrame or a list of dicts, with `text` and `label`, or `prompt` and `answer`.
            Without examples or pairs, a run is probed for the answers to its own test set.
        pairs: Pairs of prompts, as in `patch`.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"label": "sentiment"}`.
        method: `"mean-difference"`, `"logistic"`, `"ridge"`, `"das"` for distributed alignment search, or
            `"random"`. The default is `"das"` on pairs, and otherwise `"mean-difference"`.
        site: The site to probe. The default is `"residual"`.
        layer: The layers to probe, counted from 1. Layer 0 of the residual stream is the embedding.
        span: Read the mean over this named span, and intervene on its tokens. `"prompt"` holds all the words
            of an example. The default is the token at which the model answers.
        label: Tell this label from all the others. The direction points to this label.
        sparse: Use only this many coordinates. With `site="neurons"`, these are the best neurons.
        steps: The number of gradient steps of distributed alignment search. The default is 60.
        inputs: The number of examples or pairs to use.
        group: Keep the rows that agree in this column together in one split. The default is the column
            `group`, if there is one.
        seed: The seed for the splits, the controls and the pairs of a built-in task. The default is 1.
        save: Save the best layer's direction to this `.safetensors` file, which is then a unit.
        target: For a LEGO run, probe the value of the variable at this position of the chain.
        on: For a run, the test set.
        length: For a LEGO run, the number of clauses in a test chain.
        layers: For a LEGO run, the depth at which to run the model.
    """
    if examples is not None and pairs is not None:
        raise UsageError("give examples or pairs=, not both")
    if examples is None and pairs is None:
        refuse_columns(columns)
    options = {"method": method, "site": site, "layer": layer, "span": span, "sparse": sparse, "steps": steps}
    rest = {"inputs": inputs, "group": group, "seed": seed, "save": save, "target": target, "on": on}
    rest |= {"length": length, "layers": layers, "label": None if label is None else str(label)}
    return run(
        _native.probe,
        native_model(model),
        native_examples(examples, "the given examples", columns),
        native_pairs(pairs, columns=columns),
        native_options(options | rest, ["layer"]),
    )
