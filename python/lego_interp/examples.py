"""The example files that ship with the package."""

from pathlib import Path

from . import _native


def examples_folder() -> Path:
    """Returns the folder of the shipped examples: texts, prompts, training configs and notebooks.

    To get a copy that you can edit, call `shutil.copytree(li.examples_folder(), "examples")`.
    """
    return Path(_native.shipped_folder(), "examples")
