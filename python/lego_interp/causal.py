"""Causal interventions: patching, ablation, the logit lens and circuits."""

from collections.abc import Callable
from typing import Any

from . import _native
from ._inputs import native_pairs, refuse_columns
from ._job import loaded, native_model, native_options, run, with_answers
from ._sweep_hooks import SweepVisitor
from ._values import Columns, FilePath, Heads, Names, Numbers, Objective, Pairs, Paths
from .hooks import Hooks
from .model import Model
from .result import Result
from .sites import as_kind_and_layer

#: The keywords that take one value or several.
LISTS = {
    "layer",
    "head",
    "position",
    "span",
    "neuron",
    "dictionary",
    "feature",
    "clause",
    "role",
    "to_layer",
    "to_head",
    "cut",
    "keep",
}


def on_pairs_or_chains(job: Callable[..., _native.Outcome], arguments: dict[str, Any]) -> Result:
    """Runs a job with a function's own arguments. Inputs and a custom objective go beside the options."""
    keywords = dict(arguments)
    model = loaded(keywords.pop("model"))
    if keywords["pairs"] is None:
        refuse_columns(keywords["columns"])
    pairs = native_pairs(keywords.pop("pairs"), columns=keywords.pop("columns"))
    saved_circuit = [keywords.pop("test")] if "test" in keywords else []
    objective = with_answers(keywords.pop("objective")) if callable(keywords["objective"]) else None
    hooks = SweepVisitor(model._find, keywords.pop("fwd_hooks", ()))
    options = native_options(as_kind_and_layer(model._find, keywords), LISTS)
    return run(job, native_model(model), pairs, *saved_circuit, objective, options, hooks=hooks)


def patch(
    model: Model | FilePath,
    pairs: Pairs | None = None,
    *,
    columns: Columns | None = None,
    site: str | None = None,
    by: str | None = None,
    direction: str | None = None,
    method: str | None = None,
    objective: Objective | None = None,
    fwd_hooks: Hooks = (),
    layer: Numbers | None = None,
    head: Heads | None = None,
    position: Numbers | None = None,
    span: Names | None = None,
    neuron: Heads | None = None,
    dictionary: Paths | None = None,
    feature: Paths | None = None,
    inputs: int | None = None,
    seed: int | None = None,
    save_pairs: FilePath | None = None,
    per_pair: bool = False,
    group: str | None = None,
    noise: str | None = None,
    noise_scale: float | None = None,
    draws: int | None = None,
    window: int | None = None,
    path_to: str | None = None,
    to_layer: Numbers | None = None,
    to_head: Heads | None = None,
    change: str | None = None,
    at: int | None = None,
    target: int | None = None,
    clause: Numbers | None = None,
    role: Names | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Patches activations between clean and corrupted inputs, to find which activations matter.

    An effect of 1 means that the patch closes the whole gap between the clean and the corrupted run.

    Args:
        model: A `Model`, or a name that `load` accepts.
        pairs: A built-in task (`"ioi"`, `"greater-than"` or `"agreement"`), a CSV or JSON Lines file, a list
            of dicts, or a DataFrame. The columns are `clean`, `corrupted`, `correct` and `incorrect`. A run
            on text uses its own pairs by default. A LEGO run takes no pairs.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"clean": "prefix"}`.
        site: The activation to patch. Give a kind of site, such as `head_outputs` or `hook_z`, or one layer's
            site, such as `blocks.9.attn.hook_z`. That last form counts from 0, so with it you must give heads
            by name, such as `L9H9`.
        by: What to patch separately: `layer`, `head`, `position`, `span`, `token`, `neuron` or `feature`. A
            LEGO run also takes `clause` or `role`. Results by `token` are averaged by their place relative to
            a span.
        direction: `denoise` patches clean activations into the corrupted run, and `noise` does the reverse.
            The default is both.
        method: `exact`, `attribution` or `both`. Attribution patching estimates every effect from one
            backward pass, then measures the largest effects exactly.
        objective: The metric: `logit-difference`, `probability-difference`, `log-probability`, `kl`, or a
            function. The function takes `logits` at the answer, with shape `[row, class]`, and returns one
            number per row. If it has the parameters `correct` and `incorrect`, they receive each row's answer
            ids. The order and number of rows vary between calls.
        fwd_hooks: Hooks, as in `run_with_hooks`. They apply in every pass, so the results describe the hooked
            model. A hook runs before the patch at the same site. It receives unpadded prompts of equal
            length, whose order and number vary between calls. If the hook has a parameter `hook`, that
            parameter receives a `SweepPoint` with the prompts' ids.
        layer: Use only these layers, counted from 1.
        head: Use only these heads: numbers counted from 1, or names such as `L9H9`, which count from 0.
        position: Use only these token positions, counted from 1.
        span: Use only the tokens of these named spans. `NAME:first`, `NAME:middle` and `NAME:last` select
            part of a span.
        neuron: Use only these neurons: numbers counted from 1, or names such as `L11N2627`, which count from
            0. Implies the site `neurons`.
        dictionary: Sparse autoencoders or transcoders, as folders or hub addresses. Each feature is patched
            in turn, and so is the remainder that the features leave unexplained.
        feature: Use only these features or directions: `DIR:123`, which counts from 0, `DIR:remainder`, or
            the path of a saved direction.
        inputs: The number of pairs or LEGO chains.
        seed: The seed for generating the pairs of a built-in task or a run, and for any noise.
        save_pairs: A new JSON Lines file to save the pairs to.
        per_pair: Whether to keep the results of every pair, for `to_pandas("per_pair")`.
        group: Group the pairs by this column, such as a template. Confidence intervals then resample whole
            groups, and `to_pandas("groups")` has each group's means.
        noise: For causal tracing, the span whose token embeddings get noise to corrupt the clean prompt. The
            default objective is then `probability`, and effects are in the objective's own units.
        noise_scale: The standard deviation of the noise, as a multiple of the embeddings' standard deviation.
            The default is 3.
        draws: The number of noise samples per prompt. The default is 10, or fewer if that still gives 40 over
            all prompts.
        window: Patch a window of this many layers around each layer.
        path_to: For path patching, where the direct paths end: at later `queries`, `keys` or `values`, or at
            the `logits`.
        to_layer: Use only the receivers in these layers.
        to_head: Use only these receiving heads.
        change: For a LEGO run, what differs between the clean and the corrupted chain: `root`, `relation`,
            `letters` or `order`.
        at: With `change="relation"`, the clause whose relation differs.
        target: For a LEGO run, the variable whose logits are read, counted from 1.
        clause: For a LEGO run, use only the positions of these clauses.
        role: For a LEGO run, use only the tokens with these roles.
        on: A run's test set. The default is the experience that the snapshot was training on.
        length: For a LEGO run, the number of clauses per test chain.
        layers: For a LEGO run, the number of layers to run, if not the run's own depth.
    """
    return on_pairs_or_chains(_native.patch, locals())


def ablate(
    model: Model | FilePath,
    pairs: Pairs | None = None,
    *,
    columns: Columns | None = None,
    site: str | None = None,
    by: str | None = None,
    with_: str | None = None,
    method: str | None = None,
    objective: Objective | None = None,
    fwd_hooks: Hooks = (),
    layer: Numbers | None = None,
    head: Heads | None = None,
    position: Numbers | None = None,
    span: Names | None = None,
    neuron: Heads | None = None,
    dictionary: Paths | None = None,
    feature: Paths | None = None,
    inputs: int | None = None,
    seed: int | None = None,
    save_pairs: FilePath | None = None,
    per_pair: bool = False,
    group: str | None = None,
    cut: Names | None = None,
    keep: Names | None = None,
    clause: Numbers | None = None,
    role: Names | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Ablates each part of a model in turn, and measures the effect on the answers.

    Arguments that are not listed here work as in `patch`.

    Args:
        with_: The kind of ablation: `zero`, `mean` (the default) or `resample`. An attention edge is removed
            with `zero`, and resampled with `resample`.
        cut: For a LEGO run, cut these attention edges between clauses instead of ablating a site: `own`,
            `previous`, `next`, `first` or `back-K`.
        keep: For a LEGO run, cut all attention edges except these.
    """
    return on_pairs_or_chains(_native.ablate, locals())


def lens(
    model: Model | FilePath,
    pairs: Pairs | None = None,
    *,
    columns: Columns | None = None,
    by: str | None = None,
    direct: bool = False,
    objective: Objective | None = None,
    layer: Numbers | None = None,
    head: Heads | None = None,
    position: Numbers | None = None,
    span: Names | None = None,
    neuron: Heads | None = None,
    inputs: int | None = None,
    seed: int | None = None,
    save_pairs: FilePath | None = None,
    per_pair: bool = False,
    group: str | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Finds the layer where the answer first appears, with the logit lens or direct logit attribution.

    On a LEGO run, it also fits linear probes. Arguments that are not listed here work as in `patch`.

    Args:
        by: Use `layer`, `position` or `span` for the logit lens. Use `head` or `neuron` for direct logit
            attribution.
        direct: Also report direct logit attribution for each attention block and feed-forward block.
    """
    return on_pairs_or_chains(_native.lens, locals())


def circuit(
    model: Model | FilePath,
    pairs: Pairs | None = None,
    *,
    columns: Columns | None = None,
    edges: int | None = None,
    faithfulness: float | None = None,
    method: str | None = None,
    steps: int | None = None,
    by: str | None = None,
    neurons: int | None = None,
    dictionary: Paths | None = None,
    features: int | None = None,
    test_nodes: int | None = None,
    objective: Objective | None = None,
    fwd_hooks: Hooks = (),
    inputs: int | None = None,
    seed: int | None = None,
    split_seed: int | None = None,
    group: str | None = None,
    test: FilePath | None = None,
    draw: int | None = None,
    change: str | None = None,
    at: int | None = None,
    target: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Finds the circuit behind a behaviour on half of the pairs, and tests it on the other half.

    The result's main table lists the edges. `to_pandas("controls")` has the controls, `to_pandas("nodes")`
    has the necessity of each node, and `to_pandas("sizes")` has the faithfulness at each circuit size.
    `save("NAME.json")` saves the circuit. Arguments that are not listed here work as in `patch`.

    Args:
        edges: Keep this many edges, instead of the fewest edges that reach `faithfulness`.
        faithfulness: Keep the fewest edges that reach this faithfulness, in both the objective and KL
            divergence. The default is 0.9.
        method: How to rank edges: `relp`, `eap`, `eap-ig` or `pruning`. Pruning is slower and finds smaller
            circuits. The default is `pruning`, or `relp` if you give `edges`.
        steps: The number of integrated-gradient steps for `eap-ig`. Without `method`, it selects `eap-ig`.
        by: Split each node by `span` or by `clause`.
        neurons: Give this many neurons their own nodes. The neurons with the largest attribution are chosen.
        dictionary: Sparse autoencoders or transcoders whose features are the nodes at their sites. Each also
            has a node for its other features, and one for its remainder.
        features: Give this many features their own nodes. The default is 32 for each dictionary, and at most
            256.
        test_nodes: The maximum number of nodes to test by leaving each out of the circuit. The default is
            100.
        split_seed: The seed for splitting the pairs into the two halves.
        group: Group the pairs by this column. Each group stays in one half, and is resampled as a whole.
        test: A saved circuit to test, instead of finding a new circuit.
        draw: The number of edges to draw.
    """
    return on_pairs_or_chains(_native.circuit, locals())


def compare_circuits(first: FilePath, second: FilePath) -> Result:
    """Measures the overlap of two saved circuits, and lists the edges of each."""
    return run(_native.compare_circuits, first, second)


def explain(
    model: Model | FilePath,
    *,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Tests whether a LEGO run computes with a loop or a shortcut.

    A loop resolves the clauses of a chain one after another. A shortcut reaches the answer in some other way.
    `result["verdict"]` has the conclusion, and the main table has the evidence. The arguments work as in
    `patch`.
    """
    options = native_options({"inputs": inputs, "on": on, "length": length, "layers": layers})
    return run(_native.explain, native_model(model), options, table="intervals")


def interchange(
    model: Model | FilePath,
    *,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Runs interchange interventions on a LEGO run.

    The residual stream at one clause is replaced with the stream from another chain. The result says whether
    the later variables then take the values that follow from the replacement. The arguments work as in
    `patch`.
    """
    options = native_options({"inputs": inputs, "on": on, "length": length, "layers": layers})
    return run(_native.interchange, native_model(model), options)
