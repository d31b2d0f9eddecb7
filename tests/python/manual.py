"""Running the code blocks of a page as a reader would, in a folder that starts empty.

Training is cut short, studies only count their runs, and the hub's models are tiny ones, unless
DOCS_IN_FULL is set.
"""

import importlib.util
import multiprocessing
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
import textwrap
from pathlib import Path

from project import PROGRAM, ROOT

IN_FULL = bool(os.environ.get("DOCS_IN_FULL"))
PACKAGE = importlib.util.find_spec("lego_interp")
assert PACKAGE and PACKAGE.origin, "the manual is run from the wheel; run `make install`"
#: The installed wheel's command, unless PYTHONPATH puts the workspace's package before the wheel's.
COMMAND = (
    PROGRAM
    if Path(PACKAGE.origin).is_relative_to(ROOT / "python")
    else Path(sysconfig.get_path("scripts"), "lego-interp")
)

#: The beginnings of the only lines that are not run.
EXCUSED = (
    # `make test` has itself built and installed the wheel.
    "pip install ",
    "make ",
    "LIBTORCH_USE_PYTORCH=1 cargo install ",
    # test_gpu.py rehearses this.
    "python -m lego_interp.gpu",
)
#: A comment that makes its block run beside a copy of the shipped files.
NEEDS_A_CLONE = re.compile(r"# in a clone", re.IGNORECASE)
SHORT = ["--set=train.epochs=1", "--set=train.epoch_steps=2"]
CUTS = {
    "train": [*SHORT, "--set=task.test_chains=16", "--set=aids.warm_start_steps=0"],
    "bench": ["--seconds=0"],
    "circuit": ["--inputs=8"],
    "probe": ["--inputs=32"],
}

# Each Python block gets a new process, forked from one that has paid for these imports and run nothing.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["lego_interp", "pandas", "transformers.modeling_utils"])


def hub_variables(cache: Path) -> dict[str, str]:
    return {} if IN_FULL else {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def blocks(page: str) -> list[tuple[str, str]]:
    """The language and the text of each fenced block, also within a list."""
    found = re.findall(r"^ *(`{3,}|~{3,}) *(\S*).*\n((?:.*\n)*?) *\1 *$", page, re.MULTILINE)
    return [(language, textwrap.dedent(text)) for _, language, text in found]


def command_lines(language: str, block: str) -> list[str]:
    """In a `console` block, the lines without a prompt are what the commands print."""
    lines = [line.strip() for line in block.replace("\\\n", " ").splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    if language == "console":
        assert lines[0].startswith("$ "), f"a console block must begin with a prompt: {lines[0]}"
        lines = [line.removeprefix("$ ") for line in lines if line.startswith(("$ ", "lego-interp "))]
    return lines


def run_script(script: Path, folder: Path, log: Path) -> None:
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(folder)
    runpy.run_path(str(script), run_name="__main__")


def run_python(code: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        script, log = Path(name, "block.py"), Path(name, "log")
        script.write_text(code)
        process = FORKS.Process(target=run_script, args=(script, folder, log))
        process.start()
        process.join()
        assert process.exitcode == 0, f"{code}\nended with {process.exitcode}: {log.read_text()}"


class Reader:
    """Follows one page. `ran` counts the commands and the Python blocks."""

    def __init__(self, scratch: Path) -> None:
        self.own, self.clone, self.ran = scratch / "own", scratch / "clone", 0
        self.own.mkdir()

    def follow(self, language: str, block: str) -> bool:
        """Runs the block, or saves it if its first line is `# NAME.EXT`. False if it is only to be read."""
        folder = self.folder_for(block)
        if language == "python":
            run_python(block, folder)
            self.ran += 1
        elif language in ("sh", "bash", "shell", "console"):
            for line in command_lines(language, block):
                self.run_line(line, folder)
        elif name := re.match(r"# (\S+\.\w+)\n", block):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(block if language in ("toml", "csv") else block[name.end() :])
        else:
            return False
        return True

    def folder_for(self, block: str) -> Path:
        if not NEEDS_A_CLONE.search(block):
            return self.own
        if not self.clone.exists():
            for part in ["checkpoints", "analyses", "examples"]:
                shutil.copytree(ROOT / part, self.clone / part)
        return self.clone

    def run_line(self, line: str, folder: Path) -> None:
        path = os.pathsep.join([str(COMMAND.parent), sysconfig.get_path("scripts"), os.environ["PATH"]])
        for part in re.sub(r"\s+# [^\"]*$", "", line).split(" && "):
            if part.startswith(EXCUSED):
                continue
            assert not part.startswith(("cd ", "export ")), f"each line gets a shell of its own: {part}"
            command = shortened(part, folder) if part.startswith("lego-interp ") else part
            done = subprocess.run(
                ["bash", "-e", "-o", "pipefail", "-c", command],
                cwd=folder,
                env=os.environ | {"PATH": path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{command}\nended with {done.returncode}: {done.stderr}"
            self.ran += 1


def is_on_text(arguments: list[str], folder: Path) -> bool:
    named = [base / word for base in (folder, ROOT) for word in arguments]
    configs = [*named, *(path / "run.toml" for path in named)]
    tables = "".join(path.read_text() for path in configs if path.suffix == ".toml" and path.exists())
    has_experiences = re.search(r"^(\[\[experience\]\]|experience = \[)", tables, re.MULTILINE)
    return bool(has_experiences) or any(word.startswith("experience.") for word in arguments)


def shortened(line: str, folder: Path) -> str:
    """A line that calls `lego-interp`, with the flags that make it quick."""
    _, name, *arguments = shlex.split(line)
    cuts = [] if IN_FULL or "--compare" in arguments else CUTS.get(name, [])
    if name == "study" and "--dry-run" not in arguments and ("--slurm" in arguments or not IN_FULL):
        line, cuts = line.replace(" --status", ""), ["--dry-run"]
    if cuts and name == "train" and is_on_text(arguments, folder):
        cuts = [*SHORT, "--set=record.test_examples=16"]
    # A random model has no small circuit, so the search for one is long.
    if cuts and name == "circuit" and not {"--edges", "--test", "--faithfulness"} & set(arguments):
        cuts = [*cuts, "--edges=20"]
    return " ".join([line, *cuts])
