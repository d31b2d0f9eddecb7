"""`import`, `export`, `train --init` and any text, against small models that `transformers` makes."""

import functools
import http.server
import json
import shutil
import socket
import subprocess
import tempfile
import threading
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from check_hub import largest_difference
from program import flags, run
from project import PROGRAM
from safetensors.torch import load_file, save_file

ELEMENTS = ["val", "rotate", "spin", "reflect", "flip", "mirror"]
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *"zyxwvutsrqponmlkjihgfedcba,=.<>",
    "the",
    "cat",
    "##s",
]
TEXTS = ["The cats spin.", "a = val spin , b = reflect a , the cat <s> cat", "flip"]
Tensors = dict[str, torch.Tensor]
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lego é "))
        self.addCleanup(shutil.rmtree, self.folder)

    def make(self, name: str, kind: str = "BertModel", words: list[str] = ELEMENTS, **settings: Any) -> Any:
        """Saves a model with large weights and unusual norms, and its tokenizer."""
        torch.manual_seed(len(name))
        vocabulary = {word: index for index, word in enumerate([*WORDS, *reversed(words)])}
        sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 24}
        sizes |= {"vocab_size": len(vocabulary), "max_position_embeddings": 40, **settings}
        model = getattr(transformers, kind)
        model = model(model.config_class(**sizes)).eval()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(0.3 * torch.randn_like(parameter))
        model.save_pretrained(self.folder / name)
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(self.folder / name)
        return model

    def edit(self, name: str, change: Callable[[Tensors], Tensors] | None = None, **config: Any) -> None:
        weights, settings = self.folder / name / "model.safetensors", self.folder / name / "config.json"
        if change:
            tensors = {key: tensor.clone() for key, tensor in load_file(weights).items()}
            save_file(change(tensors), weights, {"format": "pt"})
        settings.write_text(json.dumps(json.loads(settings.read_text()) | config))

    def assert_imports(self, name: str, reference: str | None = None) -> Any:
        report = run(self.folder, "import", name, "--out", f"{name}-run")
        difference = largest_difference(
            str(self.folder / (reference or name)), self.folder / f"{name}-run", TEXTS
        )
        self.assertLess(difference, 1e-5, name)
        return report

    def assert_fails(self, line: list[str], *words: str, **variables: str) -> None:
        done = subprocess.run(
            [PROGRAM, *line], cwd=self.folder, capture_output=True, text=True, env=variables
        )
        self.assertIn(done.returncode, (1, 2), done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)
        self.assertEqual([*self.folder.glob("new"), *self.folder.glob(".unfinished*")], [])


class Import(Case):
    def test_any_head_and_both_gelus(self) -> None:
        for kind, activation, unused in [
            ("BertForMaskedLM", "gelu", "cls.predictions.bias"),
            ("BertForSequenceClassification", "gelu_new", "classifier.weight"),
            ("AlbertForPreTraining", "gelu", "albert.pooler.weight"),
        ]:
            self.make(kind, kind, hidden_act=activation)
            self.edit(kind, attn_implementation="sdpa")
            self.assertIn(unused, self.assert_imports(kind)["unused_tensors"])

    def test_layer_groups(self) -> None:
        # At 14 layers in 6 groups, whole numbers would pick another group than transformers does.
        self.make("groups", "AlbertModel", num_hidden_layers=14, num_hidden_groups=6, embedding_size=8)
        self.make("inner", "AlbertModel", num_hidden_groups=2, inner_group_num=2, embedding_size=16)
        self.assertEqual(self.assert_imports("groups")["model"]["groups"], 6)
        self.assertEqual(self.assert_imports("inner")["model"]["layers"], 8)

    def test_old_names_any_prefix_and_a_plain_vocabulary(self) -> None:
        self.make("new")
        for number, (prefix, old) in enumerate([("", True), ("bert.", True), ("model.net.bert.", False)]):

            def rename(tensors: Tensors, prefix: str = prefix, old: bool = old) -> Tensors:
                names = {name: prefix + name for name in tensors}
                for today, then in [("Norm.weight", "Norm.gamma"), ("Norm.bias", "Norm.beta")] if old else []:
                    names = {name: new.replace(today, then) for name, new in names.items()}
                return {new: tensors[name] for name, new in names.items()}

            folder = shutil.copytree(self.folder / "new", self.folder / str(number))
            self.edit(str(number), rename, model_type=None)
            (folder / "tokenizer.json").unlink()
            (folder / "vocab.txt").write_bytes("\r\n".join([*WORDS, *reversed(ELEMENTS)]).encode())
            self.assert_imports(str(number), "new")

    def test_the_tokenizers_options_and_added_tokens_count(self) -> None:
        for name in ["cased", "added"]:
            self.make(name, vocab_size=60)
        options = self.folder / "cased" / "tokenizer_config.json"
        options.write_text(json.dumps(json.loads(options.read_text()) | {"do_lower_case": False}))
        (self.folder / "added" / "tokenizer.json").unlink()
        words = [*WORDS, *reversed(ELEMENTS)]
        (self.folder / "added" / "vocab.txt").write_text("\n".join(words))
        (self.folder / "added" / "added_tokens.json").write_text(json.dumps({"<s>": len(words)}))
        self.assert_imports("cased")
        self.assert_imports("added")

    def test_half_precision_in_shards(self) -> None:
        for name, kind in [("f16", torch.float16), ("bf16", torch.bfloat16)]:
            model = self.make(name)
            (self.folder / name / "model.safetensors").unlink()
            model.to(kind).save_pretrained(self.folder / name, max_shard_size="4KB")
            self.assertGreater(len(list((self.folder / name).glob("*.safetensors"))), 2)
            self.assert_imports(name)
        next((self.folder / "f16").glob("model-00002*")).unlink()
        self.assert_fails(["import", "f16", "--out", "new"], "lacks its shard model-00002")

    def test_what_cannot_be_read_says_why(self) -> None:
        self.make("good")
        norm = "encoder.layer.2.output.LayerNorm.bias"
        cases: list[tuple[Any, dict[str, Any], str]] = [
            (
                lambda tensors: {name: tensors[name] for name in tensors if name != norm},
                {},
                f"no tensor `{norm}`",
            ),
            (lambda tensors: tensors | {norm: tensors[norm] / 0}, {}, "NaN or infinity"),
            (None, {"model_type": "roberta"}, "`roberta` model, and only a BERT or an ALBERT"),
            (None, {"hidden_act": "nonsense"}, "hidden_act `nonsense`"),
            (None, {"position_embedding_type": "relative_key"}, "position_embedding_type"),
            (None, {"intermediate_size": 25}, "calls for [25, 16]"),
        ]
        for number, (change, config, words) in enumerate(cases):
            shutil.copytree(self.folder / "good", self.folder / f"bad{number}")
            self.edit(f"bad{number}", change, **config)
            self.assert_fails(["import", f"bad{number}", "--out", "new"], f"bad{number}", words)
        shutil.copy(self.folder / "bad0" / "model.safetensors", self.folder / "good" / "best.safetensors")
        self.assert_fails(["import", "good/best.safetensors", "--out", "new"], "no model's folder")
        self.assert_fails(["import", "good", "--out", "bad0"], "bad0 is not empty")
        (self.folder / "good" / "model.safetensors").rename(self.folder / "good" / "pytorch_model.bin")
        self.assert_fails(["import", "good", "--out", "new"], "pickle", "save_pretrained")

    def test_a_plain_web_server_as_the_hub(self) -> None:
        self.make("hub/me/tiny/resolve/main")
        handler = functools.partial(Quiet, directory=str(self.folder / "hub"))
        with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(self.folder)}
            line = [PROGRAM, "import", "me/tiny", "--out", "run"]
            subprocess.run(line, cwd=self.folder, env=variables, check=True, capture_output=True)
            self.assert_fails(["import", "me/typo", "--out", "new"], "no such model", **variables)
            server.shutdown()
        source = self.folder / "hub/me/tiny/resolve/main"
        self.assertLess(largest_difference(str(source), self.folder / "run", TEXTS), 1e-5)
        line = ["import", "me/tiny", "--out", "new"]
        self.assert_fails(line, "cannot fetch config.json", "give a folder", **variables)
        self.assert_fails(line, "HF_HUB_OFFLINE", HF_HUB_OFFLINE="1", **variables)
        with socket.create_server(("127.0.0.1", 0)) as silent:
            variables["HF_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
            self.assert_fails(line, "timeout", HF_HUB_DOWNLOAD_TIMEOUT="1", **variables)
        cached = self.folder / "hub" / "models--me--tiny"
        shutil.copytree(source, cached / "snapshots" / "abc")
        (cached / "refs").mkdir()
        (cached / "refs" / "main").write_text("abc")
        variables["HF_HUB_OFFLINE"] = "1"
        subprocess.run([PROGRAM, *line], cwd=self.folder, env=variables, check=True, capture_output=True)


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class Text(Case):
    def test_files_scores_and_figures(self) -> None:
        self.make("model")
        run(self.folder, "import", "model", "--out", "checkpoints/mine")
        attn = ["attn", "--ckpt", "mine"]
        clean = run(self.folder, *attn, *(f"--text={text}" for text in TEXTS), "--save", "c.safetensors")
        (self.folder / "é.txt").write_bytes(("\ufeff" + "  \r\n\r\n ".join(TEXTS).upper() + "\r\n").encode())
        self.assertEqual(run(self.folder, *attn, "--text-file", "é.txt")["heads"], clean["heads"])
        capture = load_file(self.folder / "c.safetensors")
        lengths = capture["mask"].sum(1)
        patterns = [capture["layer3"][text, 1, :size, :size] for text, size in enumerate(lengths)]
        scores: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
            "previous_token": lambda pattern: pattern.diagonal(-1),
            "separator": lambda pattern: pattern[:, -1],
            "entropy": lambda pattern: torch.special.entr(pattern).sum(1),
        }
        for name, score in scores.items():
            expected = sum(float(score(pattern).mean()) for pattern in patterns) / len(patterns)
            self.assertAlmostEqual(clean["heads"][5][name], expected, places=5)
        for drawing in ["overview", "rollout", "heads"]:
            figure = run(self.folder, *attn, "--text", TEXTS[1], "--draw", drawing)["figure"]
            self.assertNotIn("<s>", (self.folder / figure).read_text())
        self.assert_fails([*attn, "--text", "cat " * 39], "41 tokens", "only 40 positions")
        self.assert_fails([*attn, "--text", " "], "empty")
        self.assert_fails(["eval", "--ckpt", "mine"], "give it a file with --examples")
        self.assert_fails(["attn", "--ckpt", "run7", "--text", "cat"], "--input")


class Lego(Case):
    def chains(self) -> list[Any]:
        samples: list[Any] = run(self.folder, "sample", "--encoding", "tokens", "--inputs", "6")["chains"]
        return samples

    def assert_same_answers(self, source: str, ours: str, labels: list[str], words: dict[str, str]) -> None:
        model = transformers.AutoModelForTokenClassification.from_pretrained(self.folder / source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / source)
        for sample in self.chains():
            text = " ".join(words.get(word, word) for word in sample["tokens"][1:-1])
            shares = model(**tokenizer(text, return_tensors="pt")).logits[0, 1:-1:5].softmax(-1).detach()
            theirs = dict(zip(sample["tokens"][1:-1:5], shares, strict=True))
            for answer in run(self.folder, "attn", "--ckpt", ours, "--input", sample["chain"])["predictions"]:
                self.assertEqual(answer["prediction"], labels[theirs[answer["variable"]].argmax()])
                self.assertAlmostEqual(
                    answer["probability"], float(theirs[answer["variable"]].max()), places=5
                )

    def test_a_classifier_with_its_own_words_and_labels_gets_every_analysis(self) -> None:
        labels = ["mirror", "val", "flip", "spin", "rotate", "reflect"]
        words = ["turn" if word == "spin" else word for word in ELEMENTS]
        for name in ["early", "later on"]:
            self.make(name, "AlbertForTokenClassification", words, embedding_size=8, num_labels=6)
        self.assertFalse(run(self.folder, "import", "early", "--out", "text")["is_run"])
        named = ["import", "early", "later on", "--labels", ",".join(labels)]
        self.assert_fails([*named, "--out", "new"], "--word 'spin'")
        run(self.folder, *named, "--word", "spin", "turn", "--out", "run")
        self.assert_same_answers("later on", "run", labels, {"spin": "turn"})
        for command in ["eval", "ablate", "lens", "interchange", "explain", "forgetting"]:
            run(self.folder, command, "--ckpt", "run", "--inputs", "16")
        self.assertIn("elsewhere", run(self.folder, "metrics", "--ckpt", "run")["undefined"]["forgetting"])
        run(self.folder, "view", "--ckpt", "run", "--out", "page.html")
        run(self.folder, "analyze", "--ckpt", "run")
        self.assertEqual(len(run(self.folder, "figures", "run")["files"]), 2)

    def test_an_export_has_the_same_logits_and_comes_back(self) -> None:
        models = ["model.arch=bert", "model.arch=albert", "model.groups=2 model.embedding_width=8"]
        for number, model in enumerate(models):
            ours, theirs, back = (f"{name}{number}" for name in ["run", "hf", "back"])
            run(self.folder, "train", "--out", ours, *flags(f"task.encoding=tokens {model}"))
            run(self.folder, "export", "--ckpt", ours, "--out", theirs)
            loader = transformers.AutoModelForTokenClassification
            loaded, report = loader.from_pretrained(self.folder / theirs, output_loading_info=True)
            self.assertFalse(any(report.values()), report)
            self.assert_same_answers(theirs, ours, list(loaded.config.id2label.values()), {})
            self.assertEqual(run(self.folder, "import", theirs, "--out", back)["unused_tensors"], [])
            losses = [run(self.folder, "eval", "--ckpt", name, "--on", "1")["loss"] for name in (ours, back)]
            torch.testing.assert_close(losses[0], losses[1], atol=1e-5, rtol=0)
        unframed = self.folder / "hf0" / "tokenizer.json"
        unframed.write_text(json.dumps(json.loads(unframed.read_text()) | {"post_processor": None}))
        self.assert_fails(["import", "hf0", "--out", "new"], "does not give `[CLS]`")
        self.assert_fails(["export", "--ckpt", "run7", "--out", "new"], "compact encoding")

    def test_training_starts_from_an_import_or_a_run(self) -> None:
        self.make("model")
        run(self.folder, "import", "model", "--out", "base")
        short = [flag for flag in flags() if "model." not in flag]
        run(self.folder, "train", "--init", "base", "--out", "first", *short)
        sample = self.chains()[0]
        inputs = {"base": ["--text", " ".join(sample["tokens"][1:-1])]}
        inputs["first"] = ["--step", "0", "--input", sample["chain"]]
        for name, line in inputs.items():
            run(self.folder, "attn", "--ckpt", name, *line, "--save", f"{name}.safetensors")
        torch.testing.assert_close(
            *(load_file(self.folder / f"{name}.safetensors")["layer4"] for name in inputs)
        )

        run(self.folder, "train", "--init", "first", "--init-after", "1", "--out", "second", *short)
        weights = [self.folder / name / "model.safetensors" for name in ["first/step-12", "second/step-0"]]
        self.assertEqual(weights[0].read_bytes(), weights[1].read_bytes())
        self.assert_fails(
            ["train", "--init", "first", "--out", "new", "--set=model.heads=4"], "another shape"
        )
        shutil.rmtree(self.folder / "first")
        run(self.folder, "train", "--out", "second", "--resume")
        run(self.folder, "train", "--out", "first", *flags("task.encoding=tokens"))
        self.assert_fails(["train", "--config", "second/run.toml", "--out", "new"], "init.sha256")
