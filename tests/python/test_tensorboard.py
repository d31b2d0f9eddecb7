"""`train --tensorboard` as TensorBoard's own readers see it."""

import io
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np
from PIL import Image
from program import flags, rows, run
from project import PROGRAM
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


class TensorBoard(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.train = ["train", "--out", "run", "--resume", "--tensorboard", "board"]

    def read(self) -> event_accumulator.EventAccumulator:
        everything = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
        return event_accumulator.EventAccumulator(str(self.folder / "board"), everything).Reload()

    def assert_curve(self, found: list[event_accumulator.ScalarEvent], expected: dict[int, float]) -> None:
        self.assertEqual([event.step for event in found], list(expected))
        np.testing.assert_allclose([event.value for event in found], list(expected.values()), rtol=2e-5)

    def logged(self, column: str, **cells: object) -> dict[int, float]:
        log = rows(self.folder / "run" / "accuracy.csv", **cells)
        return {int(row["step"]): float(row[column]) for row in log}

    def test_scalars_equal_the_logs(self) -> None:
        run(self.folder, *self.train, *flags())
        board = self.read()
        self.assertEqual(len(board.Tags()["scalars"]), 3 * (2 * 6 + 3 * 4))
        for name, tested_on, position in np.ndindex(2, 3, 6):
            column = ["accuracy", "loss"][name]
            self.assert_curve(
                board.Scalars(f"{column}-on-{tested_on + 1}/a{position + 1}"),
                self.logged(column, tested_on=tested_on + 1, position=position + 1),
            )
        for column in ["previous_clause_mass", "first_clause_mass", "first_clause_concentration"]:
            means: dict[int, float] = {}
            for row in rows(self.folder / "run" / "signatures.csv", tested_on=2, layer=3):
                means[int(row["step"])] = means.get(int(row["step"]), 0) + float(row[column]) / 2
            self.assert_curve(board.Scalars(f"{column}-on-2/layer3"), means)

    def test_images_show_each_heads_pattern(self) -> None:
        run(self.folder, *self.train, *flags())
        events = self.read().Images("attention-on-3/layer2")
        self.assertEqual([event.step for event in events], list(range(4, 37, 4)))
        image = Image.open(io.BytesIO(events[-1].encoded_image_string))
        self.assertEqual(image.size, (events[-1].width, events[-1].height))
        brightness = np.asarray(image.convert("L"))
        for head, pixels in [("1", brightness[:, : image.height]), ("2", brightness[:, -image.height :])]:
            report = run(self.folder, "attn", "--ckpt", "run", "--layer", "2", "--head", head)
            cell = image.height // 6
            found = pixels[cell // 2 :: cell, cell // 2 :: cell]
            self.assertGreater(np.corrcoef(found.ravel(), np.ravel(report["clause_matrix"]))[0, 1], 0.98)

    def test_no_step_shows_twice_after_stops_and_kills(self) -> None:
        train = [*self.train, *flags("task.story=full train.epochs=40 train.epoch_steps=30 model.layers=2")]
        log = self.folder / "run" / "accuracy.csv"

        def size() -> int:
            return log.stat().st_size if log.exists() else 0

        for ending in [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
            goal = size() + 2000
            with subprocess.Popen([PROGRAM, *train], cwd=self.folder, stderr=subprocess.DEVNULL) as child:
                while size() < goal and child.poll() is None:
                    time.sleep(0.002)
                child.send_signal(ending)
            self.assertNotEqual(child.returncode, 0)
        run(self.folder, *train)

        files = sorted((self.folder / "board").iterdir())
        events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
        written = [event.step for event in events if event.HasField("summary")]
        self.assertGreater(len(written), len(set(written)))

        board, expected = self.read(), self.logged("loss", tested_on=1, position=4)
        self.assert_curve(board.Scalars("loss-on-1/a4"), expected)
        pictured = [event.step for event in board.Images("attention-on-1/layer1")]
        self.assertEqual((len(pictured), pictured), (30, sorted(set(pictured))))
        # The server's own reader treats the first start of a session differently.
        served = plugin_event_accumulator.EventAccumulator(str(self.folder / "board")).Reload()
        self.assertEqual([event.step for event in served.Tensors("loss-on-1/a4")], list(expected))

    def test_a_run_on_text_shows_its_logs_from_step_0(self) -> None:
        settings = "experience.1.task=modular experience.1.modulus=5 model.width=16 train.epochs=3"
        run(self.folder, *self.train, *[f"--set={setting}" for setting in settings.split()])
        board = self.read()
        self.assertEqual(list(self.logged("loss")), [0, 1, 2, 3])
        for name in ["accuracy", "loss"]:
            self.assert_curve(board.Scalars(f"{name}-on-add/test"), self.logged(name))
            self.assert_curve(board.Scalars(f"{name}-on-add/train"), self.logged(f"train_{name}"))
        heads = rows(self.folder / "run" / "signatures.csv", layer=2)
        highest = {
            step: max(float(row["first_operand"]) for row in heads if row["step"] == str(step))
            for step in range(4)
        }
        self.assert_curve(board.Scalars("first_operand-on-add/L1-highest"), highest)
        self.assertEqual([event.step for event in board.Images("attention-on-add/L0")], [0, 3])
