"""Runs on text of every family, exported, against `transformers` and `peft`."""

import csv
import json
import os
import subprocess
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import lego_interp as li
import peft
import torch
import transformers
from project import PROGRAM
from safetensors.torch import load_file
from tiny_models import FAMILIES, Case

# For the sake of time, Gemma 3 stands for the other decoders that share its code.
EXPORTED = [family for family in FAMILIES if family not in ("mistral", "qwen3", "gemma2", "olmo2")]
DECODERS = [family for family in FAMILIES if not family.endswith(("bert", "berta"))]
# Rows of unequal length, so that batches are padded.
ROWS = [
    (f"{a} {b}{' e' * (index % 3)}", a)
    for index, (a, b) in enumerate(zip("abcabcab", "dfgfgdgd", strict=True))
]
TRAIN = """
[[experience]]
train = "rows.jsonl"
test = "rows.jsonl"
[train]
epochs = 6
batch = 4
lr = 2e-2
[record]
capture = false
evaluate_every = 100
"""
CLASSES = {
    "next": transformers.AutoModelForCausalLM,
    "masked": transformers.AutoModelForMaskedLM,
    "label": transformers.AutoModelForSequenceClassification,
}
ADAPTED = {
    "next": peft.AutoPeftModelForCausalLM,
    "masked": peft.AutoPeftModel,
    "label": peft.AutoPeftModelForSequenceClassification,
}


class Export(Case):
    def setUp(self) -> None:
        super().setUp()
        warnings.filterwarnings("ignore", ".*(measures memory|fan_in_fan_out is set to False)")

    def train(self, name: str, loss: str, tables: str, **options: Any) -> tuple[Path, Path]:
        """The folders of a short run and of its export."""
        keys = ("text", "label") if loss == "label" else ("prompt", "answer")
        rows = [
            dict(zip(keys, (text, answer if loss == "label" else f" {answer}"), strict=True))
            for text, answer in ROWS
        ]
        (self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (self.folder / "config.toml").write_text(tables + TRAIN)
        run, exported = self.folder / "checkpoints" / name, self.folder / f"{name}-exported"
        li.train(run, config=self.folder / "config.toml", progress=False, **options)
        line = [PROGRAM, "export", f"--ckpt={name}", "--after=1", f"--out={exported}"]
        done = subprocess.run(list(map(str, line)), cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return run, exported

    def load_whole(self, loss: str, folder: Path) -> Any:
        model, report = CLASSES[loss].from_pretrained(folder, output_loading_info=True)
        self.assertEqual({key: value for key, value in report.items() if value}, {})
        self.assertEqual(model.dtype, torch.float32)
        return model

    @torch.no_grad()
    def check_scores(self, run: Path, exported: Path, loss: str, model: Any) -> None:
        """Scores each row alone in `transformers`, and compares that with `eval` and the run's log."""
        tokenizer, ours = transformers.AutoTokenizer.from_pretrained(exported), li.load(run)
        losses, right = [], []
        for text, answer in ROWS:
            ids = tokenizer(text if loss == "label" else f"{text} {answer}", return_tensors="pt").input_ids
            place = -2 if loss == "masked" else -1
            target = "abc".index(answer) if loss == "label" else int(ids[0, place])
            if loss != "label":
                ids[0, place] = tokenizer.mask_token_id if loss == "masked" else target
            logits = model.eval()(input_ids=ids).logits
            torch.testing.assert_close(ours(ids).reshape(logits.shape), logits, atol=1e-4, rtol=0)
            answers = logits[0] if loss == "label" else logits[0, -2]
            losses.append(-float(answers.log_softmax(-1)[target]))
            right.append(int(answers.argmax()) == target)
        [scores] = li.evaluate(ours).data["results"]
        with (run / "accuracy.csv").open() as log:
            first, *_, last = csv.DictReader(log)
        for found in (scores, last):
            self.assertAlmostEqual(float(found["loss"]), sum(losses) / len(ROWS), delta=1e-4)
            self.assertAlmostEqual(float(found["accuracy"]), sum(right) / len(ROWS), delta=1e-4)
        self.assertGreater(abs(float(first["loss"]) - float(last["loss"])), 0.01)

    def check_distributions(self, ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> None:
        for name, expected in theirs.items():
            found = ours[name].detach()
            self.assertTrue(torch.equal(found == 0, expected == 0), name)
            self.assertAlmostEqual(
                float(found.mean()), float(expected.mean()), delta=float(expected.std()), msg=name
            )
            self.assertAlmostEqual(
                float(found.std()), float(expected.std()), delta=0.3 * float(expected.std()), msg=name
            )

    def test_every_family_from_random_weights(self) -> None:
        for index, family in enumerate(EXPORTED):
            with self.subTest(family):
                loss = "next" if family in DECODERS else "masked"
                # The layers of these two differ in their settings.
                shares = str(index % 2 == 0 and family not in ("gemma3_text", "modernbert")).lower()
                run, exported = self.train(
                    family, loss, f"[model]\narch = '{family}'\nwidth = 32\nshared_layers = {shares}"
                )
                self.check_scores(run, exported, loss, self.load_whole(loss, exported))

                start = self.load_whole(loss, run / "step-0")
                torch.manual_seed(0)
                self.check_distributions(start.state_dict(), type(start)(start.config).state_dict())

    def test_every_family_with_a_lora(self) -> None:
        for index, family in enumerate(EXPORTED):
            with self.subTest(family):
                own = "next" if family in DECODERS else "masked"
                loss = "label" if index % 3 == 2 else own
                kind = CLASSES[own]._model_mapping[transformers.CONFIG_MAPPING[family]].__name__
                base = self.make(kind)
                lora = "[lora]\nrank = 3\nalpha = 5" + ("\ntargets = ['all-linear']" if index % 2 else "")
                run, exported = self.train(family, loss, lora, init=base.folder)
                model = ADAPTED[loss].from_pretrained(exported)
                self.check_scores(run, exported, loss, model)

                if index % 2 == 0 and family in peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING:
                    usual = peft.get_peft_model(
                        self.load_whole(loss, exported / "base"), peft.LoraConfig(r=3)
                    )
                    self.assertEqual(model.targeted_module_names, usual.targeted_module_names)

    def test_an_adapter_names_its_base_on_the_hub_which_may_be_in_half_precision_and_lack_its_prefix(
        self,
    ) -> None:
        base, commit = self.make("GPT2LMHeadModel"), "1" * 40
        cached = self.folder / "hub" / "models--owner--tiny"
        base.model.transformer.half().save_pretrained(cached / "snapshots" / commit)
        base.model.config.architectures = ["GPT2LMHeadModel"]
        for part in (base.model.config, base.tokenizer):
            part.save_pretrained(cached / "snapshots" / commit)
        (cached / "refs").mkdir()
        (cached / "refs" / "main").write_text(commit)
        offline = mock.patch.dict(os.environ, HF_HUB_CACHE=str(cached.parent), HF_HUB_OFFLINE="1")
        offline.start()
        self.addCleanup(offline.stop)

        run, exported = self.train("whole", "next", "", init="hf:owner/tiny")
        self.check_scores(run, exported, "next", self.load_whole("next", exported))

        run, exported = self.train("adapter", "label", "[lora]", init="hf:owner/tiny")
        config = peft.PeftConfig.from_pretrained(exported)
        self.assertEqual((config.base_model_name_or_path, config.revision), ("owner/tiny", commit))
        self.assertFalse((exported / "base").exists())
        labels = json.loads((exported / "id2label.json").read_text())
        options = {"cache_dir": cached.parent, "local_files_only": True, "dtype": torch.float32}
        model = ADAPTED["label"].from_pretrained(exported, id2label=labels, **options)
        self.check_scores(run, exported, "label", model)
        self.assertEqual(*(li.predict(folder, "a d").data["results"] for folder in (exported, run)))

    def test_lora_factors_start_as_in_peft_and_shared_layers_are_unrolled(self) -> None:
        tables = "[model]\narch = 'gpt_neox'\nlayers = 3\nshared_layers = true\n[lora]"
        run, exported = self.train("looped", "next", tables)
        self.check_scores(run, exported, "next", ADAPTED["next"].from_pretrained(exported))

        _, untrained = self.train("untrained", "next", tables, settings={"train.lr": 0})
        new = peft.get_peft_model(self.load_whole("next", run / "step-0"), peft.LoraConfig())
        self.check_distributions(
            load_file(untrained / "adapter_model.safetensors"), peft.get_peft_model_state_dict(new)
        )

    def test_a_named_tokenizer_splits_texts_alike_beside_another_family(self) -> None:
        named = self.make("GPT2LMHeadModel")
        options = json.loads((named.folder / "tokenizer_config.json").read_text())
        del options["tokenizer_class"]
        (named.folder / "tokenizer_config.json").write_text(json.dumps(options))
        run, exported = self.train("named", "label", f"[model]\narch = 'bert'\ntokenizer = '{named.folder}'")
        self.assertEqual(
            transformers.AutoTokenizer.from_pretrained(exported)("a bc"), named.tokenizer("a bc")
        )
        self.check_scores(run, exported, "label", self.load_whole("label", exported))
