"""Each function of the package gives its command's numbers and messages."""

import contextlib
import inspect
import io
import os
import re
import shutil
import signal
import subprocess
import threading
import warnings
from types import SimpleNamespace
from typing import Any

import lego_interp as li
import pandas
import torch
import transformers
from manual import COMMAND
from program import TINY, flags, run
from project import PROGRAM, ROOT
from tiny_models import Case

PAIRS = [
    {
        "clean": f"a {one} c d",
        "corrupted": f"a {other} c d",
        "correct": f" {one}",
        "incorrect": f" {other}",
        "span S": one,
    }
    for one, other in zip("befghijk", "lmnopqrs", strict=True)
]
TEXTS = ["a b c a b", "d e f g"]
SETTINGS = {
    key: float(value) if "." in value else int(value) for key, value in re.findall(r"(\S+)=([\d.]+)", TINY)
}
# What names a file or an input, which is in memory here.
NAMES = {
    "line",
    "figure",
    "pairs",
    "source",
    "run",
    "page",
    "bytes",
    "earlier",
    "later",
    "warnings",
    "folder",
    "baseline",
    "checkpoint",
}


def numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: numbers(inner) for key, inner in value.items() if key not in NAMES}
    return [numbers(inner) for inner in value] if isinstance(value, list) else value


def difference(logits: torch.Tensor, correct: torch.Tensor, incorrect: torch.Tensor) -> torch.Tensor:
    rows = torch.arange(len(logits))
    return logits[rows, correct] - logits[rows, incorrect]


class Commands(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(contextlib.chdir(self.folder))
        self.enterContext(warnings.catch_warnings(action="ignore", category=li.ResultWarning))
        for name, spread in [("before", 0.3), ("after", 0.35)]:
            self.make("GPT2LMHeadModel", spread).folder.rename(name)
        self.model = li.load("before")
        pandas.DataFrame(PAIRS).to_csv("pairs.csv", index=False)
        (self.folder / "texts.txt").write_text("\n".join(TEXTS))

    def assert_same(self, result: li.Result, line: str) -> None:
        self.assertEqual(numbers(result.data), numbers(run(self.folder, *line.split())), line)
        self.assertGreater(len(result.to_pandas()), 0, line)
        self.assertNotIn("\x1b", repr(result))

    def test_on_a_pretrained_model(self) -> None:
        model, frame = self.model, pandas.DataFrame(PAIRS)
        pairs, texts = (
            "--ckpt=before --threads=1 --pairs=pairs.csv",
            "--ckpt=before --threads=1 --text-file=texts.txt",
        )
        # As in many a notebook.
        with torch.no_grad(), torch.autocast("cpu"):
            found = {
                f"patch {pairs} --site=head_outputs --by=head": li.patch(
                    model, PAIRS, site="head_outputs", by="head"
                ),
                f"patch {pairs} --site=head_outputs --layer=2 --method=both": li.patch(
                    model, frame, site="blocks.1.attn.hook_z", method="both"
                ),
                f"patch {pairs} --by=span --layer=1,3": li.patch(
                    "before", "pairs.csv", site="resid_post", by="span", layer=range(1, 4, 2)
                ),
                f"ablate {pairs} --with=zero --head=L1H0": li.ablate(model, PAIRS, with_="zero", head="L1H0"),
                f"lens {pairs} --by=head": li.lens(model, PAIRS, by="head"),
                f"circuit {pairs} --edges=9": li.circuit(model, PAIRS, edges=9),
                f"predict {texts} --top=2": li.predict(model, TEXTS, top=2),
                f"attn {texts} --layer=1": li.attn(model, self.folder / "texts.txt", layer=1),
                "diff before after --threads=1 --text-file=texts.txt": li.diff(
                    model, li.load("after"), texts=TEXTS
                ),
                "diff before after before --threads=1 --pairs=pairs.csv": li.diff(
                    model, "after", model, pairs=frame
                ),
                "view --text-file=texts.txt --ckpt before after": li.view(model, TEXTS, other="after"),
                "check --ckpt=before --threads=1 --text-file=texts.txt --save-baseline=b.toml": li.check(
                    model, TEXTS, save_baseline="a.toml"
                ),
            }
        self.assertFalse((self.folder / "figures").exists())
        for line, result in found.items():
            self.assert_same(result, line)
        self.assertTrue(li.check(model, TEXTS, baseline="b.toml")["passed"])
        with self.assertRaises(li.DriftError) as raised:
            li.check("after", TEXTS, baseline="a.toml")
        self.assertFalse(raised.exception.result.to_pandas().passed.all())

    def test_a_model_in_memory_is_never_taken_for_the_folder_that_it_came_from(self) -> None:
        tuned = transformers.AutoModelForCausalLM.from_pretrained("before")
        tokenizer = transformers.AutoTokenizer.from_pretrained("before")
        untouched = li.load(tuned, tokenizer)
        tuned.load_state_dict(transformers.AutoModelForCausalLM.from_pretrained("after").state_dict())
        changed = li.load(tuned, tokenizer)
        self.assertEqual((untouched.name, changed.name), ("before", "before"))
        expected = li.diff("before", "after", texts=TEXTS, quick=True)["lost"]
        self.assertGreater(abs(expected["mean"]), 0.01)
        for earlier in ("before", untouched):
            found = li.diff(earlier, changed, texts=TEXTS, quick=True)
            self.assertEqual(found["lost"], expected)
            self.assertNotIn("\0", repr(found))
        row = li.diff("before", changed, untouched, changed, texts=TEXTS)["results"]
        self.assertEqual([stage["weight_change"] > 0 for stage in row], [False, True, False, True])
        self.assertEqual(len({stage["checkpoint"] for stage in row}), 4)
        shown = li.view(li.load("before", name="a/final"), TEXTS, other=li.load("after", name="b/final"))
        self.assertEqual([model["run"] for model in shown["runs"]], ["final", "final (2)"])

    def test_a_model_in_memory_is_never_taken_for_a_trainers_folder_nor_a_list_for_a_file(self) -> None:
        for step in (1, 2):
            shutil.copytree("before", f"out/checkpoint-{step}")
        (self.folder / "the given texts").write_text("a b\nc d\ne f")
        found = li.diff(
            "before", li.load("after", name="out"), texts=TEXTS, new_texts="the given texts", quick=True
        )
        self.assertNotEqual(found["lost"]["mean"], 0)
        self.assertEqual((found["inputs"], found["new_inputs"]["inputs"]), (2, 3))

    def test_a_run_that_was_trained_again_is_not_taken_for_the_one_that_was_loaded(self) -> None:
        run(self.folder, "train", "--out=mine", *flags())
        model = li.load("mine")
        shutil.rmtree("mine")
        run(self.folder, "train", "--out=mine", "--seed=77", *flags())
        self.assertRaisesRegex(li.FileError, "load the run again", li.evaluate, model, inputs=4)

    def test_diff_takes_prompts_with_answers_from_memory(self) -> None:
        rows = [{"prompt": "a b", "answer": " c"}, {"prompt": "d", "answer": " e f"}]
        pandas.DataFrame(rows).to_csv("answers.csv", index=False)
        for texts in (rows, pandas.DataFrame(rows)):
            found = li.diff("before", "after", texts=texts, quick=True)
            self.assertEqual(found["measure"], "loss on the answers")
            self.assert_same(found, "diff before after --threads=1 --text-file=answers.csv --quick")

    def test_diff_runs_both_models_in_one_precision(self) -> None:
        half = li.load("before", precision="bf16")
        shutil.copytree("before", "copy")
        for models in [(half, "copy"), ("copy", half)]:
            found = li.diff(*models, texts=TEXTS)
            self.assertEqual(found["lost"]["mean"], 0)
            self.assertIn("same weights", found["undefined"])
        self.assertRaisesRegex(li.UsageError, "same precision", li.diff, half, self.model, texts=TEXTS)

    def test_on_a_run_and_a_study(self) -> None:
        model, chains, analyses = (
            li.load("run7", after=1),
            "--ckpt=run7 --after=1 --inputs=16",
            ROOT / "analyses",
        )
        for line, result in {
            f"attn {chains} --layer=4": li.attn(model, inputs=16, layer=4),
            f"eval {chains} --on=2": li.evaluate(model, inputs=16, on=2),
            f"patch {chains} --change=relation": li.patch(model, inputs=16, change="relation"),
            f"ablate {chains} --keep=own,previous": li.ablate(model, inputs=16, keep=["own", "previous"]),
            f"lens {chains}": li.lens(model, inputs=16),
            f"explain {chains}": li.explain(model, inputs=16),
            f"interchange {chains}": li.interchange(model, inputs=16),
            f"circuit {chains} --edges=12": li.circuit(model, inputs=16, edges=12),
            "forgetting --ckpt=run7 --inputs=16": li.forgetting(model, inputs=16),
            "diff run7@after-1 run7@after-2 --inputs=16 --quick": li.diff(
                model, "run7@after-2", inputs=16, quick=True
            ),
            f"plot replay --analyses={analyses} --y=accuracy --where=position=4,5": li.plot(
                "replay", "accuracy", where={"position": [4, 5]}, analyses=analyses
            ),
        }.items():
            self.assert_same(result, line)
        expected = pandas.read_csv(analyses / "replay" / "windows.csv", dtype={"tested_on": str})
        pandas.testing.assert_frame_equal(li.study("replay", analyses=analyses)["windows"], expected)

    def test_every_flag_is_a_keyword(self) -> None:
        elsewhere = "ckpt after step json out help threads device precision start_token chat top input"
        elsewhere += " text text_file new_text_file figure"
        saving = "panels no_title no_caption width color_scale hide_special numbers save dot view compare set"
        for command in [
            "predict",
            "attn",
            "patch",
            "ablate",
            "lens",
            "explain",
            "circuit",
            "dictionary",
            "diff",
            "check",
            "plot",
            "train",
            "view",
        ]:
            text = subprocess.check_output([PROGRAM, command, "--help"], text=True)
            offered = {flag.replace("-", "_") for flag in re.findall(r"^      --([\w-]+)", text, re.M)}
            keywords = {name.rstrip("_") for name in inspect.signature(getattr(li, command)).parameters}
            self.assertEqual(offered - keywords - {*elsewhere.split(), *saving.split()}, set(), command)
        for name in li.__all__:
            thing = getattr(li, name)
            members = [member for key, member in vars(thing).items() if key[0] != "_" and callable(member)]
            self.assertTrue(all(inspect.getdoc(one) for one in [thing, *members]), name)

    def test_an_objective_may_be_a_function(self) -> None:
        for function, options, column in [
            (li.patch, {"by": "head", "method": "both"}, "attribution"),
            (li.patch, {"path_to": "logits"}, "effect"),
            (li.ablate, {}, "effect"),
            (li.lens, {}, "effect"),
            (li.circuit, {"edges": 9}, "score"),
        ]:
            own, built_in = (
                function(self.model, PAIRS, objective=one, **options).to_pandas()
                for one in (difference, None)
            )
            pandas.testing.assert_series_equal(own[column], built_in[column], atol=1e-4)
        own, built_in = (
            li.diff(self.model, "after", pairs=PAIRS, objective=one, quick=True) for one in (difference, None)
        )
        self.assertAlmostEqual(own["after"]["mean"], built_in["after"]["mean"], 4)
        constant = li.ablate(self.model, PAIRS, objective=lambda logits: 0 * logits[:, 0])
        self.assertFalse(constant.to_pandas().effect.any())

        long = [pair | {"correct": " a b"} for pair in PAIRS]
        for error, words, pairs, objective in [
            (li.UsageError, "take no mean", PAIRS, lambda logits: logits.mean()),
            (li.UsageError, "no gradient", PAIRS, lambda logits: logits[:, 0].detach()),
            (li.UsageError, "several tokens", long, difference),
            (li.Error, "NaN", PAIRS, lambda logits: logits[:, 0] * torch.nan),
            (KeyError, "mine", PAIRS, lambda logits: {}["mine"]),
        ]:
            with self.assertRaisesRegex(error, words):
                li.patch(self.model, pairs, objective=objective, method="attribution")

    def test_errors_have_the_commands_words(self) -> None:
        for error, line, attempt in [
            (li.UsageError, "attn --ckpt=run7 --layer=9", lambda: li.attn("run7", layer=9)),
            (li.UsageError, "attn --ckpt=nowhere", lambda: li.load("nowhere")),
            (FileNotFoundError, "patch --ckpt=before --pairs=no.csv", lambda: li.patch(self.model, "no.csv")),
        ]:
            with self.assertRaises(error) as raised:
                attempt()
            self.assertIn(
                f"error: {raised.exception}\n",
                subprocess.run([COMMAND, *line.split()], capture_output=True, text=True).stderr,
            )
        with self.assertRaisesRegex(li.UsageError, "row 2 has no `correct`"):
            li.patch(self.model, pandas.DataFrame([PAIRS[0], PAIRS[1] | {"correct": None}]))
        self.assertRaisesRegex(li.UsageError, "layer is empty", li.patch, self.model, PAIRS, layer=[])
        with self.assertWarnsRegex(li.ResultWarning, "separator") as warned:
            li.predict(self.make("BertForMaskedLM").folder, "a [SEP] [MASK]")
        self.assertEqual(warned.filename, __file__)

    def test_a_result_is_saved_in_every_form(self) -> None:
        result = li.circuit(self.model, PAIRS, edges=9)
        for ending in ["svg", "png", "pdf", "csv", "json", "dot"]:
            result.save(f"c.{ending}", panels="B", title=False, width="84mm")
        self.assertIn('width="3.31in"', (self.folder / "c.svg").read_text())
        pandas.testing.assert_series_equal(
            pandas.read_csv("c.csv").score, result.to_pandas().score, rtol=1e-5
        )
        self.assertEqual(li.circuit(self.model, PAIRS, test="c.json")["faithfulness"], result["faithfulness"])
        self.assertEqual(li.compare_circuits("c.json", "c.json")["edge_overlap"], 1)
        self.assertRaises(li.UsageError, result.save, "c.html")
        self.assertTrue((result._repr_svg_() or "").startswith("<svg"))
        li.predict(self.model, "=a b").save("p.csv")
        self.assertIn("\n'=a b,", (self.folder / "p.csv").read_text())

    def test_ctrl_c_ends_a_call_while_other_threads_run_and_leaves_the_threads_as_they_were(self) -> None:
        torch.set_num_threads(2)
        self.addCleanup(torch.set_num_threads, 1)
        # A shell starts its background jobs with Ctrl-C ignored.
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, usual)
        # The call would take minutes. The timer is a Python thread, so it fires only if the lock is free.
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        self.assertRaises(KeyboardInterrupt, li.attn, "run7", inputs=10_000_000)
        self.assertEqual(torch.get_num_threads(), 2)

    def test_training_is_observed_stops_on_an_exception_and_resumes_to_the_commands_files(self) -> None:
        class Stopper(li.Observer):
            def step(self, moment: SimpleNamespace) -> None:
                if moment.step == 7:
                    raise KeyboardInterrupt

        epochs: list[SimpleNamespace] = []
        settings = SETTINGS | {"record": {"mastery": False}}
        with self.assertRaisesRegex(KeyboardInterrupt, "stopped after step 7"):
            li.train("mine", settings=settings, observer=Stopper())
        with contextlib.redirect_stderr(io.StringIO()):
            result = li.train("mine", resume=True, observer=epochs.append)
        self.assert_same(result, f"train --out=theirs {' '.join(flags())}")
        weights = [
            (self.folder / name / "step-36" / "model.safetensors").read_bytes() for name in ("mine", "theirs")
        ]
        self.assertEqual(*weights)
        self.assertEqual([moment.epoch for moment in epochs], list(range(2, 10)))
        self.assertEqual(epochs[-1].accuracy, result["accuracy_by_set"])
