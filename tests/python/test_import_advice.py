"""What `import` warns of or refuses in a checkpoint, and that the remedy it prints works."""

import json
import shutil
import subprocess
from typing import Any

import tokenizers
import torch
import transformers
from program import run
from project import PROGRAM
from safetensors.torch import load_file
from test_hugging_face import ELEMENTS, WORDS, Case, Tensors


class Advice(Case):
    def stderr(self, *line: str) -> str:
        return subprocess.run([PROGRAM, *line], cwd=self.folder, capture_output=True, text=True).stderr

    def follow(self, source: str, folder: str, *words: str) -> None:
        """Runs the Python that a refusal prints."""
        self.assert_fails(["import", source, "--out", "new"], *words)
        lines = self.stderr("import", source, "--out", "new").splitlines()
        script = "\n".join(line.strip() for line in lines if line.startswith("    "))
        exec(script, {"SOURCE": str(self.folder / source), "FOLDER": str(self.folder / folder)})

    def make_older(self, name: str, words: list[str], options: dict[str, Any] | None, **config: Any) -> None:
        self.make(name, vocab_size=60)
        self.edit(name, **config)
        for file in (self.folder / name).glob("tokenizer*"):
            file.unlink()
        (self.folder / name / "vocab.txt").write_text("\n".join(words))
        if options is not None:
            (self.folder / name / "tokenizer_config.json").write_text(json.dumps(options))

    def tokens(self, name: str, text: str) -> Any:
        run(self.folder, "import", name, "--out", f"{name}-run")
        return run(self.folder, "attn", "--ckpt", f"{name}-run", "--text", text)["tokens"][1:-1]

    def test_special_tokens_of_a_plain_vocabulary(self) -> None:
        words = [word.replace("[UNK]", "<unk>") for word in WORDS] + ["[unused1]"]
        self.make_older("own", words, {"unk_token": "<unk>", "additional_special_tokens": ["[unused1]"]})
        self.assertEqual(self.tokens("own", "cat [unused1] zebra"), ["cat", "[unused1]", "<unk>"])
        self.make_older("unnamed", words, None)
        self.assertIn("lacks the unknown token `[UNK]`", self.stderr("import", "unnamed", "--out", "run"))

    def test_a_cased_vocabulary_that_will_be_lowered_gets_a_warning(self) -> None:
        self.make_older("cased", [*WORDS, "Cat"], None)
        self.assertIn('put "do_lower_case": false', self.stderr("import", "cased", "--out", "run"))
        self.make_older("mended", [*WORDS, "Cat"], {"do_lower_case": False})
        self.make_older("uncased", WORDS, None)
        for name in ["mended", "uncased"]:
            self.assertEqual(run(self.folder, "import", name, "--out", f"quiet-{name}")["warnings"], [])
        self.assertEqual(self.tokens("mended", "Cat cat"), ["Cat", "cat"])

    def test_a_separator_inside_a_text_gets_a_warning(self) -> None:
        self.make("model")
        run(self.folder, "import", "model", "--out", "run")
        attn = ["attn", "--ckpt", "run", "--text", "the cat"]
        self.assertNotIn("warning", self.stderr(*attn))
        self.assertIn("warning: Text 2 holds a separator", self.stderr(*attn, "--text", "the [SEP] cat"))

    def test_an_adapter_beside_or_among_the_weights_is_refused(self) -> None:
        self.make("model")
        shutil.copytree(self.folder / "model", self.folder / "beside")
        (self.folder / "beside" / "adapter_config.json").write_text('{"peft_type": "LORA"}')
        self.assert_fails(["import", "beside", "--out", "new"], "holds an adapter", "beside a whole model")
        extras = ["encoder.layer.1.attention.self.query.lora_A.weight", "embeddings.entities.weight"]
        for number, extra in enumerate(extras):

            def add(tensors: Tensors, extra: str = extra) -> Tensors:
                return tensors | {extra: torch.ones(2)}

            shutil.copytree(self.folder / "model", self.folder / str(number))
            self.edit(str(number), add)
            self.assert_fails(
                ["import", str(number), "--out", "new"], extra, "among its layers or embeddings"
            )
        buffer = {"embeddings.position_ids": torch.arange(40)}
        self.edit("model", lambda tensors: tensors | buffer, num_hidden_layers=2)
        self.assertIn("encoder.layer.3.output.dense.bias", self.assert_imports("model")["unused_tensors"])

    def test_placeholders_are_not_taken_for_files_or_for_their_absence(self) -> None:
        self.make("model")
        options = self.folder / "model" / "tokenizer_config.json"
        (self.folder / "model" / "model.safetensors").write_text(
            "version https://git-lfs.github.com/spec/v1\n"
        )
        self.assert_fails(["import", "model", "--out", "new"], "model.safetensors", "git lfs pull")
        options.unlink()
        options.symlink_to("../../blobs/gone")
        self.assert_fails(["import", "model", "--out", "new"], "tokenizer_config.json", "broken link")

    def test_a_pickle_is_converted_with_its_head(self) -> None:
        self.make("pickled", "BertForTokenClassification", id2label=dict(enumerate(ELEMENTS)))
        weights = self.folder / "pickled" / "model.safetensors"
        torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
        weights.unlink()
        self.follow("pickled", "safe", "pickle")
        self.assertTrue(self.assert_imports("safe", "pickled")["is_run"])

    def test_a_japanese_tokenizer_is_refused_and_can_be_replaced(self) -> None:
        self.make_older("japanese", [*WORDS, "東京", "##都"], None, tokenizer_class="BertJapaneseTokenizer")
        shutil.copytree(self.folder / "japanese", self.folder / "copy")
        self.follow("japanese", "copy", "BertJapaneseTokenizer")
        pieces = transformers.AutoTokenizer.from_pretrained(self.folder / "japanese").tokenize("cats 東京 ☃")
        self.assertIn("##s", pieces)
        self.assertEqual(self.tokens("copy", " ".join(pieces)), pieces)

    def test_another_class_is_refused_and_can_be_saved_plainly(self) -> None:
        self.make("other", vocab_size=60)
        options = self.folder / "other" / "tokenizer_config.json"
        options.write_text(json.dumps({"tokenizer_class": "MPNetTokenizer"}))
        shutil.copytree(self.folder / "other", self.folder / "copy")
        self.follow("other", "copy", "MPNetTokenizer")
        self.assert_imports("copy", "other")

    def test_a_single_text_must_be_of_the_first_token_type(self) -> None:
        self.make("model")
        plain = transformers.AutoTokenizer.from_pretrained(self.folder / "model").backend_tokenizer
        plain.post_processor = tokenizers.processors.TemplateProcessing("$A:1", "$A:1 $B:0")
        names = ["input_ids", "token_type_ids"]
        saved = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, model_input_names=names)
        saved.save_pretrained(self.folder / "model")
        self.assert_fails(["import", "model", "--out", "new"], "token type other than 0")

    def test_a_tokenizer_that_transformers_would_misread_is_refused(self) -> None:
        self.make("model")
        file = self.folder / "model" / "tokenizer.json"
        tokenizer = json.loads(file.read_text())
        tokenizer["model"] = {"type": "WordLevel", "vocab": tokenizer["model"]["vocab"], "unk_token": "[UNK]"}
        file.write_text(json.dumps(tokenizer))
        self.assert_fails(["import", "model", "--out", "new"], "WordLevel", "PreTrainedTokenizerFast")
        file.with_name("tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
        self.assertEqual(self.tokens("model", "cat cats"), ["cat", "[UNK]"])
