"""Calling the wheel's program on one device, at one size."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._settings import assignments

PROGRAM = [sys.executable, "-c", "import lego_interp_command; lego_interp_command.main()"]


def report(*arguments: str) -> Any:
    """What a command prints with `--json`."""
    return json.loads(subprocess.check_output([*PROGRAM, *arguments, "--json"]))


def run(*arguments: str) -> None:
    """Runs a command to its end. Ctrl-C reaches it too, and it is given the time to save."""
    with subprocess.Popen([*PROGRAM, *arguments]) as program:
        try:
            program.wait()
        except KeyboardInterrupt:
            program.wait()
            raise
    if program.returncode:
        raise subprocess.CalledProcessError(program.returncode, arguments)


@dataclass(frozen=True)
class Setup:
    """Where the `paper` preset runs, and what is changed in it."""

    device: str
    precision: str
    changes: Mapping[str, Any]

    def assignments(self, settings: Mapping[str, Any]) -> list[str]:
        """These settings and its own, each as `key=value`."""
        compute = {"compute.device": self.device, "compute.precision": self.precision}
        return assignments({**settings, **self.changes, **compute})
