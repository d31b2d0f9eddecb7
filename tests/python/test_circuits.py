"""`circuit` against plain PyTorch, and on every family."""

import contextlib
import json
import subprocess
from typing import Any

import torch
from hooked import Hooked
from hooked_circuit import Edge, Rewired
from hooked_pairs import CLEAN, CORRUPTED, HookedPair
from relevance import relevance_rules
from tiny_models import Case

ALL = "--edges=1000000"
# Whichever one chooses the circuit, the other tests it.
PROMPTS = [("a b c d", "a e c d", "b"), ("f g h i j k", "f g l i m k", "h")]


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

    def check(self, kind: str, by_span: bool, method: str, shares: list[float]) -> None:
        tiny = self.make(kind, num_hidden_layers=2)
        hooked = Hooked(tiny.model)
        rows = self.write(PROMPTS, " [MASK] z" if hooked.family == "bert" else "")
        flags = [
            "--pairs=pairs.jsonl",
            f"--method={method}",
            f"--steps={len(shares)}",
            *["--by=span"] * by_span,
        ]
        whole = self.report(tiny.folder, "circuit", ALL, *flags)
        pairs = [HookedPair(tiny, hooked, row) for row in rows]
        ends = {
            pair: [float(pair.score(side, "logit-difference")) for side in (CLEAN, CORRUPTED)]
            for pair in pairs
        }
        testing, choosing = sorted(
            pairs, key=lambda pair: abs(ends[pair][0] - whole["untouched"]["clean"]["mean"])
        )

        with relevance_rules(tiny.model) if method == "relp" else contextlib.nullcontext():
            expected = Rewired(choosing, by_span).scores(shares)
        found = {
            named(row): row["score"] * (ends[choosing][0] - ends[choosing][1]) for row in whole["results"]
        }
        largest = max(map(abs, expected.values()))
        self.assertGreater(sum(abs(score) > 0.01 * largest for score in found.values()), 10)
        self.assertFalse(found.keys() - expected.keys())
        for edge, score in expected.items():
            self.assertAlmostEqual(found.get(edge, 0), score, delta=2e-4 * largest, msg=edge)

        some = self.report(tiny.folder, "circuit", "--edges=14", *flags)
        kept, rewired, (clean, corrupted) = (
            {*map(named, some["results"])},
            Rewired(testing, by_span),
            ends[testing],
        )
        self.assertEqual(len(kept), 14)
        reference = testing.log_probabilities(CLEAN, [0], None)[0]
        for is_kept, share, divergence in [(True, "faithfulness", "kl"), (False, "without", "without_kl")]:
            logits = rewired.logits(
                lambda edge, live, _, old, side=is_kept: live if (edge in kept) == side else old
            )
            row = some["sizes"][-1]
            self.assertAlmostEqual(
                row[share]["mean"] * (clean - corrupted),
                float(rewired.difference(logits)) - corrupted,
                delta=1e-4,
            )
            kl = torch.kl_div(logits.double().log_softmax(-1), reference, log_target=True).sum()
            self.assertAlmostEqual(row[divergence]["mean"], float(kl), delta=1e-4)

    def test_a_pre_norm_decoder_matches_pytorch(self) -> None:
        self.check("GPT2LMHeadModel", False, "eap-ig", [0.25, 0.75])

    def test_grouped_keys_match_pytorch_by_span(self) -> None:
        self.check("LlamaForCausalLM", True, "eap", [1.0])

    def test_parallel_blocks_match_pytorch(self) -> None:
        self.check("GPTNeoXForCausalLM", False, "eap", [1.0])

    def test_a_post_norm_encoder_matches_pytorch_by_span(self) -> None:
        self.check("BertForMaskedLM", True, "eap-ig", [0.25, 0.75])

    def test_relevance_rules_match_pytorch(self) -> None:
        for kind in ("LlamaForCausalLM", "BertForMaskedLM"):
            self.check(kind, False, "relp", [0.5])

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
