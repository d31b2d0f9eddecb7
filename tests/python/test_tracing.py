"""Unequal pairs, causal tracing, and results by pair and by group, against plain PyTorch hooks."""

import contextlib
import csv
import functools
import json
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import lego_interp as li
import numpy as np
import scipy.stats
import torch
from hooked import Edits, Hooked
from tiny_models import Case
from torch import Tensor

TOLERANCE = 1e-4
Row = dict[str, Any]


class Unequal(NamedTuple):
    """Every letter is a token. `stand_ins` has, for each letter of each prompt, its source in the other."""

    prompts: tuple[str, str]
    stand_ins: tuple[str, str]
    spans: dict[str, tuple[str, str]]


UNEQUAL = [
    Unequal(("abcdef", "aghef"), ("aghhef", "abdef"), {"subject": ("bcd", "gh")}),
    Unequal(("ijkl", "mnojkl"), ("ojkl", "iiijkl"), {"subject": ("i", "mno")}),
    Unequal(("apqrsct", "abrsdet"), ("abbrset", "aqrscct"), {"subject": ("pq", "b"), "object": ("c", "de")}),
    Unequal(("abcdef", "aghief"), ("aghief", "abcdef"), {"subject": ("bcd", "ghi")}),
]
FACTS = [("a b c d e f g h", "b c d e"), ("i j k l m n", "i"), ("o p q", "o p")]


def stable_hash(words: Iterable[int]) -> int:
    state, mask = 0, 2**64 - 1
    for word in words:
        state = ((state ^ word) + 0x9E3779B97F4A7C15) & mask
        state = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & mask
        state = ((state ^ state >> 27) * 0x94D049BB133111EB) & mask
        state ^= state >> 31
    return state


def noise(ids: list[int], draw: int, token: int, width: int, seed: int) -> Tensor:
    """The standard normal numbers that docs/guides/tracing.md describes."""
    hashes = [stable_hash([seed, 77, stable_hash(ids), draw, token, feature]) for feature in range(width)]
    return torch.tensor(scipy.stats.norm.ppf([((each >> 12) + 0.5) / 2**52 for each in hashes])).float()


def replaced(own: Tensor, values: Tensor, moves: list[tuple[int, int]], head: int | None = None) -> Tensor:
    """`own` with each first position of `moves` taken from the second position of `values`."""
    result, heads = own.clone(), (...,) if head is None else (head - 1,)
    for target, source in moves:
        result[(*heads, target, slice(None))] = values[(*heads, source, slice(None))]
    return result


class OnTinyModel(Case):
    def setUp(self) -> None:
        super().setUp()
        # A random model fails every task, and its results say so.
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", li.ResultWarning)

    def open(self, kind: str) -> None:
        self.tiny = self.make(kind)
        self.hooked, self.model = Hooked(self.tiny.model), li.load(self.tiny.folder)
        self.is_masked = self.hooked.family == "bert"
        self.ending = " [MASK]" if self.is_masked else ""
        self.x, self.y = self.tiny.tokenizer(" x y", add_special_tokens=False).input_ids

    def logits(self, ids: list[int], edits: Edits | None = None) -> Tensor:
        return self.hooked.run(ids, edits)[0][-2 if self.is_masked else -1]

    def assert_close(self, found: list[float], expected: list[float]) -> None:
        self.assertGreater(np.abs(expected).max(), 100 * TOLERANCE)
        np.testing.assert_allclose(found, expected, atol=TOLERANCE, rtol=TOLERANCE)


class UnequalPairs(OnTinyModel):
    def rows(self) -> list[Row]:
        return [
            {
                "clean": " ".join(pair.prompts[0]) + self.ending,
                "corrupted": " ".join(pair.prompts[1]) + self.ending,
            }
            | {"correct": " x", "incorrect": " y", "template": "ab"[number // 3]}
            | {"spans": {name: " ".join(letters[0]) for name, letters in pair.spans.items()}}
            for number, pair in enumerate(UNEQUAL)
        ]

    def moves(self, pair: Unequal, row: Row, side: int) -> list[tuple[int, int]]:
        """The tokens that a row of results patches in one prompt, each with its source."""
        before, after = ("<", "_>") if self.is_masked else ("", "")
        own, other = (before + pair.prompts[index] + after for index in (side, 1 - side))
        source = dict(zip(own, before + pair.stand_ins[side] + after, strict=True))
        chosen, (name, _, portion) = own, row.get("span", "").partition(":")
        if name:
            part = {"": slice(None), "first": slice(1), "middle": slice(1, -1), "last": slice(-1, None)}
            letters = [each[part[portion]] for each in pair.spans.get(name, ("", ""))]
            chosen = "".join(letter for letter in letters[side] if source[letter] in letters[1 - side])
        return [(own.index(letter), other.index(source[letter])) for letter in chosen]

    def changes(self, site: str, row: Row) -> list[tuple[float, float] | None]:
        """For each pair with the row's tokens: the patch's change, and the gap to the other run."""
        side, at, found = int(row.get("direction") == "denoise"), (site, row["layer"]), []
        for pair, given in zip(UNEQUAL, self.rows(), strict=True):
            ids = [self.tiny.tokenizer(given[name]).input_ids for name in ("clean", "corrupted")]
            moves, values = self.moves(pair, row, side), self.hooked.run(ids[1 - side])[1][at]
            edit = functools.partial(replaced, values=values, moves=moves, head=row.get("head"))
            runs = [self.logits(ids[side]), self.logits(ids[side], {at: edit}), self.logits(ids[1 - side])]
            own, patched, other = (float(run[self.x] - run[self.y]) for run in runs)
            found.append((patched - own, other - own) if moves else None)
        return found

    def assert_patches(self, site: str, results: list[Row]) -> None:
        found, expected = [], []
        for row in results:
            changes, gaps = zip(*filter(None, self.changes(site, row)), strict=True)
            self.assertEqual(row.get("pairs", len(UNEQUAL)), len(changes), row)
            divisor = sum(gaps) if "direction" in row else len(changes)
            # A share of a gap near 0 magnifies rounding, so such a row is compared in the objective's units.
            scale = min(1, abs(divisor) / (1 + abs(row["effect"])))
            found.append(scale * row["effect"])
            expected.append(scale * sum(changes) / divisor)
        self.assert_close(found, expected)

    def test_heads_and_portions_of_spans(self) -> None:
        spans = ["object", "subject", "subject:first", "subject:middle", "subject:last"]
        for kind in ["GPT2LMHeadModel", "BertForMaskedLM", "LlamaForCausalLM"]:
            with self.subTest(kind):
                self.open(kind)
                self.assert_patches(
                    "values", li.patch(self.model, self.rows(), site="values", layer=2)["results"]
                )
                found = li.patch(self.model, self.rows(), span=spans, layer=1)["results"]
                self.assertEqual(len(found), 2 * len(spans))
                self.assert_patches("residual", found)
        found = li.ablate(self.model, self.rows(), site="attention_output", with_="resample")["results"]
        self.assert_patches("attention_output", found)

    def test_other_sweeps_agree_where_they_patch_the_same(self) -> None:
        self.open("GPT2LMHeadModel")

        def effects(row: str, **keywords: Any) -> list[float]:
            found = li.patch(self.model, self.rows()[:3], **keywords)["results"]
            return [each["effect"] for each in found if row in (each["name"], each.get("span"))]

        by_token = effects("subject:last", by="token", span="subject", layer=1, method="attribution")
        self.assert_close(by_token, effects("L0", span="subject:last", layer=1))
        direct = effects("L2MLP", path_to="logits", layer=3)
        self.assert_close(direct, effects("L2MLP", site="feed_forward_output", layer=3))
        first = [
            li.patch(self.model, self.rows()[:1], layer=1, **each)
            for each in ({"position": 4, "by": "position"}, {"span": "subject:last"})
        ]
        self.assert_close(*([row["effect"] for row in each["results"]] for each in first))
        self.assertNotIn("sink", str(first[0].warnings))
        self.assertIn("attention sink", str(li.patch(self.model, self.rows()[1:2], layer=1).warnings))

    def test_each_prompt_is_read_at_its_own_word(self) -> None:
        tiny = self.make("BertForTokenClassification")
        row = {"clean": "a b c d", "corrupted": "e f g h c d", "correct": "high", "incorrect": "low"}
        found = li.patch(tiny.folder, [row | {"spans": {"readout": "c"}}], by="layer", layer=3)
        for side, word in [("clean", 3), ("corrupted", 5)]:
            logits = tiny.model(**tiny.tokenizer(row[side], return_tensors="pt")).logits[0, word]
            self.assert_close([found["untouched"][side]["mean"]], [float(logits[2] - logits[0])])
        self.assert_close([row["effect"] for row in found["results"]], [1, 1])

    def test_long_answers_follow_both_prompts(self) -> None:
        self.open("GPT2LMHeadModel")
        rows = [row | {"correct": " x w z", "incorrect": " y v"} for row in self.rows()]
        for row in li.patch(self.model, rows, by="layer", layer=3)["results"]:
            self.assertAlmostEqual(row["effect"], 1, delta=TOLERANCE)

    def test_spans_come_in_reading_order_and_patterns_leave_unequal_pairs_out(self) -> None:
        self.open("GPT2LMHeadModel")
        rows = [row | {"spans": dict(reversed(row["spans"].items()))} for row in self.rows()[2:3]]
        found = li.lens(self.model, rows, by="span", layer=1)["results"]
        self.assertEqual([row["span"] for row in found], ["subject", "object", "readout", "other"])
        report = li.patch(self.model, self.rows(), site="pattern", layer=2)
        self.assertEqual((report["inputs"], report["left_out"]), (1, {"unequal": 3}))
        with self.assertRaisesRegex(li.UsageError, "no pair of .* has a token in `object:middle`"):
            li.patch(self.model, self.rows(), span="object:middle")

    def test_each_pair_and_each_group(self) -> None:
        self.open("GPT2LMHeadModel")
        (self.folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, self.rows())))
        flags = ["--pairs=pairs.jsonl", "--by=head", "--layer=2", "--direction=noise", "--group=Template"]
        report = self.report(self.tiny.folder, "patch", *flags, "--per-pair=each.csv")
        with (self.folder / "each.csv").open() as file:
            table = list(csv.DictReader(file))
        for row in report["results"]:
            changes, gaps = np.array(self.changes("head_outputs", row)).T
            each = [line for line in table if line["name"] == row["name"]]
            self.assertEqual([line["pair"] + line["group"] for line in each], ["1a", "2a", "3a", "4b"])
            self.assert_close([float(line["change"]) for line in each], changes)
            self.assert_close([float(line["effect"]) for line in each], changes / gaps.mean())
            means = [changes[:3].sum() / gaps[:3].sum(), changes[3] / gaps[3]]
            self.assert_close([group["effect"] for group in row["groups"]], means)
        self.assertIn("only 2 they are too narrow", str(report["warnings"]))

        # A resample may draw either group twice, so the interval runs from one group's mean to the other's.
        result = li.ablate(self.model, self.rows(), layer=2, group="template", per_pair=True)
        means = result.to_pandas("per_pair").groupby(["name", "group"])["effect"].mean()
        for row in result["results"]:
            self.assert_close([row["low"], row["high"]], sorted(means[row["name"]]))

    def test_a_group_without_a_gap_is_named(self) -> None:
        self.open("GPT2LMHeadModel")
        *others, last = self.rows()
        turned = last | {"correct": last["incorrect"], "incorrect": last["correct"]}
        for row in [last, turned]:
            result = li.patch(self.model, [*others, row], layer=2, group="template")
            group = result["untouched_by_group"][1]
            self.assertEqual("group `b`" in str(result["warnings"]), group["clean"] <= group["corrupted"])


class Tracing(OnTinyModel):
    def facts(self) -> list[Row]:
        return [{"prompt": text + self.ending, "subject": subject, "answer": " x"} for text, subject in FACTS]

    def effects(self, fact: tuple[str, str], draw: int, row: Row) -> list[float]:
        """The indirect effect of each token that a row of results is about."""
        ids, table = (
            self.tiny.tokenizer(fact[0] + self.ending).input_ids,
            self.tiny.model.get_input_embeddings(),
        )
        first = fact[0].index(fact[1]) // 2 + self.is_masked
        end, readout = first + len(fact[1].split()), len(ids) - 1 - self.is_masked
        tokens = {
            "earlier tokens": range(first),
            "subject:first": [first],
            "subject:middle": range(first + 1, end - 1),
            "subject:last": [end - 1],
            "next token": {end} - {readout},
            "further tokens": set(range(end + 1, len(ids))) - {readout},
            "readout": [readout],
        }[row["span"]]
        added = torch.zeros(len(ids), table.weight.shape[1])
        for token in range(first, end):
            added[token] = 3 * table.weight.std() * noise(ids, draw, token, added.shape[1], seed=5)
        layers = [row["layer"]] if row["site"] == "residual" else {max(row["layer"] - 1, 1), row["layer"]}
        clean = self.hooked.run(ids)[1]

        def probability(restored: list[int]) -> float:
            sites, moves = [(row["site"], layer) for layer in layers], [(at, at) for at in restored]
            edits: Edits = {at: functools.partial(replaced, values=clean[at], moves=moves) for at in sites}
            with table.register_forward_hook(lambda _, ids, embedded: embedded + added):
                return float(self.logits(ids, edits).softmax(-1)[self.x])

        corrupted = probability([])
        return [probability([token]) - corrupted for token in tokens]

    def test_a_trace_of_three_sites(self) -> None:
        for kind, rows in [("GPT2LMHeadModel", 6), ("BertForMaskedLM", 7)]:
            with self.subTest(kind):
                self.open(kind)
                result = li.patch(self.model, self.facts(), noise="subject", draws=2, window=2, seed=5)
                self.assertEqual((result["inputs"], len(result["results"])), (3, rows * (4 + 3 + 3)))
                checked, expected = [row for row in result["results"] if row["layer"] in (1, 3)], []
                for row in checked:
                    each = [self.effects(fact, draw, row) for fact in FACTS for draw in range(2)]
                    means = [np.mean(effects) for effects in each if effects]
                    self.assertEqual(2 * row.get("pairs", len(FACTS)), len(means), row)
                    expected.append(100 * float(np.mean(means)))
                self.assert_close([100 * row["effect"] for row in checked], expected)
                self.assertIn("subject:middle (n=1)", result._repr_svg_() or "")

    def test_what_the_noise_does_not_reach_has_no_effect(self) -> None:
        self.open("GPT2LMHeadModel")
        result = li.patch(self.model, self.facts()[:1], noise="subject", by="position", method="both")
        total = result["untouched"]["clean"]["mean"] - result["untouched"]["corrupted"]["mean"]
        rows = {(row["site"], row["layer"], row["position"]): row for row in result["results"]}
        self.assertEqual(
            {(row["effect"], row["attribution"]) for at, row in rows.items() if at[2] == 1}, {(0, 0)}
        )
        self.assertAlmostEqual(rows["residual", 3, 8]["effect"] / total, 1, delta=TOLERANCE)
        # Draws of noise on one prompt say nothing of other prompts.
        self.assertEqual((result["noise"]["draws"], result["results"][0]["low"]), (10, None))

    def test_a_window_may_reach_beyond_the_chosen_layers(self) -> None:
        self.open("GPT2LMHeadModel")
        facts, effects = self.facts(), []
        for site in ("attention_output", "head_outputs"):
            result = li.patch(self.model, facts, noise="subject", site=site, by="layer", layer=2, window=2)
            effects.append(result["results"][0]["effect"])
        self.assertAlmostEqual(effects[1] / effects[0], 1, delta=0.01)

    def test_only_what_is_used_is_required(self) -> None:
        self.open("GPT2LMHeadModel")
        facts = self.facts()
        logits = [self.logits(self.tiny.tokenizer(fact["prompt"]).input_ids) for fact in facts]
        facts[0]["answer"] = self.tiny.tokenizer.decode(logits[0].argmax())
        answers = [int(logits[0].argmax()), self.x, self.x]
        untouched = li.lens(self.model, facts)["untouched"]
        expected = np.mean([each.log_softmax(-1)[id] for each, id in zip(logits, answers, strict=True)])
        right = np.mean([each.argmax() == id for each, id in zip(logits, answers, strict=True)])
        self.assert_close([untouched["clean"]["mean"], untouched["accuracy"]], [expected, right])
        self.assertNotIn("corrupted", untouched)
        lacking = [*facts, facts[0] | {"subject": ""}]
        self.assertEqual(
            li.patch(self.model, lacking, noise="subject", by="layer")["left_out"], {"no_span": 1}
        )
        for words, keywords in [
            ("no corrupted prompts", {}),
            ("needs an incorrect answer", {"noise": "subject", "objective": "logit-difference"}),
            ("no span `subjet`", {"noise": "subjet"}),
            ("above 0", {"noise": "subject", "noise_scale": 0}),
            ("means nothing without noise=", {"draws": 2}),
            ("1 to 3 layers", {"noise": "subject", "window": 4}),
            ("lies in one layer", {"noise": "subject", "by": "head", "window": 2}),
        ]:
            self.assertRaisesRegex(li.UsageError, words, li.patch, self.model, facts, **keywords)
