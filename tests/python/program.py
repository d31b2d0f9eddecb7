"""Running the built program, for the tests that need it."""

import csv
import json
import subprocess
from pathlib import Path
from typing import Any

from project import PROGRAM

# Large weights make attention far from uniform, so that a mixed-up axis shows.
TINY = (
    "model.layers=4 model.heads=2 model.width=16 model.init_std=0.5 train.epochs=3 train.epoch_steps=4 "
    "train.batch=16 train.lr=0.01 train.warmup_steps=0 task.train_chains=100 task.test_chains=20 "
    "record.inputs=10 record.mastery=false"
)


def flags(settings: str = "") -> list[str]:
    """The flags for a tiny run with some more settings."""
    return [f"--set={setting}" for setting in f"{TINY} {settings}".split()]


def run(folder: Path, *arguments: str) -> Any:
    """The JSON report of a command that must succeed."""
    done = subprocess.run([PROGRAM, *arguments, "--json"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def rows(table: Path, **cells: object) -> list[dict[str, str]]:
    """The rows of a CSV file that have these cells."""
    with table.open() as file:
        return [row for row in csv.DictReader(file) if all(row[key] == str(cells[key]) for key in cells)]
