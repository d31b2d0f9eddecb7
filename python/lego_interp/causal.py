"""Interventions: what a model's parts do, and which of them carry a behaviour."""

from collections.abc import Callable
from typing import Any

from . import _native
from ._inputs import native_pairs, refuse_columns
from ._job import loaded, native_model, native_options, run, with_answers
from ._sweep_hooks import SweepVisitor
from ._values import Columns, FilePath, Heads, Names, Numbers, Objective, Pairs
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
    """Patches activations between clean and corrupted inputs. An effect of 1 closes the gap between them.

    Args:
        model: A `Model`, or a name for `load`.
        pairs: `"ioi"`, `"greater-than"` or `"agreement"`; a CSV or JSON Lines file;
            or a list of dicts or a DataFrame, with `clean`, `corrupted`, `correct` and `incorrect`. A run
            on text has its own, and a LEGO run takes none.
        columns: What their file or table calls its columns, such as `{"clean": "prefix"}`.
        site: A kind of site, such as `head_outputs` or `hook_z`; or one layer's, such as
            `blocks.9.attn.hook_z`. That name counts from 0, so with it heads are given by name, as `L9H9`.
        by: What is patched alone: `layer`, `head`, `position`, `span`, `token` (each alone, averaged by its
            place around a span) or `neuron`; on chains, also `clause` or `role`.
        direction: `denoise` puts the clean run's activation into the corrupted run, and `noise` the reverse;
            by default, both.
        method: `exact`; `attribution`, which estimates every effect from one backward pass and measures the
            largest exactly; or `both`.
        objective: `logit-difference`, `probability-difference`, `log-probability` or `kl`. Or a function from
            `logits`, `[row, class]` at the answer, to one number for each row; if it has parameters `correct`
            and `incorrect`, they get each row's ids. Rows come in any order and number.
        fwd_hooks: Hooks as in `run_with_hooks`. They stay on in every pass, so the hooked model is measured.
            A hook runs before the patch at its site. It sees prompts of one length without padding, in any
            order and number; a parameter `hook` gets a `SweepPoint` with their ids.
        layer: Only these layers, from 1.
        head: Only these heads: numbers from 1, or names such as `L9H9`, which count from 0.
        position: Only these token positions, from 1.
        span: Only the tokens of these spans. `NAME:first`, `NAME:middle` and `NAME:last` are parts of one.
        neuron: Only these neurons: numbers from 1, or names such as `L11N2627`, which count from 0. It
            implies the site `neurons`.
        inputs: The number of pairs, or of chains.
        seed: That of a built-in task's or a run's pairs, and of any noise.
        save_pairs: A new JSON Lines file to write the pairs to.
        per_pair: Whether to keep each result for each pair, as `to_pandas("per_pair")`.
        group: A column of the pairs, such as a template. Intervals then resample its groups, and
            `to_pandas("groups")` has each group's means.
        noise: Causal tracing: corrupt the clean prompt with noise on this span's token embeddings. The
            objective is then `probability` by default, and effects are in its own units.
        noise_scale: The noise's standard deviation, as a multiple of that of the embeddings; by default, 3.
        draws: The draws of noise for each prompt; by default 10, or as few as make 40 over all prompts.
        window: Patch this many layers at once, around each layer.
        path_to: Patch only the direct paths into later `queries`, `keys` or `values`, or into the `logits`.
        to_layer: Only receivers in these layers.
        to_head: Only these receiving heads.
        change: On chains, what differs within a pair: `root`, `relation`, `letters` or `order`.
        at: The clause whose relation differs.
        target: The variable whose logits are read, from 1.
        clause: Only the positions of these clauses.
        role: Only the tokens of these roles.
        on: A run's test set; by default, the experience then being trained.
        length: The clauses in a test chain.
        layers: Another depth to run at.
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
    objective: Objective | None = None,
    fwd_hooks: Hooks = (),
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
    cut: Names | None = None,
    keep: Names | None = None,
    clause: Numbers | None = None,
    role: Names | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Takes away each part's values in turn, and measures what is still answered.

    The other arguments are those of `patch`.

    Args:
        with_: What takes their place: `zero`, `mean` (the default) or `resample`. An edge is removed
            with `zero`, or else resampled.
        cut: On chains, cut these edges of attention instead: `own`, `previous`, `next`, `first` or `back-K`.
        keep: Cut all edges but these.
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
    """Finds the layer at which the answer first exists; on chains, by probes too.

    The other arguments are those of `patch`.

    Args:
        by: `layer`, `position` or `span` for the logit lens; `head` or `neuron` for direct logit attribution.
        direct: Direct logit attribution by layer too.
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
    """Finds the edges that carry a behaviour on half of the pairs, and tests them on the other half.

    The rows are the edges. `to_pandas("controls")` has the controls, `"nodes"` each node's necessity, and
    `"sizes"` faithfulness by size. `save("NAME.json")` keeps the circuit. The other arguments are those of
    `patch`.

    Args:
        edges: How many to keep, in place of as few as are faithful.
        faithfulness: Keep as few as reach this, in the objective and in KL; by default, 0.9.
        method: `relp`, `eap`, `eap-ig`, or `pruning`, which is slower and finds smaller circuits. The default
            is `pruning`, or with `edges`, `relp`.
        steps: The number of inputs that `eap-ig` averages the gradient over; alone, it chooses that method.
        by: `span` or `clause`, to split each node by those.
        neurons: How many neurons are nodes of their own; those with the largest attribution are taken.
        test_nodes: The most nodes that are left out of the circuit in turn; by default, 100.
        split_seed: The seed that splits the pairs into halves.
        group: A column of the pairs. Those that share a value stay in one half, and are resampled together.
        test: A saved circuit, to test instead of finding one.
        draw: The number of edges in the figure.
    """
    return on_pairs_or_chains(_native.circuit, locals())


def compare_circuits(first: FilePath, second: FilePath) -> Result:
    """How far two saved circuits overlap, and which edges each has."""
    return run(_native.compare_circuits, first, second)


def explain(
    model: Model | FilePath,
    *,
    inputs: int | None = None,
    on: int | str | None = None,
    length: int | None = None,
    layers: int | None = None,
) -> Result:
    """Says whether a LEGO run computes by a loop or a shortcut, as `verdict`. The rows are the evidence.

    The arguments are those of `patch`.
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
    """Swaps in another chain's state for one clause, and sees whether later variables follow from it.

    The arguments are those of `patch`.
    """
    options = native_options({"inputs": inputs, "on": on, "length": length, "layers": layers})
    return run(_native.interchange, native_model(model), options)
