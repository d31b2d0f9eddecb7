"""What changed between models."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from . import _native
from ._inputs import native_examples, native_pairs, refuse_columns
from ._job import loaded, native_model, native_options, run, with_answers
from ._values import Columns, FilePath, Heads, Names, Objective, Pairs
from .errors import UsageError
from .model import Model
from .result import Result
from .run_model import RunModel

#: Texts; or dicts with `prompt` and `answer`, in a list or as a DataFrame's rows.
Examples: TypeAlias = Iterable[str] | Iterable[Mapping[str, Any]]


def diff(
    *models: Model | FilePath,
    texts: Examples | FilePath | None = None,
    pairs: Pairs | None = None,
    columns: Columns | None = None,
    new_texts: Examples | FilePath | None = None,
    new_pairs: Pairs | None = None,
    new_columns: Columns | None = None,
    objective: Objective | None = None,
    inputs: int | None = None,
    seed: int | None = None,
    restore: Names | None = None,
    quick: bool = False,
    save: FilePath | None = None,
    on: int | str | None = None,
    new_on: int | str | None = None,
    follow: bool = False,
    head: Heads | None = None,
    score: str | None = None,
    repeated_tokens: int | None = None,
    circuit: FilePath | None = None,
    control: FilePath | None = None,
    skip: Names | None = None,
) -> Result:
    """Finds what fine-tuning changed, what that cost, and which weights bring it back.

    Args:
        models: The earlier and the later one, as `Model`s or as names such as `run7@after-1`. More than two,
            a trainer's folder or a whole run are followed as a row, whose viewer `save("NAME.html")` writes.
            Named models are opened with the precision, device and start token of the first `Model`.
        texts: The earlier model's skill, as a list of texts or a file of them. In dicts with `prompt` and
            `answer`, or a DataFrame with those columns, only the answers are scored.
        pairs: The same as pairs, as in `patch`.
        columns: What their file or table calls its columns, such as `{"text": "body"}`.
        new_texts: The later model's new skill: what does restoring cost there?
        new_pairs: The same as pairs.
        new_columns: What the new skill's file or table calls its columns.
        objective: On pairs, as in `patch`; more must be better.
        inputs: Use only so many.
        seed: That of a built-in task's pairs.
        restore: The repair: parts such as `L3MLP`; a share of the way back, such as `"40%"`; or one
            method to fit, among `parts`, `interpolation` and `bias`. By default, the best of the three.
        quick: Only restore weights: no activation patching, and no repair.
        save: A new folder for the model with the best repair.
        on: Without texts or pairs, the run's test set of the earlier skill.
        new_on: That of the new skill.
        follow: Follow two models as a row too.
        head: In a row, the heads to show.
        score: Their score, as `attn` names it.
        repeated_tokens: Score them on so many inputs of random tokens twice over.
        circuit: A saved circuit to test at each checkpoint.
        control: For the verdict, the name of a model that never knew the skill, such as a common base.
        skip: The verdict's tests to leave out: `restricted`, `probe`, `weights`, `circuit` or `relearning`.
    """
    for given, names in [((texts, pairs), columns), ((new_texts, new_pairs), new_columns)]:
        if all(one is None for one in given):
            refuse_columns(names)
    options = {
        "objective": None if callable(objective) else objective,
        "inputs": inputs,
        "seed": seed,
        "restore": restore,
        "quick": quick,
        "save": save,
        "on": on,
        "new_on": None if new_on is None else str(new_on),
        "follow": follow,
        "head": head,
        "score": score,
        "repeated_tokens": repeated_tokens,
        "control": control,
        "skip": skip,
    }
    return run(
        _native.diff,
        native_examples(texts, columns=columns),
        native_pairs(pairs, columns=columns),
        native_examples(new_texts, "the given new texts", new_columns),
        native_pairs(new_pairs, "the given new pairs", new_columns),
        with_answers(objective) if callable(objective) else None,
        circuit,
        native_options(options, lists={"restore", "head", "skip"}),
        *(native_model(model) if isinstance(model, Model) else os.fspath(model) for model in models),
    )


def forgetting(
    model: Model | FilePath,
    *,
    from_: int = 1,
    after: int | None = None,
    inputs: int | None = None,
    on: int | str | None = None,
    control: FilePath | None = None,
    skip: Names | None = None,
) -> Result:
    """Finds what a later snapshot of a run has lost, and whether that is erased or only hidden.

    `data["verdict"]` is `kept`, `hidden`, `partly hidden` or `erased`, and `data["evidence"]` has the tests.
    The table has a LEGO run's swaps of weights, or the `diff` of the two snapshots of a run on text.

    Args:
        model: The run; which snapshot was loaded plays no part.
        from_: The earlier snapshot is the one after this experience.
        after: The same for the later; by default, the next.
        inputs: The number of chains or examples.
        on: The test set; by default, the earlier snapshot's experience.
        control: For the verdict, the name of a model that never knew the skill, such as a common base.
        skip: The verdict's tests to leave out: `restricted`, `probe`, `weights`, `circuit` or `relearning`.
    """
    snapshot = loaded(model)
    if snapshot.snapshot is None:
        raise UsageError(f"{snapshot.name} is no run; compare two pretrained models with `diff`")
    options = {"from_": from_, "after": after, "inputs": inputs, "on": on, "control": control, "skip": skip}
    table = "swaps" if isinstance(snapshot, RunModel) else "results"
    return run(
        _native.forgetting, native_model(snapshot), native_options(options, lists={"skip"}), table=table
    )
