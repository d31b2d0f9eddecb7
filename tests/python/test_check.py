"""`check` on tiny models of every kind: it fails when any part is changed, and passes when none is."""

import copy
import json
import math
import os
import subprocess
import warnings
from pathlib import Path
from typing import Any

import lego_interp as li
import tomllib
import torch
from project import PROGRAM, ROOT
from tiny_models import Case, Tiny

TEXTS = ["a b c a b d", "e f e g h i j k e f", "k l m n"]
PAIRS = [
    {"clean": "a b c", "corrupted": "a d c", "correct": " b", "incorrect": " d"},
    {"clean": "e f g h", "corrupted": "i f g h", "correct": " e", "incorrect": " i"},
    {"clean": "k l", "corrupted": "m l", "correct": " k", "incorrect": " m"},
]
# For each kind of model, what the names of its head's parameters begin with.
HEADS = {
    "GPT2LMHeadModel": ["transformer.ln_f"],
    "LlamaForCausalLM": ["model.norm", "lm_head"],
    "BertForMaskedLM": ["cls.predictions.transform"],
    "BertForSequenceClassification": ["bert.pooler", "classifier"],
    "DistilBertForTokenClassification": ["classifier"],
    "GPT2Model": ["ln_f"],
}
INSTRUCTION_SETS = {
    "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
    "avx512": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE", "MKL_ENABLE_INSTRUCTIONS": "AVX512"},
}


def parts(model: Any, heads: list[str]) -> dict[str, list[str]]:
    """The parameters of each block, of its attention and its feed-forward part, and of the head's parts."""
    names = [name for name, _ in model.named_parameters()]
    found = {head: [name for name in names if name.startswith(head)] for head in heads}
    for layer in range(model.config.num_hidden_layers):
        block = [name for name in names if f".{layer}." in name]
        matrices = [name for name in block if "norm" not in name.lower() and "ln_" not in name]
        attention = [name for name in matrices if "attn" in name or "attention" in name]
        found[f"layer{layer + 1}"] = block
        found[f"layer{layer + 1}.attention_output"] = attention
        found[f"layer{layer + 1}.feed_forward_output"] = [name for name in matrices if name not in attention]
    return found


def randomised(model: Any, names: list[str]) -> Any:
    """A copy in which these parameters are drawn again, with the mean and the spread that they had."""
    assert names
    changed = copy.deepcopy(model).requires_grad_(False)
    for weight in map(changed.get_parameter, names):
        weight.normal_(weight.mean().item(), weight.std().item())
    return changed


class Check(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.baseline = self.folder / "baseline.toml"
        (self.folder / "texts.txt").write_text("\n".join(TEXTS))

    def saved(self, model: Any, *texts: Any, **options: Any) -> dict[str, Any]:
        li.check(model, *texts, save_baseline=self.baseline, **options)
        return tomllib.loads(self.baseline.read_text())

    def moved(self, model: Any, *texts: Any, **options: Any) -> list[str]:
        with self.assertRaises(li.DriftError) as raised:
            li.check(model, *texts, baseline=self.baseline, **options)
        return [row["measure"] for row in raised.exception.result["results"] if not row["passed"]]

    def on_disk(self, tiny: Tiny, model: Any) -> Path:
        model.save_pretrained(self.folder / "changed")
        tiny.tokenizer.save_pretrained(self.folder / "changed")
        return self.folder / "changed"

    def status(self, folder: Path, flag: str, **variables: str) -> int:
        line = [PROGRAM, "check", "--ckpt", folder, "--text-file", "texts.txt", flag, self.baseline]
        line = [str(word) for word in line]
        return subprocess.run(
            line, cwd=self.folder, env=os.environ | variables, capture_output=True
        ).returncode

    def test_any_part_that_is_made_random_fails_and_is_the_first_to_move(self) -> None:
        for kind, heads in HEADS.items():
            tiny = self.make(kind)
            self.saved(tiny.folder, TEXTS)
            self.assertTrue(li.check(tiny.folder, TEXTS, baseline=self.baseline)["passed"])
            for part, names in parts(tiny.model, heads).items():
                with self.subTest(kind=kind, part=part):
                    moved = self.moved(self.on_disk(tiny, randomised(tiny.model, names)), TEXTS)
                    first = next(name for name in moved if name.startswith("fingerprint"))
                    self.assertRegex(first, "final_states|logits" if part in heads else part)

    def test_a_head_that_cannot_be_run_is_guarded_by_its_weights(self) -> None:
        for kind, settings, name in [
            ("BertForSequenceClassification", {"id2label": {0: "score"}}, "classifier.weight"),
            ("BertForQuestionAnswering", {}, "qa_outputs.weight"),
            ("BertModel", {}, "pooler.dense.weight"),
        ]:
            tiny = self.make(kind, **settings)
            self.saved(tiny.folder, TEXTS)
            self.assertTrue(li.check(li.load(tiny.folder), TEXTS, baseline=self.baseline)["passed"])
            moved = self.moved(self.on_disk(tiny, randomised(tiny.model, [name])), TEXTS)
            self.assertEqual({measure.split(".")[2] for measure in moved}, {name.replace(".", "_")})

    def test_an_idle_layer_is_guarded_too(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        names = [f"transformer.h.2.mlp.c_proj.{name}" for name in ["weight", "bias"]]
        for scale in [1e-3, 0]:
            for name in names:
                tiny.model.get_parameter(name).mul_(scale)
            self.saved(self.on_disk(tiny, tiny.model), TEXTS)
            changed = copy.deepcopy(tiny.model)
            changed.get_parameter(names[0]).normal_(std=3e-4)
            moved = self.moved(self.on_disk(tiny, changed), TEXTS)
            self.assertEqual(
                {name.rpartition(".")[0] for name in moved}, {"fingerprint.layer3.feed_forward_output"}
            )

    def test_the_program_passes_across_instruction_sets_and_exits_with_1_on_a_change(self) -> None:
        has = torch.backends.cpu.get_cpu_capability().lower()
        sets = {"avx512": ["avx512", "avx2"], "avx2": ["avx2", "default"]}.get(has, ["default", "default"])
        first, second = ({"ATEN_CPU_CAPABILITY": name} | INSTRUCTION_SETS.get(name, {}) for name in sets)
        for kind in ["GPT2LMHeadModel", "BertForMaskedLM", "BertForSequenceClassification", "GPT2Model"]:
            tiny = self.make(kind)
            for saving, checking in [(first, second), (second, first)]:
                self.assertEqual(self.status(tiny.folder, "--save-baseline", **saving), 0)
                self.assertEqual(self.status(tiny.folder, "--baseline", **checking), 0)
        changed = randomised(tiny.model, parts(tiny.model, [])["layer3.feed_forward_output"])
        self.assertEqual(self.status(self.on_disk(tiny, changed), "--baseline"), 1)

    def test_nan_fails_whatever_the_baseline_lists(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        self.saved(tiny.folder, TEXTS)
        short = "format = 1\n[first_token]\nlayer1 = { min = 0.01 }\n"
        for text in [self.baseline.read_text(), short]:
            self.baseline.write_text(text)
            self.assertTrue(li.check(tiny.folder, TEXTS, baseline=self.baseline)["passed"])
            # The last row of the embedding is that of " z", which no text has.
            for name in ["model.layers.2.mlp.down_proj", "lm_head", "model.embed_tokens"]:
                broken = copy.deepcopy(tiny.model)
                broken.get_parameter(f"{name}.weight")[-1, 0] = math.nan
                self.assertEqual(self.status(self.on_disk(tiny, broken), "--baseline"), 1, name)
        self.baseline.unlink()
        self.assertEqual(self.status(self.folder / "changed", "--save-baseline"), 1)
        self.assertFalse(self.baseline.exists())

    def test_loss_and_accuracy_are_those_of_transformers(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        ids = [torch.tensor(tiny.tokenizer(text).input_ids) for text in TEXTS]
        # A little training makes the accuracy neither 0 nor 1.
        optimizer = torch.optim.Adam(tiny.model.requires_grad_().parameters(), 0.02)
        for _ in range(10):
            optimizer.zero_grad()
            tiny.model(ids[0][None], labels=ids[0][None]).loss.backward()
            optimizer.step()
        logits = torch.cat([tiny.model(one[None]).logits[0, :-1] for one in ids]).detach()
        targets = torch.cat([one[1:] for one in ids])
        # A text of one token has nothing to predict.
        saved = self.saved(self.on_disk(tiny, tiny.model), [*TEXTS, "a"])
        accuracy = (logits.argmax(1) == targets).float().mean().item()
        self.assertTrue(0 < accuracy < 1)
        self.assertAlmostEqual(saved["accuracy"]["texts"], accuracy, delta=1e-4)
        loss = torch.nn.functional.cross_entropy(logits, targets).item()
        self.assertAlmostEqual(saved["loss"]["texts"], loss, delta=1e-4)

        # Of a single word, that word is masked.
        tiny = self.make("BertForMaskedLM")
        logits = tiny.model(**tiny.tokenizer("[MASK]", return_tensors="pt")).logits[0, 1].log_softmax(0)
        losses = -logits[tiny.tokenizer.convert_tokens_to_ids(["a", "b"])]
        self.assertAlmostEqual(
            self.saved(tiny.folder, ["a", "b"])["loss"]["texts"], losses.mean(), delta=1e-4
        )

        tiny = self.make("BertForSequenceClassification")
        shares = tiny.model(**tiny.tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.softmax(1)
        found = torch.tensor(list(self.saved(tiny.folder, TEXTS)["label_probability"].values()))
        torch.testing.assert_close(found, shares.mean(0), atol=1e-4, rtol=0)

    def test_an_objective_on_pairs_is_that_of_transformers_and_is_guarded(self) -> None:
        tiny = self.make("GPT2LMHeadModel")

        def log_probabilities(side: str, answer: str) -> torch.Tensor:
            def one(pair: dict[str, str]) -> torch.Tensor:
                logits = tiny.model(**tiny.tokenizer(pair[side], return_tensors="pt")).logits[0, -1]
                return logits.log_softmax(0)[tiny.tokenizer(pair[answer]).input_ids[0]]

            return torch.stack([one(pair) for pair in PAIRS])

        saved = self.saved(tiny.folder, pairs=PAIRS)
        for side in ["corrupted", "clean"]:
            correct = log_probabilities(side, "correct")
            difference = correct - log_probabilities(side, "incorrect")
            self.assertAlmostEqual(saved["logit_difference"][side], difference.mean(), delta=1e-4)
        self.assertAlmostEqual(saved["accuracy"]["pairs"], (difference > 0).float().mean(), delta=1e-4)
        self.assertAlmostEqual(saved["loss"]["pairs"], -correct.mean(), delta=1e-4)

        changed = self.on_disk(tiny, randomised(tiny.model, parts(tiny.model, [])["layer3"]))
        for objective, measure in [("kl", "kl.corrupted"), ("log-probability", "log_probability.clean")]:
            self.saved(tiny.folder, TEXTS, pairs=PAIRS, objective=objective, inputs=2)
            self.assertTrue(li.check(tiny.folder, TEXTS, pairs=PAIRS, baseline=self.baseline)["passed"])
            self.assertIn(measure, self.moved(changed, TEXTS, pairs=PAIRS))
        own = {"pairs": PAIRS, "objective": lambda logits: logits[:, 3]}
        self.saved(tiny.folder, **own)
        self.assertIn("custom.clean", self.moved(changed, **own))

    def test_inputs_that_would_go_unchecked_are_refused(self) -> None:
        folder = self.make("GPT2LMHeadModel").folder

        def refuses(words: str, model: Any, *texts: Any, **options: Any) -> None:
            with self.assertRaisesRegex(li.UsageError, words):
                li.check(model, *texts, baseline=self.baseline, **options)

        self.saved(folder, TEXTS)
        refuses("no measure on pairs", folder, TEXTS, pairs=PAIRS)
        refuses("needs inputs", li.load(folder))
        refuses("without start_token=", li.load(folder, start_token=True), TEXTS)
        self.saved(li.load(folder, start_token=True), TEXTS, pairs=PAIRS)
        refuses("with start_token=", folder, TEXTS, pairs=PAIRS)
        self.saved(folder, TEXTS, pairs=PAIRS)
        refuses("give those with pairs=", folder, TEXTS)
        refuses("other pairs", folder, TEXTS, pairs=[PAIRS[0] | {"correct": " c"}, *PAIRS[1:]])

    def test_a_model_in_memory_is_measured_and_not_its_files(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        before = li.load(tiny.folder)
        self.saved(tiny.folder, TEXTS)
        randomised(tiny.model, parts(tiny.model, [])["layer1"]).save_pretrained(tiny.folder)
        self.assertTrue(li.check(before, TEXTS, baseline=self.baseline)["passed"])
        self.assertIn("loss.texts", self.moved(tiny.folder, TEXTS))

    def test_the_baseline_never_replaces_an_input(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        for path in [self.folder / "texts.txt", tiny.folder / "config.json"]:
            self.baseline, before = path, path.read_bytes()
            self.assertEqual(self.status(tiny.folder, "--save-baseline"), 2)
            self.assertEqual(self.baseline.read_bytes(), before)

    def test_the_frozen_baselines_of_format_2_pass(self) -> None:
        frozen = ROOT / "tests" / "frozen" / "baseline-2"
        for name in ["decoder", "masked"]:
            line = [
                "check",
                "--ckpt",
                name,
                "--text-file",
                "texts.txt",
                "--baseline",
                f"{name}.toml",
                "--json",
            ]
            line += ["--pairs", "pairs.csv"] if name == "decoder" else []
            report = json.loads(subprocess.check_output([PROGRAM, *line], cwd=frozen))
            sections = {row["measure"].partition(".")[0] for row in report["results"]}
            self.assertLessEqual({"loss", "accuracy", "entropy", "fingerprint"}, sections)
