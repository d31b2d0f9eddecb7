"""The wheel's launcher.

It stands outside the package, so that the command does not wait for `import torch`.
"""

import importlib.util
import os
import re
import sys
from pathlib import Path

TORCH = "2.11.0"


def mismatch(version: str) -> str | None:
    """What is wrong with a version of PyTorch, if anything is. Another one would crash the native code."""
    if version.partition("+")[0] == TORCH:
        return None
    remedy = f"run `pip install torch=={TORCH}`"
    return f"lego-interp needs PyTorch {TORCH} exactly, but {version} is installed; {remedy}"


def main() -> None:
    """Becomes the program, on the libtorch of this Python's PyTorch."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit(f"error: PyTorch is not installed; run `pip install torch=={TORCH}`")
    folder = Path(torch.origin).parent
    version = re.search(r"^__version__ = .(.+).$", (folder / "version.py").read_text(), re.MULTILINE)
    if problem := mismatch(version[1] if version else "an unknown version"):
        sys.exit(f"error: {problem}")
    folders = [str(folder / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    program = Path(__file__).with_name("lego_interp") / "lego-interp"
    os.execve(program, ["lego-interp", *sys.argv[1:]], environment)
