"""Running rustc or rustdoc on other sources against this crate's build, so that no dependency is rebuilt."""

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

from project import PROGRAM, ROOT

# The commit whose public interface is kept for good.
RELEASE = "4dea1e8"


def output(*command: str) -> bytes:
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(command)}` failed:\n{done.stderr.decode()}")
    return done.stdout


def extract(commit: str, paths: list[str], folder: Path) -> None:
    """Writes out some paths as they were at a commit. A shallow clone needs `git fetch --unshallow` first."""
    with tarfile.open(fileobj=io.BytesIO(output("git", "archive", commit, *paths))) as archive:
        archive.extractall(folder)


def built_crates() -> dict[str, str]:
    """The library and its direct dependencies, by name, as the product's tests are built with them."""
    host = output("rustc", "--print", "host-tuple").decode().strip()
    metadata = output("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={host}")
    graph = json.loads(metadata)["resolve"]
    root = next(node for node in graph["nodes"] if node["id"] == graph["root"])
    names = {dependency["pkg"]: dependency["name"] for dependency in root["deps"]}
    names[graph["root"]] = "lego_interp"
    build = ["cargo", "test", "--release", "--locked", "--no-run", "--test=product", "--message-format=json"]
    artifacts = [line for line in map(json.loads, output(*build).splitlines()) if "filenames" in line]
    # A crate that a build script also uses is built twice; the optimised copy is the library's.
    artifacts.sort(key=lambda artifact: artifact["profile"]["opt_level"])
    return {
        names[artifact["package_id"]]: file
        for artifact in artifacts
        for file in artifact["filenames"]
        if artifact["package_id"] in names and file.endswith(".rlib")
    }


def compile_with(
    crates: dict[str, str], command: list[str], folder: Path, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Runs a compiler in a folder, with the crates and the variables that cargo would give it."""
    externs = [f"--extern={name}={file}" for name, file in crates.items()]
    search = f"-Ldependency={PROGRAM.parent / 'deps'}"
    cargo = {
        "CARGO_MANIFEST_DIR": str(folder),
        "CARGO_PKG_NAME": "lego-interp",
        "CARGO_PKG_VERSION": "0",
        "CARGO_BIN_EXE_lego-interp": str(PROGRAM),
    }
    return subprocess.run(
        [*command, "--edition=2024", "--cap-lints=allow", search, *externs],
        cwd=folder,
        env=os.environ | cargo | variables,
        capture_output=True,
        text=True,
    )
