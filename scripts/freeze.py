"""Write what later releases are tested against: `scripts/freeze.py [KIND] FOLDER`, once for each format.

KIND is `--text`, `--dictionary` or `--dictionary-training`. Without it, the formats are those of LEGO.
"""

from __future__ import annotations

import itertools
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from project import PROGRAM, ROOT

FROZEN_TEXT = ROOT / "tests/frozen/text-2"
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


def freeze_dictionaries(folder: Path) -> None:
    """Both architectures on the frozen run on text, with their activations on one prompt."""
    import lego_interp as li
    from safetensors.torch import save_file

    folder, activations = folder.resolve(), {}
    model = li.load(f"{FROZEN_TEXT}/run@after-1")
    for name in ["topk", "batchtopk"]:
        flags = f"--ckpt run@after-1 --layer 1 --features 8 --k 2 --tokens 2000 --architecture {name}"
        subprocess.run(
            [PROGRAM, "dictionary", *flags.split(), "--out", folder / name], cwd=FROZEN_TEXT, check=True
        )
        for report in (folder / name).glob("report.*"):
            report.unlink()
        activations[name] = model.run_with_cache("3 + 4 =", folder / name)[1][str(folder / name)].contiguous()
    save_file(activations, folder / "activations.safetensors")


def freeze_dictionary_training(folder: Path) -> None:
    """A dictionary's training on the frozen run on text, stopped after some steps."""
    flags = "--ckpt run --layer 1 --features 8 --k 2 --tokens 16000 --passes 8 --batch 64 --lr 0.02"
    flags += " --no-baselines --threads 1"
    command = [str(PROGRAM), "dictionary", *flags.split(), f"--out={folder.resolve()}"]
    for tenths in itertools.count(1):
        shutil.rmtree(folder, ignore_errors=True)
        with subprocess.Popen(command, cwd=FROZEN_TEXT) as training:
            time.sleep(tenths / 10)
            training.send_signal(signal.SIGINT)
        if (folder / "unfinished.safetensors").exists():
            return
        assert training.returncode, "the training ended before it could be stopped"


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
    kinds = {
        "--text": freeze_text,
        "--dictionary": freeze_dictionaries,
        "--dictionary-training": freeze_dictionary_training,
    }
    kinds.get(sys.argv[1], freeze)(Path(sys.argv[-1]))
