"""`plot` against pandas and SciPy on the committed tables, and figures as a manuscript needs them."""

import shutil
import string
import subprocess
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas
import transformers
from PIL import Image
from program import TINY, run
from project import PROGRAM, ROOT
from scipy import stats
from tiny_models import Case

ANALYSES = f"--analyses={ROOT / 'analyses'}"


def table(study: str, name: str) -> pandas.DataFrame:
    return pandas.read_csv(ROOT / "analyses" / study / f"{name}.csv", dtype={"tested_on": str})


def words(svg: object) -> str:
    return " ".join(" ".join(ElementTree.parse(svg).getroot().itertext()).split())


class Drawing(Case):
    def refusal(self, *arguments: str) -> str:
        done = subprocess.run([PROGRAM, *arguments], cwd=self.folder, capture_output=True, text=True)
        self.assertIn(done.returncode, (1, 2), done.stdout)
        return done.stderr


class Plot(Drawing):
    def test_means_and_paired_differences_are_scipys(self) -> None:
        rows = table("replay", "windows").query("trained_on == 3 and tested_on == '3' and position == 6")
        line = ["plot", "replay", ANALYSES, "--y=Accuracy", "--x=train.replay", "--where=Position=A6"]
        for against in [[], ["--against=replay=0.0"], ["--against=0"]]:
            found = run(self.folder, *line, *against)["results"]
            self.assertEqual(len(found), 4 if against else 6)
            for row in found:
                own, base = (
                    rows[(rows.arch == row["arch"]) & (rows.replay == float(one))].accuracy
                    for one in (row["replay"], 0)
                )
                test = stats.ttest_rel(own, base) if against else stats.ttest_1samp(own, 0)
                mean = own.mean() - (base.mean() if against else 0)
                np.testing.assert_allclose(
                    [row["mean"], row["low"], row["high"]], [mean, *test.confidence_interval()], atol=1e-9
                )

    def test_conditions_that_are_one_run_so_far_differ_by_nothing(self) -> None:
        found = run(
            self.folder, "plot", "replay", ANALYSES, "--y=accuracy", "--where=trained_on=1", "--against=0"
        )
        self.assertEqual({row[key] for row in found["results"] for key in ("mean", "low", "high")}, {0})

    def test_words_become_shares_and_only_what_is_asked_is_averaged(self) -> None:
        verdicts = table("mechanism", "explain").query("snapshot == 'after-3'")
        for row in run(self.folder, "plot", "mechanism", ANALYSES, "--y=verdict")["results"]:
            count = int((verdicts[verdicts.arch == row["arch"]].verdict == row["y"].split(" is ")[1]).sum())
            interval = stats.binomtest(count, 24).proportion_ci(method="wilson")
            np.testing.assert_allclose(
                [row["mean"], row["low"], row["high"]], [count / 24, *interval], atol=1e-9
            )
        line = ["plot", "minimal", ANALYSES, "--y=previous_clause_mass", "--where=layer=4,5,6"]
        self.assertEqual({row["layer"] for row in run(self.folder, *line)["results"]}, {"4", "5", "6"})
        late = table("minimal", "signatures").query(
            "snapshot == 'after-3' and tested_on == '3' and layer > 3"
        )
        for row in run(self.folder, *line, "--mean-over=layer")["results"]:
            np.testing.assert_allclose(
                row["values"], late[late.arch == row["arch"]].groupby("seed").previous_clause_mass.mean()
            )

    def test_a_new_study_becomes_a_pdf_in_two_commands_and_its_failed_runs_are_counted(self) -> None:
        base = "\n".join(TINY.split())
        axes = 'train.weight_decay = [0.0, 0.1, 1e30]\nmodel.arch = ["albert", "bert"]'
        (self.folder / "decay.toml").write_text(f"seeds = [1, 2]\n[base]\n{base}\n[axes]\n{axes}\n")
        line = ["plot", "decay.toml", "--y", "task_accuracy", "--x", "weight_decay", "--color", "arch"]
        self.assertIn("no tables yet", self.refusal(*line))
        self.assertIn("diverged", self.refusal("study", "decay.toml"))
        report = run(self.folder, *line, "--out=decay.pdf", "--numbers")
        self.assertTrue((self.folder / "decay.pdf").read_bytes().startswith(b"%PDF"))
        drawn = pandas.read_csv(self.folder / "decay.numbers.csv").query("series in ['ALBERT', 'BERT']")
        np.testing.assert_allclose(
            drawn[["value", "high"]], [[row["mean"], row["high"]] for row in report["results"]], atol=1e-5
        )
        files = run(self.folder, "figures", "decay.toml")["files"]
        self.assertEqual(len(files), 4)
        for file in files:
            self.assertIn("4 of 12 runs failed", words(self.folder / file))
        for flags, remedy in [
            ("--y=task_acuracy", "did you mean `task_accuracy`"),
            ("--y=accuracy --x=weigth_decay", "did you mean `weight_decay`"),
            ("--y=accuracy --where=arch=albrt", "did you mean `albert`"),
            ("--y=accuracy --where=position", "COLUMN=VALUE"),
            ("--y=accuracy --x=arch --color=arch", "two places"),
            ("--y=accuracy --x=seed", "the dots"),
            ("--y=accuracy --against=arch=bert --where=arch=bert", "no other value"),
            ("--y=accuracy --facet=epoch,position,tested_on", "past the limit"),
            ("--y=accuracy --table=cosine", "no table cosine"),
        ]:
            self.assertIn(remedy, self.refusal("plot", "decay.toml", *flags.split()))

    def test_every_committed_study_has_figures(self) -> None:
        for study in (ROOT / "analyses").glob("*/runs.csv"):
            self.assertTrue(run(self.folder, "figures", str(study.with_name("study.toml")))["files"], study)


class AnyTable(Drawing):
    def plot(self, frame: pandas.DataFrame, *flags: str, **layout: Any) -> Any:
        frame.to_csv(self.folder / "mine.csv", index=False, **layout)
        return run(self.folder, "plot", "mine.csv", *flags)

    def test_conditions_are_found_in_any_order_and_spelling_and_are_never_pooled(self) -> None:
        levels = {"Optimizer": ["Adam", "SGD"], "rate": [0.5, 0.25], "fold": [1, 2, 3], "step": [0, 20, 100]}
        frame = pandas.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
        random = np.random.default_rng(0)
        frame = frame.assign(run_id=frame.index // 3, loss=random.random(36), time=random.random(36))
        frame = frame.assign(converged=frame.loss < 0.5)
        groups = frame.groupby(["Optimizer", "rate", "step"]).loss
        expected = {
            key: (own.mean(), stats.ttest_1samp(own, 0).confidence_interval().high) for key, own in groups
        }
        for seed, layout in enumerate(
            [{}, {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}, {"sep": "\t"}]
        ):
            shuffled = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
            report = self.plot(shuffled, "--y=Loss", "--seeds=fold", **layout)
            self.assertEqual((report["x"], len(report["results"])), ("step", 12))
            for row in report["results"]:
                key = row["optimizer"], float(row["rate"]), int(row["step"])
                np.testing.assert_allclose([row["mean"], row["high"]], expected[key])
        last = self.plot(frame[::-1], "--y=loss", "--seeds=fold", "--x=rate", "--where=optimizer=sgd")[
            "results"
        ]
        np.testing.assert_allclose(
            [row["mean"] for row in last], [expected["SGD", at, 100][0] for at in (0.25, 0.5)]
        )

    def test_rows_without_seeds_are_repeats_that_cannot_be_paired(self) -> None:
        frame = pandas.DataFrame({"who": [*"uvwxyz"], "group": [*"aaabbB"], "score": [1, 2, 6, 3, None, 4]})
        report = self.plot(frame, "--y=score", "--x=group")
        self.assertEqual([(row["mean"], row["seeds"]) for row in report["results"]], [(3, 3), (3, 1), (4, 1)])
        self.assertRegex(" ".join(report["warnings"]), "1 of 6 values .* `b` and `B` look alike")
        self.assertIn("--seeds", self.refusal("plot", "mine.csv", "--y=score", "--x=group", "--against=a"))
        frame.assign(seed=1).to_csv(self.folder / "mine.csv", index=False)
        self.assertIn("comes a second time", self.refusal("plot", "mine.csv", "--y=score", "--x=group"))

    def test_a_runs_log_is_drawn_as_it_is(self) -> None:
        log = pandas.read_csv(ROOT / "checkpoints/run7/accuracy.csv").query("position == 5")
        report = run(self.folder, "plot", "run7", "--y=accuracy", "--where=position=5")
        expected = log.sort_values(["tested_on", "step"]).accuracy
        np.testing.assert_allclose([row["mean"] for row in report["results"]], expected)
        self.assertIn("chance", words(self.folder / report["figure"]))


class Manuscript(Drawing):
    def test_panels_words_width_and_scale(self) -> None:
        def drawn(*flags: str) -> str:
            run(self.folder, "figures", "fig4", ANALYSES, "--out=.", "--numbers", *flags)
            return words(self.folder / "fig4.svg")

        kept = drawn("--panels=h,A")
        self.assertRegex(
            kept, r"^Figure 4.* H ALBERT layer 4, after experience 2 .* A ALBERT .* A-F: 24 seeds"
        )
        bare = drawn("--panels=H,A", "--no-title", "--no-caption", "--width=8.4cm", "--color-scale=0,0.25")
        self.assertRegex(bare, r"^A ALBERT layer 4, after experience 2 .* B ALBERT")
        self.assertEqual((bare.count("0.20 0.25 attention"), "seeds" in bare), (2, False))
        self.assertEqual(ElementTree.parse(self.folder / "fig4.svg").getroot().get("width"), "3.31in")
        cells = table("minimal", "heatmap").query("arch == 'albert' and snapshot == 'after-1' and layer == 4")
        np.testing.assert_allclose(
            pandas.read_csv(self.folder / "fig4.numbers.csv").query("panel == 'B'").value, cells.attention
        )
        self.assertEqual(drawn("--panels=A,G", "--color-scale=shared").count("0.8 1.0 attention"), 2)
        for flag, remedy in [
            ("--panels=Z", "choose from: A, B"),
            ("--width=84", "84mm"),
            ("--color-scale=1,0", "lower end first"),
        ]:
            self.assertIn(remedy, self.refusal("figures", "fig4", ANALYSES, flag))

    def test_special_tokens_are_hidden_and_a_long_text_is_drawn_in_blocks(self) -> None:
        tiny = self.make(
            "BertForMaskedLM", max_position_embeddings=512, num_attention_heads=16, num_hidden_layers=1
        )
        text = " ".join((string.ascii_lowercase * 20)[:510])
        pattern = (
            tiny.model(**tiny.tokenizer(text, return_tensors="pt"), output_attentions=True)
            .attentions[0][0, 0]
            .numpy()
        )

        def cells(*flags: str) -> np.ndarray:
            self.report(tiny.folder, "attn", "--text", text, "--out=a.svg", "--numbers", "--head=1", *flags)
            return pandas.read_csv(self.folder / "a.numbers.csv").value.to_numpy().reshape(128, 128)

        np.testing.assert_allclose(cells(), pattern.reshape(128, 4, 128, 4).sum(3).mean(1), atol=1e-5)
        np.testing.assert_allclose(
            cells("--hide-special")[:-1, :-1],
            pattern[1:-3, 1:-3].reshape(127, 4, 127, 4).sum(3).mean(1),
            atol=1e-5,
        )
        self.assertNotIn("[CLS]", words(self.folder / "a.svg"))
        for flags in [["--draw=overview", "--head=1"], []]:
            self.report(tiny.folder, "attn", "--text", text, "--out=a.svg", *flags)
            self.assertLess((self.folder / "a.svg").stat().st_size, 6e6)
        # In thousandths of an inch.
        sizes = [float(node.get("font-size", 99)) for node in ElementTree.parse(self.folder / "a.svg").iter()]
        self.assertGreater(min(sizes), 55)

    def test_other_scripts_are_drawn_from_the_systems_fonts_or_warned_of(self) -> None:
        assert shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=hi"]), (
            "install fonts-lohit-deva"
        )
        tiny = self.make("BertForMaskedLM")
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "कम", "रस", "\U0010fffd"]
        transformers.BertTokenizer(
            vocab={word: index for index, word in enumerate(vocabulary)}
        ).save_pretrained(tiny.folder)
        inks = []
        for text in ["कम", "रस"]:
            done = self.attempt(
                tiny.folder, "attn", "--text", text, "--head=1", "--no-caption", "--out=a.png"
            )
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            # The rows' labels; two boxes would look the same for both words.
            inks.append(np.array(Image.open(self.folder / "a.png").convert("L"))[150:1500, 60:140])
        self.assertFalse(np.array_equal(*inks))
        done = self.attempt(tiny.folder, "attn", "--text", "कम \U0010fffd", "--out=a.pdf")
        self.assertIn("shows boxes for \U0010fffd,", done.stderr)
