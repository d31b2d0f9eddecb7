"""Every family and head against `transformers`, which runs each text alone while we run a padded batch."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import lego_interp as li
import peft
import torch
import transformers
from hooked import Hooked
from safetensors.torch import load_file, save_file
from tiny_models import LABELS, Case, Tiny

TEXTS = ["a b c", "d e f g h i j k l m a b", "z"]
TOLERANCE = 1e-4


def repeated(flag: str, values: list[str]) -> list[str]:
    return [f"{flag}={value}" for value in values]


def edit_config(folder: Path, *removed: str, **settings: Any) -> None:
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in removed}
    (folder / "config.json").write_text(json.dumps(kept | settings))


class Parity(Case):
    def texts(self, tiny: Tiny) -> list[str]:
        mask = tiny.tokenizer.mask_token
        is_masked = "MaskedLM" in type(tiny.model).__name__
        return [f"a {mask} c", f"d e {mask} g h i {mask} {mask} l m", f"z {mask}"] if is_masked else TEXTS

    def alone(self, tiny: Tiny, texts: list[str], seconds: list[str]) -> list[tuple[Any, Any]]:
        """Each text's tokens, and the model's output."""
        each = zip(texts, seconds or [None] * len(texts), strict=True)
        inputs = [tiny.tokenizer(*both, return_tensors="pt") for both in each]
        return [(one.input_ids[0], tiny.model(**one, output_attentions=True)) for one in inputs]

    def prediction_error(
        self, tiny: Tiny, *flags: str, texts: list[str] | None = None, seconds: Any = (), **variables: str
    ) -> float:
        """The largest difference in any log-probability."""
        texts, kind, expected = texts or self.texts(tiny), type(tiny.model).__name__, []
        for tokens, output in self.alone(tiny, texts, seconds):
            logits = output.logits[0]
            if "MaskedLM" in kind:
                expected += logits[tokens == tiny.tokenizer.mask_token_id]
            else:
                expected += logits if "TokenClass" in kind else logits.reshape(-1, logits.shape[-1])[-1:]
        line = [*repeated("--text", texts), *repeated("--pair", seconds), "--top=1000", *flags]
        report = self.report(tiny.folder, "predict", *line, **variables)
        self.assertEqual(report["warnings"], [])
        tops = [sorted(row["top"], key=lambda answer: answer["id"]) for row in report["results"]]
        if "Classification" in kind:
            self.assertEqual([answer["token"] for answer in tops[0]], [*LABELS.values()])
        found = torch.tensor([[math.log(answer["probability"]) for answer in top] for top in tops])
        self.assertEqual(found.shape, torch.stack(expected).shape)
        return float((found - torch.stack(expected).log_softmax(-1)).abs().max())

    def capture(self, tiny: Tiny, *flags: str) -> Any:
        self.report(tiny.folder, "attn", *flags, "--save", self.folder / "capture.safetensors")
        return load_file(self.folder / "capture.safetensors")

    def assert_predicts(self, tiny: Tiny, **inputs: Any) -> None:
        self.assertLess(self.prediction_error(tiny, **inputs), TOLERANCE)

    def assert_batch_matches(self, tiny: Tiny, source: Any = None) -> None:
        """Every logit and pattern of a batch that is padded on either side. It needs no second process."""
        model, texts = source or li.load(tiny.folder), self.texts(tiny)
        for side in ("left", "right"):
            tokens = model.tokenize(texts, padding_side=side)
            logits, cache = model.run_with_cache(tokens, "pattern")
            # Without a hook on the patterns, attention may take a faster way.
            for index, (_, output) in enumerate(self.alone(tiny, texts, [])):
                real = tokens.mask[index]
                for found in (logits[index], model(tokens)[index]):
                    found = found[real] if output.logits.dim() == 3 else found
                    torch.testing.assert_close(found, output.logits[0], atol=TOLERANCE, rtol=0)
                self.assertEqual(len(output.attentions), model.layers)
                for layer, pattern in enumerate(output.attentions, 1):
                    found = cache[f"layer{layer}.pattern"][index][:, real][:, :, real]
                    torch.testing.assert_close(found, pattern[0], atol=TOLERANCE, rtol=0)

    def assert_matches(self, tiny: Tiny, texts: list[str] | None = None, seconds: Any = ()) -> None:
        """In log-probability and in attention."""
        texts = texts or self.texts(tiny)
        self.assert_predicts(tiny, texts=texts, seconds=seconds)
        capture = self.capture(tiny, *repeated("--text", texts), *repeated("--pair", seconds))
        for index, (tokens, output) in enumerate(self.alone(tiny, texts, seconds)):
            self.assertGreaterEqual(len(output.attentions), 3)
            for layer, pattern in enumerate(output.attentions, 1):
                found = capture[f"layer{layer}"][index, :, : len(tokens), : len(tokens)]
                torch.testing.assert_close(found, pattern[0], atol=TOLERANCE, rtol=0)


class Decoders(Parity):
    def test_gpt2(self) -> None:
        self.assert_matches(self.make("GPT2LMHeadModel"))

    def test_neox_with_a_parallel_block(self) -> None:
        self.assert_matches(self.make("GPTNeoXForCausalLM", rotary_pct=0.5, rotary_emb_base=30))

    def test_neox_with_a_serial_block_and_all_features_rotated(self) -> None:
        settings = {"use_parallel_residual": False, "rotary_pct": 1.0, "attention_bias": False}
        self.assert_predicts(self.make("GPTNeoXForCausalLM", hidden_act="relu", **settings))

    def test_llama_with_its_own_head_width_biases_and_llama3_scaling(self) -> None:
        # Of the four frequencies one is kept, one is blended and two are stretched.
        rope = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 4.0, "low_freq_factor": 1.0}
        rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 40}
        settings = {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "rope_parameters": rope}
        self.assert_matches(self.make("LlamaForCausalLM", **settings))

    def test_llama_tied_with_one_key_head_and_linear_scaling(self) -> None:
        rope = {"rope_type": "linear", "rope_theta": 50.0, "factor": 3.0}
        settings = {"tie_word_embeddings": True, "num_key_value_heads": 1, "rope_parameters": rope}
        self.assert_predicts(self.make("LlamaForCausalLM", **settings))

    def test_qwen2(self) -> None:
        self.assert_matches(self.make("Qwen2ForCausalLM"))

    def test_yarn(self) -> None:
        # Of the eight frequencies some are kept, some blended and some stretched.
        usual = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
        own = {"beta_fast": 4, "beta_slow": 0.5, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}
        for settings in ({}, own, {"attention_factor": 0.7, "original_max_position_embeddings": 16}):
            with self.subTest(settings):
                self.assert_batch_matches(
                    self.make("LlamaForCausalLM", head_dim=16, rope_parameters=usual | settings)
                )

    def test_scores_under_minus_100_000_do_not_uncover_the_future(self) -> None:
        tiny = self.make("GPTNeoXForCausalLM")
        joined = tiny.model.gpt_neox.layers[0].attention.query_key_value
        # One feature that is not rotated lowers all of a head's scores by exactly 2^18, and the rest are 0.
        joined.weight[:16] = joined.bias[:16] = 0
        joined.bias[7], joined.bias[15] = 1024, -256 * math.sqrt(8)
        tiny.model.save_pretrained(tiny.folder)
        self.assert_matches(tiny)
        scores = Hooked(tiny.model).run([5, 6, 7])[1]["scores", 1][0]
        self.assertLess(scores.max(), -100_000)

    def test_a_start_token_is_added_only_on_request(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        plain, started = (
            self.report(tiny.folder, "predict", "--text=a b", *flags)["results"][0]["tokens"]
            for flags in ([], ["--start-token"])
        )
        self.assertEqual((plain, started), (["a", "Ġb"], ["<|endoftext|>", "a", "Ġb"]))


class Encoders(Parity):
    def test_bert_on_sentence_pairs(self) -> None:
        self.assert_matches(self.make("BertForMaskedLM"), seconds=["x y z w", "q", "r [MASK]"])

    def test_bert_untied(self) -> None:
        self.assert_predicts(self.make("BertForMaskedLM", tie_word_embeddings=False, hidden_act="gelu_new"))

    def test_albert_with_groups_and_inner_layers(self) -> None:
        tiny = self.make("AlbertForMaskedLM", num_hidden_groups=2, inner_group_num=2)
        self.assert_matches(tiny, seconds=["x y z w", "q", "r s"])

    def test_roberta_with_a_padding_token_in_the_text(self) -> None:
        tiny = self.make("RobertaForMaskedLM", hidden_act="relu")
        self.assert_matches(tiny, texts=[*self.texts(tiny), "a<pad> b<pad><pad> <mask> c"])

    def test_xlm_roberta_on_sentence_pairs(self) -> None:
        self.assert_matches(self.make("XLMRobertaForMaskedLM"), seconds=["x y z w", "q", "r s"])

    def test_distilbert(self) -> None:
        self.assert_matches(self.make("DistilBertForMaskedLM"))


class PublishedSettings(Parity):
    """Each `config.json` is written in the older spelling of the models on the hub, at a tiny size."""

    def check(self, kind: str, removed: str, layers: int = 3, **settings: Any) -> None:
        tiny = self.make(kind, num_hidden_layers=layers)
        edit_config(tiny.folder, "rope_parameters", "layer_types", *removed.split(), **settings)
        model = type(tiny.model).from_pretrained(tiny.folder, attn_implementation="eager")
        self.assert_batch_matches(tiny._replace(model=model.requires_grad_(False)))

    def test_mistral_with_and_without_a_window(self) -> None:
        self.check("MistralForCausalLM", "head_dim", rope_theta=1e4, sliding_window=4)
        self.check("MistralForCausalLM", "", rope_theta=1e6, sliding_window=None)

    def test_qwen3_with_yarn_and_windows_in_its_later_layers(self) -> None:
        yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
        window = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
        self.check("Qwen3ForCausalLM", "", rope_theta=1e6, rope_scaling=yarn, **window)

    def test_gemma2(self) -> None:
        self.check("Gemma2ForCausalLM", "tie_word_embeddings", rope_theta=1e4, hidden_act="gelu")

    def test_gemma3_scales_only_its_global_layers(self) -> None:
        scaling = {"rope_type": "linear", "factor": 8.0}
        removed = "sliding_window_pattern _sliding_window_pattern"
        self.check("Gemma3ForCausalLM", removed, layers=7, rope_scaling=scaling)

    def test_olmo2(self) -> None:
        self.check("Olmo2ForCausalLM", "", rope_theta=5e5, rope_scaling=None)

    def test_modernbert(self) -> None:
        bases = {"global_rope_theta": 160_000.0, "local_rope_theta": 10_000.0}
        older = {"position_embedding_type": "absolute", "global_attn_every_n_layers": 3}
        self.check("ModernBertForMaskedLM", "", layers=4, **bases, **older)

    def test_the_text_model_within_a_multimodal_gemma3(self) -> None:
        tiny = self.make("Gemma3ForCausalLM", final_logit_softcapping=3.0)
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.Gemma3Config(
            text_config=tiny.model.config.to_dict(),
            vision_config=vision | {"image_size": 4, "patch_size": 2},
            mm_tokens_per_image=4,
            attn_implementation="eager",
        )
        model = transformers.Gemma3ForConditionalGeneration(config).eval().requires_grad_(False)
        model.model.language_model.load_state_dict(tiny.model.model.state_dict())
        model.save_pretrained(tiny.folder)
        self.assert_batch_matches(tiny._replace(model=model))
        # The names in the first checkpoints on the hub.
        stored = {
            f"language_model.{name}": one
            for name, one in tiny.model.state_dict().items()
            if "lm_head" not in name
        }
        older = self.folder / "older"
        shutil.copytree(tiny.folder, older)
        save_file(stored, older / "model.safetensors")
        self.assert_batch_matches(Tiny(older, model, tiny.tokenizer))

        # `peft` finds `q_proj` in the vision tower too.
        lora = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
        model.name_or_path = str(tiny.folder)
        adapted = peft.get_peft_model(model, lora).requires_grad_(False)
        adapted.save_pretrained(self.folder / "adapter")
        opened = Tiny(self.folder / "adapter", adapted, tiny.tokenizer)
        self.assert_batch_matches(opened)
        self.assert_batch_matches(opened, li.load(adapted, tiny.tokenizer))

    def test_a_model_in_bfloat16_is_copied_although_its_constants_are_rounded(self) -> None:
        tiny = self.make("Gemma3ForCausalLM", hidden_size=24)
        copy = li.load(tiny.model.bfloat16(), tiny.tokenizer)
        tiny.model.save_pretrained(tiny.folder)
        exact = type(tiny.model).from_pretrained(
            tiny.folder, dtype=torch.float32, attn_implementation="eager"
        )
        self.assert_batch_matches(tiny._replace(model=exact.requires_grad_(False)), copy)

    def test_uniform_attention_in_a_window_scores_its_baseline(self) -> None:
        for kind in ("Gemma2ForCausalLM", "ModernBertForMaskedLM"):
            tiny = self.make(kind)
            for name, weight in tiny.model.named_parameters():
                weight *= not name.endswith(("q_proj.weight", "Wqkv.weight"))
            tiny.model.save_pretrained(tiny.folder)
            model = li.load(tiny.folder)
            found = li.attn(model, ["a b c a b d e a b"]).data
            windowed = found["windowed"]
            self.assertEqual(windowed["layers"], [1, 3] if kind.startswith("Gemma") else [2])
            self.assertLess(windowed["uniform"]["entropy"], found["uniform"]["entropy"] - 0.3)
            for row in found["heads"]:
                level = (windowed if row["layer"] in windowed["layers"] else found)["uniform"]
                for score in ("previous_token", "induction", "first_token", "entropy"):
                    self.assertAlmostEqual(row[score], level[score], delta=1e-5)

    def test_diff_refuses_models_whose_settings_differ(self) -> None:
        first = self.make("Gemma2ForCausalLM").folder
        for settings, words in [
            ({"sliding_window": 4}, "sliding window, 3 against 4"),
            ({"rope_theta": 50.0}, "rotary positions"),
            ({"final_logit_softcapping": None}, "a cap of 5 against no cap"),
        ]:
            with self.assertRaisesRegex(li.UsageError, words):
                li.diff(first, self.make("Gemma2ForCausalLM", **settings).folder, texts=["a b c d e"])


class Classifiers(Parity):
    def test_sequence_labels(self) -> None:
        for family in ["GPT2", "GPTNeoX", "Llama", "Bert", "Albert", "Roberta", "DistilBert"]:
            with self.subTest(family):
                # A decoder reads its last token that is no padding.
                tiny = self.make(f"{family}ForSequenceClassification", pad_token_id=int(family == "Roberta"))
                self.assert_predicts(tiny, texts=[*TEXTS, "a b" + tiny.tokenizer.decode([0])])

    def test_modernbert_reads_its_first_token_or_the_mean_of_all(self) -> None:
        biases = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
        for settings in ({"classifier_pooling": "cls"} | biases, {"classifier_pooling": "mean"}):
            self.assert_batch_matches(self.make("ModernBertForSequenceClassification", **settings))

    def test_token_labels(self) -> None:
        for family in ["GPT2", "Llama", "Roberta", "ModernBert"]:
            with self.subTest(family):
                self.assert_predicts(self.make(f"{family}ForTokenClassification"))


class Files(Parity):
    def test_halves_in_shards_with_older_keys(self) -> None:
        neox = {"rotary_pct": 0.75, "rotary_emb_base": 30}
        llama = {"rope_theta": 30.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
        for kind, number_format, older in [
            ("GPTNeoXForCausalLM", torch.float16, neox),
            ("LlamaForCausalLM", torch.bfloat16, llama),
        ]:
            with self.subTest(kind):
                tiny = self.make(kind)
                (tiny.folder / "model.safetensors").unlink()
                tiny.model.to(number_format).save_pretrained(tiny.folder, max_shard_size="4KB")
                self.assertGreater(len([*tiny.folder.glob("*.safetensors")]), 2)
                edit_config(tiny.folder, "rope_parameters", **older)
                model = transformers.AutoModelForCausalLM.from_pretrained(
                    tiny.folder, dtype=torch.float32, attn_implementation="eager"
                )
                self.assertEqual(model.config.rope_parameters["rope_theta"], 30)
                self.assert_predicts(tiny._replace(model=model.requires_grad_(False)))

    def test_gamma_and_beta_behind_an_unaligned_header(self) -> None:
        tiny = self.make("BertForMaskedLM")
        path = tiny.folder / "model.safetensors"
        older = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
            for name, tensor in load_file(path).items()
        }
        save_file(older, path)
        stored = path.read_bytes()
        size = int.from_bytes(stored[:8], "little")
        path.write_bytes((size + 1).to_bytes(8, "little") + stored[8 : 8 + size] + b" " + stored[8 + size :])
        self.assert_predicts(tiny)

    def test_bf16_is_near_and_both_matrix_libraries_are_exact(self) -> None:
        # The feed-forward matrices have 2^18 weights, from which on oneDNN is used. GPT-2 stores them turned.
        for kind, size in [("GPT2LMHeadModel", "n_inner"), ("LlamaForCausalLM", "intermediate_size")]:
            tiny = self.make(kind, spread=0.05, **{size: 1 << 14})
            for choice in "01":
                with self.subTest(kind, onednn=choice):
                    self.assertLess(self.prediction_error(tiny, LEGO_INTERP_ONEDNN=choice), TOLERANCE)
        self.assertTrue(TOLERANCE < self.prediction_error(tiny, "--precision=bf16") < 0.05)


class Refusals(Parity):
    def test_a_setting_that_is_not_implemented_is_named(self) -> None:
        cases: dict[str, list[tuple[str, Any, str]]] = {
            "GPT2LMHeadModel": [
                ("scale_attn_weights", False, ""),
                ("scale_attn_by_inverse_layer_idx", True, ""),
                ("add_cross_attention", True, ""),
                ("activation_function", "quick_gelu", ""),
                ("quantization_config", {"bits": 4}, ""),
                ("model_type", "mamba", "mamba"),
            ],
            "Qwen2ForCausalLM": [
                ("layer_types", ["chunked_attention"] * 3, ""),
                ("rope_parameters", {"rope_type": "dynamic", "factor": 2.0}, "rope_type = dynamic"),
                ("partial_rotary_factor", 0.5, ""),
            ],
            "Gemma3ForCausalLM": [
                ("use_bidirectional_attention", True, ""),
                ("attn_logit_softcapping", 50, ""),
            ],
            "BertForSequenceClassification": [
                ("is_decoder", True, ""),
                ("position_embedding_type", "relative_key", ""),
                ("pruned_heads", {"0": [1]}, ""),
                ("problem_type", "multi_label_classification", ""),
            ],
        }
        for kind, settings in cases.items():
            tiny = self.make(kind)
            for key, value, words in settings:
                with self.subTest(key):
                    tiny.model.config.save_pretrained(tiny.folder)
                    edit_config(tiny.folder, **{key: value})
                    message = self.error(tiny.folder, "predict", "--text=a")
                    self.assertIn(words or key, message)
                    self.assertIn("not supported", message)

    def test_a_model_too_large_is_refused_before_its_weights_are_looked_for(self) -> None:
        config = transformers.LlamaConfig(hidden_size=1 << 17, intermediate_size=1 << 19)
        config.save_pretrained(self.folder)
        self.assertIn("GB of memory", self.error(self.folder, "predict", "--text=a"))

    def test_nan_weights_are_an_error(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        tiny.model.transformer.h[0].mlp.c_fc.weight[0, 0] = torch.nan
        tiny.model.save_pretrained(tiny.folder)
        (self.folder / "pairs.csv").write_text("clean,corrupted,correct,incorrect\na b,c b, d, e\n")
        for line in [["predict", "--text=a b"], ["attn", "--text=a b"], ["ablate", "--pairs=pairs.csv"]]:
            self.assertIn("NaN", self.error(tiny.folder, *line))


class Captures(Parity):
    def test_the_finer_sites_match_hooks(self) -> None:
        everywhere = ["head_results", "neurons", "residual_mid"]
        for kind, sites in [
            ("LlamaForCausalLM", [*everywhere, "final_norm"]),
            ("BertForMaskedLM", everywhere),
        ]:
            tiny = self.make(kind)
            capture = self.capture(tiny, *repeated("--text", TEXTS), f"--sites={','.join(sites)}")
            hooked = Hooked(tiny.model)
            for index, text in enumerate(TEXTS):
                tokens = tiny.tokenizer(text).input_ids
                seen = {site: tensor for site, tensor in hooked.run(tokens)[1].items() if site[0] in sites}
                self.assertEqual({name for name, _ in seen}, {*sites})
                for (name, layer), tensor in seen.items():
                    found = capture[f"layer{layer}.{name}"][index][..., : len(tokens), :]
                    torch.testing.assert_close(found, tensor, atol=TOLERANCE, rtol=0)
