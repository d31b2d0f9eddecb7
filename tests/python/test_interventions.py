"""`patch`, `ablate` and `lens` on pairs, against plain PyTorch hooks that run one pair at a time."""

import json
import os
import random
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import scipy.stats
import torch
from hooked import Hooked
from hooked_pairs import CLEAN, CORRUPTED, HookedPair
from tiny_models import LETTERS, WIDE, Case
from torch import Tensor

TOLERANCE = 1e-4
Row = dict[str, Any]
HEAD_SITES = ["queries", "keys", "values", "scores", "pattern", "head_outputs", "head_results"]
# Of three lengths, and differing from the first, a middle and a late token on.
PROMPTS = [("a b c d", "e b c d", "a"), ("f g h i j k", "f g l i m k", "h"), ("n o p q r", "n o p s r", "q")]
EVEN = [("a b c d", "e b c d", "a"), ("f g h i", "f g l i", "h"), ("n o p q", "n s p q", "o")]


class Interventions(Case):
    """The tests that each wiring takes."""

    kind: str
    settings: ClassVar[dict[str, Any]] = {}

    def setUp(self) -> None:
        super().setUp()
        self.tiny = self.make(self.kind, **self.settings)
        self.hooked = Hooked(self.tiny.model)
        self.use(PROMPTS)

    def use(self, prompts: list[Any], answers: Any = ([" x"], [" y"]), masks: int = 1) -> None:
        ending = " [MASK]" * masks + " z" if self.hooked.is_encoder else ""
        rows = [
            {"clean": clean + ending, "corrupted": corrupted + ending, "spans": {"cue": cue}}
            | {"correct": answers[0], "incorrect": answers[1]}
            for clean, corrupted, cue in prompts
        ]
        (self.folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.pairs = [HookedPair(self.tiny, self.hooked, row) for row in rows]

    def measure(self, command: str, *flags: str) -> Any:
        return self.report(self.tiny.folder, command, "--pairs=pairs.jsonl", *flags)

    def assert_rows(self, rows: list[Row], expected: Callable[[Row], Tensor], key: str = "effect") -> None:
        found, wanted = torch.tensor([row[key] for row in rows]), torch.stack([*map(expected, rows)]).float()
        self.assertGreater(wanted.abs().max(), 100 * TOLERANCE)
        torch.testing.assert_close(found, wanted, atol=TOLERANCE, rtol=10 * TOLERANCE)

    def mean(self, row: Row, value: Callable[[HookedPair], Tensor]) -> Tensor:
        return torch.stack([value(pair) for pair in self.pairs if pair.reaches(row)]).mean()

    def assert_shares(
        self, rows: list[Row], change: Any, objective: str = "logit-difference", key: str = "effect"
    ) -> None:
        """From a pair, a row, the patched side and its objective, `change` gives how far that moves."""
        scores = {pair: [pair.score(side, objective) for side in (CLEAN, CORRUPTED)] for pair in self.pairs}

        def share(row: Row) -> Tensor:
            side = CORRUPTED if row["direction"] == "denoise" else CLEAN
            gap = self.mean(row, lambda pair: scores[pair][1 - side] - scores[pair][side])
            return self.mean(row, lambda pair: change(pair, row, side, scores[pair][side])) / gap

        self.assert_rows(rows, share, key)

    def assert_patches(self, site: str, by: str, *flags: str, objective: str = "logit-difference") -> Any:
        def exact(pair: HookedPair, row: Row, side: int, before: Tensor) -> Tensor:
            return pair.score(side, objective, pair.patch(site, [row], 1 - side)) - before

        def estimated(pair: HookedPair, row: Row, side: int, _: Tensor) -> Tensor:
            return pair.attribution(site, row, side, objective)

        with self.subTest(site=site, by=by, objective=objective):
            line = [f"--site={site}", f"--by={by}", f"--objective={objective}", "--method=both", *flags]
            report = self.measure("patch", *line)
            self.assert_shares(report["results"], exact, objective)
            self.assert_shares(report["results"][::3], estimated, objective, "attribution")

    def assert_ablates(self, site: str, by: str, ablation: str) -> None:
        def replacement(pair: HookedPair, at: tuple[str, int]) -> Tensor:
            own = pair.untouched()[CORRUPTED][at]
            if ablation != "mean":
                return own * (ablation == "resample")
            every = [run[at].movedim(-2, 0) for other in self.pairs for run in other.untouched()]
            means = [
                torch.stack([tensor[index] for tensor in every if index < len(tensor)]).mean(0)
                for index in range(own.shape[-2])
            ]
            return torch.stack(means, -2)

        def change(row: Row, pair: HookedPair) -> Tensor:
            at = (site, row["layer"])
            edits = pair.replace(at, row, replacement(pair, at))
            return pair.score(CLEAN, "logit-difference", lambda _: edits) - pair.score(
                CLEAN, "logit-difference"
            )

        with self.subTest(site=site, by=by, ablation=ablation):
            rows = self.measure("ablate", f"--site={site}", f"--by={by}", f"--with={ablation}")["results"]
            self.assert_rows(rows, lambda row: self.mean(row, lambda pair: change(row, pair)))

    def test_patching_every_site(self) -> None:
        for site in HEAD_SITES:
            self.assert_patches(site, "head")
        self.assert_patches("attention_output", "layer")
        self.assert_patches("feed_forward_output", "span")
        self.assert_patches("residual", "position")
        self.assert_patches("neurons", "neuron", "--neuron=2,7")
        if self.hooked.family != "gpt_neox":
            self.assert_patches("residual_mid", "span")

    def test_objectives_with_long_answers_and_alternatives(self) -> None:
        short = [] if self.hooked.is_encoder else [" t"]
        self.use(PROMPTS, ([" x y", " x w", *short], [" u v"]), masks=2)
        for objective in ["logit-difference", "probability-difference", "log-probability"]:
            self.assert_patches("head_outputs", "layer", objective=objective)
        self.assert_patches("residual", "span")
        self.assert_patches("values", "head", "--direction=denoise", objective="kl")
        rows = self.measure("lens")["results"]
        self.assert_rows(rows, lambda row: self.mean(row, lambda pair: pair.lens(row, "logit-difference")))

    def test_attribution_measures_both_ends_of_its_ranking_exactly(self) -> None:
        both, estimated = (
            {
                (row["direction"], row["name"]): row
                for row in self.measure("patch", "--by=neuron", *flags)["results"]
            }
            for flags in (["--method=both"], [])
        )
        for direction in ("denoise", "noise"):
            keys = sorted(
                (key for key in both if key[0] == direction), key=lambda key: both[key]["attribution"]
            )
            for place, key in enumerate(keys):
                is_exact = place < 12 or place >= len(keys) - 12
                self.assertEqual("error" in estimated[key], is_exact)
                self.assertAlmostEqual(
                    estimated[key]["effect"],
                    both[key]["effect" if is_exact else "attribution"],
                    delta=TOLERANCE,
                )

    def test_chosen_heads_together(self) -> None:
        report = self.measure("patch", "--head=L0H1,L1H0,L2H1", "--site=head_outputs")
        self.assertEqual({row["name"] for row in report["results"]}, {"L0H1", "L1H0", "L2H1"})
        heads = [{"layer": layer, "head": head} for layer, head in [(1, 2), (2, 1), (3, 2)]]

        def change(pair: HookedPair, _: Row, side: int, before: Tensor) -> Tensor:
            return pair.score(side, "logit-difference", pair.patch("head_outputs", heads, 1 - side)) - before

        self.assert_shares(report["together"], change)

    def test_paths(self) -> None:
        def change(pair: HookedPair, row: Row, side: int, before: Tensor) -> Tensor:
            return pair.score(side, "logit-difference", pair.path(row, side)) - before

        for end, flags in [("logits", []), *((end, ["--to-head=L1H0,L2H1"]) for end in HEAD_SITES[:3])]:
            with self.subTest(end):
                self.assert_shares(self.measure("patch", f"--path-to={end}", *flags)["results"], change)

    def test_ablations(self) -> None:
        for ablation in ["zero", "mean", "resample"]:
            self.assert_ablates("head_outputs", "head", ablation)
            self.assert_ablates("feed_forward_output", "span", ablation)
        self.assert_ablates("scores", "head", "zero")
        self.use(EVEN)
        self.assert_ablates("pattern", "head", "mean")

    def test_the_logit_lens(self) -> None:
        for by, objective in [("layer", "kl"), ("position", "log-probability"), ("span", "logit-difference")]:
            with self.subTest(by):
                rows = self.measure("lens", f"--by={by}", f"--objective={objective}")["results"]
                self.assertEqual({row["layer"] for row in rows}, {0, 1, 2, 3})
                self.assert_rows(
                    rows, lambda row, kind=objective: self.mean(row, lambda pair: pair.lens(row, kind))
                )

    def test_direct_shares_match_and_sum_to_the_logit_difference(self) -> None:
        heads, neurons = self.measure("lens", "--by=head"), self.measure("lens", "--by=neuron", "--neuron=3")
        parts = [row for row in heads["results"] + neurons["results"] if row["name"] != "biases"]
        self.assert_rows(parts, lambda row: self.mean(row, lambda pair: pair.direct_share(row)))
        whole = self.mean({}, lambda pair: pair.score(CLEAN, "logit-difference"))
        self.assertAlmostEqual(sum(row["effect"] for row in heads["results"]), float(whole), delta=TOLERANCE)


class PreNorm(Interventions):
    kind = "GPT2LMHeadModel"

    def test_a_head_that_writes_nothing_has_no_effect(self) -> None:
        self.tiny.model.transformer.h[1].attn.c_proj.weight[:8] = 0
        self.tiny.model.save_pretrained(self.tiny.folder)
        for line in ["patch", "patch --method=attribution", "patch --path-to=logits", "ablate", "lens"]:
            with self.subTest(line):
                rows = self.measure(*line.split(), "--by=head")["results"]
                silent = [row["effect"] for row in rows if row["name"] == "L1H0"]
                self.assertLess(max(map(abs, silent)), 1e-5)
                self.assertGreater(max(abs(row["effect"]) for row in rows if row["name"] == "L1H1"), 1e-3)

    def test_no_outcome_is_counted_twice(self) -> None:
        def untouched(correct: list[str]) -> Any:
            self.use(PROMPTS, (correct, [" u"]))
            return self.measure("lens", "--objective=probability-difference")["untouched"]

        alone = untouched([" x"])
        for correct in ([" x", " x y"], [" x y", " x w", " x"]):
            self.assertEqual(untouched(correct), alone)
        for answers in (([" x"], [" x y"]), ([" x y"], [" u", " x"])):
            self.use(PROMPTS, answers)
            self.assertIn(
                "One begins with the other", self.error(self.tiny.folder, "lens", "--pairs=pairs.jsonl")
            )

    def test_copies_of_a_pair_do_not_narrow_an_interval(self) -> None:
        def intervals(copies: int) -> Tensor:
            self.use((PROMPTS + EVEN[1:]) * copies)
            reports = [self.measure(command, "--by=head") for command in ("patch", "ablate", "lens")]
            rows = [row for report in reports for row in [*report["results"], report["untouched"]["clean"]]]
            circuit = self.measure("circuit", "--edges=20")
            rows += [circuit["kl"], circuit["empty_kl"]]
            return torch.tensor([[row["low"] or 0, row["high"] or 0] for row in rows])

        torch.testing.assert_close(intervals(30), intervals(1), atol=TOLERANCE, rtol=10 * TOLERANCE)

    def test_a_position_is_labelled_with_what_all_its_prompts_share(self) -> None:
        self.use(
            [
                ("a b c", "d b c", "a"),
                ("e b f", "g b f", "e"),
                ("h b i", "j b i", "h"),
                ("k b l m", "n b l m", "k"),
            ]
        )
        rows = self.measure("ablate", "--site=residual", "--by=position", "--with=zero")["results"]
        found = {(row["position"], row["token"], row["pairs"]) for row in rows}
        self.assertEqual(found, {(1, None, 4), (2, " b", 4), (3, None, 4), (4, " m", 1)})
        weighted = [row["effect"] * row["pairs"] for row in rows]
        self.assertEqual(weighted, sorted(weighted))
        [figure] = self.folder.rglob("*.svg")
        for label in ("1 &lt;cue&gt;", "2 b", "3 &lt;varies&gt;", "4 m (n=1)"):
            self.assertIn(label, figure.read_text())

    def test_intervals_match_scipy_over_several_batches(self) -> None:
        draw = random.Random(1)
        words = [draw.sample(LETTERS, draw.randint(4, 9)) for _ in range(60)]
        self.use([(" ".join(each[1:]), " ".join([each[0], *each[2:]]), each[1]) for each in words])
        # Each pair's answers are put in the order that makes its gap positive.
        lines = (self.folder / "pairs.jsonl").read_text().splitlines()
        rows = [*map(json.loads, lines)]
        for row, pair in zip(rows, self.pairs, strict=True):
            if pair.score(CLEAN, "logit-difference") < pair.score(CORRUPTED, "logit-difference"):
                row["correct"], row["incorrect"] = row["incorrect"], row["correct"]
                pair.answers.reverse()
        (self.folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
        row = self.measure("patch", "--by=head", "--direction=denoise")["results"][0]
        clean, corrupted, patched = np.array(
            [
                [pair.score(side, "logit-difference", edit) for side, edit in runs]
                for pair in self.pairs
                for runs in [
                    [(CLEAN, None), (CORRUPTED, None), (CORRUPTED, pair.patch("head_outputs", [row], CLEAN))]
                ]
            ]
        ).T
        interval = scipy.stats.bootstrap(
            (patched - corrupted, clean - corrupted),
            lambda change, gap, axis: change.mean(axis) / gap.mean(axis),
            paired=True,
            method="percentile",
            rng=1,
        ).confidence_interval
        self.assertAlmostEqual(row["effect"], (patched - corrupted).sum() / (clean - corrupted).sum(), 4)
        np.testing.assert_allclose([row["low"], row["high"]], interval, atol=0.05 * np.ptp(interval))


class PostNorm(Interventions):
    kind = "BertForMaskedLM"


class GroupedKeys(Interventions):
    kind = "LlamaForCausalLM"


class ParallelBlock(Interventions):
    kind = "GPTNeoXForCausalLM"

    def test_bf16_keeps_large_keys_exact_and_is_checked_against_f32(self) -> None:
        def both() -> list[Any]:
            self.tiny.model.save_pretrained(self.tiny.folder)
            return [self.measure("ablate", "--by=head", f"--precision={name}") for name in ("f32", "bf16")]

        # As in Pythia. A bias on features that are not turned adds the same to each of a query's scores.
        for layer in self.hooked.layers:
            layer.attention.query_key_value.bias.view(2, 3, 8)[:, 1, 2:] += 200
        exact, rounded = both()
        effects = {row["name"]: row["effect"] for row in exact["results"]}
        for row in rounded["results"]:
            self.assertAlmostEqual(row["effect"], effects[row["name"]], delta=0.02)
        self.assertNotIn("rounding_error", exact["untouched"])
        self.assertTrue(0 < rounded["untouched"]["rounding_error"] < 0.02)
        self.assertNotIn("bf16", str(rounded["warnings"]))
        # The stream's norms remove this constant, but in bf16 it has rounded the weights away by then.
        for layer in self.hooked.layers:
            layer.mlp.dense_4h_to_h.weight += 100
        exact, rounded = both()
        self.assertGreater(rounded["untouched"]["rounding_error"], 0.02)
        self.assertIn("use f32", str(rounded["warnings"]))


def of_family(kind: str, *tests: str, base: type = Interventions, **settings: Any) -> type:
    """Only some tests, for the sake of time. With ALL_INTERVENTIONS=1, all of them."""
    others = [name for name in vars(base) if name.startswith("test_") and name not in tests]
    left_out = {} if os.environ.get("ALL_INTERVENTIONS") else dict.fromkeys(others)
    return type(kind, (base,), {"kind": kind, "settings": settings, **left_out})


TOGETHER, DIRECT = "test_chosen_heads_together", "test_direct_shares_match_and_sum_to_the_logit_difference"
Gemma2 = of_family("Gemma2ForCausalLM", TOGETHER, DIRECT)
Gemma3 = of_family("Gemma3ForCausalLM", TOGETHER)
Olmo2 = of_family("Olmo2ForCausalLM", TOGETHER)
ModernBert = of_family("ModernBertForMaskedLM", TOGETHER)
Qwen3, Mistral = of_family("Qwen3ForCausalLM"), of_family("MistralForCausalLM")
WideDecoder = of_family("LlamaForCausalLM", "test_objectives_with_long_answers_and_alternatives", **WIDE)
WideEncoder = of_family("BertForMaskedLM", TOGETHER, **WIDE)

del Interventions
