"""Find out what algorithm a transformer learned.

    import lego_interp as li

    model = li.load("hf:openai-community/gpt2")
    logits, cache = model.run_with_cache("The capital of France is", ["blocks.9.attn.hook_pattern"])
    li.patch(model, "ioi", site="head_outputs", by="head").to_pandas()

Each measuring function does the same job as the command with the same name. Its keywords match the flags of
that command.
"""

from typing import TYPE_CHECKING, Any

from . import _torch  # noqa: F401

# isort: split
from lego_interp_command import main as main

from ._native import VERSION, find_shipped_beside
from ._sweep_hooks import SweepPoint
from .attention import attn, view
from .baselines import check
from .cache import Cache
from .causal import ablate, circuit, compare_circuits, explain, interchange, lens, patch
from .changes import diff, forgetting
from .dictionaries import dictionary
from .errors import DriftError, Error, FileError, MissingFileError, ResultWarning, UsageError
from .examples import examples_folder
from .generation import Generated, StepPoint, generate
from .hooks import HookPoint
from .inspecting import inspect
from .loading import load
from .model import Model
from .observe import evaluate, predict
from .observers import Moment, Observer
from .probing import probe
from .result import Result
from .run_model import Chains, RunModel
from .strategy import Example, Step, Strategy
from .studies import plot, study
from .text_model import TextModel, Tokens
from .training import metrics, train

if TYPE_CHECKING:
    from .callback import AttentionCallback as AttentionCallback

find_shipped_beside(__file__)

__version__ = VERSION
__all__ = [
    "Cache",
    "Chains",
    "DriftError",
    "Error",
    "Example",
    "FileError",
    "Generated",
    "HookPoint",
    "MissingFileError",
    "Model",
    "Moment",
    "Observer",
    "Result",
    "ResultWarning",
    "RunModel",
    "Step",
    "StepPoint",
    "Strategy",
    "SweepPoint",
    "TextModel",
    "Tokens",
    "UsageError",
    "ablate",
    "attn",
    "check",
    "circuit",
    "compare_circuits",
    "dictionary",
    "diff",
    "evaluate",
    "examples_folder",
    "explain",
    "forgetting",
    "generate",
    "inspect",
    "interchange",
    "lens",
    "load",
    "metrics",
    "patch",
    "plot",
    "predict",
    "probe",
    "study",
    "train",
    "view",
]


def __getattr__(name: str) -> Any:
    # It needs `transformers`, which nothing else does.
    if name == "AttentionCallback":
        from .callback import AttentionCallback

        return AttentionCallback
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
