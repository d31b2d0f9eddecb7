"""One rule holds for every path that is written, and it is checked before the work starts."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import lego_interp as li
from program import flags
from project import PROGRAM, ROOT
from tiny_models import Case

PAIRS = "clean,corrupted,correct,incorrect\n" + "".join(
    f"a {one} c,a {other} c, {one}, {other}\n" for one, other in zip("befg", "lmno", strict=True)
)
# Flags whose paths are only read.
INPUTS = {
    "ckpt",
    "pairs",
    "new-pairs",
    "text-file",
    "new-text-file",
    "config",
    "csv",
    "baseline",
    "test",
    "compare",
    "circuit",
    "examples",
    "control",
    "dictionary",
    "judge",
}
INPUTS_OF = {("plot", "analyses"), ("figures", "analyses"), ("claims", "analyses"), ("league", "analyses")}
INPUTS_OF |= {("list", "analyses")}
# A study only reads these in some modes, and checks them itself.
CHECKED_BY_STUDY = {("study", "analyses"), ("study", "runs"), ("study-task", "runs"), ("study-task", "batch")}

# No model is called `missing`, so any other refusal came before a model was opened.
ON_PAIRS = "--ckpt missing --pairs ioi"
FIGURES = ["attn", "interchange", "explain", "forgetting", "metrics"]
# For each output flag, the rest of its command and the ending of its name; a folder has none.
OUTPUTS = {
    **{(command, "out"): ("--ckpt missing", ".svg") for command in FIGURES},
    **{(command, "out"): (ON_PAIRS, ".png") for command in ["ablate", "patch", "lens", "circuit"]},
    **{(command, "save-pairs"): (ON_PAIRS, ".jsonl") for command in ["ablate", "patch", "lens"]},
    ("inspect", "out"): ("L0H0 --ckpt missing", ".svg"),
    ("inspect", "view"): ("L0H0 --ckpt missing", ".html"),
    **{(command, "per-pair"): (ON_PAIRS, ".csv") for command in ["ablate", "patch", "lens"]},
    ("attn", "save"): ("--ckpt missing", ".safetensors"),
    ("probe", "out"): (ON_PAIRS, ".png"),
    ("probe", "save"): (ON_PAIRS, ".safetensors"),
    ("circuit", "save"): (ON_PAIRS, ".json"),
    ("circuit", "dot"): (ON_PAIRS, ".dot"),
    ("dictionary", "out"): ("--ckpt missing", ""),
    ("dictionary", "figure"): ("--ckpt missing --out sae", ".svg"),
    ("plot", "out"): ("missing --y accuracy", ".pdf"),
    ("view", "out"): ("--ckpt missing", ".html"),
    ("diff", "out"): ("missing missing", ".svg"),
    ("diff", "view"): ("missing", ".html"),
    ("diff", "save"): ("missing missing --pairs ioi", ""),
    ("check", "save-baseline"): ("--ckpt missing", ".toml"),
    ("train", "out"): ("--init missing", ""),
    ("train", "tensorboard"): ("--init missing --out run", ""),
    ("analyze", "analyses"): ("--ckpt missing", ""),
    ("figures", "out"): ("missing", ""),
    ("import", "out"): ("./missing", ""),
    ("export", "out"): ("--ckpt missing", ""),
    ("man", "out"): ("", ""),
}


class Commands(Case):
    def call(self, line: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([PROGRAM, *shlex.split(line)], cwd=self.folder, capture_output=True, text=True)

    def files(self) -> dict[Path, bytes | None]:
        return {path: path.read_bytes() if path.is_file() else None for path in self.folder.rglob("*")}

    def assert_refused(self, line: str, words: str) -> None:
        before, done = self.files(), self.call(line)
        self.assertIn(words, done.stderr, line)
        self.assertTrue(done.returncode in (1, 2) and not done.stdout and self.files() == before, line)

    def assert_runs(self, line: str) -> None:
        done = self.call(line)
        self.assertEqual(done.returncode, 0, done.stderr)


class OutputPaths(Commands):
    def test_every_flag_that_takes_a_path_is_known_as_an_input_or_an_output(self) -> None:
        _, *parts = re.split(r"^\s*\(([a-z-]+)\)$", self.call("completions zsh").stdout, flags=re.M)
        found = {
            (command, flag)
            for command, text in zip(parts[::2], parts[1::2], strict=True)
            for flag in re.findall(r"--([a-z-]+)=\[.*:_files' \\$", text, re.M)
        }
        written = {flag for flag in found - INPUTS_OF - CHECKED_BY_STUDY if flag[1] not in INPUTS}
        self.assertEqual(
            written, set(OUTPUTS), "list a new flag here, and an output in src/cli/path_flags.rs"
        )

    def test_every_output_flag_is_checked_before_a_model_is_opened(self) -> None:
        (self.folder / "file").write_text("mine")
        for ending in {ending for _, ending in OUTPUTS.values()} - {""}:
            (self.folder / f"mine{ending}").write_text("mine")
        for (command, flag), (rest, ending) in OUTPUTS.items():
            with self.subTest(command=command, flag=flag):
                line = f"{command} {rest} --{flag}"
                self.assert_refused(f"{line} file/new{ending}", "cannot be written")
                self.assert_refused(f"{line} mine{ending}" if ending else f"{line} file", "left alone")

    def test_an_input_is_left_alone_under_any_spelling(self) -> None:
        model = self.make("GPT2LMHeadModel").folder
        (self.folder / "my.csv").write_text(PAIRS)
        (self.folder / "soft.dot").symlink_to("my.csv")
        (self.folder / "here").symlink_to(".")
        os.link(self.folder / "my.csv", self.folder / "hard.dot")
        for name in ["my.csv", "here/my.csv", "new/../my.csv", "soft.dot", "hard.dot"]:
            self.assert_refused(
                f"circuit --ckpt {model} --pairs my.csv --edges 5 --dot {name}", "also an input"
            )
        shutil.copy(self.folder / "my.csv", self.folder / "a.numbers.csv")
        self.assert_refused(
            f"lens --ckpt {model} --pairs a.numbers.csv --out a.svg --numbers", "also an input"
        )

    def test_other_mistakes_are_named(self) -> None:
        model = self.make("GPT2LMHeadModel").folder
        shutil.copytree(ROOT / "tests/frozen/1/run", self.folder / "run")
        (self.folder / "folder.dot").mkdir()
        (self.folder / "kept.dot").touch(0o444)
        (self.folder / "paper.pdf").write_text("%PDF-1.7\n/Producer (pdfTeX)")
        (self.folder / "edited.svg").write_text('<?xml version="1.0"?>\n<svg width="7in"/>')
        (self.folder / "index.html").write_text("<!doctype html><title>Mine</title>")
        circuit = "circuit --ckpt run7 --inputs 8 --edges 5"
        for line, words in [
            (f"{circuit} --save same --dot ./same", "another output"),
            (f"{circuit} --save a.json --dot a.json/b.dot", "another output"),
            (f"{circuit} --dot graph.svg", "must end in .dot"),
            (f"{circuit} --dot folder.dot", "is a folder"),
            (f"{circuit} --dot new/", "names a folder"),
            (f"{circuit} --dot kept.dot", "read-only"),
            (f"{circuit} --dot {'long' * 70}.dot", "too long"),
            (f"{circuit} --save {model}/adapter_config.json", "among a model's files"),
            (f"{circuit} --save run/circuit.json", "among a run's files"),
            ("attn --ckpt run --save run/step-0/new.safetensors", "among a run's files"),
            ("attn --ckpt run --out paper.pdf", "is no figure of lego-interp"),
            ("attn --ckpt run --out edited.svg", "is no figure of lego-interp"),
            ("view --ckpt run --out index.html", "is no page of lego-interp"),
        ]:
            with self.subTest(line):
                self.assert_refused(line, words)

    def test_a_new_run_does_not_hide_anothers_curves(self) -> None:
        settings = shlex.join(flags("task.story=full train.epochs=1 model.layers=1"))
        for _ in range(2):
            self.assert_runs(f"train --out first --resume --tensorboard board {settings}")
        self.assert_refused(f"train --out second --tensorboard board {settings}", "another run's")

    def test_the_same_command_replaces_its_own_outputs(self) -> None:
        model = self.make("GPT2LMHeadModel").folder
        (self.folder / "my.csv").write_text(PAIRS)
        # A project's own config.json does not make it a model.
        (self.folder / "config.json").write_text("{}")
        for line in 2 * [
            f"circuit --ckpt {model} --pairs my.csv --edges 5 --save c --dot c.gv --out c.pdf --numbers",
            f"lens --ckpt {model} --pairs my.csv --save-pairs p.jsonl --out {model}/beside.svg",
            "attn --ckpt run7 --inputs 2 --save a.safetensors --out a.png --width 2",
            f"view --ckpt {model} --text 'a b' --out new/page.html",
            "check --ckpt run7 --inputs 2 --save-baseline b.toml",
        ]:
            self.assert_runs(line)

    def test_a_result_in_python_is_saved_by_the_same_rule(self) -> None:
        model, pairs = self.make("GPT2LMHeadModel").folder, self.folder / "my.csv"
        pairs.write_text(PAIRS)
        shutil.copy(pairs, self.folder / "other.csv")
        (self.folder / "mine.dot").write_text("digraph mine {}")
        circuit, report = li.circuit(model, pairs, edges=5), li.lens(model, pairs)
        for name in 2 * ["c.json", "c.dot", "c.csv", "c.svg"]:
            circuit.save(self.folder / name)
        for name in 2 * ["r.json", "r.csv"]:
            report.save(self.folder / name)
        before = self.files()
        for result, path, words in [
            (report, pairs, "also an input"),
            (report, self.folder / "other.csv", "is no table"),
            (report, self.folder / "c.json", "is no report"),
            (report, model / "config.json", "among a model's files"),
            (circuit, self.folder / "r.json", "is no saved circuit"),
            (circuit, self.folder / "mine.dot", "is no Graphviz file"),
        ]:
            self.assertRaisesRegex(li.UsageError, words, result.save, path)
        self.assertEqual(self.files(), before)


class Figures(Commands):
    def test_a_panel_that_cannot_be_is_refused_before_a_model_is_opened(self) -> None:
        model = self.make("GPT2LMHeadModel").folder
        (self.folder / "my.csv").write_text(PAIRS)
        on_chains, on_pairs = "--ckpt run7 --inputs 8", f"--ckpt {model} --pairs my.csv --by head"
        for line, last in [
            (f"ablate {on_chains}", "A"),
            (f"ablate {on_pairs}", "B"),
            (f"patch {on_chains} --method both --layer 1", "D"),
            (f"patch {on_chains} --direction noise --layer 1", "A"),
            (f"patch {on_pairs}", "D"),
            (f"lens {on_chains}", "D"),
            (f"lens {on_pairs}", "B"),
            (f"circuit {on_chains} --edges 5", "D"),
            (f"interchange {on_chains}", "C"),
            (f"explain {on_chains}", "D"),
            ("forgetting --ckpt run7 --inputs 64 --skip circuit", "F"),
        ]:
            with self.subTest(line):
                self.assert_runs(f"{line} --panels {last}")
                beyond, line = chr(ord(last) + 1), re.sub(r"--ckpt \S+", "--ckpt missing", line)
                self.assert_refused(f"{line} --panels {beyond}", f"no panel `{beyond}`")
        self.assert_refused("diff missing missing --panels 1", "named by letters")

    def test_the_numbers_are_printed_when_only_the_figure_fails(self) -> None:
        done = self.call("attn --ckpt run7 --inputs 2 --panels Z")
        self.assertEqual(done.returncode, 2)
        self.assertIn("no panel `Z`", done.stderr)
        self.assertIn("previous-clause mass", done.stdout)
        (whole,) = self.folder.glob("figures/attn/*.svg")
        self.assertIn(whole.name, done.stderr)

    def test_default_names_keep_other_results_apart(self) -> None:
        self.make("GPT2LMHeadModel").folder.rename(self.folder / "tiny")
        (self.folder / "my.csv").write_text(PAIRS)
        shutil.copytree(ROOT / "tests/frozen/1/run", self.folder / "run")
        self.assert_runs("analyze --ckpt run")
        shutil.copytree(self.folder / "analyses", self.folder / "other")
        neurons = "patch --ckpt tiny --pairs my.csv --by neuron --layer 1"
        lines = [f"figures run-accuracy {more}" for more in ["", "--panels A", "--analyses other"]]
        lines += [neurons, f"{neurons} --method exact"]
        for line in lines:
            self.assert_runs(line)
        self.assertEqual(len(list(self.folder.rglob("*.svg"))), len(lines))
