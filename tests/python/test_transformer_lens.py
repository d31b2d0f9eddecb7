"""Every name that we take from TransformerLens, against TransformerLens itself."""

import warnings
from typing import Any

import lego_interp as li
import torch
from project import ROOT
from tiny_models import Case
from transformer_lens.model_bridge import TransformerBridge

PAIRS = [{"clean": "a b c", "corrupted": "d b c", "correct": " x", "incorrect": " y"}]


def close(found: torch.Tensor, expected: torch.Tensor) -> None:
    # Each hides a key by a very low score of its own.
    torch.testing.assert_close(found.clamp(min=-1e6), expected.clamp(min=-1e6), atol=1e-4, rtol=0)


def scramble(tensor: torch.Tensor, hook: object) -> torch.Tensor:
    """Scales every entry differently, so that a mixed-up axis shows."""
    return tensor * (0.5 + torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)) / 2)


def scramble_in_place(tensor: torch.Tensor, hook: object) -> None:
    tensor.copy_(scramble(tensor, hook))


class Names(Case):
    def assert_every_name_matches(self, kind: str, names_in_a_layer: int, names_outside: int) -> None:
        # TransformerLens warns that a changed norm is computed in another way.
        self.enterContext(warnings.catch_warnings(action="ignore", category=UserWarning))
        tiny = self.make(kind)
        model, theirs = (
            li.load(tiny.folder),
            TransformerBridge.boot_transformers(str(tiny.folder), device="cpu"),
        )
        if kind != "BertForMaskedLM":
            theirs.set_use_attn_result(True)
        ids = tiny.tokenizer(["a b c d e", "f g h i j"], return_tensors="pt").input_ids
        names = [name for name in model.sites if "hook_" in name]
        self.assertEqual(len(names), 3 * names_in_a_layer + names_outside)
        with torch.no_grad():
            plain, expected = theirs.run_with_cache(ids)
            cache = model.run_with_cache(ids, names)[1]
            for name in names:
                with self.subTest(name):
                    close(cache[name], expected[name])
                    # TransformerLens can only read BERT's pattern.
                    if kind != "BertForMaskedLM" or "pattern" not in name:
                        # There, only a change in place reaches the stream as well as the feed-forward block.
                        hook = scramble_in_place if name.endswith("hook_resid_mid") else scramble
                        changed = theirs.run_with_hooks(ids, fwd_hooks=[(name, hook)])
                        self.assertGreater((changed - plain).abs().max(), 1e-3)
                        close(model.run_with_hooks(ids, {name: hook}), changed)
            for name in names:
                with self.subTest(name, stops_early=True):
                    close(model.run_with_cache(ids, name, return_type=None)[1][name], cache[name])
        self.assert_weights_match(model, theirs, kind)

    def assert_weights_match(self, model: li.Model, theirs: Any, kind: str) -> None:
        is_llama = kind == "LlamaForCausalLM"
        names = ["W_E", "W_Q", "W_K", "W_V", "W_O", "W_in", "W_out", "W_U", "b_U"]
        names += ["W_gate"] if is_llama else ["b_Q", "b_K", "b_V", "b_O", "b_in", "b_out"]
        names += ["W_pos"] if kind in ("GPT2LMHeadModel", "BertForMaskedLM") else []
        for name in names:
            with self.subTest(name):
                close(getattr(model, name), getattr(theirs, name).detach())
        close(model.blocks[1].attn.W_O, theirs.blocks[1].attn.W_O.detach())
        close(model.blocks[2].ln2.w, theirs.blocks[2].ln2.weight.detach())
        close(model.ln_final.w, theirs.ln_final.weight.detach())

    def test_gradients_are_those_of_its_backward_hooks(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        model, theirs = (
            li.load(tiny.folder),
            TransformerBridge.boot_transformers(str(tiny.folder), device="cpu"),
        )
        ids = torch.tensor([[3, 4, 5, 6], [9, 8, 7, 6]])
        hooks = [
            "attn.hook_q",
            "attn.hook_k",
            "attn.hook_v",
            "attn.hook_pattern",
            "attn.hook_z",
            "hook_attn_out",
        ]
        hooks += ["mlp.hook_pre", "mlp.hook_pre_linear", "mlp.hook_post", "hook_mlp_out", "hook_resid_post"]
        names, seen = ["hook_embed", *(f"blocks.1.{hook}" for hook in hooks)], {}

        def objective(logits: torch.Tensor) -> torch.Tensor:
            return logits[:, -1, 3] - logits[:, 1, 7]

        def keep(gradient: torch.Tensor, hook: Any) -> None:
            seen[name] = gradient

        # A notebook's `no_grad` must not matter.
        with torch.inference_mode():
            logits, activations, gradients = model.run_with_gradients(ids, objective, names)
        self.assertFalse(logits.requires_grad or any(tensor.requires_grad for tensor in activations.values()))
        for name in names:
            with self.subTest(name), theirs.hooks(bwd_hooks=[(name, keep)]):
                objective(theirs(ids)).sum().backward()
                self.assertGreater(seen[name].abs().max(), 1e-2)
                close(gradients[name], seen[name])

    def test_gpt2(self) -> None:
        self.assert_every_name_matches("GPT2LMHeadModel", 18, 4)

    def test_llama_with_grouped_keys(self) -> None:
        self.assert_every_name_matches("LlamaForCausalLM", 19, 3)

    def test_parallel_blocks(self) -> None:
        self.assert_every_name_matches("GPTNeoXForCausalLM", 17, 3)

    def test_bert(self) -> None:
        self.assert_every_name_matches("BertForMaskedLM", 14, 2)

    def test_a_layers_output_and_the_next_ones_input_are_two_sites(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        model, theirs = (
            li.load(tiny.folder),
            TransformerBridge.boot_transformers(str(tiny.folder), device="cpu"),
        )
        ids, names = torch.tensor([[3, 4, 5]]), ["blocks.1.hook_resid_pre", "blocks.0.hook_resid_post"]
        hooks = [(names[0], scramble), (names[1], lambda x, hook: x + 1)]
        logits, cache = model.run_with_cache(ids, names, hooks)
        with torch.no_grad():
            close(logits, theirs.run_with_hooks(ids, fwd_hooks=hooks))
            close(cache[names[1]], theirs.run_with_cache(ids)[1][names[1]] + 1)
        close(cache[names[0]], scramble(cache[names[1]], None))

    def test_a_name_that_means_another_tensor_there_is_refused(self) -> None:
        bert = li.load(self.make("BertForMaskedLM").folder)
        masked = [PAIRS[0] | {"clean": "a [MASK]", "corrupted": "b [MASK]"}]
        for hook, ours in {
            "attn.hook_attn_scores": "scores",
            "attn.hook_result": "head_results",
            "hook_attn_out": "attention_output",
            "hook_resid_mid": "residual_mid",
        }.items():
            for name in (hook, f"blocks.1.{hook}"):
                self.assertRaisesRegex(li.UsageError, f"our site `{ours}`", bert.run_with_cache, "a", name)
                self.assertRaisesRegex(li.UsageError, f"our site `{ours}`", li.patch, bert, masked, site=name)
        llama = li.load(self.make("LlamaForCausalLM").folder)
        for name in ("hook_k", "blocks.1.attn.hook_k"):
            self.assertRaisesRegex(
                li.UsageError, "our site `keys`", li.patch, llama, PAIRS, site=name, by="head"
            )
        by_span = [li.patch(llama, PAIRS, site=name, by="span")["results"] for name in ("hook_k", "keys")]
        self.assertEqual(*by_span)
        with self.assertRaisesRegex(li.UsageError, "adds the embedding"):
            li.load(str(ROOT / "checkpoints/looped")).run_with_cache("a = spin", "blocks.1.hook_resid_pre")

    def test_a_name_from_0_and_a_number_from_1_are_not_mixed(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        with self.assertRaisesRegex(li.UsageError, 'head="L2H1"'):
            li.patch(model, PAIRS, site="blocks.2.attn.hook_z", head=1)
        with self.assertRaisesRegex(li.UsageError, "L2N5"):
            li.ablate(model, PAIRS, site="blocks.2.mlp.hook_post", neuron=5)
        for keywords in (
            {"site": "blocks.2.attn.hook_z", "head": "L2H1"},
            {"site": "layer3.head_outputs", "head": 2},
        ):
            self.assertEqual(li.patch(model, PAIRS, **keywords)["results"][0]["name"], "L2H1")
