"""Write what later releases are tested against: `scripts/freeze.py [--text] FOLDER`, once for each format."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from project import PROGRAM

CONFIG = """\
[task]
group = [["", "e", "r", "r2", "r3"], ["e", "e", "r", "r2", "r3"], ["r", "r", "r2", "r3", "e"],
    ["r2", "r2", "r3", "e", "r"], ["r3", "r3", "e", "r", "r2"]]
story = [{ elements = ["e", "r2"], relations = ["e", "r2"] },
    { elements = ["r", "r3"], relations = ["e", "r2"] }]
encoding = "tokens"
length = 4
train_length = 4
test_chains = 40

[model]
layers = 2
heads = 2
width = 8
init_std = 0.3

[train]
epochs = 2
epoch_steps = 200
batch = 8
optimizer = "momentum"
lr = 0.003

[strategy]
name = "der"
memory = 20

[record]
inputs = 2
"""
STUDY = """\
format = 1
seeds = [1, 2]
tables = ["windows"]

[base]
model = { layers = 1, width = 8 }
train = { epochs = 1, epoch_steps = 2 }
task.test_chains = 8
record = { inputs = 1, capture = false }
"""
TEXT_CONFIG = """\
model = { arch = "llama", layers = 1, heads = 2, width = 8, positions = 8 }
train = { epochs = 2, epoch_steps = 100, batch = 8, lr = 0.003, replay = 0.2 }
record = { inputs = 2, evaluate_every = 0 }
signature = [{ name = "to_start", from = "last", to = "first" }]

[[experience]]
name = "add"
train = "add.csv"
holdout = 0.2

[[experience]]
task = "modular"
operation = "subtract"
modulus = 5
"""


def train_halfway(folder: Path) -> None:
    """Trains `config.toml` into `unfinished`, and stops it in experience 2."""
    while not (folder / "unfinished" / "resume" / "state.safetensors").exists():
        shutil.rmtree(folder / "unfinished", ignore_errors=True)
        command = [str(PROGRAM), "train", "--out", "unfinished", "--config", "config.toml"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as training:
            assert training.stderr
            next(line for line in training.stderr if line.startswith("Ended experience 1"))
            training.send_signal(signal.SIGTERM)


def freeze_text(folder: Path) -> None:
    """A run on text with its examples, and the same one stopped in experience 2."""
    folder.mkdir()
    (folder / "config.toml").write_text(TEXT_CONFIG)
    sums = [f"{a} + {b} =, {(a + b) % 5}\n" for a in range(5) for b in range(5)]
    (folder / "add.csv").write_text("".join(["prompt,answer\n", *sums]))
    subprocess.run([PROGRAM, "train", "--out", "run", "--config", "config.toml"], cwd=folder, check=True)
    train_halfway(folder)
    for manifest in folder.glob("*/run.toml"):
        manifest.write_text(re.sub(r'found_at = ".*/', 'found_at = "/elsewhere/', manifest.read_text()))


def freeze(folder: Path) -> None:
    """A run, the same one stopped in experience 2, its tables, its export and import, and a study."""

    def run(*arguments: str) -> None:
        subprocess.run([PROGRAM, *arguments], cwd=folder, check=True)

    (folder / "analyses" / "small").mkdir(parents=True)
    (folder / "config.toml").write_text(CONFIG)
    (folder / "analyses" / "small" / "study.toml").write_text(STUDY)
    run("train", "--out", "run", "--config", "config.toml")
    run("analyze", "--ckpt", "run")
    run("export", "--ckpt", "run", "--out", "exported")
    run("import", "exported", "--out", "imported", "--config", "config.toml")
    run("study", "small")
    train_halfway(folder)


if __name__ == "__main__":
    (freeze_text if sys.argv[1] == "--text" else freeze)(Path(sys.argv[-1]))
