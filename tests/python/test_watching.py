"""Looking into runs on text, against `transformers`, numpy and the system's Chromium."""

import json
import re
import shutil
import subprocess
import tempfile
import unittest
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lego_interp as li
import numpy as np
import torch
import transformers
from browsers import launch
from playwright.sync_api import Locator, expect, sync_playwright
from program import rows, run
from project import PROGRAM
from safetensors.numpy import load_file, save_file

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()

HOSTILE = "</script><b>"
# Large weights make attention far from uniform, so that a mixed-up query or key shows.
SHARED = """
train = { epochs = 4, epoch_steps = 2, batch = 16, lr = 0.01, warmup_steps = 0 }
record = { inputs = 8, every = 3, evaluate_every = 2 }
compute.threads = 1
"""
MODEL = "layers = 2, heads = 2, width = 16, settings.initializer_range = 0.3"
CONFIGS = {
    "sums": f"""
        model = {{ arch = "gpt2", {MODEL} }}
        experience = [
            {{ task = "modular", modulus = 24 }},
            {{ task = "modular", modulus = 24, operation = "subtract", name = "take away" }},
        ]
        signature = [{{ name = "value", from = "last", to = "operator" }}]""",
    "mixed": f"""
        model = {{ arch = "llama", {MODEL} }}
        experience = [
            {{ task = "induction", words = 16, length = 14, examples = 32, test_examples = 16 }},
            {{ train = "pets.jsonl", test = "pets.jsonl" }},
        ]""",
    "masked": f"""
        model = {{ arch = "bert", {MODEL} }}
        experience = [{{ train = "pets.jsonl", test = "pets.jsonl" }}]
        signature = [{{ name = "ahead", from = "pet", to = "answer" }}]""",
}
#: The queries and the keys of each link of a signature, given an example's words.
Links = Callable[[list[str]], list[tuple[list[int], list[int]]]]


def repeats_to_successors(words: list[str]) -> list[tuple[list[int], list[int]]]:
    return [([at], [words.index(word) + 1]) for at, word in enumerate(words[:-1]) if words.index(word) < at]


def pet_to_masks(words: list[str]) -> list[tuple[list[int], list[int]]]:
    masks = [at for at, word in enumerate(words) if word == "[MASK]"]
    return [([words.index("old"), words.index("old") + 1], masks)] if "old" in words else []


def mass(pattern: np.ndarray, links: list[tuple[list[int], list[int]]]) -> np.ndarray:
    return np.mean([pattern[..., queries, :][..., keys].sum(-1).mean(-1) for queries, keys in links], axis=0)


def column(table: list[dict[str, str]], name: str) -> np.ndarray:
    return np.array([row[name] for row in table], dtype=float)


class Watching(unittest.TestCase):
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        pets = [
            {"prompt": f"{HOSTILE} {'very ' * count}old {pet} says", "answer": f" {sound}"}
            | {"spans": {"pet": f"old {pet}"}}
            for count in range(3)
            for pet, sound in [("cat", "mew"), ("dog", "bow wow")]
        ]
        pets.append({"prompt": f"{HOSTILE} nobody says", "answer": " mew"})
        (cls.folder / "pets.jsonl").write_text("".join(json.dumps(row) + "\n" for row in pets))
        for name, config in CONFIGS.items():
            (cls.folder / f"{name}.toml").write_text(SHARED + config)
            run(cls.folder, "train", "--config", f"{name}.toml", "--out", name)
        run(cls.folder, "analyze", "--ckpt", *CONFIGS)
        cls.tables = cls.folder / "analyses" / "runs"

    def setUp(self) -> None:
        # These models have learned nothing, and the causal tools say so.
        self.enterContext(warnings.catch_warnings(action="ignore", category=li.ResultWarning))

    def refusal(self, *arguments: str, code: int = 2) -> str:
        done = subprocess.run([PROGRAM, *arguments], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, code, done.stderr)
        return done.stdout or done.stderr

    def attention(self, name: str, step: int, on: str) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each captured example's words, and what `transformers` gives for it alone and unpadded."""
        folder = self.folder / name / f"step-{step}"
        kind = transformers.AutoModelForMaskedLM if name == "masked" else transformers.AutoModelForCausalLM
        model = kind.from_pretrained(folder, attn_implementation="eager").requires_grad_(False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        capture = load_file(folder / f"attention-on-{on}.safetensors")
        for index, length in enumerate(capture["mask"].sum(1)):
            ids = torch.tensor(capture["tokens"][index, :length, 0])
            patterns = torch.cat(model(ids[None], output_attentions=True).attentions).numpy()
            saved = np.stack([capture[f"layer{layer}"][index] for layer in (1, 2)])
            np.testing.assert_allclose(saved[..., :length, :length], patterns, atol=1e-5)
            self.assertFalse(saved[..., length:, :].any() or saved[..., length:].any())
            yield tokenizer.convert_ids_to_tokens(ids.tolist()), patterns

    def with_embeddings(self, name: str, change: Callable[[np.ndarray], np.ndarray]) -> None:
        """Copies `sums`, and changes the numbers' embeddings in its last snapshot."""
        shutil.copytree(self.folder / "sums", self.folder / name)
        path, words = self.folder / name / "step-16" / "model.safetensors", self.numbers()
        weights = load_file(path)
        weights["transformer.wte.weight"][words] = change(weights["transformer.wte.weight"][words])
        save_file(weights, path, {"format": "pt"})

    def numbers(self) -> list[int]:
        vocabulary = json.loads((self.folder / "sums/step-0/tokenizer.json").read_text())["model"]["vocab"]
        return [vocabulary[str(number)] for number in range(24)]

    def test_signatures_and_captures_are_those_of_transformers(self) -> None:
        cases: list[tuple[str, str, str, Links]] = [
            ("mixed", "induction", "repeat_to_successor", repeats_to_successors),
            ("masked", "pets", "ahead", pet_to_masks),
            ("sums", "add", "value", lambda _: [([3], [1])]),
        ]
        for name, on, score, links in cases:
            with self.subTest(name):
                found, uniform, lengths = [], [], set()
                for words, patterns in self.attention(name, 8, on):
                    seen = np.ones_like(patterns[0, 0])
                    seen = seen if name == "masked" else np.tril(seen)
                    lengths.add(len(words))
                    if links(words):
                        found.append(mass(patterns, links(words)).flatten())
                        uniform.append(mass(seen / seen.sum(1, keepdims=True), links(words)))
                self.assertEqual(len(lengths) > 1, name != "sums")
                logged = rows(self.folder / name / "signatures.csv", step=8, tested_on=on)
                analysed = rows(self.tables / name / "signatures.csv", snapshot="after-1", tested_on=on)
                report = run(self.folder, "attn", "--ckpt", f"{name}@after-1")
                for table in [logged, analysed, report["heads"]]:
                    np.testing.assert_allclose(column(table, score), np.mean(found, 0), atol=1e-5)
                for level in [*column(logged, f"uniform_{score}"), report["uniform"][score]]:
                    self.assertAlmostEqual(level, np.mean(uniform), delta=1e-5)
        other_set = rows(self.folder / "mixed" / "signatures.csv", tested_on="pets")
        self.assertEqual({row["repeat_to_successor"] for row in other_set}, {""})

    def test_the_cosine_leaves_out_the_first_token(self) -> None:
        def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return (a * b).sum((-2, -1)) / np.sqrt((a * a).sum((-2, -1)) * (b * b).sum((-2, -1)))

        before, after = ([one for _, one in self.attention("mixed", step, "induction")] for step in (8, 16))
        place = {"from": "after-1", "to": "after-2", "tested_on": "induction"}
        table = rows(self.tables / "mixed" / "cosine.csv", **place)
        for name, first in [("attention_cosine", 1), ("attention_cosine_with_sinks", 0)]:
            each = [cosine(a[..., first:], b[..., first:]) for a, b in zip(before, after, strict=True)]
            np.testing.assert_allclose(column(table, name), np.mean(each, (0, 2)), atol=1e-5)
            self.assertLess(column(table, name).max(), 0.999)

    def test_the_fourier_spectrum_is_that_of_numpy(self) -> None:
        for step in (0, 6, 16):
            weights = load_file(self.folder / "sums" / f"step-{step}" / "model.safetensors")
            power = (abs(np.fft.fft(weights["transformer.wte.weight"][self.numbers()], axis=0)) ** 2).sum(1)
            shares = np.append(power[1:12] + power[:12:-1], power[12]) / power[1:].sum()
            table = rows(self.tables / "sums" / "fourier.csv", step=step)
            np.testing.assert_allclose(column(table, "share"), shares, atol=1e-5)
            (top,) = rows(self.tables / "sums" / "fourier_top.csv", step=step)
            self.assertEqual(top["frequencies"].split(), [str(at + 1) for at in np.argsort(-shares)[:5]])
            self.assertAlmostEqual(float(top["top_five_share"]), np.sort(shares)[-5:].sum(), delta=1e-5)
            # Nothing has been learned yet.
            self.assertAlmostEqual(
                float(top["top_five_share"]), float(top["shuffled_top_five_share"]), delta=0.07
            )
        self.assertFalse((self.tables / "mixed" / "fourier.csv").exists())

        wave = np.cos(2 * np.pi * 5 * np.arange(24)[:, None] / 24 + np.arange(16))
        self.with_embeddings("waves", lambda old: old + 2 * wave)
        self.assertIn("after-2 are not those", run(self.folder, "analyze", "--ckpt", "waves")["warnings"][0])
        (top,) = rows(self.tables / "waves" / "fourier_top.csv", step=16)
        self.assertEqual(top["frequencies"].split()[0], "5")
        self.assertGreater(float(top["top_five_share"]), float(top["shuffled_top_five_share"]) + 0.2)
        self.assertEqual(len(run(self.folder, "figures", "sums", "masked-signatures")["files"]), 3)

    def test_a_snapshot_and_its_own_pairs_are_a_folder_and_a_file(self) -> None:
        own = run(self.folder, "ablate", "--ckpt=sums@after-1", "--save-pairs=add.jsonl")["results"]
        self.assertRegex((self.folder / "add.jsonl").read_text(), r'"clean":"\d+ \+ \d+ ="')
        self.assertEqual(
            run(self.folder, "ablate", "--ckpt=sums/step-8", "--pairs=add.jsonl")["results"], own
        )
        self.assertEqual(
            run(self.folder, "ablate", "--ckpt=sums", "--step=8", "--pairs=add.jsonl")["results"], own
        )
        self.assertNotEqual(run(self.folder, "ablate", "--ckpt=sums", "--on=add")["results"], own)
        self.assertEqual(li.ablate(li.load(self.folder / "sums", after=1)).data["results"], own)
        for function in [li.patch, li.lens, li.circuit]:
            options: dict[str, Any] = {"inputs": 32} | ({"edges": 5} if function is li.circuit else {})
            ours = function(f"{self.folder}/sums@after-2", on=1, **options)
            theirs = function(self.folder / "sums" / "step-16", self.folder / "add.jsonl", **options)
            self.assertTrue(ours.to_pandas().equals(theirs.to_pandas()), function)
        for arguments, words in [
            (["patch", "--ckpt=sums", "--on=sum"], "no experience `sum`"),
            (["lens", "--ckpt=sums@after-3"], "after-2"),
            (["lens", "--ckpt=sums@after-1", "--after=2"], "names a snapshot already"),
            (["attn", "--ckpt=sums", "--on=add", "--text=1 + 2 ="], "--on"),
            (["view", "--ckpt", "sums", "run7"], "cannot share a page"),
        ]:
            self.assertIn(words, self.refusal(*arguments))

    def test_predict_forgetting_and_diff_read_the_test_examples(self) -> None:
        for row in li.predict(self.folder / "sums", on="add").data["results"]:
            a, _, b, _, answer = row["tokens"]
            self.assertEqual([row["correct"], row["position"]], [str((int(a) + int(b)) % 24), 4])
            asked = li.predict(self.folder / "sums", f"{a} + {b} =").data["results"][0]
            self.assertAlmostEqual(asked["top"][0]["logit"], row["top"][0]["logit"], delta=1e-4)
            self.assertEqual(answer, row["correct"])
        logged = rows(self.folder / "sums" / "accuracy.csv", tested_on="add")
        losses = {int(row["step"]): float(row["loss"]) for row in logged}
        followed = run(self.folder, "diff", "sums", "--inputs=1000")["results"]
        found = [stage["value"]["mean"] for stage in followed]
        np.testing.assert_allclose(found, [losses[step] for step in (0, 6, 8, 12, 16)], atol=1e-4)
        self.assertIn("first_operand", followed[0]["heads"][0])
        forgotten = run(self.folder, "forgetting", "--ckpt=sums", "--inputs=16")
        compared = li.diff(*(f"{self.folder}/sums@after-{after}" for after in (1, 2)), inputs=16).data
        self.assertEqual(li.forgetting(self.folder / "sums", inputs=16).data["results"], compared["results"])
        self.assertEqual(
            [forgotten["source"], forgotten["new_inputs"]["source"]], ["test set add", "test set take away"]
        )

    def test_check_guards_every_experience_and_the_attention(self) -> None:
        saved = run(self.folder, "check", "--ckpt=sums", "--save-baseline=sums-baseline.toml")["results"]
        values = {row["measure"]: row["expected"] for row in saved}
        for row in rows(self.folder / "sums" / "accuracy.csv", step=16):
            for measure in ("accuracy", "loss"):
                self.assertAlmostEqual(
                    values[f"{measure}.on_{row['tested_on']}"], float(row[measure]), delta=1e-3
                )
        baseline = self.folder / "sums-baseline.toml"
        self.assertTrue(li.check(self.folder / "sums", baseline=baseline).data["passed"])
        with self.assertRaises(li.DriftError):
            li.check(f"{self.folder}/sums@after-1", baseline=baseline)
        self.with_embeddings("turned", lambda old: old[::-1])
        report = self.refusal("check", "--ckpt=turned", "--baseline=sums-baseline.toml", "--json", code=1)
        moved = " ".join(row["measure"] for row in json.loads(report)["results"] if not row["passed"])
        for measure in [
            "loss.on_add",
            "loss.on_take away",
            "signature.value.",
            "attention_cosine.from1_to2.",
        ]:
            self.assertIn(measure, moved)

    def test_the_viewer(self) -> None:
        playwright = sync_playwright().start()
        self.addCleanup(playwright.stop)
        page = launch(playwright, "chromium").new_context(offline=True).new_page()
        problems: list[str] = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))

        def opened(*runs: str) -> Locator:
            run(self.folder, "view", "--out=page.html", "--ckpt", *runs)
            page.goto((self.folder / "page.html").as_uri())
            return page.locator("section").first

        def choose(side: Locator, **labels: str) -> None:
            for name, label in labels.items():
                side.locator(f"[name={name}]").select_option(label=label)

        def printed(side: Locator) -> np.ndarray:
            return np.array(side.locator(".heatmap text[fill]").all_text_contents(), dtype=float)

        side = opened("sums@after-1")
        self.assertEqual(
            [text.strip() for text in side.locator(".query").all_text_contents()][:2], ["<a>", "+"]
        )
        mean = np.mean([one for _, one in self.attention("sums", 8, "add")], axis=(0, 2))[1]
        np.testing.assert_allclose(printed(side), mean.flatten(), atol=0.0051)
        choose(side, layer="L0", head="H1", input="example 3", score="first operand")
        side.locator(".heatmap").press("PageDown")
        expect(side.locator(".when")).to_have_text("step 10, epoch 5, experience 2")
        frame = load_file(self.folder / "sums" / "step-10" / "frame-on-take away.safetensors")
        np.testing.assert_allclose(printed(side), frame["layer1"][2, 1].flatten(), atol=0.0051)
        side.locator(".curves").focus()
        add, take = rows(self.folder / "sums" / "accuracy.csv", step=10)
        (head,) = rows(self.folder / "sums" / "signatures.csv", step=10, tested_on="take away", name="L0H1")
        curves = [
            row[f"{of}{name}"]
            for name in ("accuracy", "loss")
            for row, of in [(add, ""), (take, ""), (take, "train_")]
        ]
        found = re.findall(r" (\d+\.\d{3})", side.locator(".values").inner_text())
        np.testing.assert_allclose(
            np.array(found, float), np.array([*curves, head["first_operand"]], float), atol=6e-4
        )

        # The second run is shown the first one's examples, though its seed holds out others.
        run(self.folder, "train", "--config=sums.toml", "--seed=2", "--out=second")
        opened("sums", "second")
        first, second, difference = (printed(page.locator("section").nth(index)) for index in range(3))
        np.testing.assert_allclose(difference, first - second, atol=0.016)
        self.assertGreater(abs(difference).max(), 0.05)

        # The two sets have inputs of other lengths, and the words of one are markup.
        side = opened("mixed", "masked")
        page.select_option("#scale", "fitted")
        self.assertEqual(side.locator(".tokens span").first.text_content(), HOSTILE)
        choose(side, snapshot="after-1", input="example 2")
        words = list(self.attention("mixed", 8, "induction"))[1][0]
        self.assertEqual([text.strip() for text in side.locator(".tokens span").all_text_contents()], words)
        self.assertEqual([page.locator("b").count(), problems], [0, []])
