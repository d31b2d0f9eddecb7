"""The GPU command, rehearsed on the CPU; and the program on a simulated GPU."""

import functools
import json
import os
import re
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
from lego_interp.gpu import agreement, jobs
from program import flags, run
from project import PROGRAM, ROOT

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
        # That stage would compare the CPU with itself. `SimulatedGpu` runs it.
        out.mkdir()
        (out / "jobs-cpu.json").write_text("{}")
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


@functools.cache
def simulated_gpu() -> Path:
    """The library that gives the program a CUDA device in main memory, compiled when its source changes."""
    linked = subprocess.check_output(["ldd", PROGRAM], text=True)
    if "libtorch_cuda" in linked:
        raise unittest.SkipTest("the program is built on a libtorch that has CUDA's own kernels")
    libraries = Path(re.findall(r"=> (.+)/libtorch_cpu", linked)[0])
    source, library = ROOT / "tests/simulated_gpu/device.cpp", ROOT / "target/simulated_gpu.so"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        folders = [f"-I{libraries.parent / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
        line = ["c++", "-std=c++17", "-fPIC", "-shared", *folders, str(source), "-ltorch_cpu", "-lc10"]
        subprocess.run([*line, "-o", library], check=True)
    return library


class SimulatedGpu(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def program(self, *arguments: str, **variables: str) -> Any:
        done = subprocess.run(
            [PROGRAM, *arguments, "--threads=1", "--json"],
            cwd=self.folder,
            env=os.environ | variables | {"LD_PRELOAD": str(simulated_gpu())},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise Error(done.stderr)
        return json.loads(done.stdout)

    def test_every_job_keeps_its_tensors_on_the_device_and_agrees_with_the_cpu(self) -> None:
        found = agreement.agreement_of_jobs("cuda", self.program)
        self.assertLessEqual({"patch", "circuit", "generate", "tuning", "dictionary"}, found.keys())

    def test_strategies_and_sampling_keep_their_tensors_on_the_device(self) -> None:
        """A GPU draws other random numbers than the CPU does, so these have no results to compare."""
        jobs.write_inputs(self.folder)
        experience = '[[experience]]\nname = "{}"\ntrain = "examples.jsonl"\ntest = "examples.jsonl"\n'
        (self.folder / "two.toml").write_text("".join(map(experience.format, "ab")))
        tuning = ["train", "--config=two.toml", "--init=model", "--set=train.epochs=1", "--set=train.batch=4"]
        for line in [
            *([*tuning, f"--strategy={name}", f"--out={name}"] for name in ("der", "ewc", "generative")),
            ["forgetting", "--ckpt=der"],
            ["generate", "--ckpt=model", "--text=a", "--tokens=4", "--temperature=1", "--top-p=0.9"],
            ["train", "--out=lego", *flags("train.epochs=1 train.epoch_steps=1 model.dropout=0.1")],
        ]:
            with self.subTest(line):
                self.assertTrue(self.program(*line, "--device=cuda"))

    def test_planted_faults_are_caught(self) -> None:
        jobs.write_inputs(self.folder)
        patch = ["patch", "--ckpt=model", "--pairs=pairs.jsonl", "--by=head", "--device=cuda"]
        # The tokens' ids, and then a mask that is made in the middle of the sweep.
        for move in (1, 40):
            with self.subTest(move), self.assertRaisesRegex(Error, "same device"):
                self.program(*patch, SIMULATED_GPU_FORGETS_MOVE=str(move))
        rounded = jobs.report_difference(
            *(self.program(*patch, f"--precision={precision}")["results"] for precision in ("bf16", "f32"))
        )
        self.assertLess(rounded, 1)
        with self.assertRaisesRegex(Error, "differs from the CPU"):
            agreement.checked({"patch": rounded}, "cuda")

    def test_a_gpus_free_memory_limits_the_model_and_the_batches(self) -> None:
        jobs.write_inputs(self.folder)
        (self.folder / "many.txt").write_text("a b c d e f g h i j k l m n o p\n" * 600)
        (self.folder / "many.jsonl").write_text((self.folder / "pairs.jsonl").read_text() * 8)
        # As one batch, these inputs would not fit.
        for line in [
            ["predict", "--ckpt=model", "--text-file=many.txt"],
            ["patch", "--ckpt=model", "--pairs=many.jsonl", "--by=head", "--method=both"],
            ["circuit", "--ckpt=model", "--pairs=many.jsonl", "--edges=6", "--test-nodes=1"],
        ]:
            with self.subTest(line[0]):
                found = self.program(*line, "--device=cuda", SIMULATED_GPU_BYTES="8e6")
                self.assertLess(jobs.report_difference(found, self.program(*line)), 1e-4)
        config = json.loads((self.folder / "model/config.json").read_text()) | {"vocab_size": 10**6}
        (self.folder / "model/config.json").write_text(json.dumps(config))
        with self.assertRaisesRegex(Error, "need about 141 MB of memory, and only 100 MB is free on the GPU"):
            self.program("predict", "--ckpt=model", "--text=a", "--device=cuda", SIMULATED_GPU_BYTES="1e8")
