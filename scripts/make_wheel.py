"""The build backend: one Linux wheel with the Python package and the program, both on PyTorch's libtorch."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import libtorch
from project import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MANIFEST = tomllib.loads((ROOT / "Cargo.toml").read_text())
PACKAGE = MANIFEST["package"] | MANIFEST["workspace"]["package"]
NAME = f"lego_interp-{PACKAGE['version']}"
TAG = f"cp310-abi3-manylinux_2_28_{platform.machine()}"
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
REQUIREMENTS = [f"torch=={libtorch.VERSION}", "pandas", "tqdm"]
#: The runs that the manual's commands open. `run7` is inside the binaries, and the others would add 13 MB.
SHIPPED_RUNS = ["run8", "albert-tokens", "looped"]


def cargo(*arguments: str) -> None:
    subprocess.run(["cargo", arguments[0], "--release", "--locked", *arguments[1:]], cwd=ROOT, check=True)


def link_portably(package: Path) -> None:
    """Only the last step of each build is done again, so the library is compiled once for all uses."""
    shims, wrapper = ROOT / "python" / "older_libraries.cpp", ROOT / "scripts" / "portable_linker.py"
    # Cargo sees only the paths of these two, so a change to either must change those.
    scratch = TARGET / "portable" / hashlib.sha256(shims.read_bytes() + wrapper.read_bytes()).hexdigest()[:12]
    scratch.mkdir(parents=True, exist_ok=True)
    linker, patches = scratch / "linker", scratch / "older_libraries.o"
    command = shlex.join([sys.executable, str(wrapper)])
    linker.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    linker.chmod(0o755)
    subprocess.run(
        ["c++", "-std=c++17", "-O2", "-fPIC", "-c", shims, "-o", patches],
        check=True,
    )
    flags = ["--", f"-Clinker={linker}", f"-Clink-arg={patches}"]
    cargo("rustc", "--package=lego-interp-python", *flags)
    shutil.copy(TARGET / "release" / "liblego_interp_native.so", package / "_native.abi3.so")
    cargo("rustc", "--package=lego-interp", "--bin=lego-interp", *flags)
    shutil.copy(TARGET / "release" / "lego-interp", package)
    # The program of the checkout finds libtorch by itself, and writes the man pages below.
    cargo("build")


def copy_shipped(folder: Path) -> None:
    """Copies the tables, examples and runs that commands read where the user has none."""
    left_out = shutil.ignore_patterns(".*", "earlier", "preset-*")
    for part in ["analyses", "examples", *(f"checkpoints/{run}" for run in SHIPPED_RUNS)]:
        shutil.copytree(ROOT / part, folder / part, ignore=left_out)


def metadata() -> str:
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", PACKAGE["name"]),
        ("Version", PACKAGE["version"]),
        ("Summary", PACKAGE["description"]),
        ("License", PACKAGE["license"]),
        ("Requires-Python", ">=3.10"),
        *(("Requires-Dist", requirement) for requirement in REQUIREMENTS),
        ("Description-Content-Type", "text/markdown"),
    ]
    return "".join(f"{key}: {value}\n" for key, value in fields) + f"\n{(ROOT / 'README.md').read_text()}"


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    """Writes the wheel, with man pages and completions, and returns its name."""
    if platform.system() != "Linux" or not (shutil.which("cargo") and shutil.which("c++")):
        sys.exit(
            "error: the wheel is built on Linux, with Rust and a C++ compiler; install those, or use "
            "a built wheel"
        )
    if libtorch.main():
        sys.exit(1)
    with tempfile.TemporaryDirectory() as name:
        folder, program = Path(name), TARGET / "release" / "lego-interp"
        shutil.copytree(
            ROOT / "python" / "lego_interp",
            folder / "lego_interp",
            ignore=shutil.ignore_patterns("__pycache__", "*.so"),
        )
        shutil.copy(ROOT / "python" / "lego_interp_command.py", folder)
        copy_shipped(folder / "lego_interp" / "shipped")
        link_portably(folder / "lego_interp")
        share = f"{NAME}.data/data/share"
        texts = {
            f"{NAME}.dist-info/METADATA": metadata(),
            f"{NAME}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n",
            f"{NAME}.dist-info/entry_points.txt": "[console_scripts]\nlego-interp = "
            "lego_interp_command:main\n",
            f"{NAME}.dist-info/LICENSE": (ROOT / "LICENSE").read_text(),
            f"{share}/bash-completion/completions/lego-interp": subprocess.check_output(
                [program, "completions", "bash"], text=True
            ),
        }
        for path, text in texts.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        subprocess.run(
            [program, "man", "--out", folder / share / "man" / "man1"], check=True, stdout=subprocess.DEVNULL
        )
        subprocess.run(
            [sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", wheel_directory], check=True
        )
    return f"{NAME}-{TAG}.whl"


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    """Writes the committed sources, and returns their archive's name."""
    archive = Path(sdist_directory, f"{NAME}.tar.gz").resolve()
    about = f"--add-virtual-file={NAME}/PKG-INFO:{metadata()}"
    subprocess.run(
        ["git", "archive", f"--prefix={NAME}/", about, "--output", archive, "HEAD"], cwd=ROOT, check=True
    )
    return archive.name
