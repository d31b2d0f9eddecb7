"""The package's tokens, caches and hooks, against `transformers` with PyTorch hooks."""

import threading
import warnings
from pathlib import Path

import lego_interp as li
import peft
import torch
import transformers
from hooked import Hooked
from program import run
from safetensors.torch import load_file
from tiny_models import Case

TEXTS = ["a b c d e", "f g"]
SITES = [
    "queries",
    "keys",
    "values",
    "pattern",
    "head_outputs",
    "attention_output",
    "neurons",
    "feed_forward_output",
    "residual",
]


def close(found: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


class Hooks(Case):
    def test_every_site_is_read_and_changed_as_in_transformers(self) -> None:
        for kind in ["GPT2LMHeadModel", "GPTNeoXForCausalLM", "LlamaForCausalLM", "BertForMaskedLM"]:
            tiny = self.make(kind)
            model, reference = li.load(tiny.folder), Hooked(tiny.model)
            ids = tiny.tokenizer(TEXTS[0], return_tensors="pt").input_ids
            for site in SITES:
                # The reference sees queries and keys after their rotation, and we before it.
                is_rotated = site in ("queries", "keys") and kind[:4] in ("GPTN", "Llam")
                with self.subTest(kind=kind, site=site):
                    reference.edits = {}
                    plain = tiny.model(ids).logits
                    name = f"layer2.{site}"
                    logits, cache = model.run_with_cache(TEXTS[0], name)
                    close(logits, plain)
                    if not is_rotated:
                        close(cache[name][0], reference.seen[site, 2])
                    reference.edits = {(site, 2): lambda x: x * 0.5}
                    halved = tiny.model(ids).logits
                    self.assertGreater((halved - plain).abs().max(), 1e-3)
                    close(model.run_with_hooks(TEXTS[0], {name: lambda x: x * 0.5}), halved)

    def test_padded_batches_and_every_head_give_the_logits_of_transformers(self) -> None:
        kinds = [
            "GPT2LMHeadModel",
            "RobertaForMaskedLM",
            "BertForSequenceClassification",
            "DistilBertForTokenClassification",
        ]
        for kind in kinds:
            tiny = self.make(kind)
            model = li.load(tiny.model, tiny.tokenizer)
            for side in ("left", "right"):
                tokens = model.tokenize(TEXTS, padding_side=side)
                for text, real, logits in zip(TEXTS, tokens.mask, model(tokens), strict=True):
                    alone = tiny.tokenizer(text, return_tensors="pt").input_ids
                    close(logits if "Sequence" in kind else logits[real], tiny.model(alone).logits[0])
                    close(model(alone), tiny.model(alone).logits)
        tiny = self.make("BertForSequenceClassification")
        model, encoded = (
            li.load(tiny.folder),
            tiny.tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt"),
        )
        for inputs in (encoded, model.tokenize(TEXTS, TEXTS[::-1])):
            close(model(inputs), tiny.model(**encoded).logits)
        self.assertEqual(model.class_names(torch.tensor([2, 0])), ["high", "low"])
        logits, cache = li.load(self.make("BertModel").folder).run_with_cache(TEXTS[0], "residual")
        self.assertEqual(
            (logits.numel(), list(cache)), (0, [f"layer{layer}.residual" for layer in (1, 2, 3)])
        )

    def test_the_habits_of_transformer_lens_work(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        plain, cache = model.run_with_cache(TEXTS[0])
        self.assertTrue(cache["blocks.0.hook_resid_pre"].equal(cache["embedding"]))
        self.assertTrue(cache["blocks.2.hook_resid_pre"].equal(cache["layer2.residual"]))
        self.assertEqual(len(model.run_with_cache(TEXTS[0], lambda name: name.endswith("hook_z"))[1]), 3)

        def silence(z: torch.Tensor, hook: li.HookPoint) -> None:
            z[:, :, 1] *= hook.layer() != 2

        expected = model.run_with_hooks(
            TEXTS[0], {"layer3.head_outputs": lambda z: z * torch.tensor([1, 0]).view(2, 1, 1)}
        )
        self.assertFalse(expected.equal(plain))
        close(model.run_with_hooks(TEXTS[0], fwd_hooks=[("hook_z", silence)]), expected)
        self.assertTrue(model.run_with_hooks(TEXTS[0], {"residual": lambda x: None}).equal(plain))

    def test_by_default_a_decoder_ends_together_and_an_encoder_starts_together(self) -> None:
        for kind, position in [("GPT2LMHeadModel", -1), ("LlamaForCausalLM", -1), ("BertForMaskedLM", 0)]:
            model = li.load(self.make(kind).folder)
            alone = torch.cat([model(text)[:, position] for text in TEXTS])
            for inputs in (TEXTS, model.tokenize(TEXTS)):
                close(model(inputs)[:, position], alone)

    def test_positions_and_token_types_are_used_as_in_transformers(self) -> None:
        ids = torch.tensor([[5, 6, 7, 8], [9, 8, 7, 6]])
        positions = {"position_ids": torch.tensor([[3, 4, 9, 20]]), "attention_mask": torch.ones_like(ids)}
        types = {"token_type_ids": torch.tensor([[0, 0, 1, 1], [0, 1, 1, 1]])}
        for kind, extras in {
            "GPT2LMHeadModel": [positions, types, {"token_type_ids": 0 * ids}],
            "LlamaForCausalLM": [positions],
            "RobertaForMaskedLM": [positions],
            "BertForMaskedLM": [positions, types],
        }.items():
            tiny = self.make(kind)
            model = li.load(tiny.folder)
            for extra in extras:
                expected = tiny.model(ids, **extra).logits
                self.assertGreater((expected - model(ids)).abs().max(), 0.01)
                close(model({"input_ids": ids, "labels": ids, **extra}), expected)
        model = li.load(self.make("LlamaForCausalLM").folder)
        for words, extra in {
            "no token types": types,
            "no position 64": {"position_ids": [61, 62, 63, 64]},
            "packed into one row": {"position_ids": [0, 1, 0, 1]},
            "has input_ids, inputs_embeds": {"inputs_embeds": torch.zeros(2, 4, 16)},
        }.items():
            self.assertRaisesRegex(li.UsageError, words, model, {"input_ids": ids, **extra})

    def test_gradients_reach_what_a_hook_brings_in(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        with torch.inference_mode():
            model = li.load(tiny.folder)
        reference, ids = Hooked(tiny.model), tiny.tokenizer(TEXTS[0], return_tensors="pt").input_ids
        steer = torch.zeros(16, requires_grad=True)
        reference.edits = {("residual", 1): lambda x: x + steer}
        both = [model.run_with_hooks(ids, {"layer1.residual": lambda x: x + steer}), tiny.model(ids).logits]
        close(*(torch.autograd.grad(logits[0, -1, model.token_id(" c")], steer)[0] for logits in both))

    def test_an_error_in_a_hook_is_that_exception_and_the_model_goes_on(self) -> None:
        model, mine = li.load(self.make("GPT2LMHeadModel").folder), ZeroDivisionError("mine")
        plain = model(TEXTS[0])

        def fail(_: torch.Tensor) -> None:
            raise mine

        with self.assertRaises(ZeroDivisionError) as raised:
            model.run_with_hooks(TEXTS[0], {"layer2.pattern": fail})
        self.assertIs(raised.exception, mine)
        for words, attempt in {
            "returned shape": lambda: model.run_with_hooks("a", {"layer1.residual": lambda x: x[0]}),
            "returned float": lambda: model.run_with_hooks("a", {"layer1.residual": lambda x: 0.0}),
            "did you mean `blocks.1.attn.hook_pattern`": lambda: model.run_with_cache(
                "a", "blocks.1.attn.hook_patern"
            ),
            "blocks.0 to blocks.2": lambda: model.run_with_cache("a", "blocks.3.attn.hook_z"),
            "layer1 to layer3": lambda: model.run_with_cache("a", "layer0.pattern"),
            "no token 999": lambda: model(torch.tensor([1, 999])),
            "one side": lambda: model(
                {"input_ids": [[1, 2, 3], [1, 2, 3]], "attention_mask": [[1, 0, 1], [1, 1, 1]]}
            ),
            "no string": lambda: model(["a", float("nan")]),
            "2 tokens": lambda: model.token_id("a b"),
            "needs its tokenizer": lambda: li.load(torch.nn.Linear(1, 1)),
        }.items():
            with self.assertRaisesRegex(li.UsageError, words):
                attempt()
        self.assertRaises(KeyError, lambda: model.run_with_cache("a", "pattern")[1]["layer1.values"])
        self.assertTrue(model(TEXTS[0]).equal(plain))

    def test_threads_share_a_model_and_a_hook_may_call_it(self) -> None:
        model, found = li.load(self.make("GPT2LMHeadModel").folder), []
        swap = {"layer1.residual": lambda _: model.run_with_cache("b a", "residual")[1]["layer1.residual"]}
        threads = [
            threading.Thread(target=lambda: found.append(model.run_with_hooks("a b", swap))) for _ in range(4)
        ]
        for method in (threading.Thread.start, threading.Thread.join):
            list(map(method, threads))
        close(torch.cat(found), model(["b a"] * 4))

    def test_a_model_in_memory_is_copied_with_its_adapter_and_a_hook_on_it_is_noticed(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        ids, lora = (
            torch.tensor([[3, 4, 5]]),
            peft.LoraConfig(target_modules=["c_attn"], init_lora_weights=False, fan_in_fan_out=True),
        )
        before, model = tiny.model(ids).logits, li.load(tiny.model.train(), tiny.tokenizer)
        self.assertTrue(tiny.model.transformer.drop.training)
        handle = tiny.model.eval().transformer.ln_f.register_forward_hook(lambda *given: given[2] * 2)
        with self.assertRaisesRegex(li.UsageError, "Hooks and patched modules"):
            li.load(tiny.model, tiny.tokenizer)
        handle.remove()
        adapted = peft.get_peft_model(tiny.model, lora).eval()
        with warnings.catch_warnings(action="error", category=li.ResultWarning):
            close(li.load(adapted, tiny.tokenizer)(ids), adapted(ids).logits.detach())
        close(model(ids), before)
        self.assertGreater((adapted(ids).logits - before).abs().max(), 0.01)

    def test_a_run_gives_its_captures_and_its_spans_give_its_signature(self) -> None:
        model = li.load("run7", after=1)
        chains = model.chains(20, on=1)
        logits, cache = model.run_with_cache(chains, "layer4.pattern")
        report = run(
            self.folder,
            "attn",
            "--ckpt=run7",
            "--after=1",
            "--inputs=20",
            "--layer=4",
            "--save=c.safetensors",
        )
        close(cache["layer4.pattern"], load_file(self.folder / "c.safetensors")["layer4"])
        spans, pattern = chains.spans, cache["blocks.3.attn.hook_pattern"][:, 0]
        masses = [pattern[spans[f"clause {at}"]][spans[f"clause {at - 1}"]] for at in range(2, 7)]
        self.assertAlmostEqual(float(torch.cat(masses).mean()), report["previous_clause_mass"], 5)
        self.assertTrue(logits.argmax(-1)[:, :4].equal(chains.labels[:, :4]))
        close(model(chains.texts), logits)
        self.assertEqual(model.classes[int(model("a = spin")[0, 0].argmax())], "spin")
        blind = model.run_with_hooks(chains, {"attention_output": torch.zeros_like})
        self.assertLess((blind.argmax(-1) == chains.labels)[:, 3].float().mean(), 0.8)

    def test_a_thousand_caches_do_not_grow_memory(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        sizes = []
        for calls in (100, 1000):
            for _ in range(calls):
                model.run_with_cache("a " * 30, ["pattern", "residual"])
            sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096)
        # A cache that was never freed would add 29 MB.
        self.assertLess(sizes[1] - sizes[0], 4e6)


class Callback(Case):
    def test_it_records_what_diff_finds_in_the_checkpoints_and_leaves_training_alone(self) -> None:
        def trained(*callbacks: li.AttentionCallback) -> torch.Tensor:
            tiny = self.make("GPT2LMHeadModel")
            rows = [{"input_ids": [3, 4, 5, 6], "labels": [3, 4, 5, 6]}] * 8
            settings = transformers.TrainingArguments(
                self.folder / "out",
                max_steps=4,
                save_steps=2,
                learning_rate=0.05,
                report_to=[],
                disable_tqdm=True,
                use_cpu=True,
            )
            model = tiny.model.requires_grad_(True)
            transformers.Trainer(
                model,
                settings,
                transformers.default_data_collator,
                rows,
                processing_class=tiny.tokenizer,
                callbacks=list(callbacks),
            ).train()
            self.start = tiny.folder
            return model.transformer.wte.weight

        callback = li.AttentionCallback(TEXTS, every=2)
        self.assertRaises(li.UsageError, callback.result)
        self.assertTrue(trained().equal(trained(callback)))
        found = callback.result().to_pandas("heads")
        expected = li.diff(self.start, self.folder / "out", texts=TEXTS).to_pandas("heads")
        self.assertEqual(list(found.checkpoint.unique()), ["step 0", "step 2", "step 4"])
        self.assertTrue(found.drop(columns="checkpoint").equals(expected.drop(columns="checkpoint")))
        self.assertGreater(found.previous_token.nunique(), 12)
        last = self.folder / "out" / "checkpoint-4"
        self.assertEqual(
            callback.diff(quick=True)["results"],
            li.diff(self.start, last, texts=TEXTS, quick=True)["results"],
        )
        self.assertIn("<iframe", callback._repr_html_() or "")
