"""Our files as Python's own libraries read them."""

import csv
import json
import unittest
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

RUN = Path(__file__).resolve().parents[2] / "checkpoints" / "run7"
CAPTURE = RUN / "step-2500" / "attention-on-1.safetensors"


class Files(unittest.TestCase):
    def test_a_capture_alone_gives_the_logged_signature(self) -> None:
        capture = load_file(CAPTURE)
        clause, attention = capture["clause"], capture["layer4"][:, 0]
        to_previous = clause[:, :, None] - 1 == clause[:, None, :]
        mass = (attention * to_previous).sum(axis=2)[clause > 1].mean()
        with (RUN / "signatures.csv").open() as log:
            place = {"step": "2500", "tested_on": "1", "layer": "4"}
            (row,) = (row for row in csv.DictReader(log) if place.items() <= row.items())
        self.assertAlmostEqual(mass, float(row["previous_clause_mass"]), places=5)

    def test_a_capture_says_what_its_numbers_mean(self) -> None:
        with safe_open(CAPTURE, "numpy") as capture:
            about = json.loads(capture.metadata()["lego-interp"])
            tokens, clause, labels = (capture.get_tensor(name) for name in ["tokens", "clause", "labels"])
        roots = np.array(about["vocabulary"])[tokens[clause == 1][:, 2]]
        self.assertEqual(list(roots), list(np.array(about["classes"])[labels[:, 0]]))
        self.assertEqual((about["step"], about["config"]["seed"]), (2500, 7))

    def test_weights_have_pytorchs_layout(self) -> None:
        weights = load_file(RUN / "step-2500" / "model.safetensors")
        self.assertEqual(weights["block1.up.weight"].shape, (128, 64))
