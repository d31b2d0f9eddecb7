"""Features, remainders and directions as the units of every tool, against PyTorch hooks."""

import contextlib
import json
import pickle
from pathlib import Path
from typing import Any

import lego_interp as li
import torch
from hooked import Hooked, Site
from hooked_circuit import Edge
from hooked_features import RewiredFeatures, Spliced
from hooked_pairs import CLEAN, CORRUPTED, Activations, HookedPair
from relevance import relevance_rules
from test_dictionary_files import FEATURES, WIDTH, WithDictionaries
from torch import Tensor

# They differ in length, and begin alike, so that a batch has padding and a prefix to skip.
PROMPTS = [("a b c d", "a e c d", "b"), ("f g h i j k", "f g l i m k", "h")]
TEXTS = ["a b c d e f g", "z y x"]


class FeatureUnits(WithDictionaries):
    def start(self, kind: str) -> None:
        self.tiny = self.make(kind, num_hidden_layers=2)
        self.model, self.hooked = li.load(self.tiny.folder), Hooked(self.tiny.model)
        ending = " [MASK] z" if self.hooked.is_encoder else ""
        self.rows = [
            {"clean": clean + ending, "corrupted": corrupted + ending, "spans": {"cue": cue}}
            | {"correct": [" x"], "incorrect": [" y"]}
            for clean, corrupted, cue in PROMPTS
        ]
        self.pairs = [HookedPair(self.tiny, self.hooked, row) for row in self.rows]

    def sae(self, kind: str, layer: int, architecture: str = "topk", **metadata: Any) -> Spliced:
        hook = f"layer{layer}.{kind}" if layer else "embedding"
        folder, sae = self.sae_lens(architecture, {"hook_name": hook, "prepend_bos": False} | metadata)
        return Spliced(str(folder), sae, (kind, layer))

    def transcoder(self, layer: int) -> Spliced:
        hooks = {"hook_name": f"blocks.{layer - 1}.ln2.hook_normalized", "prepend_bos": False}
        folder, sae = self.sae_lens(
            "transcoder", hooks | {"hook_name_out": f"blocks.{layer - 1}.hook_mlp_out"}
        )
        stream: Site = (
            ("residual", layer - 1) if self.hooked.family == "gpt_neox" else ("residual_mid", layer)
        )

        def normalized(seen: Activations) -> Tensor:
            return torch.nn.functional.layer_norm(seen[stream], [WIDTH], eps=0.05)

        return Spliced(str(folder), sae, ("feed_forward_output", layer), normalized)

    def change(
        self, pair: HookedPair, side: int, dictionary: Spliced, members: list[str], **how: Any
    ) -> Tensor:
        """How the logit difference moves when some members take the other run's values, or `new` ones."""
        other = pair.untouched()[1 - side]
        new = how.get("new") or [dictionary.features(other), dictionary.remainder(other)]
        tokens = pair.spans[how["span"]] if how.get("span") else range(len(pair.prompts[side]))
        where = torch.tensor([[index in tokens] for index in range(len(pair.prompts[side]))])
        edits = dictionary.replacing(self.hooked, members, where, new)
        return pair.score(side, "logit-difference", lambda _: edits) - pair.score(side, "logit-difference")

    def gap(self) -> float:
        ends = [
            [float(pair.score(side, "logit-difference")) for side in (CLEAN, CORRUPTED)]
            for pair in self.pairs
        ]
        return sum(clean - corrupted for clean, corrupted in ends)

    def check_patch(self, dictionary: Spliced, **options: Any) -> None:
        found = li.patch(
            self.model, self.rows, dictionary=dictionary.name, direction="denoise", **options
        ).data
        gap, every = self.gap(), [str(index) for index in range(FEATURES)]

        def effect(members: list[str], span: str | None) -> float:
            changes = [self.change(pair, CORRUPTED, dictionary, members, span=span) for pair in self.pairs]
            return float(sum(changes)) / gap

        listed = set()
        for row in found["results"]:
            member = row["name"].removeprefix(f"{dictionary.name}:")
            expected = effect(
                every if member == "features" else [member], row.get("span", options.get("span"))
            )
            self.assertAlmostEqual(row["effect"], expected, delta=1e-3 * max(1, abs(expected)), msg=row)
            listed.add(member)
        self.assertIn("remainder", listed)
        self.assertGreater(sum(abs(row["effect"]) > 1e-3 for row in found["results"]), 2)
        self.assertAlmostEqual(found["together"][0]["effect"], effect(every, options.get("span")), delta=1e-3)
        for member in set() if "features" in listed else set(every) - listed:
            self.assertAlmostEqual(effect([member], options.get("span")), 0, delta=1e-4)

    def test_patching_matches_hooks_at_each_kind_of_site(self) -> None:
        self.start("GPT2LMHeadModel")
        self.check_patch(self.sae("residual", 1))
        self.check_patch(self.sae("head_outputs", 1, "standard"), by="span")
        self.check_patch(self.transcoder(1), span="cue", method="exact")
        self.start("BertForMaskedLM")
        self.check_patch(self.sae("feed_forward_output", 1, "jumprelu"), method="exact")

    def test_attribution_finds_a_feature_that_is_off_in_the_patched_run(self) -> None:
        self.start("LlamaForCausalLM")
        dictionary, (pair, _) = self.sae("residual", 1), self.pairs
        clean, corrupted = (dictionary.features(run) for run in pair.untouched())
        turned_on = ((clean > 0).any(0) & (corrupted == 0).all(0)).nonzero().flatten().tolist()
        found = li.patch(self.model, self.rows[:1], dictionary=dictionary.name, direction="denoise").data
        estimates = {row.get("feature"): row["attribution"] for row in found["results"]}
        gap = float(pair.score(CLEAN, "logit-difference") - pair.score(CORRUPTED, "logit-difference"))
        self.assertTrue(turned_on)
        for feature in turned_on:
            share = torch.zeros((), requires_grad=True)
            new = [corrupted + share * (clean - corrupted), torch.zeros(())]
            with relevance_rules(self.tiny.model):
                self.change(pair, CORRUPTED, dictionary, [str(feature)], new=new).backward()
            assert share.grad is not None
            self.assertGreater(abs(float(share.grad)), 1e-4)
            self.assertAlmostEqual(estimates[feature] * gap, float(share.grad), delta=1e-4)

    def test_ablation_matches_hooks_and_spares_a_first_token_that_was_not_fitted(self) -> None:
        self.start("GPT2LMHeadModel")
        for spares in (False, True):
            dictionary = self.sae("residual", 1, prepend_bos=spares)
            names = [f"{dictionary.name}:{member}" for member in ("remainder", *range(6))]
            found = li.ablate(self.model, self.rows, feature=names, with_="zero").data
            for pair in self.pairs:
                pair.spans["changed"] = [*range(spares, len(pair.prompts[CLEAN]))]
            for row in found["results"] + found["together"]:
                members = [name.rpartition(":")[2] for name in names if row["name"] in (name, "together")]
                how = {"new": [torch.zeros(())] * 2, "span": "changed"}
                changes = [self.change(pair, CLEAN, dictionary, members, **how) for pair in self.pairs]
                self.assertAlmostEqual(row["effect"], float(sum(changes)) / 2, delta=1e-4, msg=row)

        runs = self.pairs[0].untouched()
        means = [sum(map(part, runs)) / 2 for part in (dictionary.features, dictionary.remainder)]
        for row in li.ablate(self.model, self.rows[:1], dictionary=dictionary.name).data["results"]:
            expected = self.change(
                self.pairs[0], CLEAN, dictionary, [row["name"].rpartition(":")[2]], new=means
            )
            self.assertAlmostEqual(row["effect"], float(expected), delta=1e-4, msg=row)

    def test_all_features_together_include_those_that_an_earlier_change_turns_on(self) -> None:
        self.start("GPT2LMHeadModel")
        names = [self.sae("residual", layer).name for layer in (0, 1, 1)]
        by_feature, by_layer = (
            li.ablate(self.model, self.rows[:1], dictionary=names[:2], with_="zero", by=by)["together"][0][
                "effect"
            ]
            for by in ("feature", "layer")
        )
        self.assertAlmostEqual(by_feature, by_layer, delta=1e-5)
        rivals = li.patch(self.model, self.rows, dictionary=names)
        self.assertFalse(rivals.data.get("together"))
        self.assertIn("reconstruct the same site", str(rivals.warnings))

    def test_a_feature_that_never_fires_reads_nothing(self) -> None:
        self.start("GPT2LMHeadModel")
        dictionary = self.sae("residual", 1, "standard")
        name = f"{dictionary.name}:3"
        self.assertTrue(self.model.run_with_cache(TEXTS, name)[1][name].any())
        dictionary.sae.b_enc[3] = -1e4
        dictionary.sae.save_model(dictionary.name)
        self.assertFalse(self.model.run_with_cache(TEXTS, name)[1][name].any())
        patched = li.patch(self.model, self.rows, feature=name)
        self.assertEqual([row["effect"] for row in patched.data["results"]], [0, 0])
        self.assertIn(f"The effect of {name} is 0", " ".join(patched.warnings))
        inspected = li.inspect(self.model, name, TEXTS, pairs=self.rows)
        inspected.save(self.folder / "dead.svg")
        found = inspected.data
        self.assertEqual(
            (found["firing_rate"], found["examples"], found["direct_effect"]["mean"]), (0, [], 0)
        )

    def test_generation_matches_hooks_with_padding_and_a_cache(self) -> None:
        self.start("GPT2LMHeadModel")
        for dictionary, first in [
            (self.sae("residual", 2), 0),
            (self.sae("residual", 1, prepend_bos=True), 1),
            (self.transcoder(2), 0),
        ]:

            def change(features: Tensor, remainder: Tensor, first: int = first) -> tuple[Tensor, Tensor]:
                features[first:, :4], remainder[first:] = 0, 0.5 * remainder[first:]
                return features + 3 * (torch.arange(FEATURES) == 7), remainder

            ablated = [f"{dictionary.name}:{index}" for index in range(4)]
            steered = {f"{dictionary.name}:7": 3, f"{dictionary.name}/:remainder": -0.5}
            found = self.model.generate(TEXTS, tokens=4, ablate=ablated, steer=steered, ignore_eos=True).data
            for row in found["results"]:
                edits = dictionary.edits(self.hooked, change)
                logits = self.hooked.run(row["prompt_ids"] + row["ids"][:-1], edits)[0][-4:]
                expected = logits.log_softmax(-1).amax(-1)
                torch.testing.assert_close(
                    torch.tensor(row["log_probabilities"]), expected, atol=1e-4, rtol=0
                )
        for row in self.model.generate(TEXTS, tokens=4, steer={f"{dictionary.name}:7": 0}).data["results"]:
            self.assertEqual(row["log_probabilities"], row["unchanged"]["log_probabilities"])

    def test_hooks_caches_and_gradients_take_units(self) -> None:
        self.start("GPTNeoXForCausalLM")
        ids = self.tiny.tokenizer(TEXTS[0]).input_ids
        plain = self.model(TEXTS)
        for dictionary in (self.transcoder(1), self.sae("head_outputs", 1)):
            name, extra = dictionary.name, torch.zeros(len(ids), FEATURES, requires_grad=True)
            doubled = 1 + (torch.arange(FEATURES) == 2)
            edits = dictionary.edits(
                self.hooked, lambda a, r, by=doubled, extra=extra: (by * a + extra, 0 * r)
            )
            seen = self.hooked.run(ids)[1]
            expected = self.hooked.run(ids, edits)[0]
            expected[-1, 5].backward()
            hooks = {f"{name}:2": lambda one: 2 * one, f"{name}:remainder": torch.zeros_like}
            logits, cache, gradients = self.model.run_with_gradients(
                TEXTS[0], lambda logits: logits[0, -1, 5], [name, f"{name}:2"], hooks
            )
            cache = pickle.loads(pickle.dumps(cache))
            torch.testing.assert_close(logits[0], expected.detach(), atol=1e-4, rtol=0)
            torch.testing.assert_close(cache[name][0], doubled * dictionary.features(seen), atol=1e-4, rtol=0)
            torch.testing.assert_close(gradients[name][0], extra.grad, atol=1e-4, rtol=0)
            self.assertTrue(cache[f"{name}:2"].equal(cache[name][..., 2]))
        untouched = dict.fromkeys([name, f"{name}:1", f"{name}:remainder", "L0H1", "L0N3"], torch.clone)
        self.assertTrue(self.model.run_with_hooks(TEXTS, untouched).equal(plain))
        cache = self.model.run_with_cache(TEXTS, ["L0H1", "L0N3", "head_outputs", "neurons"], batch_size=1)[1]
        self.assertTrue(cache["L0H1"].equal(cache["layer1.head_outputs"][:, 1]))
        self.assertTrue(cache["L0N3"].equal(cache["layer1.neurons"][..., 3]))

    def test_inspect_reads_a_feature_from_its_weights_texts_and_pairs(self) -> None:
        self.start("GPT2LMHeadModel")
        dictionary, model = self.sae("residual", 1), self.tiny.model
        runs = [self.hooked.run(self.tiny.tokenizer(text).input_ids)[1] for text in TEXTS]
        features = torch.cat([dictionary.features(run)[1:] for run in runs])
        index = int(((features > 0).float().mean(0) - 0.5).abs().argmin())
        found = li.inspect(self.model, f"{dictionary.name}:{index}", TEXTS, pairs=self.rows).data
        own, direction = features[:, index], dictionary.sae.W_dec[index]
        self.assertAlmostEqual(found["firing_rate"], float((own > 0).float().mean()), places=6)
        self.assertAlmostEqual(found["examples"][0]["activation"], float(own.max()), places=4)
        self.assertEqual(sum(row["count"] for row in found["histogram"]), int((own > 0).sum()))

        written = (direction - direction.mean()) * model.transformer.ln_f.weight
        weights = model.lm_head.weight @ written
        for row in found["results"]:
            self.assertAlmostEqual(row["weight"], float(weights[row["id"]] - weights.mean()), places=4)
        direct = 0.0
        for pair in self.pairs:
            seen, [[[correct]], [[incorrect]]] = pair.untouched()[CLEAN], pair.answers
            scale = (seen["residual", 2][-1].var(correction=0) + 0.05).sqrt()
            direct += float(
                dictionary.features(seen)[-1, index] * (weights[correct] - weights[incorrect]) / scale
            )
        self.assertAlmostEqual(found["direct_effect"]["mean"], direct / 2, places=4)
        self.assertEqual({row["from"][:2] for row in found["composition"] if row["into"] == "input"}, {"L0"})
        self.assertEqual({row["to"][:2] for row in found["composition"] if row["into"] != "input"}, {"L1"})

        missed = torch.cat([dictionary.remainder(run)[1:] for run in runs]).norm(dim=1)
        found = li.inspect(self.model, f"{dictionary.name}:remainder", TEXTS).data
        self.assertAlmostEqual(found["activation"]["mean"], float(missed.mean()), places=3)

    def check_circuit(self, dictionaries: list[Spliced], method: str, by_span: bool = False) -> None:
        def find(edges: int) -> Any:
            options = {"method": method, "by": "span" if by_span else None, "features": 3, "test_nodes": 1}
            paths = [dictionary.name for dictionary in reversed(dictionaries)]
            return li.circuit(self.model, self.rows, dictionary=paths, edges=edges, **options).data

        def named(row: dict[str, Any]) -> Edge:
            return row["from"], row.get("from_span"), row["to"], row.get("to_span")

        whole = find(1_000_000)
        self.assertEqual(len(whole["features"]), 3)
        self.assertAlmostEqual(whole["faithfulness"], 1, delta=1e-3)
        rewired = [RewiredFeatures(pair, by_span, dictionaries, whole["features"]) for pair in self.pairs]
        testing, choosing = sorted(
            rewired, key=lambda own: abs(own.untouched()[0] - whole["untouched"]["clean"]["mean"])
        )
        with relevance_rules(self.tiny.model) if method == "relp" else contextlib.nullcontext():
            expected = choosing.scores([0.5 if method == "relp" else 1.0])
        clean, corrupted = choosing.untouched()
        found = {named(row): row["score"] * (clean - corrupted) for row in whole["results"]}
        largest = max(map(abs, expected.values()))
        self.assertFalse(found.keys() - expected.keys())
        self.assertTrue(
            any(abs(score) > 1e-3 * largest for edge, score in found.items() if edge[2] in whole["features"])
        )
        for edge, score in expected.items():
            self.assertAlmostEqual(found.get(edge, 0), score, delta=5e-4 * largest, msg=edge)

        some, (clean, corrupted) = find(30), testing.untouched()
        kept, row = {*map(named, some["results"])}, some["sizes"][-1]
        specific = {
            edge for edge in kept for name in edge[::2] if name[:3:2] == "LH" or name in whole["features"]
        }
        lost = some["nodes"][0]
        for is_live, share in [
            (lambda edge: edge in kept, row["faithfulness"]["mean"]),
            (lambda edge: edge not in specific, row["without"]["mean"]),
            (
                lambda edge: edge in kept and edge[:2] != (lost["node"], lost.get("span")),
                some["faithfulness"] - lost["lost"]["mean"],
            ),
        ]:
            logits = testing.logits(
                lambda edge, live, _, old, is_live=is_live: live if is_live(edge) else old
            )  # type: ignore[misc]
            self.assertAlmostEqual(
                share * (clean - corrupted), float(testing.difference(logits)) - corrupted, delta=2e-4
            )

    def test_a_circuit_of_features_matches_a_run_for_each_node(self) -> None:
        self.start("GPTNeoXForCausalLM")
        self.check_circuit([self.transcoder(1), self.sae("residual", 1)], "eap", by_span=True)
        self.start("BertForMaskedLM")
        self.check_circuit([self.sae("attention_output", 1), self.sae("residual_mid", 2)], "relp")
        self.start("Gemma2ForCausalLM")
        sites = [("residual", 0), ("feed_forward_output", 1), ("attention_output", 2)]
        self.check_circuit([self.sae(*site) for site in sites], "eap")

    def test_a_saved_circuit_keeps_to_its_dictionary(self) -> None:
        self.start("GPT2LMHeadModel")
        dictionary, path = self.sae("residual", 1), self.folder / "circuit.json"
        found = li.circuit(self.model, self.rows, dictionary=dictionary.name, features=4)
        found.save(path)
        self.assertEqual(li.circuit(self.model, self.rows, test=path).data["sizes"], found.data["sizes"])
        self.assertEqual(li.compare_circuits(path, path).data["edge_overlap"], 1)
        with self.assertRaisesRegex(li.UsageError, "is another"):
            li.circuit(self.model, self.rows, test=path, dictionary=self.sae("residual", 1).name)
        with self.assertRaisesRegex(li.UsageError, "is another"):
            li.circuit(self.model, self.rows, test=path, dictionary=self.edit(Path(dictionary.name), k=6))
        saved = json.loads(path.read_text())
        saved["dictionaries"][0]["site"] = "pattern"
        path.write_text(json.dumps(saved))
        with self.assertRaisesRegex(li.Error, "`dictionaries` must list"):
            li.circuit(self.model, self.rows, test=path)

    def test_mistakes_are_refused_by_name(self) -> None:
        self.start("GPT2LMHeadModel")
        model, rows, name = self.model, self.rows, self.sae("residual", 1).name
        of_heads, transcoder = self.sae("head_outputs", 1).name, self.transcoder(1).name
        for message, attempt in [
            (f"has no feature {FEATURES}", lambda: li.inspect(model, f"{name}:{FEATURES}")),
            ("is a whole dictionary", lambda: model.generate("a", steer={name: 1})),
            ("changed twice", lambda: model.generate("a", ablate=[f"{name}:1", f"{name}/:1"])),
            ("is part of L0MLP", lambda: model.generate("a", ablate="L0MLP", steer={f"{transcoder}:1": 1})),
            ("no feature or direction", lambda: li.patch(model, rows, feature="L0H0")),
            ("site= plays no part", lambda: li.patch(model, rows, dictionary=name, site="residual")),
            ("layer= plays no part", lambda: li.ablate(model, rows, dictionary=name, layer=1)),
            ("needs features", lambda: li.patch(model, rows, by="feature")),
            ("takes every feature", lambda: li.patch(model, rows, dictionary=name, feature=f"{name}:1")),
            ("cannot be the nodes", lambda: li.circuit(model, rows, dictionary=of_heads)),
            ("the same site", lambda: li.circuit(model, rows, dictionary=[name, name])),
            ("cannot do in a sweep", lambda: li.patch(model, rows, fwd_hooks={transcoder: torch.clone})),
        ]:
            with self.subTest(message), self.assertRaisesRegex(li.UsageError, message):
                attempt()
