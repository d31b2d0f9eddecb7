"""The wheel's launcher: runs the program against the libtorch of this Python's PyTorch."""

import importlib.util
import os
import sys
from pathlib import Path


def main() -> None:
    """Becomes the program. PyTorch is only located, not imported, so this takes no time."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit("error: PyTorch is not installed; install this wheel again, with its dependencies")
    folders = [str(Path(torch.origin).parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    os.execve(Path(__file__).with_name("lego-interp"), ["lego-interp", *sys.argv[1:]], environment)
