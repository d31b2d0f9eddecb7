"""Opening a model by its name, or taking over one that is in memory."""

import copy
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Literal

import torch

from . import _native
from ._values import as_in_the_program
from .errors import UsageError, warn
from .run_model import RunModel
from .text_model import TextModel


def load(
    source: Any,
    tokenizer: Any = None,
    *,
    after: int | None = None,
    step: int | None = None,
    device: str | torch.device = "cpu",
    precision: Literal["f32", "bf16"] = "f32",
    start_token: bool = False,
    name: str | None = None,
) -> Any:
    """Opens a `TextModel` or, for a LEGO run, a `RunModel`.

    Args:
        source: `hf:NAME[@REVISION]`; a Hugging Face folder, a LoRA adapter or an import; a run's folder, its
            name under `checkpoints/`, or `run7`; or a `transformers` or `peft` model. That is copied as it is
            now, by way of a temporary folder, so training it further changes nothing here.
        tokenizer: The tokenizer of a model in memory.
        after: A run's snapshot after this experience; by default, its last.
        step: Its snapshot at this step.
        device: Where a pretrained model runs: `cpu` or `cuda`.
        precision: The number format of its layers' matrix products.
        start_token: Whether to put its start token before every text, if the tokenizer does not.
        name: What reports call it.
    """
    where, is_named = torch.device(device), isinstance(source, str | os.PathLike)
    if is_named == (tokenizer is not None):
        raise UsageError(
            "a model in memory needs its tokenizer, and a named one has its own: load(model, "
            "tokenizer) or load(name)"
        )
    if is_named and not _native.reads_text(source):
        if (where.type, precision, start_token, name) != ("cpu", "f32", False, None) or None not in (
            after,
            step,
        ):
            raise UsageError(
                "a LEGO run takes only `after` or `step`; for a model on the hub, put hf: before its name"
            )
        with as_in_the_program():
            return RunModel(_native.RunModel(source, after, step), {"after": after, "step": step})
    if after is not None or step is not None:
        raise UsageError("only a LEGO run has snapshots; for a model on the hub, write hf:NAME@REVISION")
    if precision not in ("f32", "bf16"):
        raise UsageError(f"unknown precision `{precision}`; choose from: f32, bf16")
    if where.type != "cpu" and (where.type != "cuda" or not torch.cuda.is_available()):
        raise UsageError(f"the device {where} is not available; use cpu, or cuda with a PyTorch that has it")

    def opened(path: str, name: str) -> TextModel:
        cuda = (where.index or 0) if where.type == "cuda" else None
        with as_in_the_program():
            model = TextModel(
                _native.TextModel(path, name, cuda, precision == "bf16", start_token), name, path
            )
        warn(model._native.warnings())
        return model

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
    folder = tempfile.mkdtemp(prefix="lego-interp-")
    try:
        plain = copy.deepcopy(source).merge_and_unload() if hasattr(source, "merge_and_unload") else source
        save_quietly(Path(folder, "model"), plain, tokenizer)
        model = opened(str(Path(folder, "model")), name)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    # `diff` and `check` read the files again.
    weakref.finalize(model, remove_own, folder, os.getpid())
    if precision == "f32":
        warn_unless_alike(plain, model)
    return model


def save_quietly(folder: Path, *parts: Any) -> None:
    """Without the bar that `transformers` shows for each save."""
    from transformers import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        for part in parts:
            part.save_pretrained(folder)
    finally:
        if had_bars:
            logging.enable_progress_bar()


def remove_own(folder: str, owner: int) -> None:
    """A data loader's forked worker must not remove its parent's folder."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def warn_unless_alike(original: Any, model: TextModel) -> None:
    """Hooks and patched modules are not saved with a model, so its copy is tried on a few tokens."""
    if model.output is None or original.dtype != torch.float32:
        return
    ids = torch.arange(5, 9)[None] % original.config.vocab_size
    modes = {module: module.training for module in original.modules()}
    try:
        with as_in_the_program(), torch.no_grad():
            # The class's own method, since a Trainer may have wrapped the instance's in autocast.
            forward = (
                type(original).forward if hasattr(original, "_original_forward") else type(original).__call__
            )
            expected = forward(original.eval(), input_ids=ids.to(original.device))[0].cpu()
            distance = float((model(ids).cpu() - expected).abs().max())
    finally:
        for module, was_training in modes.items():
            module.training = was_training
    if not distance <= 1e-3 * max(1.0, float(expected.abs().max())):
        warn(
            [
                f"The copy's logits differ from the model's by {distance:.2g}. Hooks and patched "
                "modules are not copied, only weights and config."
            ]
        )
