"""Terminal escapes and line ends in labels, spans and file names are shown as text."""

import json
import os
import re
import shutil
import subprocess
import warnings

import lego_interp as li
from project import PROGRAM, ROOT
from tiny_models import Case

ODD = "x\x1b[2J\x1b]0;title\x07\x9b31m\r\nforged"


class ControlCharacters(Case):
    def printed(self, *arguments: str, **variables: str) -> str:
        done = subprocess.run(
            [PROGRAM, *arguments], cwd=self.folder, capture_output=True, env=os.environ | variables
        )
        return (done.stdout + done.stderr).decode()

    def assert_is_text(self, printed: str) -> None:
        self.assertIn("\\nforged", printed)
        self.assertNotRegex(printed, r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|\n\s*forged")

    def test_the_program_spells_them_out(self) -> None:
        self.make("GPT2LMHeadModel").folder.rename(self.folder / ODD)
        labelled = str(self.make("BertForSequenceClassification", id2label={0: ODD, 1: "b"}).folder)
        shutil.copytree(ROOT / "tests/frozen/1/run", self.folder / f"run{ODD}")
        pairs = [
            {"clean": f"a {a} c", "corrupted": f"a {b} c", "correct": f" {a}", "incorrect": f" {b}"}
            | {f"span {ODD}": a}
            for a, b in zip("befg", "lmno", strict=True)
        ]
        (self.folder / f"{ODD}.jsonl").write_text("\n".join(map(json.dumps, pairs)))
        on_pairs = ["--ckpt", ODD, "--pairs", f"{ODD}.jsonl"]
        for line in [
            ["predict", "--ckpt", labelled, "--text", "a b"],
            ["predict", "--ckpt", labelled, "--text", "a b", "--json"],
            ["attn", "--ckpt", ODD, "--text", "a b", "--save", f"{ODD}.safetensors"],
            ["view", "--ckpt", ODD, "--text", "a b"],
            ["patch", *on_pairs, "--by", "span"],
            ["patch", *on_pairs, "--span", "unknown"],
            ["circuit", *on_pairs, "--by", "span", "--edges", "5", "--dot", "circuit.dot"],
            ["eval", "--ckpt", f"run{ODD}", "--inputs", "2"],
            ["analyze", "--ckpt", f"run{ODD}"],
            ["eval", "--ckpt", f"missing{ODD}"],
            ["predict", "--ckpt", ODD, "--text-file", f"missing{ODD}"],
            ["attn", "--ckpt", "run7", "--layer", ODD],
        ]:
            with self.subTest(line):
                self.assert_is_text(self.printed(*line))
        self.assert_is_text((self.folder / "circuit.dot").read_text())

    def test_our_own_styles_still_reach_a_terminal(self) -> None:
        printed = self.printed("attn", "--ckpt=run7", "--inputs=2", f"--out={ODD}.svg", CLICOLOR_FORCE="1")
        self.assertTrue(printed.startswith("\x1b[1mrun7") and "\x1b[48;2;" in printed)
        self.assert_is_text(re.sub(r"\x1b\[(0|1|[34]8;2;[\d;]+)m", "", printed))

    def test_python_spells_them_out_and_keeps_the_data(self) -> None:
        model = self.make("BertForSequenceClassification", id2label={0: ODD, 1: "b"}).folder
        result = li.predict(model, "a b")
        self.assert_is_text(repr(result))
        self.assertIn(ODD, [answer["token"] for answer in result["results"][0]["top"]])
        with self.assertRaises(li.Error) as raised:
            li.predict(model, self.folder / ODD)
        self.assert_is_text(str(raised.exception))
        with warnings.catch_warnings(record=True) as warned:
            li.errors.warn([ODD])
        self.assert_is_text(str(warned[0].message))
