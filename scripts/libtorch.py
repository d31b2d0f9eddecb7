"""Find or fetch libtorch, and point cargo at it through `.cargo/config.toml`.

The order is: the folder in LIBTORCH, an installed PyTorch of the right version, then a
CPU-only copy that pip fetches once into the user's cache.
"""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

VERSION = "2.11.0"  # the only one that tch 0.24 builds against
VERSION_HEADERS = (
    "include/torch/headeronly/version.h",
    "include/torch/csrc/api/include/torch/version.h",
)


class SetupError(Exception):
    """Something that the user can put right; the message says how."""


@dataclass(frozen=True)
class Platform:
    """The wheels that hold libtorch on one platform, and the libraries to keep from them."""

    wheel_tags: tuple[str, ...]
    requirements: tuple[str, ...]
    libraries: tuple[str, ...]


PLATFORMS = {
    # The CPU library of the Linux wheel is linked against two small CUDA libraries.
    ("Linux", "x86_64"): Platform(
        ("manylinux_2_28_x86_64", "manylinux_2_25_x86_64", "manylinux2014_x86_64"),
        (f"torch=={VERSION}", "nvidia-cuda-runtime==13.0.96", "nvidia-cuda-cupti==13.0.85"),
        (
            "libtorch_cpu.so",
            "libc10.so",
            "libtorch.so",
            "libgomp.so.1",
            "libcudart.so.13",
            "libcupti.so.13",
        ),
    ),
    ("Darwin", "arm64"): Platform(
        ("macosx_14_0_arm64",),
        (f"torch=={VERSION}",),
        ("libtorch_cpu.dylib", "libc10.dylib", "libtorch.dylib", "libomp.dylib"),
    ),
}


def version_in(folder: Path) -> str | None:
    """The version that a libtorch folder's headers declare, if it is a libtorch folder."""
    for header in (folder / name for name in VERSION_HEADERS):
        if header.is_file():
            parts = re.findall(r"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text())
            if len(parts) == 3:
                return ".".join(parts)
    return None


def checked(folder: Path) -> Path:
    """The user's own folder, once it is known to hold the right libtorch."""
    found = version_in(folder)
    remedy = f"Point LIBTORCH at libtorch {VERSION}, or unset it to have that version fetched."
    if found is None or not (folder / "lib").is_dir():
        raise SetupError(f"LIBTORCH={folder} does not hold libtorch's lib/ and include/. {remedy}")
    if found != VERSION:
        raise SetupError(f"LIBTORCH={folder} holds libtorch {found}. {remedy}")
    return folder.resolve()


def installed_pytorch() -> Path | None:
    """This Python's PyTorch, if it has the right version."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent
    found = version_in(folder)
    if found == VERSION:
        return folder
    print(f"PyTorch {found} in {folder} is not {VERSION}; using a separate copy.", file=sys.stderr)
    return None


def this_platform(system: str, machine: str) -> Platform:
    """What to fetch for a system and processor."""
    if (system, machine) not in PLATFORMS:
        raise SetupError(
            f"libtorch is fetched only for Linux on x86-64 and macOS on Apple silicon, not {system} "
            f"on {machine}. Install torch=={VERSION} with pip or set LIBTORCH, then run make again. "
            "On Windows, use WSL."
        )
    return PLATFORMS[system, machine]


def unpack(wheels: list[Path], target: Platform, folder: Path) -> None:
    """Copy the headers and the CPU libraries out of the wheels."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = PurePosixPath(member.filename)
                if path.parts[:2] == ("torch", "include") and not member.is_dir():
                    member.filename = str(path.relative_to("torch"))
                elif path.name in target.libraries:
                    member.filename = f"lib/{path.name}"
                else:
                    continue
                archive.extract(member, folder)
    missing = [name for name in target.libraries if not (folder / "lib" / name).is_file()]
    if missing:
        raise SetupError(f"the wheels lack {', '.join(missing)}. Set LIBTORCH to libtorch {VERSION}.")


def cached() -> Path:
    """The copy in the user's cache, fetched if it is not there yet."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lego-interp"
    folder = cache / f"libtorch-{VERSION}"
    if version_in(folder) == VERSION:
        return folder
    target = this_platform(platform.system(), platform.machine())
    print(f"Fetching libtorch {VERSION} into {folder} (once; 0.5 GB).", file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        # Only C++ files are kept, so the wheel need not suit this Python.
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch]
        command += ["--only-binary=:all:", "--python-version=3.12"]
        command += [f"--platform={tag}" for tag in target.wheel_tags]
        if subprocess.run([*command, *target.requirements], stdout=sys.stderr, check=False).returncode:
            raise SetupError(
                f"pip could not download torch=={VERSION}. Check that pip is installed and "
                f"online, or set LIBTORCH to a copy of libtorch {VERSION}."
            )
        unpacked = Path(scratch) / "libtorch"
        unpack(sorted(Path(scratch).glob("*.whl")), target, unpacked)
        unpacked.rename(folder)
    return folder


def point_cargo_at(folder: Path, config: Path) -> None:
    """Record the folder where cargo and editors both see it, so that neither forces a rebuild."""
    config.parent.mkdir(exist_ok=True)
    quoted = json.dumps(str(folder), ensure_ascii=False)
    config.write_text(f"# Written by scripts/libtorch.py.\n[env]\nLIBTORCH = {quoted}\n", encoding="utf-8")


def main() -> int:
    """Set up this checkout; `--print` also gives the folder, for another Python to use."""
    try:
        own = os.environ.get("LIBTORCH")
        folder = checked(Path(own)) if own else installed_pytorch() or cached()
        point_cargo_at(folder, Path(__file__).resolve().parents[1] / ".cargo" / "config.toml")
    except (SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"libtorch {VERSION}: {folder}", file=sys.stderr)
    if "--print" in sys.argv:
        print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
