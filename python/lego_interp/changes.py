"""Comparing models before and after further training."""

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
    dictionary: FilePath | None = None,
    top: int | None = None,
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
    """Compares a model before and after fine-tuning, and repairs what the model lost.

    The result says what changed, how much the model lost on an earlier skill, and which weights bring that
    skill back. A skill is something that a model can do, as measured on your texts or pairs or on a run's
    test set.

    Args:
        models: The earlier model, then the later model. Each is a `Model`, or a name such as `run7@after-1`.
            More than two models, a `Trainer`'s output folder or a whole run are reported as a series of
            checkpoints. For a series, `save("NAME.html")` writes the viewer. Named models are loaded with the
            precision, device and start token of the first `Model`.
        texts: Texts that measure the earlier skill, as a list or a file. If you give dicts or a DataFrame
            with `prompt` and `answer`, only the answers are scored.
        pairs: Pairs of prompts that measure the earlier skill, as in `patch`.
        columns: A map from the expected column names to the names in your file or table, such as
            `{"text": "body"}`.
        new_texts: Texts that measure the later model's new skill, to show how much a repair harms that skill.
        new_pairs: Pairs of prompts that measure the new skill.
        new_columns: Like `columns`, for `new_texts` or `new_pairs`.
        objective: The metric on pairs, as in `patch`. Higher values must be better.
        inputs: The number of inputs to use.
        seed: The seed for generating the pairs of a built-in task.
        dictionary: A sparse dictionary's folder, or `hf:OWNER/REPOSITORY/FOLDER`. Its features are compared
            instead of the weights. The result says which features were silenced, strengthened or turned, and
            which ones restore the lost answers when they are patched back.
        top: The number of parts or features to print. These features are also patched back one at a time. The
            default is 12.
        restore: How to repair the later model. Name the parts to restore, such as `L3MLP`. Or give a
            percentage, such as `"40%"`, to move all weights that far back. Or name one method to fit:
            `parts`, `interpolation` or `bias`. The default is the best of the three methods.
        quick: Only measure the effect of restoring weights. Skip activation patching, the repair and the
            verdict's slow tests.
        save: A new folder for the later model with the best repair applied.
        on: Without texts or pairs, the run's test set for the earlier skill.
        new_on: The run's test set for the new skill.
        follow: Report a series of checkpoints even if there are only two models.
        head: For a series, the heads to show.
        score: For a series, the head score to show, by its name in `attn`.
        repeated_tokens: For a series, score the heads on this many inputs that each repeat random tokens
            twice.
        circuit: A saved circuit to test at each checkpoint.
        control: The name of a model that never had the skill, such as a common base model. The verdict uses
            it as a control.
        skip: The verdict's tests to skip: `restricted`, `probe`, `weights`, `circuit` or `relearning`.
    """
    for given, names in [((texts, pairs), columns), ((new_texts, new_pairs), new_columns)]:
        if all(one is None for one in given):
            refuse_columns(names)
    options = {
        "objective": None if callable(objective) else objective,
        "inputs": inputs,
        "seed": seed,
        "top": top,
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
        dictionary,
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
    """Finds what a run forgot between two snapshots, and tests whether it was erased or only hidden.

    `result["verdict"]` is `kept`, `hidden`, `partly hidden` or `erased`. `result["evidence"]` has the result
    of each test. For a LEGO run, the main table has the effects of swapping weights between the snapshots.
    For a run on text, it has the `diff` of the two snapshots.

    Args:
        model: The run. If it is a loaded model, the snapshot that was loaded makes no difference.
        from_: Take the earlier snapshot from after this experience.
        after: Take the later snapshot from after this experience. The default is the next experience.
        inputs: The number of test chains or examples.
        on: The test set. The default is the earlier snapshot's experience.
        control: The name of a model that never had the skill, such as a common base model. The verdict uses
            it as a control.
        skip: The verdict's tests to skip: `restricted`, `probe`, `weights`, `circuit` or `relearning`.
    """
    snapshot = loaded(model)
    if snapshot.snapshot is None:
        raise UsageError(f"{snapshot.name} is no run; compare two pretrained models with `diff`")
    options = {"from_": from_, "after": after, "inputs": inputs, "on": on, "control": control, "skip": skip}
    table = "swaps" if isinstance(snapshot, RunModel) else "results"
    return run(
        _native.forgetting, native_model(snapshot), native_options(options, lists={"skip"}), table=table
    )
