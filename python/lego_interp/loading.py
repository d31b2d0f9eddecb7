"""Loading a model by name, or copying a model that is in memory."""

import os
import tempfile
from pathlib import Path
from typing import Any, Literal

import torch

from . import _native
from ._copying import write_copy
from ._likeness import check_copy
from ._values import as_in_the_program
from .errors import Error, UsageError, warn
from .run_model import RunModel
from .text_model import TextModel


def _picked(model: TextModel | RunModel, is_picked: bool) -> TextModel | RunModel:
    """Remembers that this snapshot was asked for. The end of an experience goes by its number."""
    if is_picked:
        _, _, after = (model.snapshot or "").partition("after-")
        model._pick = {"after": int(after)} if after else {"step": model.step}
    return model


def load(
    source: Any,
    tokenizer: Any = None,
    *,
    after: int | None = None,
    step: int | None = None,
    device: str | torch.device = "cpu",
    precision: Literal["f32", "bf16"] = "f32",
    start_token: bool = False,
    chat: bool = False,
    name: str | None = None,
) -> Any:
    """Loads a model. Returns a `RunModel` for a LEGO run, and a `TextModel` for any other model.

    A `transformers` or `peft` model is copied, so training it further does not change the loaded model. The
    copy's output is checked against the original's, and `load` raises an error if they differ. They differ,
    for example, if a hook changes the original's output.

    Args:
        source: The model. A pretrained model is `hf:NAME[@REVISION]`, a Hugging Face folder, a LoRA adapter,
            an imported model, or a `transformers` or `peft` model in memory. A run is a run folder, a name
            under `checkpoints/`, or the built-in `run7`. Add `@after-K` or `@step-N` to choose a snapshot of
            a run.
        tokenizer: The tokenizer of a model in memory.
        after: Load the run's snapshot from after this experience. The default is the last snapshot.
        step: Load the run's snapshot from this training step.
        device: The device for a `TextModel`: `cpu` or `cuda`.
        precision: The precision of the layers' matrix multiplications: `f32` or `bf16`.
        start_token: Whether to prepend the start (BOS) token to every text, if the tokenizer does not add it.
        chat: Whether to wrap every text in the model's chat template, as a user message.
        name: The model's name in reports.
    """
    where, is_named = torch.device(device), isinstance(source, str | os.PathLike)
    if is_named == (tokenizer is not None):
        raise UsageError(
            "a model in memory needs its tokenizer, and a named one has its own: load(model, "
            "tokenizer) or load(name)"
        )
    is_picked = is_named and _native.names_snapshot(source)
    if [after, step, is_picked or None].count(None) < 2:
        raise UsageError("choose a snapshot in one way: by `after`, by `step`, or by an @ in the run's name")
    is_picked = is_picked or (after, step) != (None, None)
    if is_named and not _native.reads_text(source):
        if (where.type, precision, start_token, chat, name) != ("cpu", "f32", False, False, None):
            raise UsageError(
                "a LEGO run takes only `after` or `step`; for a model on the hub, put hf: before its name"
            )
        with as_in_the_program():
            return _picked(RunModel(_native.RunModel(source, after, step)), is_picked)
    is_run = is_named and _native.is_run_on_text(source)
    if is_picked and not is_run:
        raise UsageError("only a run has snapshots; for a model on the hub, write hf:NAME@REVISION")
    if precision not in ("f32", "bf16"):
        raise UsageError(f"unknown precision `{precision}`; choose from: f32, bf16")
    if where.type != "cpu" and (where.type != "cuda" or not torch.cuda.is_available()):
        raise UsageError(f"the device {where} is not available; use cpu, or cuda with a PyTorch that has it")

    def opened(path: str, name: str | None, chat: bool = chat) -> TextModel:
        cuda = None
        if where.type == "cuda":
            cuda = torch.cuda.current_device() if where.index is None else where.index
        with as_in_the_program():
            native = _native.TextModel(path, name, cuda, precision == "bf16", start_token, chat)
        warn(native.warnings())
        return TextModel(native, name or (native.snapshot() or [path])[0])

    if is_run:
        label = f"@after-{after}" if after is not None else f"@step-{step}" if step is not None else ""
        return _picked(opened(f"{Path(source)}{label}", name), is_picked)
    if is_named:
        return opened(
            os.path.abspath(source) if os.path.exists(source) else os.fspath(source),
            name or os.fspath(source),
        )
    if not hasattr(source, "save_pretrained"):
        raise UsageError(
            f"a {type(source).__name__} is no model's name, and no `transformers` model; give one of those"
        )
    name = name or getattr(source, "name_or_path", "") or type(source).__name__
    # A compiled model wraps the model itself.
    source = getattr(source, "_orig_mod", source)
    with (
        tempfile.TemporaryDirectory(prefix="lego-interp-", ignore_cleanup_errors=True) as folder,
        as_in_the_program(),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        write_copy(source, tokenizer, Path(folder))
        try:
            model = opened(folder, name, chat=False)
        except Error as error:
            raise type(error)(str(error).replace(folder, name)) from None
        check_copy(model, source, tokenizer, in_bf16=precision == "bf16", start_token=start_token)
        return opened(folder, name) if chat else model
