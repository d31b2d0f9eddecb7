"""Large caches, weights, gradients, pickles, and a user's hooks beside a sweep."""

import contextlib
import copy
import io
import pickle
import random
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import lego_interp as li
import pandas
import peft
import torch
from hooked import Hooked
from lego_interp._progress import showing_progress
from tiny_models import LETTERS, Case
from torch.utils.flop_counter import FlopCounterMode

# Of three lengths, so that a batch has padding.
PAIRS = [
    {"clean": clean, "corrupted": corrupted, "correct": " x", "incorrect": " y"}
    for clean, corrupted in [
        ("a b c d", "a b e d"),
        ("f g h i j k", "f g h l j k"),
        ("m n o p q", "m n r p q"),
        ("s t u v", "s t w v"),
        ("c a b e f", "c a z e f"),
        ("k j i h g f", "k j i d g f"),
    ]
]
UNEQUAL = [
    {
        "clean": f"a {own} k l",
        "corrupted": f"a {other} k l",
        "spans": {"subject": own},
        "correct": " x",
        "incorrect": " y",
    }
    for own, other in [("b c", "d"), ("e", "f g h"), ("i j m", "n o")]
]
STEERING = torch.randn(16, generator=torch.Generator().manual_seed(1))


def close(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def some_texts(count: int) -> list[str]:
    draw = random.Random(0)
    return [" ".join(draw.choices(LETTERS, k=draw.randint(1, 9))) for _ in range(count)]


def peak_growth(work: Callable[[], object]) -> int:
    """By how many bytes the process's memory rises during some work."""

    def status(name: str) -> int:
        return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


class Quiet(Case):
    def setUp(self) -> None:
        super().setUp()
        # A random model fails its task.
        self.enterContext(warnings.catch_warnings(action="ignore"))


class Caches(Quiet):
    def test_batches_give_what_each_text_gives_alone(self) -> None:
        texts = some_texts(7)
        for kind in ("LlamaForCausalLM", "BertForSequenceClassification"):
            model = li.load(self.make(kind).folder)
            tokens, hooks = model.tokenize(texts), {"blocks.1.hook_resid_pre": lambda x: 2 * x}
            logits, cache = model.run_with_cache(tokens, model.sites, hooks, batch_size=3)
            for row, (text, real) in enumerate(zip(texts, tokens.mask, strict=True)):
                own_logits, own = model.run_with_cache(text, model.sites, hooks)
                close(logits[row] if "Sequence" in kind else logits[row, real], own_logits[0])
                for name in model.sites:
                    found = cache[name][row]
                    if name.endswith(("pattern", "scores")):
                        found = found[:, real][:, :, real]
                    else:
                        found = found[:, real] if found.dim() == 3 and "hook_" not in name else found[real]
                    close(found, own[name][0])
            close(cache["layer1.pattern"].sum(-1).transpose(1, 2)[tokens.mask].min(), torch.tensor(1.0))
        run = li.load("run7", after=1)
        whole, parts = (run.run_with_cache(run.chains(9), "pattern", batch_size=size) for size in (9, 2))
        close((parts[0], dict(parts[1])), (whole[0], dict(whole[1])))

    def test_hooks_see_all_inputs_at_once_and_nothing_runs_past_the_last_site(self) -> None:
        tiny = self.make("GPT2LMHeadModel", vocab_size=2000)
        model, texts, rows = li.load(tiny.folder), some_texts(200), []
        logits = model.run_with_hooks(texts, {"embedding": lambda x: rows.append(len(x))})
        self.assertEqual(rows, [200])
        close(logits[:, -1], model(texts)[:, -1])
        with FlopCounterMode(display=False) as counter:
            logits, _ = model.run_with_cache("a b", "layer1.queries", return_type=None)
        # One product, of two tokens with the matrix of queries.
        self.assertEqual((logits.numel(), counter.get_total_flops()), (0, 2 * 2 * 16 * 16))

    def test_a_cache_of_6400_texts_takes_its_own_memory_and_logits_are_made_once(self) -> None:
        model, texts = li.load(self.make("GPT2LMHeadModel", vocab_size=4000).folder), some_texts(6400)
        model(texts[:100])
        # The cache is 3.7 MB, and the logits would be 920 MB.
        self.assertLess(
            peak_growth(lambda: model.run_with_cache(texts, "layer2.residual", return_type=None)), 25e6
        )
        logits = 640 * 9 * 4000 * 4
        self.assertLess(
            peak_growth(lambda: model.run_with_cache(texts[:640], "layer2.residual")), 1.4 * logits
        )

    def test_logits_that_no_machine_holds_are_refused_with_the_remedy(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel", vocab_size=400_000, hidden_size=4).folder)
        ids = torch.ones(1, 64, dtype=torch.long).expand(20_000, -1)
        with self.assertRaisesRegex(li.UsageError, "logits take 2048.0 GB.*return_type=None"):
            model.run_with_cache(ids, "layer1.residual", batch_size=1)

    def test_a_missing_site_says_how_to_ask_for_it(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        cache = model.run_with_cache("a b", ["pattern", "hook_embed"])[1]
        for name, words in {
            "blocks.1.mlp.hook_post": r"run_with_cache\(inputs, \[.?'blocks.1.mlp.hook_post",
            "hook_pattern": "such as .?'blocks.0.attn.hook_pattern",
            "blocks.7.attn.hook_z": "model.sites",
        }.items():
            self.assertRaisesRegex(KeyError, words, cache.__getitem__, name)
            self.assertNotIn(name, cache)
        self.assertEqual(li.HookPoint("blocks.2.ln1.hook_scale").layer(), 2)
        llama = li.load(self.make("LlamaForCausalLM").folder)
        for words, attempt in {
            "no position embedding": lambda: llama.run_with_cache("a", "hook_pos_embed"),
            "no gate": lambda: model.run_with_cache("a", "blocks.0.mlp.hook_pre_linear"),
            "choose the site neurons": lambda: li.patch(model, PAIRS, site="blocks.0.mlp.hook_pre"),
            "choose the site embedding": lambda: li.patch("run7", site="hook_embed"),
            "choose the site residual": lambda: li.ablate(model, PAIRS, site="ln1.hook_scale"),
            "at least 1": lambda: model.run_with_cache("a", batch_size=0),
            "a dict from sites": lambda: model.run_with_hooks("a", torch.zeros_like),  # type: ignore[arg-type]
        }.items():
            self.assertRaisesRegex(li.UsageError, words, attempt)


class Weights(Quiet):
    def test_the_state_dict_alone_gives_the_logits(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        weights, ids = model.state_dict(), torch.tensor([3, 9, 4, 30])

        def norm(x: torch.Tensor, name: str) -> torch.Tensor:
            return torch.layer_norm(x, [16], weights[f"{name}.w"], weights[f"{name}.b"], 0.05)

        x = weights["embed.W_E"][ids] + weights["pos_embed.W_pos"][:4]
        for layer in range(3):
            own = {name.split(".")[-1]: weights[name] for name in weights if f"blocks.{layer}." in name}
            q, k, v = (norm(x, f"blocks.{layer}.ln1") @ own[f"W_{n}"] + own[f"b_{n}"][:, None] for n in "QKV")
            z = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + (z @ own["W_O"]).sum(0) + own["b_O"]
            inputs = norm(x, f"blocks.{layer}.ln2") @ own["W_in"] + own["b_in"]
            x = x + torch.nn.functional.gelu(inputs, approximate="tanh") @ own["W_out"] + own["b_out"]
        close(norm(x, "ln_final") @ weights["unembed.W_U"] + weights["unembed.b_U"], model(ids)[0])

    def test_nothing_that_is_handed_out_can_change_the_model(self) -> None:
        for model, inputs in [
            (li.load(self.make("GPT2LMHeadModel").folder), "a b"),
            (li.load("run7"), "a = spin"),
        ]:
            before = model(inputs)
            cache = model.run_with_cache(inputs, model.sites)[1]
            single = [model.W_E, model.W_U, model.W_Q, model.blocks[0].mlp.W_in, model.blocks[0].ln1.w]
            for tensor in [*single, *model.state_dict().values(), *cache.values()]:
                tensor.zero_()
            self.assertTrue(model(inputs).equal(before))
            self.assertEqual(len(model.W_O), model.layers)
            for owner in (model, model.blocks[0].attn):
                self.assertRaisesRegex(AttributeError, "read-only", setattr, owner, "W_O", None)
            self.assertRaisesRegex(AttributeError, "has no W_gate", getattr, model, "W_gate")
            self.assertRaisesRegex(AttributeError, "it has W_in, W_out", getattr, model.blocks[0].mlp, "W_Q")

    def test_gradients_are_pytorchs_for_each_text_of_a_padded_batch(self) -> None:
        tiny, texts = self.make("GPTNeoXForCausalLM"), ["a b c d", "e f"]
        model, reference = li.load(tiny.folder), Hooked(tiny.model)
        sites = ["residual", "neurons", "head_outputs", "values"]
        names, halve = [f"layer2.{site}" for site in sites], {"layer3.neurons": lambda x: x / 2}
        _, cache, gradients = model.run_with_gradients(texts, lambda logits: logits[:, -1, 5], names, halve)
        for row, text in enumerate(texts):
            ids = tiny.tokenizer(text).input_ids
            edits = {("residual", 1): lambda x: x.detach().requires_grad_(), ("neurons", 3): lambda x: x / 2}
            logits, seen = reference.run(ids, edits)  # type: ignore[arg-type]
            expected = torch.autograd.grad(logits[-1, 5], [seen[site, 2] for site in sites])
            for site, name, gradient in zip(sites, names, expected, strict=True):
                close(gradients[name][row, ..., -len(ids) :, :], gradient)
                close(cache[name][row, ..., -len(ids) :, :], seen[site, 2].detach())
        # A later token cannot move an earlier one's logits.
        early = model.run_with_gradients(texts[0], lambda logits: logits[0, 1, 5], "layer1.residual")[2]
        self.assertEqual(early["layer1.residual"][0].any(-1).tolist(), [True, True, False, False])
        for words, objective in {
            "returned shape": lambda x: x[:, -1],
            "no gradient": lambda x: x.argmax(),
        }.items():
            self.assertRaisesRegex(li.UsageError, words, model.run_with_gradients, texts, objective)


class Pickles(Quiet):
    def copies(self, value: Any) -> list[Any]:
        torch.save(value, self.folder / "saved.pt")
        return [pickle.loads(pickle.dumps(value)), torch.load(self.folder / "saved.pt"), copy.deepcopy(value)]

    def test_a_cache_keeps_both_of_its_names(self) -> None:
        cache = li.load(self.make("LlamaForCausalLM").folder).run_with_cache(["a b c", "d"])[1]
        for twin in self.copies(cache):
            close(dict(twin), dict(cache))
            self.assertTrue(twin["blocks.1.attn.hook_k"].equal(cache["blocks.1.attn.hook_k"]))

    def test_a_result_keeps_its_text_rows_and_files_and_still_spares_its_input(self) -> None:
        model, file = li.load(self.make("GPT2LMHeadModel").folder), self.folder / "pairs.csv"
        pandas.DataFrame(PAIRS).to_csv(file, index=False)
        patched = li.patch(model, file, by="head", layer=1)
        for result, endings in [
            (patched, ["svg", "csv", "json"]),
            (li.circuit(model, PAIRS, edges=4), ["json", "dot"]),
            (li.view(model, "a b"), ["html"]),
            (li.predict(model, "a b"), ["csv"]),
        ]:
            for twin in self.copies(result):
                self.assertEqual((str(twin), twin.data), (str(result), result.data))
                for ending in endings:
                    paths = [self.folder / f"{name}-{id(result)}.{ending}" for name in ("first", "second")]
                    result.save(paths[0])
                    twin.save(paths[1])
                    self.assertEqual(*(path.read_bytes() for path in paths))
        twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(patched))))
        self.assertEqual(twin._repr_svg_(), patched._repr_svg_())
        self.assertRaisesRegex(
            li.UsageError, "as it was drawn", twin.save, self.folder / "a.svg", title=False
        )
        self.assertRaisesRegex(li.UsageError, "input", twin.save, file)


class SweepHooks(Quiet):
    def assert_same_rows(self, found: li.Result, expected: li.Result) -> None:
        tables = [result.to_pandas().drop(columns="rank", errors="ignore") for result in (found, expected)]
        keys = [
            key
            for key in ("direction", "name", "position", "span", "receiver", "from", "to")
            if key in tables[0]
        ]
        tables = [table.sort_values(keys, ignore_index=True) for table in tables]
        pandas.testing.assert_frame_equal(tables[0], tables[1], atol=1e-4, rtol=1e-3)

    def test_hooks_give_the_results_of_a_model_that_has_their_change_in_its_weights(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        model, layers = li.load(tiny.folder), tiny.model.transformer.h
        hooks = {
            "blocks.0.hook_resid_post": lambda x: x + STEERING,
            "blocks.1.attn.hook_q": lambda q: q * 3,
            "blocks.1.attn.hook_v": lambda v: v / 2,
            "blocks.2.mlp.hook_pre": lambda x: -x,
        }
        layers[0].mlp.c_proj.bias += STEERING
        for tensor in layers[1].attn.c_attn.parameters():
            tensor[..., :16] *= 3
            tensor[..., 32:] /= 2
        for tensor in layers[2].mlp.c_fc.parameters():
            tensor.neg_()
        edited = li.load(tiny.model, tiny.tokenizer)
        jobs: list[tuple[Callable[..., li.Result], dict[str, Any]]] = [
            (li.patch, {"site": "residual", "by": "position"}),
            (li.patch, {"site": "values", "by": "head", "method": "both"}),
            (li.patch, {"site": "keys", "layer": [2, 3]}),
            (li.patch, {"path_to": "queries", "by": "head"}),
            (li.patch, {"path_to": "logits", "by": "head"}),
            (li.patch, {"site": "residual", "noise": "subject", "draws": 2}),
            (li.patch, {"by": "span", "pairs": UNEQUAL}),
            (li.ablate, {"by": "head"}),
            (li.ablate, {"site": "residual", "by": "position", "with_": "zero"}),
            (li.circuit, {"edges": 20}),
        ]
        for job, options in jobs:
            pairs = options.pop("pairs", UNEQUAL if "noise" in options else PAIRS)
            with self.subTest(job.__name__, **options):
                result = job(model, pairs, fwd_hooks=hooks, **options)
                self.assert_same_rows(result, job(edited, pairs, **options))
                self.assertRaises(AssertionError, self.assert_same_rows, result, job(model, pairs, **options))
                for shown in (str(result), result._repr_svg_(), str(result.data)):
                    self.assertIn("with hooks at", shown or "")

    def test_a_hook_that_counts_positions_sees_each_prompt_as_pytorch_does(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        model, reference = li.load(tiny.folder), Hooked(tiny.model)

        def stream(x: torch.Tensor) -> torch.Tensor:
            x = x.clone()
            x[..., -1, :] += x[..., 1, :].tanh() * STEERING
            return x

        def no_first_key(pattern: torch.Tensor) -> torch.Tensor:
            return pattern * (torch.arange(pattern.shape[-1]) > 0)

        changes, edits = {}, {("residual", 2): stream, ("pattern", 3): no_first_key}
        right, wrong = model.token_id(" x"), model.token_id(" y")
        for head in range(4):
            each = []
            for pair in PAIRS:
                ids = tiny.tokenizer(pair["clean"]).input_ids
                silence = {("head_outputs", 2): lambda z, at=head: z * (torch.arange(4) != at).view(4, 1, 1)}
                change = reference.run(ids, edits | silence)[0] - reference.run(ids, edits)[0]  # type: ignore[arg-type]
                each.append(float(change[-1, right] - change[-1, wrong]))
            changes[f"L1H{head}"] = sum(each) / len(each)
        hooks = {"layer2.residual": stream, "layer3.pattern": no_first_key}
        rows = li.ablate(model, PAIRS, by="head", layer=2, with_="zero", fwd_hooks=hooks)["results"]
        close({row["name"]: row["effect"] for row in rows}, changes)

    def test_a_hook_is_told_its_prompts_and_where_they_end(self) -> None:
        model, seen = li.load(self.make("GPT2LMHeadModel").folder), set()

        def note(x: torch.Tensor, hook: li.SweepPoint) -> None:
            self.assertEqual(x.shape[:2], hook.ids.shape)
            for ids, readout in zip(hook.ids, hook.readout, strict=True):
                seen.add("".join(model.class_names(ids[: readout[0] + 1])))

        pairs = [pair | {"correct": " x z"} for pair in PAIRS]
        with self.assertWarnsRegex(li.ResultWarning, "hook.readout"):
            result = li.patch(model, pairs, by="position", fwd_hooks={"residual": note})
        self.assertEqual(seen, {pair[side] for pair in PAIRS for side in ("clean", "corrupted")})
        self.assert_same_rows(result, li.patch(model, pairs, by="position"))

    def test_a_hook_that_a_sweep_would_misread_is_refused(self) -> None:
        model, mine = li.load(self.make("GPT2LMHeadModel").folder), ZeroDivisionError("mine")

        def first_row(x: torch.Tensor) -> None:
            x[0] = 0

        def fail(_: torch.Tensor) -> None:
            raise mine

        for hook in (lambda x: x - x.mean(0), lambda x: x + torch.randn_like(x), first_row):
            with self.assertRaisesRegex(li.UsageError, "must not mix rows"):
                li.patch(model, PAIRS, by="head", fwd_hooks={"layer1.residual": hook})
        with self.assertRaises(ZeroDivisionError) as raised:
            li.circuit(model, PAIRS, fwd_hooks={"layer1.neurons": fail})
        self.assertIs(raised.exception, mine)

    def test_a_head_that_a_hook_has_silenced_has_no_effect(self) -> None:
        def silence(z: torch.Tensor) -> None:
            z[:, :, 1] = 0

        model, hooks = li.load(self.make("GPT2LMHeadModel").folder), {"blocks.1.attn.hook_z": silence}
        rows = li.patch(model, PAIRS, by="head", method="both", fwd_hooks=hooks)["results"]
        self.assertEqual({row["name"] for row in rows if row["effect"] == row["attribution"] == 0}, {"L1H1"})

    def test_a_lego_run_takes_hooks_too(self) -> None:
        model = li.load("run7", after=1)
        for job, options in [(li.patch, {}), (li.ablate, {"by": "head"}), (li.circuit, {"edges": 5})]:
            same = job(model, inputs=16, fwd_hooks={"neurons": lambda x: x}, **options)  # type: ignore[operator]
            self.assertIn("run7 with hooks at", str(same))
            self.assert_same_rows(same, job(model, inputs=16, **options))  # type: ignore[operator]
        blind, chains = {"attention_output": torch.zeros_like}, model.chains(32)
        right = model.run_with_hooks(chains, blind).argmax(-1) == chains.labels
        rows = li.ablate(model, inputs=32, fwd_hooks=blind).to_pandas().query("position == 4")
        self.assertEqual(set(rows.accuracy), {float(right[:, 3].float().mean())})


class Messages(Quiet):
    def test_a_neuron_is_taken_by_its_printed_name_and_implies_its_site(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        for job in (li.patch, li.ablate, li.lens):
            every = job(model, PAIRS, by="neuron", neuron=[6, 8, 9]).to_pandas()
            self.assertEqual(len(set(every.name)), 9)
            self.assertTrue(job(model, PAIRS, neuron=[6, 8, 9]).to_pandas().equals(every))
            names = ["L0N5", "L2N7", "L2N8"]
            found = job(model, PAIRS, neuron=names).to_pandas()
            close(sorted(found.effect), sorted(every[every.name.isin(names)].effect))
        estimated = li.patch(model, PAIRS, neuron=names, method="attribution").to_pandas()
        close(sorted(estimated.effect), sorted(li.patch(model, PAIRS, neuron=names).to_pandas().effect))
        self.assertEqual(
            li.ablate(model, PAIRS, site="blocks.2.mlp.hook_post", neuron="L2N5")["results"][0]["name"],
            "L2N5",
        )
        self.assertRaisesRegex(li.UsageError, "L0N0 to L2N23", li.patch, model, PAIRS, neuron="L1N24")
        self.assertRaisesRegex(
            li.UsageError, "not among the chosen", li.patch, model, PAIRS, neuron="L1N2", layer=1
        )

    def test_a_base_that_peft_has_changed_is_copied_as_it_computes(self) -> None:
        tiny, ids = self.make("GPT2LMHeadModel"), torch.tensor([[3, 4, 5]])
        before = tiny.model(ids).logits
        peft.get_peft_model(tiny.model, peft.LoraConfig(target_modules=["c_attn"], init_lora_weights=False))
        self.assertGreater((tiny.model(ids).logits - before).abs().max(), 0.01)
        close(li.load(tiny.model, tiny.tokenizer)(ids), tiny.model(ids).logits.detach())

    def test_prompts_from_python_have_no_lines(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        before = li.load(tiny.folder)
        tiny.model.transformer.h[1].mlp.c_proj.weight *= 3
        after = li.load(tiny.model, tiny.tokenizer)
        for inputs in ({"pairs": PAIRS}, {"texts": some_texts(9)}):
            report = li.diff(before, after, quick=True, **inputs)  # type: ignore[arg-type]
            self.assertNotRegex(f"{report} {report.data}", r"\bline \d")

    def test_a_plot_of_a_table_gives_its_reason_for_a_missing_value(self) -> None:
        seeds = {"seed": [1, 2], "undefined_because": "it never learned"}
        for columns in ({"metric": "transfer", "value": None}, {"transfer": None}):
            self.assertRaisesRegex(
                li.Error, "it never learned", li.plot, pandas.DataFrame(seeds | columns), "transfer"
            )

    def test_a_log_gets_no_bar(self) -> None:
        log = mock.Mock()
        log.line.side_effect = [None, "50% done", None]
        with (
            contextlib.redirect_stderr(io.StringIO()) as errors,
            mock.patch("lego_interp._native.ProgressLog", return_value=log),
            mock.patch.dict("sys.modules") as modules,
        ):
            modules.pop("ipykernel", None)
            with showing_progress("patch", True) as progress:
                for share in (0.1, 0.5, 0.9):
                    progress(share, "")
        self.assertEqual(errors.getvalue(), "patch: 50% done\n")
