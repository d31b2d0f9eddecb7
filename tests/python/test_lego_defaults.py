"""What training, metrics and studies do when they are told nothing more."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import lego_interp as li
import numpy as np
import pandas
import tomllib
import transformers
from program import flags, rows, run
from project import PROGRAM, ROOT
from scipy import stats
from tiny_models import Case

SHORT = {
    "train.epochs": 1,
    "train.epoch_steps": 1,
    "train.batch": 4,
    "task.test_chains": 4,
    "record.capture": False,
    "record.inputs": 1,
    "task.train_chains": 16,
}
SHORT_FLAGS = [f"--set={key}={value}" for key, value in SHORT.items()]


class Lego(Case):
    def refusal(self, *arguments: str) -> str:
        done = subprocess.run([PROGRAM, *arguments], cwd=self.folder, capture_output=True, text=True)
        self.assertIn(done.returncode, (1, 2), done.stdout)
        return done.stderr

    def write_study(self, rest: str, file: str = "s/study.toml") -> None:
        (self.folder / file).parent.mkdir(exist_ok=True)
        settings = SHORT | {"model.layers": 1, "model.width": 8, "record.mastery": False}
        base = [f"base.{key}={str(value).lower()}" for key, value in settings.items()]
        (self.folder / file).write_text("\n".join([*base, rest]))


class Start(Lego):
    def setUp(self) -> None:
        super().setUp()
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"=,abcdefghijklmnopqrstuvwxyz"]
        words += ["val", "rotate", "spin", "reflect", "flip", "mirror"]
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes))
        model.save_pretrained(self.folder / "hf")
        vocabulary = {word: index for index, word in enumerate(words)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(self.folder / "hf")
        run(self.folder, "import", "hf", "--out=base")

    def settings(self, name: str) -> tuple[float, int, int]:
        config = tomllib.loads((self.folder / name / "run.toml").read_text())
        return config["train"]["lr"], config["train"]["warmup_steps"], config["aids"]["warm_start_steps"]

    def train(self, name: str, *more: str) -> tuple[float, int, int]:
        run(self.folder, "train", f"--out={name}", *SHORT_FLAGS, *more)
        return self.settings(name)

    def test_a_pretrained_model_gets_a_low_rate_a_warm_up_and_no_warm_start(self) -> None:
        suitable = (5e-5, 100, 0)
        self.assertEqual(self.train("plain", "--init=base"), suitable)
        self.assertEqual(self.train("further", "--init=plain"), suitable)
        self.assertEqual(self.train("tokens", "--init=base", "--preset=tokens"), suitable)
        li.train(self.folder / "python", init=self.folder / "base", settings=SHORT, progress=False)
        self.assertEqual(self.settings("python"), suitable)

        lines = (self.folder / "plain" / "run.toml").read_text().split("[[provenance]]")[0].splitlines()
        without_rate = [line for line in lines if not line.startswith(("lr ", "warmup_steps "))]
        (self.folder / "config.toml").write_text("\n".join(without_rate))
        self.assertEqual(self.train("config", "--config=config.toml"), suitable)

    def test_a_given_or_stored_rate_wins_and_a_run_of_ours_keeps_the_presets(self) -> None:
        (self.folder / "rate.toml").write_text("train.lr = 3e-4")
        self.assertEqual(self.train("file", "--init=base", "--config=rate.toml"), (3e-4, 100, 0))
        self.assertEqual(self.train("again", "--config=file/run.toml"), (3e-4, 100, 0))
        self.assertEqual(self.train("narrow", "--init=file", "--preset=narrow"), (6e-4, 100, 0))

        def stop(_: Any) -> None:
            raise InterruptedError

        half, settings = self.folder / "half", SHORT | {"train.lr": 3e-4}
        with self.assertRaises(InterruptedError):
            li.train(half, init=self.folder / "base", settings=settings, observer=stop, progress=False)
        li.train(half, init=self.folder / "base", resume=True, progress=False)
        ends = [self.folder / name / "step-3" / "model.safetensors" for name in ("half", "file")]
        self.assertEqual(ends[0].read_bytes(), ends[1].read_bytes())


class Transfer(Lego):
    def test_metrics_gives_the_reason_for_a_run_and_for_its_log(self) -> None:
        for name, aid, setting in [
            ("albert-tokens", "curriculum", "aids.curriculum=true"),
            ("albert-structured", "late dropout", "aids.dropout_after_steps=2 model.dropout=0.1"),
        ]:
            run(self.folder, "train", f"--out={name}", *flags(f"model.layers=1 {setting}"))
            for source in [f"--ckpt={name}", f"--csv={ROOT / 'checkpoints' / name / 'accuracy.csv'}"]:
                found = run(self.folder, "metrics", source)
                self.assertIsNone(found["forward_transfer"])
                self.assertIn(aid, found["undefined"]["forward_transfer"])
                self.assertIsNotNone(found["forgetting"])
        found = run(self.folder, "metrics", f"--csv={ROOT / 'checkpoints/run7/accuracy.csv'}")
        self.assertEqual(found["forward_transfer"], 7.5)

    def test_a_stored_value_is_never_reported_and_only_aided_runs_lose_theirs(self) -> None:
        self.write_study(
            'seeds = [1]\ntables = ["metrics", "league"]\n'
            "[conditions]\nplain = {}\nlate = { aids.dropout_after_steps = 2, model.dropout = 0.1 }\n"
        )
        run(self.folder, "study", "s")
        files = [self.folder / "s" / name for name in ("metrics.csv", "league.csv")]
        for found in [rows(files[0], condition="late", metric="forward_transfer"), rows(files[1])[1:]]:
            self.assertIn("late dropout", found[0]["undefined_because"])

        metrics, league = map(pandas.read_csv, files)
        metrics.loc[metrics.metric == "forward_transfer", ["value", "undefined_because"]] = [2.0, None]
        metrics.to_csv(files[0], index=False)
        league.assign(forward_transfer=2.0).drop(columns="undefined_because").to_csv(files[1], index=False)
        read = li.study(self.folder / "s")
        np.testing.assert_equal(
            read["metrics"].query("metric == 'forward_transfer'").value.to_numpy(), [2, np.nan]
        )
        np.testing.assert_equal(read["league"].forward_transfer.to_numpy(), [2, np.nan])
        plain, late = run(self.folder, "league", "s")["standings"]
        self.assertEqual(plain["measures"]["forward_transfer"]["mean"], 2)
        self.assertIsNone(late["measures"]["forward_transfer"])
        self.assertIn("late dropout", late["no_transfer_because"])
        plot = ["plot", "s", "--y=forward_transfer"]
        self.assertIn("late dropout", run(self.folder, *plot)["warnings"][0])
        self.assertIn("late dropout", self.refusal(*plot, "--where=condition=late"))

        shutil.rmtree(self.folder / "runs")
        self.assertEqual(len(run(self.folder, "study", "s", "--revise")["files"]), 2)
        self.assertEqual([row["value"] for row in rows(files[0], metric="forward_transfer")], ["2.0", ""])
        self.assertEqual(run(self.folder, "study", "s", "--revise")["files"], [])

    def test_no_committed_study_holds_such_a_value(self) -> None:
        found = rows(ROOT / "analyses/tokens/metrics.csv", metric="forward_transfer")
        self.assertEqual([row["value"] for row in found], [""] * 16)


class EarlierTables(Lego):
    def tables(self, folder: Path) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in (self.folder / folder).glob("*.csv")}

    def test_those_of_both_precisions_are_kept_and_can_be_read(self) -> None:
        self.write_study('seeds = [1]\ntables = ["metrics"]')
        run(self.folder, "study", "s")
        first = self.tables(Path("s"))
        earlier = run(self.folder, "study", "s", "--precision=bf16")["earlier_tables"]
        self.assertEqual(self.tables(earlier), first)
        self.assertEqual([*li.study(self.folder / "s")["runs"].precision], ["bf16"])
        self.assertEqual([*li.study(self.folder / earlier)["runs"].precision], ["f32"])
        plotted = run(self.folder, "plot", earlier, "--y=task_accuracy")["results"][0]["mean"]
        stored = rows(self.folder / earlier / "metrics.csv", metric="task_accuracy")[0]["value"]
        self.assertEqual(plotted, float(stored))
        self.assertIn("only for reading", self.refusal("study", earlier))

        for precision in ["f32", "bf16", "f32"]:
            run(self.folder, "study", "s", f"--precision={precision}")
        self.assertEqual((self.tables(Path("s")), len(os.listdir(self.folder / "s/earlier"))), (first, 2))

    def test_an_edit_keeps_them_unless_it_only_adds_runs(self) -> None:
        def gather(rest: str) -> Any:
            self.write_study(f'tables = ["metrics"]\n{rest}', "other.toml")
            return run(self.folder, "study", "other.toml", "--preset=narrow").get("earlier_tables")

        self.assertEqual([gather("seeds = [1]"), gather("seeds = [1, 2]")], [None, None])
        self.assertEqual([*li.study(self.folder / gather("seeds = [2]"))["runs"].seed], [1, 2])
        before = self.tables(Path("other.tables/preset-narrow"))
        self.assertEqual(self.tables(gather("seeds = [2]\nbase.train.replay = 0.1")), before)

    def test_a_place_that_cannot_take_the_tables_is_refused_before_any_training(self) -> None:
        self.write_study('seeds = [1]\ntables = ["metrics"]')
        for name in ["earlier", "preset-narrow"]:
            (self.folder / "s" / name).write_text("mine")
        for more in [[], ["--preset=narrow"]]:
            self.assertIn("is a file", self.refusal("study", "s", *more))
        self.assertEqual([*self.folder.glob("runs/*/run.toml")], [])


class OtherDefaults(Lego):
    def test_a_default_weight_is_the_best_of_those_with_which_every_trial_seed_learns(self) -> None:
        table = ROOT / "analyses/weights/league.csv"
        for name in ["lwf", "ewc"]:
            short = flags("model.layers=1 train.epochs=1")
            run(self.folder, "train", f"--out={name}", f"--strategy={name}", *short)
            weight = tomllib.loads((self.folder / name / "run.toml").read_text())["strategy"]["weight"]
            tried = {row["condition"] for row in rows(table) if row["condition"].startswith(name)}
            tried -= {row["condition"] for row in rows(table, verdict_on_last="not learned")}
            sums = {
                one: sum(float(row["final_accuracy"]) for row in rows(table, condition=one)) for one in tried
            }
            self.assertEqual(max(sums, key=sums.__getitem__), f"{name} {weight:g}")

    def test_a_task_on_a_gpu_does_not_ask_for_the_login_nodes_cores(self) -> None:
        scripts = {"scontrol": "echo MaxArraySize = 9", "squeue": "", "sbatch": 'echo "$@" > asked; echo 1'}
        for name, script in scripts.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / name).chmod(0o755)
        self.write_study("seeds = [1]\nbase.compute.threads = 0")
        line = [PROGRAM, "study", "s", "--slurm", "--gpus=1"]
        subprocess.run(line, cwd=self.folder, env={"PATH": str(self.folder)}, capture_output=True)
        self.assertIn("--cpus-per-task=1", (self.folder / "asked").read_text().split())

    def test_the_overlap_between_seeds_has_the_jackknifes_interval(self) -> None:
        run(self.folder, "figures", "circuits", f"--analyses={ROOT / 'analyses'}", "--out=figures")
        table = pandas.read_csv(ROOT / "analyses/circuits/circuit.csv").query("replay == 0").fillna("")
        caption = " ".join(ElementTree.parse(self.folder / "figures/circuits.svg").getroot().itertext())
        for _, edges in table.groupby("arch"):
            ends = ["from", "to", "from_span", "to_span"]
            circuits = [set(map(tuple, own[ends].to_numpy())) for _, own in edges.groupby("seed")]

            def overlap(some: list[set[Any]]) -> float:
                return float(np.mean([len(a & b) / len(a | b) for a, b in itertools.combinations(some, 2)]))

            count, mean = len(circuits), overlap(circuits)
            without = [overlap(circuits[:at] + circuits[at + 1 :]) for at in range(count)]
            low, high = stats.t.interval(0.95, count - 1, mean, np.sqrt((count - 1) * np.var(without)))
            interval = f"{mean:.2f} [{low:.2f}, {high:.2f}]"
            self.assertIn(interval, " ".join(caption.split()))
            self.assertIn(interval, (ROOT / "docs/findings/mechanism.md").read_text())
