"""Lists from Python's values, and the types that several functions share."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import torch

from . import _native
from .errors import UsageError

FilePath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = FilePath | Iterable[FilePath]
Numbers: TypeAlias = int | Iterable[int]
Names: TypeAlias = str | Iterable[str]
Heads: TypeAlias = int | str | Iterable[int | str]
#: One text or conversation, several, rows as dicts or a DataFrame, or the `Path` of a file.
Texts: TypeAlias = str | Iterable[Any] | os.PathLike[str]
#: From our names of columns to a file's or a table's, such as `{"clean": "prefix"}`.
Columns: TypeAlias = Mapping[str, str | None] | str
#: A built-in task's name, a file, a list of dicts or a DataFrame.
Pairs: TypeAlias = FilePath | Iterable[Mapping[str, Any]] | Any
#: A name, or a function of `logits` and, if it has such parameters, of `correct` and `incorrect`.
Objective: TypeAlias = str | Callable[..., torch.Tensor]


def listed(value: Any) -> list[Any]:
    """Several values, or one as a list of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def strings(texts: Any) -> list[str]:
    """Some texts; a missing value must not become the text `nan`."""
    found = listed(texts)
    for number, text in enumerate(found, 1):
        if not isinstance(text, str):
            raise UsageError(f"text {number} is {text!r}, which is no string; remove it, or convert it")
    if not found:
        raise UsageError("the list of texts is empty; give at least one")
    return found


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function's parameters; one of torch's own tells none."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


@contextlib.contextmanager
def as_in_the_program() -> Iterator[None]:
    """Undoes a notebook's `no_grad`, inference mode, autocast or TF32, which would reach the library too.

    It also tells the library which GPU is torch's current one.
    """
    # Asking for the current device would start CUDA, even for work on the CPU.
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    _native.set_current_gpu(gpu)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        contextlib.ExitStack() as undo,
    ):
        for products in (torch.backends.mkldnn.matmul, torch.backends.cuda.matmul):
            undo.callback(setattr, products, "fp32_precision", products.fp32_precision)
            products.fp32_precision = "ieee"
        yield
