"""The GPU command, rehearsed on the CPU."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import lego_interp as li
import pandas
import tomllib
import torch
from lego_interp import Error, _native
from lego_interp.gpu import agreement
from program import run

TINY = {"model.layers": 1, "model.width": 8, "train.epochs": 1, "train.epoch_steps": 1, "train.batch": 4}
TINY |= {"task.test_chains": 4, "record.inputs": 1}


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

    def test_the_agreement_has_no_masks_for_a_device_to_draw_differently(self) -> None:
        li.train(self.folder / "run", settings=agreement.SETTINGS | TINY, progress=False)
        model = tomllib.loads((self.folder / "run/run.toml").read_text())["model"]
        rates = [value for key, value in model.items() if key.endswith(("dropout", "noise"))]
        self.assertEqual(rates, [0] * 5)

    def test_training_leaves_the_users_random_numbers_as_they_would_have_been(self) -> None:
        def as_on_a_gpu(job: Any, config: Any, listener: Any, *others: Any) -> Any:
            """A GPU's dropout seeds every generator in each step."""

            def after_a_step(*event: Any) -> Any:
                torch.manual_seed(99)
                measures = listener(*event)
                torch.manual_seed(98)
                return measures

            vars(after_a_step).update(events=listener.events, takes_measures=False)
            return native_train(job, config, after_a_step, *others)

        def draw(_: Any = None) -> None:
            drawn.append(torch.rand(()).item())

        torch.manual_seed(0)
        expected = [torch.rand(()).item() for _ in range(4)]
        native_train = _native.train
        for number, native in enumerate([native_train, as_on_a_gpu]):
            drawn: list[float] = []
            torch.manual_seed(0)
            with mock.patch.object(_native, "train", native):
                li.train(self.folder / str(number), settings=TINY, observer=draw, progress=False)
            draw()
            self.assertEqual(drawn, expected)

    def test_the_library_is_told_torchs_current_gpu(self) -> None:
        with (
            mock.patch.multiple(
                torch.cuda, is_initialized=lambda: True, current_device=lambda: 3, get_rng_state_all=list
            ),
            mock.patch.object(_native, "set_current_gpu") as told,
        ):
            li.train(self.folder / "run", settings=TINY, progress=False)
        told.assert_called_once_with(3)

    @unittest.skipIf(torch.cuda.is_available(), "this machine has a GPU")
    def test_without_a_gpu_it_says_so_and_writes_nothing(self) -> None:
        done = self.attempt()
        self.assertEqual((done.returncode, list(self.folder.iterdir())), (1, []))
        self.assertIn("--rehearse", done.stderr)
