"""The wheel of `make wheel`, installed beside PyTorch, in an empty folder with no variables set."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from pathlib import Path
from typing import Any

from make_wheel import NAME, SHIPPED_RUNS, TAG, TARGET
from program import flags
from project import ROOT

WHEEL = TARGET / "wheels" / f"{NAME}-{TAG}.whl"


class Wheel(unittest.TestCase):
    venv: Path
    work: Path

    @classmethod
    def setUpClass(cls) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="lego é "))
        cls.addClassCleanup(shutil.rmtree, scratch)
        cls.venv, cls.work = scratch / "venv", scratch / "work"
        cls.work.mkdir()
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", cls.venv], check=True)
        # It borrows this environment's PyTorch, so that nothing is downloaded.
        (next(cls.venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(
            sysconfig.get_path("platlib")
        )
        install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--ignore-installed"]
        subprocess.run([cls.venv / "bin" / "python", *install, WHEEL], check=True)

    def attempt(self, program: str, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        command = [self.venv / "bin" / program, *arguments]
        return subprocess.run(command, cwd=self.work, env=variables, capture_output=True, text=True)

    def report(self, *arguments: str) -> Any:
        return json.loads(self.attempt("lego-interp", *arguments, "--json").stdout)

    def test_the_command_and_the_package_give_the_headline_number(self) -> None:
        mass = self.report("attn", "--ckpt", "run7", "--layer", "4")["previous_clause_mass"]
        self.assertGreater(mass, 1 / 3)
        lines = (
            "import lego_interp as li; print(li.__file__, li.attn('run7', layer=4)['previous_clause_mass'])"
        )
        file, number = self.attempt("python", "-c", lines).stdout.rsplit(" ", 1)
        self.assertEqual((Path(file).is_relative_to(self.venv), float(number)), (True, mass))
        self.assertEqual(len(self.report("train", "--out", "run", *flags())["accuracy_by_set"]), 3)
        self.assertEqual(self.report("study", "minimal", "--status")["missing"], 48)
        self.assertTrue((self.venv / "share" / "man" / "man1" / "lego-interp.1").exists())

    def test_the_shipped_files_are_those_of_the_wheel(self) -> None:
        self.assertLess(WHEEL.stat().st_size, 60e6)
        self.assertEqual({run["run"] for run in self.report("list")["runs"]}, {"run7", *SHIPPED_RUNS})
        for line in ["eval --ckpt=bert-narrow", "plot bert-narrow --y=accuracy"]:
            self.assertIn("clone the repository", self.attempt("lego-interp", *line.split()).stderr)
        lines = "li.load('run8'); print(len(li.study('replay'))); li.load('bert-narrow')"
        done = self.attempt("python", "-c", f"import lego_interp as li; {lines}")
        self.assertGreater(int(done.stdout), 1)
        self.assertRegex(done.stderr, "(?s)ship with lego-interp.*clone the repository")

    def test_every_committed_figure_and_the_claims_come_from_the_wheels_tables(self) -> None:
        self.assertEqual(self.attempt("lego-interp", "figures", "--out=all").returncode, 0)
        drawn = {file.name for file in (self.work / "all").iterdir()}
        self.assertEqual(drawn, {file.name for file in (ROOT / "figures").glob("*.svg")})
        verdicts = self.attempt("lego-interp", "claims", "--markdown").stdout
        self.assertEqual(verdicts, (ROOT / "docs/findings/verdicts.md").read_text())

    def test_the_examples_are_those_of_the_wheel(self) -> None:
        done = self.attempt("python", "-c", "import lego_interp as li; print(li.examples_folder(), end='')")
        folder = Path(done.stdout)
        self.assertTrue(folder.is_relative_to(self.venv), done.stderr)
        self.assertEqual(*({file.name for file in one.glob("*.*")} for one in [folder, ROOT / "examples"]))

    def test_it_needs_no_symbol_past_manylinux_2_28_and_no_path_of_this_machine(self) -> None:
        report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", WHEEL], text=True)
        # Its headline says only that the wheel needs libtorch; this is what the symbols allow.
        glibc = re.search(r'constrains the platform tag to "manylinux_2_(\d+)_', " ".join(report.split()))
        self.assertTrue(glibc and int(glibc[1]) <= 28, report)
        package = next(self.venv.glob("lib/*/site-packages/lego_interp"))
        for file in ["lego-interp", "_native.abi3.so"]:
            search_path = subprocess.check_output(["patchelf", "--print-rpath", package / file], text=True)
            self.assertEqual(search_path.strip(), "$ORIGIN/../torch/lib")
            needed = subprocess.check_output(
                ["patchelf", "--print-needed", package / file], text=True
            ).split()
            self.assertLessEqual({"libtorch.so", "libstdc++.so.6", "libgcc_s.so.1"}, {*needed})

    def test_another_pytorch_is_refused_by_name(self) -> None:
        (other := self.work / "other" / "torch").mkdir(parents=True)
        for file in ["__init__.py", "version.py"]:
            (other / file).write_text("__version__ = '2.12.0+cpu'\n")
        for start, command in [
            ("ImportError", ["python", "-c", "import lego_interp"]),
            ("error", ["lego-interp", "list"]),
        ]:
            done = self.attempt(*command, PYTHONPATH=str(other.parent))
            self.assertEqual(done.returncode, 1)
            self.assertIn(f"{start}: lego-interp needs PyTorch 2.11.0 exactly, but 2.12.0+cpu", done.stderr)
