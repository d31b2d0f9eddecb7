"""`circuit` against plain PyTorch, and on every family."""

import contextlib
import json
import subprocess
import warnings
from collections.abc import Callable
from typing import Any

import lego_interp as li
import torch
from hooked import Edits, Hooked, Site
from hooked_circuit import Edge, Rewired
from hooked_pairs import CLEAN, HookedPair
from relevance import relevance_rules
from tiny_models import Case

ALL = "--edges=1000000"
# Whichever one chooses the circuit, the other tests it.
PROMPTS = [("a b c d", "a e c d", "b"), ("f g h i j k", "f g l i m k", "h")]
# Each with the corrupted token that stands for each clean one.
UNEQUAL = {("a b c d e", "a f d e", "b"): [0, 1, 1, 2, 3], ("f g h i", "f l m n h i", "g"): [0, 3, 4, 5]}


class Intervened(Hooked):
    """Some hooks stay on in every run, except at a site that the run holds at other values."""

    def __init__(self, model: Any, hooks: Edits) -> None:
        super().__init__(model)
        self.hooks = hooks

    def run(self, tokens: list[int], edits: Edits | None = None, types: list[int] | None = None) -> Any:
        return super().run(tokens, self.hooks | (edits or {}), types)


def spelled(site: Site) -> str:
    return site[0] if site[0] == "final_norm" else f"layer{site[1]}.{site[0]}"


def is_trunk(edge: Edge) -> bool:
    return all(name in ("embedding", "logits") or name.endswith("MLP") for name in (edge[0], edge[2]))


def named(row: dict[str, Any]) -> Edge:
    return row["from"], row.get("from_span"), row["to"], row.get("to_span")


class Circuits(Case):
    def write(self, prompts: list[Any], ending: str, answers: Any = ([" x"], [" y"])) -> list[dict[str, Any]]:
        rows = [
            {"clean": clean + ending, "corrupted": corrupted + ending, "spans": {"cue": cue}}
            | {"correct": answers[0], "incorrect": answers[1]}
            for clean, corrupted, cue in prompts
        ]
        (self.folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return rows

    def check(
        self,
        kind: str,
        by_span: bool,
        method: str,
        shares: list[float],
        neurons: int = 0,
        is_unequal: bool = False,
        hooks: Edits | None = None,
        **settings: Any,
    ) -> None:
        tiny = self.make(kind, num_hidden_layers=2, **settings)
        model, hooked = li.load(tiny.folder), Intervened(tiny.model, hooks or {})
        rows = self.write([*UNEQUAL] if is_unequal else PROMPTS, " [MASK] z" if hooked.is_encoder else "")
        self.enterContext(warnings.catch_warnings(action="ignore", category=li.ResultWarning))

        def find(edges: int) -> Any:
            return li.circuit(
                model,
                self.folder / "pairs.jsonl",
                edges=edges,
                method=method,
                steps=len(shares),
                by="span" if by_span else None,
                neurons=neurons,
                fwd_hooks={spelled(site): hook for site, hook in hooked.hooks.items()},
            ).data

        def rewired(pair: HookedPair) -> Rewired:
            sources = [*UNEQUAL.values()][pairs.index(pair)] if is_unequal else None
            return Rewired(pair, by_span, whole["neurons"], sources)

        whole = find(1_000_000)
        self.assertEqual(len(whole["neurons"]), neurons)
        self.assertAlmostEqual(whole["faithfulness"], 1, delta=1e-3)
        pairs = [HookedPair(tiny, hooked, row) for row in rows]
        ends = {pair: rewired(pair).untouched() for pair in pairs}
        testing, choosing = sorted(
            pairs, key=lambda pair: abs(ends[pair][0] - whole["untouched"]["clean"]["mean"])
        )

        with relevance_rules(tiny.model) if method == "relp" else contextlib.nullcontext():
            expected = rewired(choosing).scores(shares)
        found = {
            named(row): row["score"] * (ends[choosing][0] - ends[choosing][1]) for row in whole["results"]
        }
        largest = max(map(abs, expected.values()))
        self.assertGreater(sum(abs(score) > 0.01 * largest for score in found.values()), 10)
        self.assertFalse(found.keys() - expected.keys())
        for edge, score in expected.items():
            self.assertAlmostEqual(found.get(edge, 0), score, delta=2e-4 * largest, msg=edge)

        some, reference = find(14), testing.log_probabilities(CLEAN, [0], None)[0]
        kept, row, (clean, corrupted) = {*map(named, some["results"])}, some["sizes"][-1], ends[testing]
        # A further node takes two edges, so the last place may stay empty.
        self.assertIn(len(kept), (13, 14))

        def assert_gives(is_live: Callable[[Edge], bool], share: float, kl: float) -> None:
            logits = rewired(testing).logits(lambda edge, live, _, old: live if is_live(edge) else old)
            difference = float(rewired(testing).difference(logits))
            self.assertAlmostEqual(share * (clean - corrupted), difference - corrupted, delta=1e-4)
            divergence = torch.kl_div(logits.double().log_softmax(-1), reference, log_target=True).sum()
            self.assertAlmostEqual(kl, float(divergence), delta=1e-4)

        share, kl = row["faithfulness"]["mean"], row["kl"]["mean"]
        assert_gives(lambda edge: edge in kept, share, kl)
        assert_gives(
            lambda edge: edge not in kept or is_trunk(edge), row["without"]["mean"], row["without_kl"]["mean"]
        )
        if not is_unequal:
            node = min(some["nodes"], key=lambda node: node["node"])
            assert_gives(
                lambda edge: edge in kept and edge[:2] != (node["node"], node.get("span")),
                share - node["lost"]["mean"],
                kl + node["lost_in_kl"]["mean"] * some["empty_kl"]["mean"],
            )

    def test_a_pre_norm_decoder_matches_pytorch(self) -> None:
        # Heads of width 16 take our own attention kernel.
        self.check("GPT2LMHeadModel", False, "eap-ig", [0.25, 0.75], hidden_size=32)

    def test_grouped_keys_match_pytorch_by_span_on_unequal_pairs(self) -> None:
        self.check("LlamaForCausalLM", True, "eap", [1.0], is_unequal=True)

    def test_parallel_blocks_match_pytorch(self) -> None:
        self.check("GPTNeoXForCausalLM", False, "eap", [1.0], neurons=2)

    def test_a_post_norm_encoder_matches_pytorch_by_span(self) -> None:
        self.check("BertForMaskedLM", True, "eap-ig", [0.25, 0.75])

    def test_norms_within_the_sublayers_windows_and_caps_match_pytorch(self) -> None:
        self.check("Olmo2ForCausalLM", False, "eap", [1.0])
        self.check("Gemma3ForCausalLM", False, "eap-ig", [0.25, 0.75], neurons=2)

    def test_relevance_rules_match_pytorch_with_neurons_as_nodes(self) -> None:
        for kind in ("LlamaForCausalLM", "BertForMaskedLM"):
            self.check(kind, False, "relp", [0.5], neurons=4)

    def test_hooks_inside_nodes_and_on_the_stream_match_pytorch(self) -> None:
        direction = torch.nn.functional.normalize(torch.arange(16.0) - 5, dim=0)
        hooks: Edits = {
            ("queries", 1): lambda queries: 2 * queries,
            ("pattern", 2): lambda pattern: pattern.square(),
            ("head_outputs", 1): lambda outputs: outputs.tanh(),
            ("attention_output", 1): lambda output: output / 2,
            ("neurons", 2): lambda neurons: neurons.clamp(max=1),
            ("residual", 1): lambda stream: stream + (2 - stream @ direction)[..., None] * direction,
            ("final_norm", 2): lambda states: states + direction,
        }
        self.check("GPT2LMHeadModel", False, "eap-ig", [0.25, 0.75], hooks=hooks)
        model, pairs = li.load(self.make("GPT2LMHeadModel").folder), self.folder / "pairs.jsonl"
        for site, neurons in [("head_results", 0), ("neurons", 2)]:
            with self.assertRaisesRegex(li.UsageError, f"cannot keep a hook at layer1.{site}"):
                li.circuit(model, pairs, neurons=neurons, fwd_hooks={site: lambda tensor: tensor})

    def test_a_classifier_that_reads_the_mean_is_reached_from_every_token(self) -> None:
        tiny = self.make("ModernBertForSequenceClassification", classifier_pooling="mean")
        model, hooked, pairs = li.load(tiny.folder), Hooked(tiny.model), self.folder / "pairs.jsonl"
        rows = self.write(PROMPTS, "", (["low"], ["high"]))
        self.enterContext(warnings.catch_warnings(action="ignore", category=li.ResultWarning))
        whole = li.circuit(model, pairs, edges=1_000_000, by="span").data
        self.assertAlmostEqual(whole["faithfulness"], 1, delta=1e-3)

        def difference(text: str, layer: int) -> torch.Tensor:
            """With a layer's stream in the place of the last one."""
            ids = tiny.tokenizer(text).input_ids
            stream = hooked.run(ids)[1]["residual", layer]
            logits = hooked.run(ids, {("residual", 3): lambda _: stream})[0][0]
            return logits[0] - logits[2]

        expected = [float(sum(difference(row["clean"], layer) for row in rows)) / 2 for layer in range(4)]
        found = [row["effect"] for row in li.lens(model, pairs).data["results"]]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        shares = li.lens(model, pairs, by="head").data["results"]
        # Of all the model's biases, only the classifier's is not 0.
        biases = next(row["effect"] for row in shares if row["name"] == "biases")
        self.assertAlmostEqual(
            biases, float(tiny.model.classifier.bias[0] - tiny.model.classifier.bias[2]), 4
        )

    def test_a_group_stays_in_one_half(self) -> None:
        folder, prompts = (
            self.make("GPT2LMHeadModel").folder,
            [(f"a {own} c", "a z c", own) for own in "defghijk"],
        )
        rows = [row | {"kind": index < 3} for index, row in enumerate(self.write(prompts, ""))]
        (self.folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        found = self.report(folder, "circuit", "--pairs=pairs.jsonl", "--edges=9", "--group=kind")
        self.assertEqual({found["choosing_pairs"], found["tested_pairs"]}, {3, 5})
        self.assertIsNone(found["low"])

    def test_in_every_family_all_edges_give_the_clean_run_and_none_the_corrupted_one(self) -> None:
        prompts = [
            *PROMPTS,
            ("n o p q r", "n o p s r", "q"),
            ("t u v", "w u v", "u"),
            ("b c d e f", "b c a e f", "c"),
        ]
        long_answers = ([" x y", " z"], [" y w v"])
        families = [
            *[
                (kind, "", long_answers)
                for kind in ("GPT2LMHeadModel", "GPTNeoXForCausalLM", "LlamaForCausalLM", "Qwen2ForCausalLM")
            ],
            *[(f"{kind}ForMaskedLM", " [MASK]", (["x"], ["y"])) for kind in ("Bert", "Albert", "DistilBert")],
            ("Gemma2ForCausalLM", "", long_answers),
            ("RobertaForMaskedLM", "<mask>", ([" x"], [" y"])),
            ("BertForSequenceClassification", "", (["low"], ["high"])),
        ]
        for kind, ending, answers in families:
            folder, _ = self.make(kind).folder, self.write(prompts, ending, answers)
            for flags in (["--objective=kl"], ["--by=span"]):
                with self.subTest(kind, flags=flags):
                    found = self.report(folder, "circuit", "--pairs=pairs.jsonl", ALL, *flags)
                    row, empty = found["sizes"][-1], found["empty_kl"]["mean"]
                    self.assertAlmostEqual(found["faithfulness"], 1, delta=5e-3)
                    self.assertAlmostEqual(row["without"]["mean"], 0, delta=5e-3)
                    self.assertLess(abs(row["kl"]["mean"]), 1e-6 + 1e-3 * empty)
                    self.assertAlmostEqual(row["without_kl"]["mean"], empty, delta=1e-6 + 1e-3 * empty)
                    if flags == ["--objective=kl"]:
                        self.assertAlmostEqual(empty, found["untouched"]["corrupted"]["mean"], delta=1e-6)

    def test_a_span_of_any_name_stays_text_in_graphviz(self) -> None:
        name, folder = 'a" ]; b -> <c> \\N &amp; \\', self.make("GPT2LMHeadModel").folder
        rows = [row | {"spans": {name: row["spans"]["cue"]}} for row in self.write(PROMPTS, "")]
        (self.folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.report(folder, "circuit", "--pairs=pairs.jsonl", "--edges=9", "--by=span", "--dot=c.dot")
        drawn = json.loads(subprocess.check_output(["dot", "-Tjson", self.folder / "c.dot"]))
        self.assertEqual(len(drawn["edges"]), 9)
        self.assertIn(name, [step.get("text") for node in drawn["objects"] for step in node["_ldraw_"]])
