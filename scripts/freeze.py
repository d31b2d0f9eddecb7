"""Write what later releases are tested against: `scripts/freeze.py tests/frozen/N`, once for each format."""

from __future__ import annotations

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
    while not (folder / "unfinished" / "resume" / "state.safetensors").exists():
        shutil.rmtree(folder / "unfinished", ignore_errors=True)
        command = [str(PROGRAM), "train", "--out", "unfinished", "--config", "config.toml"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as training:
            assert training.stderr
            next(line for line in training.stderr if line.startswith("Ended experience 1"))
            training.send_signal(signal.SIGTERM)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
