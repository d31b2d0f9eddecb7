"""The wheel, installed by pip beside PyTorch, in an empty folder with no variables set."""

import json
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from pathlib import Path
from typing import Any

from make_wheel import make_wheel
from program import flags


class Wheel(unittest.TestCase):
    def test_it_runs_the_headline_command_trains_and_knows_the_studies(self) -> None:
        with tempfile.TemporaryDirectory(prefix="lego é ") as scratch:
            venv, work = Path(scratch) / "venv", Path(scratch) / "work"
            work.mkdir()
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
            # It borrows this environment's PyTorch, so pip finds the dependency met without a download.
            (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(
                sysconfig.get_path("platlib")
            )
            install = [venv / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-index"]
            subprocess.run([*install, make_wheel(Path(scratch))], check=True)

            def run(*arguments: str) -> Any:
                command = [venv / "bin" / "lego-interp", *arguments, "--json"]
                return json.loads(subprocess.check_output(command, cwd=work, env={}))

            self.assertGreater(run("attn", "--ckpt", "run7", "--layer", "4")["previous_clause_mass"], 1 / 3)
            self.assertEqual(len(run("train", "--out", "run", *flags())["accuracy_by_set"]), 3)
            self.assertEqual(run("study", "minimal", "--status")["missing"], 16)
            self.assertTrue((venv / "share" / "man" / "man1" / "lego-interp.1").exists())
            program = next(venv.glob("lib/*/site-packages/lego_interp/lego-interp"))
            search_path = subprocess.check_output(["patchelf", "--print-rpath", program], text=True)
            self.assertEqual(search_path.strip(), "$ORIGIN/../torch/lib")
