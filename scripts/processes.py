"""A whole process's time and memory."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measured:
    """What a process took, and what it printed."""

    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def measure(command: list[str], folder: Path, variables: Mapping[str, str] | None = None) -> Measured:
    """Runs a command that must succeed. GNU time forks it, or Linux would count our memory too."""
    report = folder / "memory"
    timed = ["/usr/bin/time", "--format=%M", f"--output={report}", *command]
    began = time.monotonic()
    done = subprocess.run(timed, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    seconds = time.monotonic() - began
    if done.returncode:
        sys.exit(f"error: {' '.join(command)} failed:\n{done.stderr}")
    return Measured(seconds, int(report.read_text()) * 1024 / 1e9, done.stdout)
