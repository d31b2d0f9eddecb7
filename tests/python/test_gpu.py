"""The GPU command, rehearsed on the CPU."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import pandas
import torch
from lego_interp import Error
from lego_interp.gpu import agreement
from program import run


class Gpu(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="lego é ")))

    def attempt(self, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "lego_interp.gpu", *flags]
        return subprocess.run(command, cwd=self.folder, env={}, capture_output=True, text=True)

    def test_a_rehearsal_goes_through_every_stage_and_a_second_call_repeats_none(self) -> None:
        out = self.folder / "gpu-rehearsal"
        done = self.attempt("--rehearse", "--seeds=1")
        self.assertEqual(done.returncode, 0, done.stderr)
        differences = json.loads((out / "agreement-cpu.json").read_text())
        self.assertEqual(len(differences), 6)
        # Two engines that were really different ones do not agree to the last bit.
        self.assertGreater(differences["bert: weight updates"], 0)
        timing = json.loads((out / "timing-cpu-f32.json").read_text())
        self.assertGreater(min(*timing["albert"].values(), *timing["bert"].values()), 0)

        kept = [*out.glob("*.json"), *out.glob("runs/*/step-*/model.safetensors")]
        stamps = [file.stat().st_mtime_ns for file in kept]
        self.assertEqual(self.attempt("--rehearse", "--seeds=2").returncode, 0)
        self.assertEqual([file.stat().st_mtime_ns for file in kept], stamps)
        runs = pandas.read_csv(out / "analyses" / "minimal" / "runs.csv")
        self.assertEqual(
            runs[["encoding", "aids", "heads", "status"]].value_counts().to_dict(),
            {("tokens", "none", 1, "finished"): 4},
        )
        self.assertEqual(len([*out.glob("runs/*/run.toml")]), 4)
        claims = run(self.folder, "claims", "--analyses", str(out / "analyses"))["claims"]
        self.assertEqual((claims[7]["id"], claims[7]["seeds"]), (8, 2))

    def test_a_device_that_trains_a_little_differently_is_refused(self) -> None:
        def skewed(out: Path, **options: Any) -> Any:
            if options["engine"] == "libtorch":
                rate = {"lr": 1.01 * options["settings"]["train"]["lr"]}
                options["settings"] = options["settings"] | {"train": options["settings"]["train"] | rate}
            return train(out, **options)

        train = agreement.train
        with mock.patch.object(agreement, "train", skewed), self.assertRaisesRegex(Error, "weight updates"):
            agreement.agreement("cpu")

    @unittest.skipIf(torch.cuda.is_available(), "this machine has a GPU")
    def test_without_a_gpu_it_says_so_and_writes_nothing(self) -> None:
        done = self.attempt()
        self.assertEqual((done.returncode, list(self.folder.iterdir())), (1, []))
        self.assertIn("--rehearse", done.stderr)
