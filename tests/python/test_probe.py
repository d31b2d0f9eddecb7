"""Probes against SciPy's solver, PyTorch's hooks and a planted direction; and the judge of generated text."""

import itertools
import json
import random
import warnings
from collections.abc import Callable
from typing import Any

import lego_interp as li
import safetensors.torch
import scipy.linalg
import scipy.optimize
import torch
import transformers
from project import ROOT
from tiny_models import LETTERS, Case, Tiny

Row = dict[str, str]


def words(count: int, draw: random.Random) -> str:
    return " ".join(draw.choices(LETTERS[3:], k=count))


def examples(count: int, labels: str = "ab") -> list[Row]:
    """Texts of several lengths. The label is the last letter but one."""
    draw = random.Random(0)
    return [
        {"text": f"{words(3 + index % 3, draw)} {label} {words(1, draw)}", "label": label}
        for index, label in zip(range(count), itertools.cycle(labels))
    ]


def pairs(count: int) -> list[Row]:
    """The cue decides the answer. Either cue may be the clean one. One cue and one answer are two tokens."""
    draw, rows = random.Random(1), []
    for index in range(count):
        before, after, step = words(2 + index % 2, draw), words(2, draw), (-1) ** index
        (cue, correct), (other, incorrect) = [("a", " x"), ("b c", " y z")][::step]
        prompts = {"clean": f"{before} {cue} {after}", "corrupted": f"{before} {other} {after}"}
        spans = {"span cue": cue, "corrupted span cue": other}
        rows.append(prompts | spans | {"correct": correct, "incorrect": incorrect})
    return rows


def in_split(result: li.Result, split: str) -> torch.Tensor:
    return torch.tensor([row["split"] == split for row in result["prompts"]])


def run(tiny: Tiny, ids: list[int], module: Any, change: Callable[[torch.Tensor], Any]) -> torch.Tensor:
    """The logits of one prompt, with a hook on a module's output."""
    with module.register_forward_hook(lambda _, __, output: change(output)):
        logits: torch.Tensor = tiny.model(torch.tensor([ids])).logits[0]
    return logits


def outputs(tiny: Tiny, text: str, module: Any) -> torch.Tensor:
    kept: list[torch.Tensor] = []
    run(tiny, tiny.tokenizer.encode(text), module, kept.append)
    return kept[0][0].double()


def solve(features: torch.Tensor, classes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Regression with balanced classes and C = 1. Two classes have a single vector of weights."""
    count = int(classes.max()) + 1
    balance = len(classes) / count / classes.bincount().double()

    def rows(flat: torch.Tensor) -> torch.Tensor:
        free = flat.view(-1, features.shape[1] + 1)
        return torch.cat([torch.zeros_like(free), free]) if count == 2 else free

    def loss(values: Any) -> tuple[float, Any]:
        flat = torch.tensor(values, requires_grad=True)
        weights, biases = rows(flat)[:, :-1], rows(flat)[:, -1]
        scores = features @ weights.T + biases
        total = torch.nn.functional.cross_entropy(scores, classes, balance, reduction="sum")
        total = total + weights.square().sum() / 2
        return total.item(), torch.autograd.grad(total, flat)[0].numpy()

    start = [0.0] * (features.shape[1] + 1) * (1 if count == 2 else count)
    found = rows(torch.tensor(scipy.optimize.minimize(loss, start, jac=True, method="BFGS").x))
    return found[:, :-1], found[:, -1]


def cosine(first: torch.Tensor, second: torch.Tensor) -> float:
    return float(torch.cosine_similarity(first, second.double(), 0))


def balanced_accuracy(predicted: torch.Tensor, classes: torch.Tensor) -> float:
    return float((classes.bincount((predicted == classes).double()) / classes.bincount()).mean())


class Probes(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore", category=li.ResultWarning))
        self.tiny = self.make("LlamaForCausalLM")
        self.model, self.file = li.load(self.tiny.folder), self.folder / "direction.safetensors"

    def saved(self) -> tuple[torch.Tensor, torch.Tensor]:
        tensors = safetensors.torch.load_file(self.file)
        return tensors["direction"].double(), tensors["centre"].double()

    def test_a_difference_of_means_is_that_of_the_training_split(self) -> None:
        rows = examples(60, "abb")
        classes = torch.tensor([row["label"] == "b" for row in rows]).long()
        layer = self.tiny.model.model.layers[1]
        for span, tokens in [(None, slice(-1, None)), ("prompt", slice(1, None))]:
            result = li.probe(self.model, rows, layer=2, span=span, save=self.file)
            vectors = torch.stack([outputs(self.tiny, row["text"], layer)[tokens].mean(0) for row in rows])
            training, test = in_split(result, "training"), in_split(result, "test")
            first, second = (vectors[training & (classes == label)].mean(0) for label in range(2))
            expected = (second - first, (first + second) / 2)
            torch.testing.assert_close(self.saved(), expected, atol=1e-4, rtol=0)
            predicted = ((vectors - expected[1]) @ expected[0] > 0).long()
            accuracy = balanced_accuracy(predicted[test], classes[test])
            self.assertAlmostEqual(result["best"]["accuracy"], accuracy)

    def test_the_best_neurons_are_those_whose_means_lie_furthest_apart(self) -> None:
        rows = examples(40)
        result = li.probe(self.model, rows, site="neurons", layer=2, sparse=3, save=self.file)
        _, cache = self.model.run_with_cache([row["text"] for row in rows], "layer2.neurons")
        training = in_split(result, "training")
        vectors, is_second = cache["layer2.neurons"][training, -1], (torch.arange(40) % 2 == 1)[training]
        difference = vectors[is_second].mean(0) - vectors[~is_second].mean(0)
        best = (difference / vectors.std(0)).abs().topk(3).indices
        self.assertEqual(result["best"]["coordinates"], [f"L1N{index}" for index in best])
        expected = torch.zeros(24).index_copy(0, best, difference[best]).double()
        torch.testing.assert_close(self.saved()[0], expected, atol=1e-4, rtol=0)

    def test_logistic_regression_is_what_scipy_finds(self) -> None:
        for labels in ["abb", "abcc"]:
            rows, is_binary = examples(96, labels), labels == "abb"
            save = self.file if is_binary else None
            result = li.probe(self.model, rows, method="logistic", layer=1, save=save)
            layer, training = self.tiny.model.model.layers[0], in_split(result, "training")
            vectors = torch.stack([outputs(self.tiny, row["text"], layer)[-1] for row in rows])
            classes = torch.tensor(["abc".index(row["label"]) for row in rows])
            deviations = vectors[training].std(0, correction=0)
            features = (vectors - vectors[training].mean(0)) / deviations
            weights, biases = solve(features[training], classes[training])
            predicted = (features @ weights.T + biases).argmax(1)
            for split, key in [("test", "accuracy"), ("validation", "validation_accuracy")]:
                own = in_split(result, split)
                self.assertAlmostEqual(result["best"][key], balanced_accuracy(predicted[own], classes[own]))
            if is_binary:
                self.assertGreater(cosine(self.saved()[0], weights[1] / deviations), 1 - 1e-6)

    def test_ridge_regression_is_least_squares_with_few_examples_and_with_many(self) -> None:
        for rows in [examples(24, "abb"), examples(96, "abb")]:
            result = li.probe(self.model, rows, method="ridge", layer=1, save=self.file)
            layer, training = self.tiny.model.model.layers[0], in_split(result, "training")
            vectors = torch.stack([outputs(self.tiny, row["text"], layer)[-1] for row in rows])
            classes = torch.tensor([row["label"] == "b" for row in rows]).long()
            deviations, count = vectors[training].std(0, correction=0), int(training.sum())
            features = 0.3 * (vectors[training] - vectors[training].mean(0)) / deviations
            stacked = torch.cat([features, (1e-3 * count) ** 0.5 * torch.eye(16)])
            weights = scipy.linalg.lstsq(stacked, torch.cat([classes[training], torch.zeros(16)]))[0]
            direction, centre = self.saved()
            self.assertGreater(cosine(direction, torch.tensor(weights) / deviations), 1 - 1e-6)
            predicted, test = ((vectors - centre) @ direction > 0).long(), in_split(result, "test")
            self.assertAlmostEqual(
                result["best"]["accuracy"], balanced_accuracy(predicted[test], classes[test])
            )

    def test_swaps_and_removals_are_those_of_pytorch_hooks(self) -> None:
        rows, encode, layers = pairs(16), self.tiny.tokenizer.encode, self.tiny.model.model.layers

        def cue(row: Row, side: str) -> slice:
            start = len(encode(row[side].split(" a ")[0].split(" b c ")[0]))
            return slice(start, len(encode(row[side])) - 2)

        def difference(row: Row, side: str, module: Any, shift: torch.Tensor) -> float:
            def add(output: torch.Tensor) -> torch.Tensor:
                output[0, cue(row, side)] += shift.float()
                return output

            def score(answer: list[int]) -> float:
                logits = run(self.tiny, encode(row[side]) + answer[:-1], module, add)[-len(answer) :]
                return float(logits.log_softmax(1)[range(len(answer)), answer].sum())

            return score(encode(row["correct"])) - score(encode(row["incorrect"]))

        for site, module in [("residual", layers[0]), ("values", layers[0].self_attn.v_proj)]:
            found = li.probe(
                self.model, pairs=rows, method="logistic", site=site, layer=1, span="cue", save=self.file
            )
            direction, centre = self.saved()
            unit, gaps = direction / direction.norm(), []
            # Our site has a copy of each value head for both of its query heads.
            copies = 2 if site == "values" else 1
            for row in itertools.compress(rows, in_split(found, "test")[::2]):
                sides = ["clean", "corrupted"]
                own = torch.stack([outputs(self.tiny, row[s], module)[cue(row, s)].mean(0) for s in sides])
                own = own.view(2, -1, 4).repeat_interleave(copies, 1).flatten(1)
                swap, removal = (torch.outer((to - own) @ unit, unit) for to in [own.flip(0), centre])
                for shifts in [0 * own, swap, removal, own.flip(0) - own]:
                    shifts = shifts.view(2, -1, 4)[:, ::copies].flatten(1)
                    clean, corrupted = (difference(row, sides[s], module, shifts[s]) for s in range(2))
                    gaps.append(clean - corrupted)
            gap, swapped, removed, whole = torch.tensor(gaps).view(-1, 4).mean(0).tolist()
            expected = {
                "swap": (gap - swapped) / 2,
                "removal": gap - removed,
                "whole_swap": (gap - whole) / 2,
            }
            self.assertAlmostEqual(found["gap"]["mean"], gap, 3)
            for key, value in expected.items():
                self.assertGreater(abs(value), 1e-2)
                self.assertAlmostEqual(found["best"][key], value, 3)

    def test_the_label_contrast_weighs_tokens_by_their_mean_probabilities(self) -> None:
        rows = examples(40)
        result = li.probe(self.model, rows, layer=3)
        ids = [torch.tensor([self.tiny.tokenizer.encode(row["text"])]) for row in rows]
        logits = torch.stack([self.tiny.model(own).logits[0, -1] for own in ids])
        signs, training, test = (
            (-1.0) ** torch.arange(40),
            *(in_split(result, s) for s in ["training", "test"]),
        )
        weights = signs[training] @ logits[training].softmax(1)
        gap = 2 * (signs * (logits @ weights / weights.relu().sum()))[test].mean()
        self.assertAlmostEqual(result["gap"]["mean"], float(gap), 4)
        self.assertAlmostEqual(result["best"]["whole_swap"], float(gap), 4)

    def test_alignment_search_finds_the_planted_cause_and_not_its_correlate(self) -> None:
        # No layer writes anything, and the norm is nearly linear. The answer reads one direction of the last
        # token. The labels lie four times as far apart along a decoy, by an amount that depends on the token.
        tiny = self.make("LlamaForCausalLM", rms_norm_eps=1e4)
        body, token = tiny.model.model, lambda letter: tiny.tokenizer.encode(f" {letter}")[0]
        cause, decoy = torch.linalg.qr(torch.randn(16, 2)).Q.T
        for layer in body.layers:
            layer.self_attn.o_proj.weight.zero_(), layer.mlp.down_proj.weight.zero_()
        body.norm.weight.fill_(100)
        for index, letter in enumerate(LETTERS):
            row = body.embed_tokens.weight[token(letter)]
            row += (-1) ** index * ((1 + 6 * torch.rand(())) * decoy + cause) - row @ cause * cause
        tiny.model.lm_head.weight[[token("x"), token("y")]] = torch.stack([cause, -cause])
        tiny.model.save_pretrained(tiny.folder)
        answers = {"correct": " x", "incorrect": " y"}
        both = itertools.product(LETTERS[::2], LETTERS[1::2])
        rows = [{"clean": f"{odd} {even}", "corrupted": f"{even} {odd}"} | answers for even, odd in both]

        found = li.probe(tiny.folder, pairs=rows, layer=1, label="x", save=self.file)
        self.assertGreater(cosine(self.saved()[0], cause), 0.99)
        self.assertAlmostEqual(float(self.saved()[0].norm()), 2, delta=0.2)
        best, gap = found["best"], found["gap"]["mean"]
        self.assertEqual((best["interchange_accuracy"], found["is_causal"]), (1, True))
        self.assertAlmostEqual(best["swap"] / gap, 1, delta=0.02)
        self.assertLess(max(abs(best["shuffled_swap"]), abs(best["random_swap"])), 0.2 * gap)

        li.probe(tiny.folder, pairs=rows, layer=1, label="x", method="mean-difference", save=self.file)
        self.assertLess(cosine(self.saved()[0], cause), 0.4)

        # The same labels can be read perfectly from a model that does not use them.
        tiny.model.lm_head.weight[token("y")] = cause
        tiny.model.save_pretrained(tiny.folder)
        unused = li.probe(tiny.folder, pairs=rows, layer=1, method="logistic")
        self.assertEqual((unused["best"]["accuracy"], unused["is_causal"]), (1, None))
        self.assertAlmostEqual(unused["best"]["swap"], 0, 5)

    def test_random_labels_read_nothing_even_at_the_chosen_layer(self) -> None:
        for method, seeds in [("mean-difference", 20), ("logistic", 6), ("ridge", 6), ("das", 6)]:
            results = []
            for seed in range(seeds):
                rows, draw = examples(80), random.Random(seed)
                rows = [row | {"label": draw.choice("pq")} for row in rows]
                steps = 10 if method == "das" else None
                results.append(li.probe(self.model, rows, method=method, steps=steps, seed=seed))
            mean = sum(result["best"]["accuracy"] for result in results) / seeds
            # Choosing among the four layers by their test accuracy would add about 0.1.
            self.assertAlmostEqual(mean, 0.5, delta=0.3 / seeds**0.5)
            self.assertLessEqual(sum(result["reads_labels"] for result in results), 1)
            self.assertLessEqual(sum(bool(result["is_causal"]) for result in results), 1)
            for result in results * (method != "das"):
                best = max(row["validation_accuracy"] for row in result["results"])
                self.assertEqual(result["best"]["validation_accuracy"], best)

    def test_what_fits_a_probe_never_scores_it(self) -> None:
        # Each of 12 subjects has an arbitrary label, which a probe of width 16 could learn by heart.
        draw, subjects = (
            random.Random(2),
            [(letter, "pq"[index % 2]) for index, letter in enumerate(LETTERS[:12])],
        )
        endings = iter(
            draw.sample([" ".join(three) for three in itertools.product(LETTERS[12:25], repeat=3)], 48)
        )
        cases = [(subject, label, next(endings)) for subject, label in subjects for _ in range(4)]
        first = [{"text": f"z {one} {rest}", "label": label, "span who": one} for one, label, rest in cases]
        last = [{"text": f"{rest} {one}", "label": label, "topic": one} for one, label, rest in cases]
        inputs: list[tuple[list[Row], dict[str, Any]]] = [
            (first, {"span": "who"}),
            (last, {"group": "Topic"}),
            ([row | {"group": row["topic"]} for row in last], {}),
            ([row | {"span subject": row["topic"]} for row in last], {}),
        ]
        for rows, keywords in inputs:
            result = li.probe(self.model, rows, layer=1, **keywords)
            splits = {(one, row["split"]) for (one, _, _), row in zip(cases, result["prompts"], strict=True)}
            self.assertEqual((len(splits), result["groups"]), (12, 12))
        self.assertEqual(li.probe(self.model, last, layer=1)["groups"], 48)

        answers = {"correct": " x", "incorrect": " y"}
        sharing = [{"clean": f"z {one}", "corrupted": rest} | answers for one, _, rest in cases]
        result = li.probe(self.model, pairs=sharing, layer=1, steps=1)
        clean = zip(sharing, result["prompts"][::2], strict=True)
        self.assertEqual(len({(pair["clean"], row["split"]) for pair, row in clean}), 12)
        with self.assertRaisesRegex(li.UsageError, "its 48 prompts count as 1,"):
            li.probe(self.model, pairs=[pair | {"clean": "z z"} for pair in sharing])

    def test_the_examples_of_a_group_are_partners(self) -> None:
        # Partners then end in the same token, so swapping its embedding does nothing.
        rows = [
            {"text": f"{label} {letter}", "label": label, "group": letter}
            for letter in LETTERS
            for label in "ab"
        ]
        result = li.probe(self.model, rows, layer=[0, 3])
        self.assertEqual(result["results"][0]["whole_swap"], 0)
        self.assertGreater(result["results"][1]["whole_swap"], 0.01)

    def test_groups_of_one_label_count_once_for_each_two_that_are_paired(self) -> None:
        rows = [row | {"group": f"{row['label']}{index % 48}"} for index, row in enumerate(examples(240))]
        self.assertIn("fewer than 10 independent pairs", str(li.probe(self.model, rows, layer=1).warnings))
        self.assertNotIn("independent pairs", str(li.probe(self.model, examples(240), layer=1).warnings))

    def test_rare_answers_first_tokens_and_drawn_rows_are_reported(self) -> None:
        answered = [{"prompt": row["text"], "answer": f" {row['label']}"} for row in examples(24)]
        result = li.probe(self.model, [*answered, {"prompt": "a b", "answer": " z"}], layer=1)
        self.assertEqual(result["labels"], [" a", " b"])
        self.assertIn("1 of 25 examples", result.warnings[0])
        result = li.probe(self.model, [*examples(24), {"text": "a", "label": "a"}], layer=1)
        self.assertIn("1 of 25 prompts are read at their first token", result.warnings[0])
        rows = examples(60, "abb")
        for row in li.probe(self.model, rows, layer=1, inputs=30)["prompts"]:
            self.assertEqual(row["label"], rows[int(row["row"].removeprefix("text ")) - 1]["label"])
        longer = [row | {"answer": row["answer"].replace("b", "b c")} for row in answered]
        with self.assertRaisesRegex(li.Error, "number of masks"):
            li.probe(self.make("BertForMaskedLM").folder, longer)

    def test_a_site_that_never_varies_has_no_direction(self) -> None:
        rows = [row | {"text": row["text"] + " z"} for row in examples(24)]
        for method in ["mean-difference", "logistic"]:
            best = li.probe(self.model, rows, method=method, layer=0)["best"]
            self.assertEqual((best["accuracy"], best["swap"], best["removal"]), (0.5, 0, 0))
        with self.assertRaisesRegex(li.Error, "no direction to save"):
            li.probe(self.model, rows, layer=0, save=self.file)

    def test_answers_and_a_classifiers_labels_are_scored_by_the_model(self) -> None:
        answered = [{"prompt": row["text"], "answer": f" {row['label']}"} for row in examples(24)]
        named = [row | {"label": {"a": "LOW", "b": "high"}[row["label"]]} for row in examples(24)]
        classifier = self.make("BertForSequenceClassification")
        for tiny, rows, position, answers in [
            (self.tiny, answered, -1, self.tiny.tokenizer.encode(" a b")),
            (classifier, named, ..., [0, 2]),
        ]:
            result = li.probe(tiny.folder, rows, layer=3)
            ids = [torch.tensor([tiny.tokenizer.encode(row["text"])]) for row in examples(24)]
            logits = torch.stack([tiny.model(own).logits[0][position][answers] for own in ids])
            signed = (logits[:, 0] - logits[:, 1]) * (-1) ** torch.arange(24)
            self.assertAlmostEqual(
                result["gap"]["mean"], 2 * float(signed[in_split(result, "test")].mean()), 4
            )
        unmasked = li.probe(self.make("BertForMaskedLM").folder, examples(24), layer=1)
        self.assertEqual((unmasked["gap"], unmasked["read_at"]), (None, "the mean over the span `prompt`"))
        self.assertIn("no mask", unmasked.warnings[0])

    def test_copies_and_letter_case_change_nothing_and_the_command_agrees(self) -> None:
        rows = examples(24)
        untidy = [*rows, *({"text": row["text"], "label": row["label"].upper()} for row in rows)]
        (self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, untidy)))
        report = self.report(self.tiny.folder, "probe", "--examples", "rows.jsonl")
        self.assertEqual(report["results"], li.probe(self.model, rows)["results"])
        self.assertIn("24 examples", report["warnings"][0])
        self.assertIn("`A` as `a`", report["warnings"][1])
        self.assertTrue((self.folder / report["figure"]).exists())

        whole = [row | {"label": index % 2, "group": index // 2} for index, row in enumerate(rows)]
        mixed = [row | {key: float(row[key]) for key in ["label", "group"]} for row in whole[:9]] + whole[9:]
        tidy, untidy_numbers = (li.probe(self.model, given, layer=1, label=1) for given in [whole, mixed])
        self.assertEqual(tidy["results"], untidy_numbers["results"])

    def test_a_saved_direction_is_a_unit_of_its_own_model_only(self) -> None:
        li.probe(self.model, examples(24), layer=2, save=self.file)
        steer = {str(self.file): 3}
        found = self.model.generate("a b c", tokens=1, steer=steer)["results"][0]
        layer, ids = self.tiny.model.model.layers[1], self.tiny.tokenizer.encode("a b c")
        logits = run(self.tiny, ids, layer, lambda output: output + 3 * self.saved()[0].float())
        self.assertAlmostEqual(found["log_probabilities"][0], float(logits[-1].log_softmax(0).max()), 4)
        relative = li.generate(self.make("LlamaForCausalLM", 0.35).folder, "a b", tokens=1, steer=steer)
        self.assertIn("related model", relative.warnings[0])
        with self.assertRaisesRegex(li.Error, "unrelated"):
            li.generate(self.make("GPT2LMHeadModel").folder, "a b", steer=steer)
        with self.assertRaisesRegex(li.Error, "is no saved direction"):
            self.model.generate("a b", steer={str(self.tiny.folder / "model.safetensors"): 1})

    def test_a_direction_of_format_1_still_steers(self) -> None:
        file, run_folder = ROOT / "tests/frozen/direction-1.safetensors", ROOT / "tests/frozen/text-2/run"
        result = li.generate(run_folder, "1 + 2 =", tokens=1, steer={str(file): 8})
        self.assertEqual(result.warnings, [])
        model = transformers.LlamaForCausalLM.from_pretrained(run_folder / "step-400").requires_grad_(False)
        row, added = result["results"][0], 8 * safetensors.torch.load_file(file)["direction"]
        layer = model.model.layers[0]
        logits = run(Tiny(run_folder, model, None), row["prompt_ids"], layer, lambda output: output + added)
        self.assertAlmostEqual(row["log_probabilities"][0], float(logits[-1].log_softmax(0).max()), 4)
        self.assertNotAlmostEqual(row["log_probabilities"][0], row["unchanged"]["log_probabilities"][0], 2)

    def test_a_lego_run_is_probed_for_a_variables_value(self) -> None:
        rows = li.probe("run7@after-1", inputs=64, layer=[0, 6])["results"]
        self.assertEqual([row["accuracy"] for row in rows], [0.5, 1])
        self.assertEqual([row["interchange_accuracy"] for row in rows], [0, 1])

    def test_bad_input_is_refused_with_its_remedy(self) -> None:
        rows = examples(24)
        cases: list[tuple[str, Any, dict[str, Any]]] = [
            ("at least two labels", examples(8, "a"), {}),
            ("too few different prompts with the label `c`", [*rows, {"text": "a", "label": "c"}], {}),
            ("text 25 has no label", [*rows, {"text": "a b"}], {}),
            ("has no label `z`", rows, {"label": "z"}),
            ('as with label="a"', examples(24, "abc"), {"save": self.file}),
            ("no token in a span `subject`", rows, {"span": "subject"}),
            ("has no layer 4; choose from 0 to 3", rows, {"layer": 4}),
            ("from 1 to 16", rows, {"sparse": 17}),
            ("cannot use the site pattern", rows, {"site": "pattern"}),
            ("has no `topic`", rows, {"group": "topic"}),
            ("steps= is for", rows, {"steps": 3}),
            ("among a model's files", rows, {"save": self.tiny.folder / "model.safetensors"}),
            ("no corrupted ones", None, {"pairs": [{"clean": "a b", "correct": " c"}]}),
            ("give it labelled texts", None, {}),
        ]
        for message, given, keywords in cases:
            with self.subTest(message), self.assertRaisesRegex(li.Error, message):
                li.probe(self.model, given, **keywords)

    def test_the_judge_measures_texts_as_transformers_does(self) -> None:
        judge, prompts = self.make("BertForSequenceClassification", 1.0), ["a b", "c d e f", "g"]
        options: dict[str, Any] = {
            "tokens": 12,
            "samples": 2,
            "top_k": 3,
            "ignore_eos": True,
            "judge": judge.folder,
        }
        result = self.model.generate(prompts, steer={"L1MLP": 4}, **options)
        for row in result["results"]:
            for text in [row, row["unchanged"]]:
                ids, judged = torch.tensor([row["prompt_ids"] + text["ids"]]), text["judged"]
                targets = ids.index_fill(1, torch.arange(len(row["prompt_ids"])), -100)
                self.assertAlmostEqual(judged["loss"], float(self.tiny.model(ids, labels=targets).loss), 4)
                logits = judge.model(torch.tensor([judge.tokenizer.encode(text["text"])])).logits[0]
                self.assertAlmostEqual(judged["probabilities"]["high"], float(logits.softmax(0)[2]), 4)
                self.assertEqual(judged["label"], judge.model.config.id2label[int(logits.argmax())])
                self.assertAlmostEqual(judged["repetition"], 1 - len({*itertools.pairwise(text["ids"])}) / 11)
        rises = [row["judged"]["loss"] - row["unchanged"]["judged"]["loss"] for row in result["results"]]
        loss = next(row for row in result["judgement"] if row["measure"] == "loss")
        self.assertGreater(sum(rises), 0.1)
        self.assertAlmostEqual(loss["difference"]["mean"], sum(rises) / 6, 4)
        for row in self.model.generate(prompts, steer={"L1MLP": 0}, **options)["judgement"]:
            self.assertAlmostEqual(row["difference"]["mean"], 0, 4)
        labels = [row["judged"]["label"] for row in result["results"]]
        for label in judge.model.config.id2label.values():
            share = next(row for row in result["judgement"] if row["measure"] == f"share of {label}")
            self.assertAlmostEqual(share["value"]["mean"], labels.count(label) / 6, 4)
            # Three prompts cannot pin a share down, even if all their texts agree.
            for estimate in [share["value"], share["difference"]]:
                self.assertGreater(estimate["high"] - estimate["low"], 0.5)
        with self.assertRaisesRegex(li.UsageError, "give a classifier"):
            self.model.generate("a", judge=self.tiny.folder)
