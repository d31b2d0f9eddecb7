"""The quick version of `make faults`."""

import shutil
import tempfile
import unittest
from pathlib import Path

from faults import COMMANDS, Trial, can_mount


class Faults(unittest.TestCase):
    def trials(self) -> list[Trial]:
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        return [Trial(command, folder) for command in COMMANDS]

    def test_kills_a_quota_and_a_second_writer(self) -> None:
        for trial in self.trials():
            trial.kill(3)
            trial.limit_file_size(12)
            trial.crowd()

    @unittest.skipUnless(can_mount(), "needs user namespaces")
    def test_a_full_disk_and_a_read_only_one(self) -> None:
        for trial in self.trials():
            trial.starve(148)
            trial.make_read_only(started=True)
