"""`diff --dictionary`, on planted changes and against PyTorch hooks."""

import copy
import itertools
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import lego_interp as li
import torch
from test_dictionary_files import FEATURES, TEXTS, WIDTH, WithDictionaries, hooked, tensor_at
from tiny_models import LETTERS, Tiny
from torch import Tensor

# They differ in length, so that a batch has padding.
FOUR_TEXTS = [*TEXTS, "m n o p m n o"]
NEURONS = 24


class PlantedChanges(WithDictionaries):
    """The earlier model's tokens are sums of the dictionary's features, so each change can be planted."""

    def setUp(self) -> None:
        super().setUp()
        self.tiny = self.make("GPTNeoXForCausalLM")
        self.table = self.tiny.model.get_input_embeddings().weight
        # Confident answers, which any change makes less likely.
        self.tiny.model.get_output_embeddings().weight.mul_(10)
        self.directions = torch.linalg.qr(torch.randn(WIDTH, WIDTH))[0]
        self.amounts = (torch.rand(self.table.shape) < 0.3) * (1 + torch.rand(self.table.shape))
        # No token has the last direction, and the dictionary has no feature for it.
        self.amounts[:, -1] = 0
        self.earlier = self.saved("earlier", self.amounts)
        metadata = {"hook_name": "blocks.0.hook_resid_pre"}
        self.dictionary, sae = self.sae_lens("jumprelu", metadata, d_sae=WIDTH - 1)
        known = self.directions[:-1]
        sae.W_enc.copy_(known.T), sae.W_dec.copy_(known), sae.threshold.fill_(0.01)
        sae.b_enc.zero_(), sae.b_dec.zero_()
        sae.save_model(self.dictionary)
        prompts = {" ".join(LETTERS[index] for index in row) for row in torch.randint(26, (60, 6))}
        self.rows = [{"prompt": prompt, "answer": self.likeliest(prompt)} for prompt in sorted(prompts)]
        self.rows = [
            row for row in self.rows if len(self.ids(row)[0]) == 7 and row["answer"].strip().isalpha()
        ]

    def saved(self, name: str, amounts: torch.Tensor) -> Any:
        self.table.copy_(amounts @ self.directions)
        self.tiny.model.save_pretrained(self.folder / name)
        self.tiny.tokenizer.save_pretrained(self.folder / name)
        return copy.deepcopy(self.tiny.model)

    def likeliest(self, prompt: str) -> str:
        logits = self.earlier(torch.tensor([self.tiny.tokenizer.encode(prompt)])).logits[0, -1]
        return self.tiny.tokenizer.decode(logits.argmax())

    def ids(self, row: dict[str, str]) -> torch.Tensor:
        return torch.tensor([self.tiny.tokenizer.encode(row["prompt"] + row["answer"])])

    def diff(self, later: str, **options: Any) -> Any:
        models = [self.folder / "earlier", self.folder / later]
        return li.diff(*models, **{"texts": self.rows, "dictionary": self.dictionary} | options)

    def test_planted_changes_are_named(self) -> None:
        amounts = self.amounts.clone()
        amounts[:, 0], amounts[:, 1] = 0, 3 * amounts[:, 1]
        amounts[:, 2], amounts[:, -1] = 0, self.amounts[:, 2]
        amounts[:, 3] = (amounts[:, 3] == 0) * 0.7
        self.saved("later", amounts)
        rows = {row["feature"]: row for row in self.diff("later")["results"]}
        changes = [rows[feature]["change"] for feature in range(WIDTH - 1)]
        self.assertEqual(changes, ["silenced", "strengthened", "turned", "moved"] + ["kept"] * (WIDTH - 5))
        self.assertAlmostEqual(rows[2]["direction_cosine"], 0, delta=0.15)
        self.assertAlmostEqual(rows[2]["direction_length"], 1, delta=0.15)
        self.assertAlmostEqual(rows[1]["activation_after"] / rows[1]["activation_before"], 3, places=4)

    def test_an_untouched_model_has_changed_nothing(self) -> None:
        found = self.diff("earlier")
        self.assertEqual({row["change"] for row in found["results"]}, {"kept"})
        self.assertIsNone(found["patching_back"])
        self.assertAlmostEqual(found["fit_after"]["variance_explained"], 1, places=5)
        self.assertEqual(found.warnings, [])
        for keyword, value in [("restore", "bias"), ("new_texts", TEXTS), ("follow", True)]:
            with self.assertRaisesRegex(li.UsageError, "dictionary"):
                self.diff("earlier", **{keyword: value})

    def test_the_lost_features_bring_the_answers_back(self) -> None:
        amounts = self.amounts.clone()
        # A first token, which has no space before it, stays as it was.
        amounts[-len(LETTERS) :, 2] = 0
        self.saved("later", amounts)
        found = self.diff("later")
        best, back = found["results"][0], found["patching_back"]
        self.assertEqual((best["feature"], best["change"]), (2, "silenced"))
        self.assertAlmostEqual(best["attribution"], 1, delta=0.1)
        one = {row["patched"]: row for row in back["by_count"] if row["units"] == 1}
        self.assertAlmostEqual(one["features"]["recovery"]["mean"], 1, places=3)
        self.assertEqual(one["features"]["accuracy"]["mean"], 1)
        self.assertLess(back["accuracy_after"]["mean"], 0.9)
        for baseline in ["neurons", "coordinates", "random features"]:
            self.assertLess(one[baseline]["recovery"]["mean"], 0.9)
        groups = {row["patched"]: row["recovery"]["mean"] for row in back["groups"]}
        self.assertAlmostEqual(groups["remainder"], 0, places=3)
        self.assertAlmostEqual(groups["silenced features"], 1, places=3)

    def test_a_poor_fit_to_either_model_is_named(self) -> None:
        amounts = self.amounts.clone()
        amounts[:, -1] = 5 * torch.randn(len(amounts))
        self.saved("later", amounts)
        for names in (["earlier", "later"], ["later", "earlier"]):
            found = li.diff(
                *(self.folder / name for name in names), texts=self.rows, dictionary=self.dictionary
            )
            self.assertIn(f"explains much less of {self.folder / 'later'}", str(found.warnings))

    def test_noise_turns_no_feature(self) -> None:
        self.saved("later", self.amounts + 0.05 * torch.randn_like(self.amounts))
        found = self.diff("later")
        self.assertEqual({row["change"] for row in found["results"]}, {"kept"})
        self.assertGreater(min(row["direction_cosine"] for row in found["results"]), 0.95)

    def test_a_loss_behind_the_site_is_put_down_to_no_feature(self) -> None:
        weight = self.tiny.model.base_model.layers[2].mlp.dense_4h_to_h.weight
        weight.add_(torch.randn_like(weight))
        self.saved("later", self.amounts)
        found = self.diff("later")
        back = found["patching_back"]
        self.assertLess(back["accuracy_after"]["mean"], 0.9)
        self.assertEqual({(row["change"], row["attribution"]) for row in found["results"]}, {("kept", 0)})
        for row in back["by_count"] + back["groups"]:
            self.assertAlmostEqual(row["recovery"]["mean"], 0, places=4, msg=row)
        self.assertIn("do not differ clearly", str(found))


@dataclass
class PatchedBack:
    """Two `transformers` models and a dictionary. Places are modules, as `hooked` takes them."""

    earlier: Any
    later: Any
    sae: Any
    read: str
    written: str
    #: The last matrix of each feed-forward block whose neurons are patched.
    downs: list[str]

    def counted(self, ids: Tensor) -> Tensor:
        is_classifier = "Classification" in type(self.earlier).__name__
        return (torch.arange(ids.shape[1]) >= (not is_classifier))[:, None]

    def activations(self, ids: Tensor) -> list[Tensor]:
        read = [tensor_at(model, self.read, ids)[0] for model in (self.earlier, self.later)]
        return [self.sae.encode(tensor) * self.counted(ids) for tensor in read]

    def loss(self, model: Any, ids: Tensor, wanted: Tensor) -> Tensor:
        """The next-token loss, or a classifier's KL divergence from the `wanted` logits."""
        logits = model(ids).logits[0]
        if logits.dim() == 1:
            return torch.kl_div(logits.log_softmax(0), wanted.log_softmax(0), log_target=True).sum()
        return torch.nn.functional.cross_entropy(logits[:-1], ids[0, 1:], reduction="sum")

    def gain(self, ids: Tensor, kind: str, shares: Any = None) -> Tensor:
        """How far the later model's loss falls when some units are patched back."""
        wanted, (old, new) = self.earlier(ids).logits[0], self.activations(ids)
        untouched = self.loss(self.later, ids, wanted)
        if kind == "earlier model":
            return untouched - self.loss(self.earlier, ids, wanted)
        change = tensor_at(self.earlier, self.written, ids) - tensor_at(self.later, self.written, ids)
        shifts: dict[str, Callable[[], Any]] = {
            "features": lambda: (old - new) * shares @ self.sae.W_dec,
            "coordinates": lambda: change * shares * self.counted(ids),
            "remainder": lambda: change - (old - new) @ self.sae.W_dec,
            "whole site": lambda: change,
            "neurons": lambda: 0,
        }
        with ExitStack() as hooks:
            for index, down in enumerate(self.downs if kind == "neurons" else []):
                hooks.enter_context(self.neurons(ids, down, shares.split(NEURONS)[index] * self.counted(ids)))
            hooks.enter_context(hooked(self.later, self.written, lambda own: own + shifts[kind]()))
            return untouched - self.loss(self.later, ids, wanted)

    def neurons(self, ids: Tensor, down: str, shares: Tensor) -> Any:
        earlier, later = (model.base_model.get_submodule(down) for model in (self.earlier, self.later))
        old = tensor_at(self.earlier, f"{down}.input", ids)
        restored = earlier(old * shares) - earlier(0 * old)
        return later.register_forward_hook(lambda _, own, __: later.forward(own[0] * (1 - shares)) + restored)

    def recovery(self, inputs: list[Tensor], kind: str, shares: Any = None) -> Any:
        lost = sum(self.gain(ids, "earlier model") for ids in inputs)
        return sum(self.gain(ids, kind, shares) for ids in inputs) / lost

    def attributions(self, inputs: list[Tensor], kind: str, size: int) -> Any:
        points = [torch.full([size], share, requires_grad=True) for share in (0.125, 0.375, 0.625, 0.875)]
        return sum(torch.autograd.grad(self.recovery(inputs, kind, at), at)[0] for at in points) / len(points)


class AgainstHooks(WithDictionaries):
    def tuned(self, tiny: Tiny) -> tuple[list[Any], list[Any]]:
        """The folders and the models. The earlier model has learned the texts a little."""
        later, folder = copy.deepcopy(tiny.model), shutil.copytree(tiny.folder, tiny.folder / "later")
        optimiser = torch.optim.Adam(tiny.model.requires_grad_().parameters(), 0.02)
        for text in FOUR_TEXTS * 2:
            ids = torch.tensor([tiny.tokenizer.encode(text)])
            tiny.model(ids, labels=ids if tiny.model.can_generate() else torch.tensor([0])).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        tiny.model.requires_grad_(False).save_pretrained(tiny.folder)
        return [tiny.folder, folder], [tiny.model, later]

    def check(self, tiny: Tiny, architecture: str, sites: dict[str, str], *places: Any) -> Any:
        (folders, models), (dictionary, sae) = self.tuned(tiny), self.sae_lens(architecture, sites)
        hooks = PatchedBack(*models, sae, *places)  # type: ignore[call-arg]
        found = li.diff(*folders, texts=FOUR_TEXTS, dictionary=dictionary, top=2)
        inputs = [torch.tensor([tiny.tokenizer.encode(text)]) for text in FOUR_TEXTS]
        self.check_activity(found, hooks, inputs)

        back = found["patching_back"]
        groups = {row["patched"]: row["recovery"]["mean"] for row in back["groups"]}
        # The report does not say which half was held out, so one of its figures must tell.
        half = min(
            itertools.combinations(range(4), 2),
            key=lambda half: abs(
                hooks.recovery([inputs[at] for at in half], "remainder") - groups["remainder"]
            ),
        )
        held_out, choosing = (
            [inputs[at] for at in range(4) if (at in half) == side] for side in (True, False)
        )
        sizes = {"features": FEATURES, "neurons": NEURONS * len(hooks.downs), "coordinates": WIDTH}
        ranks = {kind: hooks.attributions(choosing, kind, size) for kind, size in sizes.items()}

        def assert_recovers(ours: float, kind: str, units: Any = slice(None)) -> None:
            shares = torch.zeros(sizes.get(kind, 0))
            shares[units] = 1
            self.assertAlmostEqual(ours, float(hooks.recovery(held_out, kind, shares)), delta=1e-3, msg=kind)

        for name in ["all features", "all neurons", "remainder", "whole site"]:
            assert_recovers(groups[name], name.removeprefix("all "))
        for row in back["by_count"]:
            if (kind := row["patched"]) in ranks and row["units"] <= 4:
                assert_recovers(row["recovery"]["mean"], kind, ranks[kind].topk(row["units"]).indices)
        for row in found["results"][:2]:
            assert_recovers(row["recovery"], "features", row["feature"])
        for row in found["results"]:
            self.assertAlmostEqual(row["attribution"], float(ranks["features"][row["feature"]]), delta=1e-3)
        self.assertGreater(ranks["features"].abs().max(), 5e-3)
        return found

    def check_activity(self, found: Any, hooks: PatchedBack, inputs: list[Tensor]) -> None:
        old, new = map(torch.cat, zip(*map(hooks.activations, inputs), strict=True))
        tokens = sum(int(hooks.counted(ids).sum()) for ids in inputs)
        self.assertEqual(found["tokens"], tokens)
        self.assertEqual(len(found["results"]), (old + new).any(0).sum())
        for row in found["results"]:
            before, after = old[:, row["feature"]], new[:, row["feature"]]
            for side, own in [("before", before), ("after", after)]:
                self.assertEqual(row[f"tokens_{side}"], own.count_nonzero())
                self.assertAlmostEqual(row[f"activation_{side}"], float(own.sum()) / tokens, delta=1e-4)
            self.assertAlmostEqual(
                row["overlap"] or 0, float(torch.cosine_similarity(before, after, 0)), delta=1e-4
            )
            self.assertEqual(
                row["token_id"], torch.cat(inputs, 1)[0, (before if before.any() else after).argmax()]
            )

    def test_the_residual_stream_of_a_model_with_norms_after_its_blocks(self) -> None:
        tiny, downs = self.make("Gemma2ForCausalLM"), [f"layers.{layer}.mlp.down_proj" for layer in (0, 1)]
        self.check(tiny, "topk", {"hook_name": "blocks.1.hook_resid_post"}, "layers.1", "layers.1", downs)

    def test_a_transcoder(self) -> None:
        # The second reads a norm's output, and the two models differ in that norm's gain.
        for hook, read in [("hook_mlp_in", "h.1.ln_2.input"), ("mlp.hook_in", "h.1.mlp.input")]:
            sites = {"hook_name": f"blocks.1.{hook}", "hook_name_out": "blocks.1.hook_mlp_out"}
            self.check(self.make("GPT2LMHeadModel"), "transcoder", sites, read, "h.1.mlp", ["h.1.mlp.c_proj"])

    def test_the_token_table(self) -> None:
        self.check(
            self.make("GPT2LMHeadModel"),
            "standard",
            {"hook_name": "hook_embed"},
            "wte",
            "wte",
            ["h.0.mlp.c_proj"],
        )

    def test_a_classifier_that_reads_its_first_token_after_the_site(self) -> None:
        tiny, last = self.make("BertForSequenceClassification", num_hidden_layers=1), "encoder.layer.0"
        found = self.check(
            tiny, "topk", {"hook_name": "layer1.residual"}, last, last, [f"{last}.output.dense"]
        )
        self.assertGreater(found["fit_before"]["added_loss"]["mean"], 0.01)

    def test_a_transcoder_of_the_later_model_reads_that_model_as_it_was_trained_to(self) -> None:
        folders, _ = self.tuned(self.make("GPT2LMHeadModel"))
        sites = {"hook_name": "blocks.1.mlp.hook_in", "hook_name_out": "blocks.1.hook_mlp_out"}
        dictionary, _ = self.sae_lens("transcoder", sites | {"model_name": "later"})
        alone, both = (
            li.diff(first, folders[1], texts=TEXTS, dictionary=dictionary) for first in folders[::-1]
        )
        self.assertAlmostEqual(
            *(found["fit_after"]["variance_explained"] for found in (alone, both)), places=4
        )
