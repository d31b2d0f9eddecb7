"""A model that is loaded or saved is the model that was given, as `transformers` and `peft` compute it."""

import copy
import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import lego_interp as li
import peft
import tokenizers
import torch
import transformers
from program import run
from safetensors.torch import load_file, save_file
from test_families import edit_config
from tiny_models import Case, Tiny

IDS = torch.tensor([[5, 9, 7, 12, 6, 20, 11]])
TEXTS = ["a b c d e", "f g h", "i j k l m n o", "p q"]


def shaken(model: Any, spread: float = 0.3) -> Any:
    other = copy.deepcopy(model)
    for parameter in other.parameters():
        parameter.data.add_(spread * torch.randn_like(parameter))
    return other


def reloaded(model: Any, folder: Path) -> Any:
    return type(model).from_pretrained(folder, attn_implementation="eager").requires_grad_(False)


def with_adapter(base: Any, spread: float = 0.3, kind: Any = peft.LoraConfig, **settings: Any) -> Any:
    """A model with an adapter whose every trainable weight has moved."""
    adapted = peft.get_peft_model(base, kind(**settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.add_(spread * torch.randn_like(parameter))
    return adapted.eval().requires_grad_(False)


class Copies(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="peft")
        warnings.filterwarnings("ignore", "The loss is not clearly above 0|A recovery of")

    def assert_computes(self, ours: Any, theirs: Any, tolerance: float = 2e-4) -> None:
        found = ours(IDS) if isinstance(ours, li.Model) else ours(input_ids=IDS).logits
        torch.testing.assert_close(found, theirs(input_ids=IDS).logits, atol=tolerance, rtol=0)

    def saved(self, model: Any, name: str, **options: Any) -> Path:
        model.save_pretrained(self.folder / name, **options)
        return self.folder / name


class ChangedFiles(Copies):
    def test_weights_copied_over_an_open_model_change_nothing(self) -> None:
        tiny = self.make("BertForMaskedLM")
        run(self.folder, "import", str(tiny.folder), "--out", "imported")
        other = self.saved(shaken(tiny.model), "other")
        tiny.tokenizer.save_pretrained(other)
        run(self.folder, "import", "other", "--out", "other-import")
        for folder, source, file in [
            (tiny.folder, other, "model.safetensors"),
            (self.folder / "imported", self.folder / "other-import", "text/model.safetensors"),
        ]:
            model = li.load(folder)
            shutil.copyfile(source / file, folder / file)
            self.assert_computes(model, tiny.model)

    def test_an_emptied_file_does_not_crash_its_model(self) -> None:
        script = "import sys, lego_interp as li; model = li.load(sys.argv[1]); before = model('a b')\n"
        script += "open(sys.argv[1] + '/model.safetensors', 'w'); assert model('a b').equal(before)"
        done = subprocess.run([sys.executable, "-c", script, self.make("GPT2LMHeadModel").folder])
        self.assertEqual(done.returncode, 0)

    def test_what_is_saved_is_what_was_measured(self) -> None:
        for kind, dtype in [("GPTNeoXForCausalLM", torch.float16), ("BertForPreTraining", torch.float32)]:
            with self.subTest(kind):
                tiny = self.make(kind)
                before, after = tiny.model.to(dtype), shaken(tiny.model).to(dtype)
                tiny.tokenizer.chat_template = {"default": "plain", "tool_use": "with tools"}
                folders = [self.saved(before, f"{kind}-1"), self.saved(after, f"{kind}-2")]
                for folder in folders:
                    tiny.tokenizer.save_pretrained(folder)
                models = [li.load(folder) for folder in folders]
                for file in [file for folder in folders for file in folder.rglob("*.*")]:
                    file.write_text("something else")
                li.diff(*models, texts=TEXTS, restore="L1MLP", save=self.folder / kind)
                earlier, saved = before.state_dict(), reloaded(after, self.folder / kind).state_dict()
                for name, tensor in after.state_dict().items():
                    is_restored = ".1." in name and not any(
                        part in name for part in (".attention.", "input_layernorm")
                    )
                    torch.testing.assert_close(
                        saved[name], earlier[name] if is_restored else tensor, atol=0, rtol=0
                    )
                templates = transformers.AutoTokenizer.from_pretrained(self.folder / kind).chat_template
                self.assertEqual(templates, tiny.tokenizer.chat_template)

    def test_every_chat_template_is_saved_by_the_command(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        tiny.tokenizer.chat_template = {"default": "plain", "rag": "with sources"}
        tiny.tokenizer.save_pretrained(tiny.folder)
        (self.folder / "old.txt").write_text("\n".join(TEXTS))
        models = map(str, [tiny.folder, self.saved(shaken(tiny.model), "after")])
        run(self.folder, "diff", *models, "--text-file=old.txt", "--restore=L0MLP", "--save=mended")
        saved = transformers.AutoTokenizer.from_pretrained(self.folder / "mended")
        self.assertEqual(saved.chat_template, tiny.tokenizer.chat_template)

    def test_weights_that_bf16_rounded_are_saved_whole_or_not_at_all(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        after = shaken(tiny.model)
        tiny.tokenizer.save_pretrained(self.saved(after, "after"))
        models = [li.load(folder, precision="bf16") for folder in (tiny.folder, self.folder / "after")]
        li.diff(*models, texts=TEXTS, restore="L1MLP", save=self.folder / "whole")
        name = "model.layers.0.mlp.up_proj.weight"
        self.assertTrue(
            load_file(self.folder / "whole/model.safetensors")[name].equal(after.state_dict()[name])
        )
        shutil.copyfile(tiny.folder / "model.safetensors", self.folder / "after/model.safetensors")
        with self.assertRaisesRegex(li.Error, "after/model.safetensors: was written over"):
            li.diff(*models, texts=TEXTS, restore="L1MLP", save=self.folder / "none")
        self.assertFalse((self.folder / "none").exists())

    def test_an_adapter_is_applied_to_the_first_model_as_it_was_loaded(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        adapted = with_adapter(reloaded(tiny.model, tiny.folder), target_modules=["q_proj", "up_proj"])
        adapter, first = self.saved(adapted, "adapter"), li.load(tiny.folder)
        # The same adapter in memory is no base for it.
        li.diff(
            li.load(adapted, tiny.tokenizer), adapter, texts=TEXTS, restore="head", save=self.folder / "once"
        )
        self.assert_computes(reloaded(tiny.model, self.folder / "once"), adapted)
        shaken(tiny.model).save_pretrained(tiny.folder)
        li.diff(first, adapter, texts=TEXTS, restore="head", save=self.folder / "mended")
        self.assert_computes(reloaded(tiny.model, self.folder / "mended"), adapted)


class InMemory(Copies):
    def test_a_light_adapter_on_a_bf16_base_is_not_rounded_away(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        adapted = with_adapter(tiny.model.to(torch.bfloat16), 0.0005, target_modules="all-linear")
        exact = copy.deepcopy(adapted).float()
        exact.base_model.model.model.rotary_emb = type(tiny.model.model.rotary_emb)(tiny.model.config)
        with exact.disable_adapter():
            self.assertGreater((li.load(adapted, tiny.tokenizer)(IDS) - exact(IDS).logits).abs().max(), 1e-3)
        self.assert_computes(li.load(adapted, tiny.tokenizer), exact, 2e-5)

    def test_adapters_of_any_kind_and_state(self) -> None:
        tiny = self.make("LlamaForCausalLM", tie_word_embeddings=True)
        cases: list[dict[str, Any]] = [
            {"target_modules": ["q_proj", "lm_head"], "use_dora": True},
            {"target_modules": ["q_proj", "v_proj"], "alpha_pattern": {"v_proj": 30}},
            {"target_modules": ["q_proj"], "trainable_token_indices": [5, 9]},
            {
                "kind": peft.IA3Config,
                "target_modules": ["k_proj", "down_proj"],
                "feedforward_modules": ["down_proj"],
            },
        ]
        for settings in cases:
            with self.subTest(**settings):
                adapted = with_adapter(copy.deepcopy(tiny.model), **settings)
                self.assert_computes(li.load(adapted, tiny.tokenizer), adapted)
                self.assert_computes(li.load(adapted.get_base_model(), tiny.tokenizer), adapted)
                with adapted.disable_adapter():
                    self.assert_computes(li.load(adapted, tiny.tokenizer), tiny.model)
        adapted.merge_adapter()
        self.assert_computes(li.load(adapted, tiny.tokenizer), adapted)
        prompted = with_adapter(
            tiny.model, kind=peft.PromptTuningConfig, task_type="CAUSAL_LM", num_virtual_tokens=2
        )
        with self.assertRaisesRegex(li.UsageError, "learns a prompt"):
            li.load(prompted, tiny.tokenizer)

    def test_a_hook_is_refused_in_any_format_and_with_any_head(self) -> None:
        for kind in [
            "LlamaForCausalLM",
            "GPT2Model",
            "BertForQuestionAnswering",
            "BertForSequenceClassification",
        ]:
            for dtype in [torch.float32, torch.bfloat16, torch.float16, torch.float64]:
                with self.subTest(kind, dtype=dtype):
                    _, model, tokenizer = self.make(kind)
                    li.load(model.to(dtype).train(), tokenizer)
                    li.load(model, tokenizer, precision="bf16")
                    model.get_input_embeddings().register_forward_hook(lambda *given: given[2] * 1.01)
                    with self.assertRaisesRegex(li.UsageError, "Hooks and patched modules"):
                        li.load(model, tokenizer)
                    model.get_input_embeddings().register_forward_hook(lambda *given: -given[2])
                    with self.assertRaisesRegex(li.UsageError, "Hooks and patched modules"):
                        li.load(model, tokenizer, precision="bf16")

    def test_the_model_and_the_generator_are_left_alone(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        model = type(tiny.model)(
            transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=60)
        ).bfloat16()
        model.transformer.drop.eval()
        model.generation_config.temperature = 0.5
        model.transformer.ln_f.register_forward_hook(lambda *given: given[2] + 0 * torch.rand(1))

        def state() -> Any:
            weights = [(weight.data_ptr(), weight.dtype, weight.tolist()) for weight in model.parameters()]
            modes = [module.training for module in model.modules()]
            return weights, modes, model.config.to_dict(), torch.get_rng_state().tolist()

        before = state()
        li.load(model, tiny.tokenizer)
        self.assertEqual(state(), before)

    def test_a_subclass_keeps_its_head_and_a_diverged_model_opens(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        tiny.model.__class__ = type("Mine", (type(tiny.model),), {"__module__": __name__})
        self.assert_computes(li.load(tiny.model, tiny.tokenizer), tiny.model)
        tiny.model.transformer.ln_f.weight[0] = torch.nan
        self.assertTrue(li.load(tiny.model, tiny.tokenizer)(IDS).isnan().all())

    def test_a_tokenizer_that_would_be_saved_differently_is_refused(self) -> None:
        _, model, tokenizer = self.make("GPT2LMHeadModel")
        tokenizer.backend_tokenizer.normalizer = tokenizers.normalizers.Lowercase()
        with self.assertRaisesRegex(li.UsageError, "PreTrainedTokenizerFast"):
            li.load(model, tokenizer)
        plain = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer)
        self.assertEqual(li.load(model, plain).tokenize("A B").ids.tolist(), [tokenizer("a b").input_ids])


class Adapters(Copies):
    def assert_opens(self, tiny: Tiny, adapted: Any, **options: Any) -> Path:
        """From memory, from its folder, and from what `diff` saves of that."""
        folder = self.saved(adapted, f"adapter{len([*self.folder.iterdir()])}", **options)
        self.assert_computes(li.load(folder), adapted)
        self.assert_computes(li.load(adapted, tiny.tokenizer), adapted)
        li.diff(folder, folder, texts=TEXTS, restore="L0MLP", save=folder / "whole")
        self.assert_computes(reloaded(adapted.get_base_model(), folder / "whole"), adapted)
        return folder

    def test_tied_embeddings_and_heads(self) -> None:
        for kind, table, head in [
            ("GPT2LMHeadModel", "wte", "lm_head"),
            ("LlamaForCausalLM", "embed_tokens", "lm_head"),
            ("GPTNeoXForCausalLM", "embed_in", "lm_head"),
            ("BertForMaskedLM", "word_embeddings", "decoder"),
        ]:
            tiny = self.make(kind, tie_word_embeddings=True)
            inner = {"wte": "c_fc", "embed_tokens": "up_proj"}.get(table, "dense")
            cases: list[dict[str, Any]] = [
                {"target_modules": [table]},
                {"target_modules": [head]},
                {"target_modules": [table, head]},
                {"target_modules": [table], "ensure_weight_tying": True},
                {"target_modules": [inner], "modules_to_save": [table]},
                {"target_modules": [inner], "modules_to_save": [head]},
                {"target_modules": [inner], "modules_to_save": [table], "ensure_weight_tying": True},
                {"target_modules": [inner], "modules_to_save": [head], "ensure_weight_tying": True},
            ]
            for number, settings in enumerate(cases):
                with self.subTest(kind, **settings):
                    adapted = with_adapter(reloaded(tiny.model, tiny.folder), **settings)
                    self.assert_opens(
                        tiny,
                        adapted,
                        save_embedding_layers=(number + len(kind)) % 2 == 0,
                    )

    def test_trained_biases(self) -> None:
        for kind, modules in [
            ("BertForMaskedLM", ["query", "decoder"]),
            ("RobertaForMaskedLM", ["query"]),
            ("AlbertForMaskedLM", ["query"]),
            ("DistilBertForMaskedLM", ["q_lin"]),
            ("Qwen2ForCausalLM", ["q_proj"]),
        ]:
            tiny = self.make(kind)
            for bias in ["all", "lora_only"]:
                with self.subTest(kind, bias=bias):
                    base = reloaded(tiny.model, tiny.folder)
                    self.assert_opens(tiny, with_adapter(base, target_modules=modules, bias=bias))

    def test_a_grown_vocabulary_on_a_base_without_a_prefix(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        file = tiny.folder / "model.safetensors"
        save_file(
            {name.removeprefix("transformer."): own.clone() for name, own in load_file(file).items()}, file
        )
        base = reloaded(tiny.model, tiny.folder)
        base.resize_token_embeddings(base.config.vocab_size + 3, mean_resizing=False)
        self.assert_opens(tiny, with_adapter(base, target_modules=["c_attn", "lm_head"]))

    def test_a_classifier_on_a_language_model(self) -> None:
        for kind, task, head, module in [
            ("GPT2LMHeadModel", "SEQ_CLS", "GPT2ForSequenceClassification", "c_attn"),
            ("BertForPreTraining", "SEQ_CLS", "BertForSequenceClassification", "query"),
            ("DistilBertForMaskedLM", "SEQ_CLS", "DistilBertForSequenceClassification", "q_lin"),
            ("RobertaForMaskedLM", "SEQ_CLS", "RobertaForSequenceClassification", "query"),
            ("BertForMaskedLM", "TOKEN_CLS", "BertForTokenClassification", "query"),
        ]:
            with self.subTest(head):
                tiny = self.make(kind)
                base = getattr(transformers, head).from_pretrained(tiny.folder, num_labels=4)
                adapted = with_adapter(base, target_modules=[module], task_type=task, bias="all")
                self.assert_computes(li.load(self.saved(adapted, head)), adapted)

    def test_predict_and_import_take_an_adapter(self) -> None:
        tiny = self.make("BertForMaskedLM")
        adapted = with_adapter(reloaded(tiny.model, tiny.folder), target_modules=["query", "decoder"])
        self.saved(adapted, "checkpoints/adapter")
        top = self.report(Path("adapter"), "predict", "--text=a [MASK]")["results"][0]["top"][0]
        expected = adapted(**tiny.tokenizer("a [MASK]", return_tensors="pt")).logits[0, 2].softmax(-1)
        self.assertAlmostEqual(top["probability"], float(expected.max()), delta=1e-4)
        run(self.folder, "import", "checkpoints/adapter", "--out", "imported")
        self.assert_computes(li.load(self.folder / "imported"), adapted)

    def test_the_base_revision_that_it_names(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        older, cached = shaken(tiny.model), self.folder / "cache/models--me--base"
        (cached / "refs").mkdir(parents=True)
        for revision, commit, model in [("main", "a" * 40, tiny.model), ("v1", "b" * 40, older)]:
            (cached / "refs" / revision).write_text(commit)
            tiny.tokenizer.save_pretrained(self.saved(model, f"{cached}/snapshots/{commit}"))
        adapted = with_adapter(older, target_modules=["c_attn"], revision="v1")
        file = self.saved(adapted, "adapter") / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": "me/base"}))
        with mock.patch.dict(os.environ, HF_HUB_CACHE=str(cached.parent), HF_HUB_OFFLINE="1"):
            self.assert_computes(li.load(file.parent), adapted)
            li.diff("hf:me/base", file.parent, texts=TEXTS, restore="L0MLP", save=self.folder / "mended")
        saved = load_file(self.folder / "mended/model.safetensors")
        self.assertTrue(saved["transformer.wte.weight"].equal(older.transformer.wte.weight))

    def test_what_is_unknown_or_missing_is_refused(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        folder = self.saved(
            with_adapter(reloaded(tiny.model, tiny.folder), target_modules=["c_attn"]), "adapter"
        )
        file, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
        config, tensors = json.loads(file.read_text()), load_file(weights)
        for settings, kept, words in [
            ({"kasa_config": {"beta": 1}}, "lora", "kasa_config"),
            ({"base_model_name_or_path": "/moved"}, "lora", "correct base_model_name_or_path"),
            ({}, "lora_B", "lora_A"),
            ({}, "nothing", "no tensor"),
        ]:
            with self.subTest(words):
                file.write_text(json.dumps(config | settings))
                save_file({name: tensor.clone() for name, tensor in tensors.items() if kept in name}, weights)
                with self.assertRaisesRegex(li.Error, words):
                    li.load(folder)


class Configs(Copies):
    def test_other_spellings_and_overrides(self) -> None:
        llama3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 4.0}
        llama3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
        cases: list[tuple[str, list[str], dict[str, Any]]] = [
            ("GPT2LMHeadModel", ["n_head"], {"num_attention_heads": 4}),
            ("GPT2LMHeadModel", [], {"num_attention_heads": 4, "num_hidden_layers": 2}),
            (
                "GPT2LMHeadModel",
                ["n_embd", "n_positions"],
                {"hidden_size": 16, "max_position_embeddings": 64},
            ),
            (
                "DistilBertForMaskedLM",
                ["dim"],
                {"hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2},
            ),
            ("GPTNeoXForCausalLM", [], {"head_dim": 16}),
            ("GPTNeoXForCausalLM", ["rope_parameters"], {"rope_theta": 30.0, "rotary_pct": 0.5}),
            ("LlamaForCausalLM", [], {"rope_parameters": llama3}),
            (
                "LlamaForCausalLM",
                [],
                {
                    "rope_parameters": llama3 | {"original_max_position_embeddings": 60},
                    "original_max_position_embeddings": 8,
                },
            ),
        ]
        for kind, removed, settings in cases:
            with self.subTest(kind, **settings):
                tiny = self.make(kind)
                edit_config(tiny.folder, *removed, **settings)
                self.assert_computes(li.load(tiny.folder), reloaded(tiny.model, tiny.folder))

    def test_a_count_of_labels_overrides_their_names(self) -> None:
        tiny = self.make("BertForSequenceClassification")
        edit_config(tiny.folder, id2label={"0": "no", "1": "yes"}, num_labels=3)
        expected = reloaded(tiny.model, tiny.folder).config.id2label
        self.assertEqual(li.load(tiny.folder).class_names([0, 1, 2]), [*expected.values()])

    def test_overrides_that_are_not_implemented_are_refused(self) -> None:
        for kind, key, value in [
            ("LlamaForCausalLM", "per_layer_config", {"1": {"rms_norm_eps": 1.0}}),
            ("LlamaForCausalLM", "configuration_files", ["config.4.0.0.json"]),
            ("Qwen2ForCausalLM", "rope_parameters", {"full_attention": {"rope_theta": 30.0}}),
            ("BertForMaskedLM", "is_causal", True),
        ]:
            with self.subTest(key):
                folder = self.make(kind).folder
                edit_config(folder, **{key: value})
                self.assertIn(key, self.error(folder, "predict", "--text=a"))
        with self.assertRaisesRegex(AssertionError, "is_causal"):
            run(self.folder, "import", str(folder), "--out", "imported")

    def test_tied_weights_under_either_name_or_both(self) -> None:
        for kind in ["GPT2LMHeadModel", "GPTNeoXForCausalLM", "Qwen2ForCausalLM", "BertForMaskedLM"]:
            tiny = self.make(kind, tie_word_embeddings=True)
            tensors = {name: tensor.clone() for name, tensor in tiny.model.state_dict().items()}
            table = next(
                name
                for name, own in tiny.model.named_parameters()
                if own is tiny.model.get_input_embeddings().weight
            )
            for case, stored in [
                ("head alone", {name: tensor for name, tensor in tensors.items() if name != table}),
                ("unequal", tensors | {table: tensors[table].flip(0)}),
                ("equal", tensors),
            ]:
                with self.subTest(kind, case=case):
                    save_file(stored, tiny.folder / "model.safetensors")
                    self.assert_computes(li.load(tiny.folder), reloaded(tiny.model, tiny.folder))
