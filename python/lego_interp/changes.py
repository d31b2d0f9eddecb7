"""What changed between models."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch

from ._call import Call
from ._values import FilePath, Heads, Names, Objective, Pairs
from .model import Model
from .result import Result
from .run_model import RunModel

#: Texts; or dicts with `prompt` and `answer`, in a list or as a DataFrame's rows.
Examples: TypeAlias = Iterable[str] | Iterable[Mapping[str, Any]]


def diff(
    *models: Model | FilePath,
    texts: Examples | FilePath | None = None,
    pairs: Pairs | None = None,
    new_texts: Examples | FilePath | None = None,
    new_pairs: Pairs | None = None,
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
) -> Result:
    """Finds what fine-tuning changed, what that cost, and which weights bring it back.

    Args:
        models: The earlier and the later one, as `Model`s or as names such as `run7@after-1`. More than two,
            a trainer's folder or a whole run are followed as a row, whose viewer `save("NAME.html")` writes.
            Named models are opened with the precision, device and start token of the first `Model`.
        texts: The earlier model's skill, as a list of texts or a file of them. In dicts with `prompt` and
            `answer`, or a DataFrame with those columns, only the answers are scored.
        pairs: The same as pairs, as in `patch`.
        new_texts: The later model's new skill: what does restoring cost there?
        new_pairs: The same as pairs.
        objective: On pairs, as in `patch`; more must be better.
        inputs: Use only so many.
        seed: That of a built-in task's pairs.
        restore: Test these parts as the repair, such as `L3MLP`; by default, a small set is searched for.
        quick: Only restore weights: no activation patching, and no repair.
        save: A new folder for the repaired model.
        on: On chains, the test set of the earlier skill.
        new_on: That of the new skill.
        follow: Follow two models as a row too.
        head: In a row, the heads to show.
        score: Their score, as `attn` names it.
        repeated_tokens: Score them on so many inputs of random tokens twice over.
        circuit: A saved circuit to test at each checkpoint.
    """
    options = {key: value for key, value in locals().items() if key not in ("models", "texts", "new_texts")}
    threads = None if texts is None and pairs is None else torch.get_num_threads()
    call = Call("diff").add(text_file=texts, new_text_file=new_texts, threads=threads, **options)
    call.arguments.append("--")
    for model in models:
        call.arguments.append(call.name_of(model) + (f"@{model.step}" if isinstance(model, RunModel) else ""))
    return call.run()
