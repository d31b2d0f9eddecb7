"""Pack the built program into a Linux wheel that uses PyTorch: `scripts/make_wheel.py [FOLDER]`."""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from libtorch import VERSION
from project import PROGRAM, ROOT


def make_wheel(destination: Path) -> Path:
    """Writes the wheel, with man pages and completions, and returns it."""
    if platform.system() != "Linux" or not shutil.which("patchelf"):
        sys.exit("error: the wheel is made on Linux, with patchelf installed")
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    name = f"lego_interp-{package['version']}"
    # The program needs the C library that it was built against, or a later one.
    tag = f"py3-none-manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"
    metadata = {
        "Metadata-Version": "2.1",
        "Name": package["name"],
        "Version": package["version"],
        "Summary": package["description"],
        "License": package["license"],
        "Requires-Dist": f"torch=={VERSION}",
        "Description-Content-Type": "text/markdown",
    }
    header = "".join(f"{key}: {value}\n" for key, value in metadata.items())
    share = f"{name}.data/data/share"
    texts = {
        f"{name}.dist-info/METADATA": f"{header}\n{(ROOT / 'README.md').read_text()}",
        f"{name}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{name}.dist-info/entry_points.txt": "[console_scripts]\nlego-interp = lego_interp:main\n",
        f"{name}.dist-info/LICENSE": (ROOT / "LICENSE").read_text(),
        "lego_interp/__init__.py": (ROOT / "python" / "lego_interp" / "__init__.py").read_text(),
        f"{share}/bash-completion/completions/lego-interp": subprocess.check_output(
            [PROGRAM, "completions", "bash"], text=True
        ),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for path, text in texts.items():
            (Path(scratch) / path).parent.mkdir(parents=True, exist_ok=True)
            (Path(scratch) / path).write_text(text)
        subprocess.run([PROGRAM, "man", "--out", Path(scratch, share, "man", "man1")], check=True)
        program = shutil.copy(PROGRAM, Path(scratch) / "lego_interp")
        subprocess.run(["patchelf", "--set-rpath", "$ORIGIN/../torch/lib", program], check=True)
        # It is libtorch.so that brings in CUDA, where the installed PyTorch has that.
        subprocess.run(["patchelf", "--add-needed", "libtorch.so", program], check=True)
        destination.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            [sys.executable, "-m", "wheel", "pack", scratch, "--dest-dir", destination], check=True
        )
    return destination / f"{name}-{tag}.whl"


if __name__ == "__main__":
    make_wheel(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "target" / "wheels")
