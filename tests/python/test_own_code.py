"""Training and studies from Python: examples in memory, the live model, and measures of one's own."""

import copy
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lego_interp as li
import numpy as np
import pandas
import torch
import transformers
from lego_interp._fingerprint import fingerprint
from program import run
from test_lego_defaults import SHORT as LEGO
from tiny_models import Case

SHORT = {"train": {"epochs": 3, "batch": 4}, "record": {"capture": False, "inputs": 4, "evaluate_every": 0}}
TINY = SHORT | {"model": {"layers": 1, "heads": 2, "width": 8}}
PROMPT = "a b"


def examples(shift: int = 0) -> Iterator[dict[str, str]]:
    return (
        {"prompt": f"a {one}", "answer": " " + "abcdefgh"[at - shift]} for at, one in enumerate("abcdefgh")
    )


def experiences(shift: int = 1) -> dict[str, Any]:
    rows = {"copy": examples(), "shift": examples(shift)}
    return {name: {"train": one, "test": one} for name, one in rows.items()}


def files(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def size(moment: li.Moment) -> dict[str, Any]:
    model = moment.model
    inputs = PROMPT if isinstance(model, li.TextModel) else model.chains(2)
    return {"size": model(inputs).norm()}


class Training(Case):
    def setUp(self) -> None:
        super().setUp()
        warnings.filterwarnings("ignore", ".*measures memory")

    def train(self, name: str, **keywords: Any) -> li.Result:
        keywords = {"experiences": experiences(), "config": TINY} | keywords
        return li.train(self.folder / name, progress=False, **keywords)

    def measures(self, name: str) -> pandas.DataFrame:
        return pandas.read_csv(self.folder / name / "measures.csv")


class Examples(Training):
    def test_every_form_trains_as_a_file_does_and_the_run_is_whole(self) -> None:
        frames = {"copy": pandas.DataFrame(examples()), "shift": pandas.DataFrame(examples(1))}
        for name, frame in frames.items():
            frame.to_csv(self.folder / f"{name}.csv", index=False)
        forms: dict[str, Any] = {
            "files": [
                {"train": self.folder / f"{name}.csv", "test": self.folder / f"{name}.csv"} for name in frames
            ],
            "frames": {name: {"train": one, "test": one.to_dict("records")} for name, one in frames.items()},
            "generators": experiences(),
        }
        results = [self.train(name, experiences=form).to_pandas() for name, form in forms.items()]
        self.assertEqual(len({files(self.folder / name)["step-12/model.safetensors"] for name in forms}), 1)
        moved = Path(shutil.move(self.folder / "generators", self.folder / "moved"))
        scored = li.evaluate(moved).to_pandas()
        np.testing.assert_allclose(scored.loss, results[0].query("after == 2").loss, rtol=1e-4)
        metrics = li.metrics(moved).to_pandas().set_index("metric").value
        self.assertAlmostEqual(metrics.final_loss, scored.loss.mean(), 4)

    def test_other_or_faulty_examples_are_refused_and_leave_nothing(self) -> None:
        self.train("run")
        before = files(self.folder / "run")
        with self.assertRaisesRegex(li.Error, "the `train` examples of shift: has changed"):
            self.train("run", experiences=experiences(2), resume=True)
        with self.assertRaisesRegex(li.UsageError, "already holds a run"):
            self.train("run")
        self.assertEqual(files(self.folder / "run"), before)
        for given, message in [
            ([["a b", {"prompt": "a"}]], "examples of task1.*line 2"),
            ([["a b", float("nan")]], "row 2 of"),
            ([iter([])], "used up"),
            (list(examples()), "an example, and not an experience"),
        ]:
            with self.assertRaisesRegex(li.Error, message):
                self.train("new", experiences=given)
            self.assertFalse((self.folder / "new").exists())

    def test_a_loaded_model_starts_a_run_as_its_name_does(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        tiny.model.bfloat16().save_pretrained(tiny.folder)
        starts = {
            "named": tiny.folder,
            "half": li.load(tiny.folder),
            "held": li.load(tiny.model.float(), tiny.tokenizer),
        }
        for name, init in starts.items():
            self.train(name, config=SHORT, init=init)
        self.assertEqual(len({files(self.folder / name)["step-12/model.safetensors"] for name in starts}), 1)
        li.train(self.folder / "lego", settings=LEGO, progress=False)
        start = li.load(self.folder / "lego", after=1)
        li.train(self.folder / "next", settings=LEGO, init=start, progress=False)
        chains = start.chains(2)
        self.assertTrue(li.load(self.folder / "next", step=0)(chains).equal(start(chains)))


class Observers(Training):
    def test_the_live_model_is_the_one_that_is_saved_and_changes_nothing(self) -> None:
        tiny, kept = self.make("GPT2LMHeadModel"), []

        class Meddler(li.Observer):
            def step(self, moment: li.Moment) -> None:
                moment.model.run_with_hooks(PROMPT, {"embedding": torch.Tensor.zero_})
                torch.set_grad_enabled(False)

            def snapshot(self, snapshot: li.Moment) -> dict[str, Any]:
                kept.append((snapshot, snapshot.model))
                return size(snapshot) | {"by": {"name": 1, "place": [2, None]}}

        for name, more in [("whole", {}), ("lora", {"lora": {"rank": 2}})]:
            keywords = {"config": SHORT | more, "init": tiny.folder, "settings": {"train.lr": 0.01}}
            kept.clear()
            self.train(name, observer=Meddler(), **keywords)
            self.train(f"plain-{name}", **keywords)
            watched = files(self.folder / name)
            del watched["measures.csv"]
            self.assertEqual(watched, files(self.folder / f"plain-{name}"))
            for moment, model in kept:
                saved = li.load(self.folder / name, step=moment.step)
                torch.testing.assert_close(model(PROMPT), saved(PROMPT))
        self.assertEqual(
            [*self.measures("whole").measure[:4]], ["size", "by/name", "by/place/0", "by/place/1"]
        )
        theirs = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "whole/step-6")
        expected = theirs(**tiny.tokenizer(PROMPT, return_tensors="pt")).logits.norm().item()
        drawn = li.plot(self.folder / "whole", "size").to_pandas().set_index("step")["mean"]
        self.assertAlmostEqual(drawn["6"] / expected, 1, 4)

    def test_a_lego_model_outlives_its_call_and_a_moment_does_not(self) -> None:
        moments, models = [], []

        def keep(moment: li.Moment) -> None:
            moments.append(moment)
            models.extend([moment.model] if len(moments) == 1 else [])

        li.train(self.folder / "run", settings=LEGO, observer=keep, progress=False)
        saved = li.load(self.folder / "run", after=1)
        self.assertEqual(li.evaluate(models[0], inputs=8)["loss"], li.evaluate(saved, inputs=8)["loss"])
        with self.assertRaisesRegex(li.UsageError, "during the observer's call"):
            _ = moments[1].model
        with self.assertRaisesRegex(li.UsageError, "during a call"):
            moments[1].record(late=1)

    def test_measures_resume_exactly_wherever_the_observer_fails(self) -> None:
        class Failing(li.Observer):
            def __init__(self, at: object = None) -> None:
                self.at = at

            def epoch(self, moment: li.Moment) -> dict[str, Any]:
                measures = size(moment)
                if moment.step == self.at:
                    raise KeyboardInterrupt
                return measures

            def snapshot(self, snapshot: li.Moment) -> None:
                if snapshot.label == self.at:
                    raise KeyboardInterrupt
                snapshot.record(saved=snapshot.step)

        self.train("whole", observer=Failing())
        for at in [4, "after-2"]:
            with self.assertRaisesRegex(KeyboardInterrupt, "no measure is lost"):
                self.train(str(at), observer=Failing(at))
            li.train(self.folder / str(at), resume=True, observer=Failing(), progress=False)
            self.assertEqual(files(self.folder / str(at)), files(self.folder / "whole"))

    def test_what_is_no_measure_is_refused(self) -> None:
        for number, (measures, message) in enumerate([({"a": "b"}, "no number"), ({"step": 1}, "be named")]):
            with self.assertRaisesRegex(li.UsageError, message):
                self.train(str(number), observer=lambda _, measures=measures: measures)


class Studies(Training):
    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def study(self, observer: Any, **more: Any) -> dict[str, pandas.DataFrame]:
        base = TINY | {"experiences": experiences()}
        definition = {"name": "mine", "seeds": [1, 2], "tables": ["metrics"], "base": base} | more
        return li.study(definition, observer=observer, progress=False)

    def test_measures_are_gathered_and_runs_are_reused_only_for_the_same_observer(self) -> None:
        class Counter(li.Observer):
            def __init__(self, start: int) -> None:
                self.count = start

            def epoch(self, moment: li.Moment) -> dict[str, Any]:
                self.count += 1
                return size(moment) | {"count": self.count, "lr": 0}

        axes = {"train.lr": [0.0, 0.01]}
        tables = self.study(Counter(0), axes=axes)
        self.assertEqual([*tables["measures"].query("measure == 'count' and step == 12").value], [7] * 4)
        sizes = tables["measures"].query("measure == 'size'").groupby(["lr", "step"]).value.mean()
        report = run(self.folder, "plot", "mine", "--y=size", "--x=step")
        np.testing.assert_allclose([row["mean"] for row in report["results"]], sizes)
        self.assertEqual((sizes[0.0].nunique(), sizes[0.01].nunique()), (1, 7))
        self.assertEqual(["measures memory" in warning for warning in report["warnings"]], [True] * 2)
        from_frame = li.plot(tables["measures"], "size").to_pandas()
        np.testing.assert_allclose(from_frame["mean"], sizes)

        before = {path: path.stat().st_mtime_ns for path in self.folder.glob("runs/*/measures.csv")}
        self.assertEqual([*self.study(Counter(0), axes=axes)["runs"].id], [*tables["runs"].id])
        self.assertEqual({path: path.stat().st_mtime_ns for path in before}, before)
        with self.assertWarnsRegex(li.ResultWarning, "earlier tables"):
            other = self.study(Counter(10), axes={"train.lr": [0.0]})
        self.assertEqual([*other["measures"].query("measure == 'count' and step == 12").value], [17] * 2)

    def test_a_strategy_is_an_axis_and_another_one_never_gets_its_runs(self) -> None:
        class Pull(li.Strategy):
            def __init__(self, weight: float) -> None:
                self.weight = weight

            def loss(self, step: li.Step) -> torch.Tensor:
                return (
                    self.weight * torch.stack([one.square().sum() for one in step.parameters.values()]).sum()
                )

        def losses(weight: float) -> list[float]:
            tables = self.study(None, seeds=[1], axes={"strategy": ["none", Pull(weight)]})
            self.assertEqual([*tables["runs"].strategy], ["none", "Pull"])
            return list(tables["metrics"].query("metric == 'final_loss'").value)

        plain, idle = losses(0.0)
        with self.assertWarnsRegex(li.ResultWarning, "earlier tables"):
            again, pulled = losses(100.0)
        self.assertEqual((idle, again, len([*self.folder.glob("runs/*/run.toml")])), (plain, plain, 3))
        self.assertNotEqual(pulled, plain)
        self.assertEqual(li.plot("mine", "final_loss").to_pandas()["mean"].tolist(), [plain, pulled])
        with self.assertRaisesRegex(li.UsageError, "strategies="):
            li.study("mine", run=True)

    def test_an_observer_sees_the_steps_that_lego_runs_could_share(self) -> None:
        definition = {"seeds": [1], "tables": [], "base": LEGO, "axes": {"train.replay": [0.0, 0.5]}}
        measures = li.study(definition, observer=size, progress=False)["measures"]
        self.assertEqual([*measures.groupby("replay").size()], [3, 3])
        self.assertEqual(len(run(self.folder, "figures", "study")["files"]), 1)


class Fingerprints(Case):
    def test_they_follow_all_that_the_code_uses_and_nothing_else(self) -> None:
        source = """
import functools, numpy, torch
import lego_interp as li
WORDS, SCALE, unused = {"a", "b", "c"}, torch.tensor([1.0]), 5
@functools.cache
def helper(x): return x + 2
class Base(li.Observer):
    @torch.no_grad()
    def epoch(self, moment): return {"a": helper(SCALE) * self.rate * len(WORDS)}
class Mine(Base):
    def __init__(self): self.rate = numpy.array([3])
"""

        def mark(old: str = "", new: str = "") -> str:
            names: dict[str, Any] = {"__name__": "__main__"}
            exec(source.replace(old, new), names)
            return fingerprint(names["Mine"]())

        changes = [("1.0", "1.5"), ("x + 2", "x - 2"), ("[3]", "[4]"), ('"c"', '"d"'), ("* len", "/ len")]
        self.assertEqual(len({mark(), *(mark(*change) for change in changes)}), 6)
        self.assertEqual(
            {mark(), mark(", 5", ", 6"), mark("class Base", "# A comment\nclass Base")}, {mark()}
        )
        script = source + "print(li._fingerprint.fingerprint(Mine()))"
        self.assertEqual(subprocess.check_output([sys.executable, "-c", script], text=True).strip(), mark())

        tiny = [self.make("GPT2LMHeadModel", spread).folder for spread in (0.1, 0.1, 0.2)]
        first, same, other = (fingerprint(copy.deepcopy({"base": li.load(folder)})) for folder in tiny)
        self.assertEqual((same == first, other == first), (True, False))

        with open(self.folder / "log", "w") as log:

            def writing(_: li.Moment) -> None:
                log.write("a line")

            with self.assertRaisesRegex(li.UsageError, "fingerprint ="):
                fingerprint(writing)
            vars(writing)["fingerprint"] = "version 1"
            self.assertRegex(fingerprint(writing), "^writing-")
