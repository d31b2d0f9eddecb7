"""The dictionaries that we train, and their reports, against SAELens and PyTorch hooks."""

import json
import random
import shutil
import warnings
from pathlib import Path
from typing import Any

import lego_interp as li
import sae_lens
import torch
from project import ROOT
from test_dictionary_files import Coder, but_first, hooked, loss_of, tensor_at
from tiny_models import LETTERS, Case, Tiny

# There are so few tokens that the baselines are fitted on all of them.
TEXTS = [" ".join(random.Random(seed).choices(LETTERS, k=8 + seed % 9)) for seed in range(30)]
# One text is held out.
QUICK: dict[str, Any] = {"features": 40, "k": 4, "tokens": 1000, "passes": 4, "held_out": 1}


def largest_of(basis: torch.Tensor, mean: torch.Tensor, offset: torch.Tensor, scale: Any = 1) -> Coder:
    """Keeps the 4 units that write most. `basis` has what each writes, and `offset` is the mean output."""

    def coder(units: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        centred = units - mean
        sizes = (centred * scale).abs()
        kept = centred * (sizes >= sizes.topk(4).values[..., -1:])
        return kept, kept @ basis + offset

    return coder


class Training(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore"))

    def train(self, model: Any, texts: Any = TEXTS, **options: Any) -> li.Result:
        out = self.folder / f"sae{len(list(self.folder.iterdir()))}"
        return li.dictionary(model, texts, out=out, **QUICK | options)

    def divided(self, tiny: Tiny, report: li.Result) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The held-out text, known by its loss, and the other texts."""
        texts = [torch.tensor([tiny.tokenizer.encode(text)]) for text in TEXTS]
        losses = [loss_of(tiny.model, ids) / (ids.numel() - 1) for ids in texts]
        (held,) = (index for index, loss in enumerate(losses) if abs(loss - report["loss"]) < 1e-5)
        return texts.pop(held), texts

    def assert_row(self, row: Any, tiny: Tiny, ids: torch.Tensor, coder: Coder, places: list[str]) -> None:
        active, reconstruction = coder(tensor_at(tiny.model, places[0], ids))
        target = tensor_at(tiny.model, places[-1], ids)[0, 1:]
        with hooked(tiny.model, places[-1], lambda old: but_first(old, reconstruction)):
            spliced = loss_of(tiny.model, ids)
        error, variance = (
            (target - other).square().sum() for other in (reconstruction[0, 1:], target.mean(0))
        )
        expected = {
            "variance_explained": 1 - error / variance,
            "added_loss": (spliced - loss_of(tiny.model, ids)) / len(target),
            "active": active[0, 1:].count_nonzero() / len(target),
            "dead_share": (active[0, 1:].count_nonzero(0) == 0).float().mean(),
        }
        for key, value in expected.items():
            self.assertAlmostEqual(row[key], float(value), delta=1e-4, msg=key)

    def test_sae_lens_opens_each_architecture_and_the_report_is_its_fit(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        model, norm = li.load(tiny.folder), tiny.model.transformer.h[1].ln_2
        # A transcoder reads the normalized stream, before the gain and the bias.
        cases: list[tuple[dict[str, Any], str, list[str]]] = [
            ({}, "topk", ["h.1"]),
            ({"architecture": "batchtopk"}, "jumprelu", ["h.1"]),
            ({"site": "neurons"}, "topk", ["h.1.mlp.act"]),
            ({"transcoder": True}, "topk_transcoder", ["h.1.ln_2", "h.1.mlp"]),
            (
                {"transcoder": True, "architecture": "batchtopk"},
                "jumprelu_transcoder",
                ["h.1.ln_2", "h.1.mlp"],
            ),
            ({"site": "residual", "to_site": "blocks.2.hook_mlp_out"}, "topk_transcoder", ["h.1", "h.2.mlp"]),
        ]
        for options, architecture, places in cases:
            with self.subTest(**options):
                report = self.train(model, layer=2, **options)
                sae, name = sae_lens.SAE.load_from_disk(report["out"]), report["out"]
                self.assertEqual(sae.cfg.architecture(), architecture)

                def coder(x: torch.Tensor, sae: Any = sae, read: str = places[0]) -> Any:
                    x = (x - norm.bias) / norm.weight if read.endswith("ln_2") else x
                    return sae.encode(x).detach(), sae.decode(sae.encode(x)).detach()

                ids, _ = self.divided(tiny, report)
                theirs, _ = coder(tensor_at(tiny.model, places[0], ids))
                torch.testing.assert_close(
                    model.run_with_cache(ids, name)[1][name], theirs, atol=1e-4, rtol=0
                )
                self.assertTrue(2 < report["active"] < 6)
                self.assert_row(report, tiny, ids, coder, places)

    def test_the_saved_weights_explain_what_training_saw(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        for architecture in ["topk", "batchtopk"]:
            report = self.train(tiny.folder, layer=2, architecture=architecture, passes=20)
            sae = sae_lens.SAE.load_from_disk(report["out"]).requires_grad_(False)
            x = torch.cat([tensor_at(tiny.model, "h.1", ids)[0, 1:] for ids in self.divided(tiny, report)[1]])
            explained = 1 - (sae(x) - x).square().sum() / (x - x.mean(0)).square().sum()
            self.assertAlmostEqual(explained.item(), report["training_variance_explained"], delta=0.02)
            self.assertAlmostEqual(sae.encode(x).count_nonzero().item() / len(x), 4, delta=0.2)
            self.assertEqual(json.loads(Path(report["out"], "report.json").read_text())["k"], 4)

    def test_the_baselines_keep_the_largest_units(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        for site, place, own in [
            ("residual", "h.1", "coordinates"),
            ("feed_forward_output", "h.1.mlp", "neurons"),
        ]:
            report = self.train(tiny.folder, site=site, layer=2)
            rows = {row["method"]: row for row in report["results"]}
            self.assertEqual(list(rows), ["dictionary", "frozen_decoder", own, "pca"])
            ids, training = self.divided(tiny, report)
            x, neurons = (
                torch.cat([tensor_at(tiny.model, name, text)[0, 1:] for text in training])
                for name in (place, "h.1.mlp.act")
            )
            mean, components = x.mean(0), torch.linalg.svd(x - x.mean(0), full_matrices=False).Vh
            pca = largest_of(components, mean @ components.T, mean)
            self.assert_row(rows["pca"], tiny, ids, lambda x: pca(x @ components.T), [place])  # noqa: B023
            if own == "neurons":
                written = tiny.model.transformer.h[1].mlp.c_proj.weight
                coder = largest_of(written, neurons.mean(0), mean, written.norm(dim=1))
                self.assert_row(rows[own], tiny, ids, coder, ["h.1.mlp.act", place])
            else:
                self.assert_row(rows[own], tiny, ids, largest_of(torch.eye(16), mean, mean), [place])

    def test_a_whole_basis_loses_nothing_and_the_verdict_says_so(self) -> None:
        report = self.train(self.make("GPT2LMHeadModel").folder, layer=2, k=16, held_out=100)
        for row in report["results"][2:]:
            self.assertAlmostEqual(row["variance_explained"], 1, delta=1e-5)
            self.assertAlmostEqual(row["added_loss"], 0, delta=1e-5)
        self.assertIn("or more: neurons (coordinates), PCA.", report["verdict"])

    def test_every_kind_of_model_and_input(self) -> None:
        shutil.copytree(ROOT / "tests/frozen/text-2", self.folder / "frozen")
        table = self.folder / "texts.csv"
        table.write_text("\ufeffText;Year\r\n" + "".join(f"{text};1\r\n\r\n" for text in TEXTS), newline="")
        kinds = ["BertForMaskedLM", "BertForSequenceClassification", "BertModel", "LlamaForCausalLM"]
        cases: list[tuple[Any, Any, dict[str, Any]]] = [
            *((self.make(kind).folder, TEXTS, {}) for kind in kinds),
            (self.make("GPTNeoXForCausalLM").folder, table, {"transcoder": True}),
            (self.make("Gemma2ForCausalLM").folder, table, {"site": "head_outputs", "context": 5}),
            (self.make("BertForMaskedLM").folder, table, {"transcoder": True}),
            (f"{self.folder}/frozen/run@after-1", None, {}),
            ("run7", None, {}),
        ]
        for index, (model, texts, options) in enumerate(cases):
            with self.subTest(index):
                report = self.train(model, texts, layer=1, held_out=40, **options)
                self.assertGreater(report["training_variance_explained"], 0.5)
                self.assertEqual(report["added_loss"] is None, index == kinds.index("BertModel"))
                self.assertEqual(sae_lens.SAE.load_from_disk(report["out"]).cfg.d_sae, 40)
                report.save(self.folder / "figure.svg")

    def test_bad_input_is_refused_and_nothing_is_written(self) -> None:
        model, out = self.make("GPT2LMHeadModel").folder, self.folder / "sae"
        for name, text in {"texts": "\n".join(TEXTS), "empty": "\n\n", "same": "a b c\n" * 50}.items():
            (self.folder / name).write_text(text)
        for flags, words in [
            ("--layer 1", "has no examples of its own"),
            ("--layer 1 --text-file empty", "holds no text"),
            ("--layer 1 --text-file same", "two different texts"),
            ("--text-file texts", "choose one from 1 to 3"),
            ("--text-file texts --layer 4", "layer"),
            ("--text-file texts --layer 1 --site pattern", "cannot use the site"),
            ("--text-file texts --layer 1 --site blocks.1.hook_resid_post", "--layer is not needed"),
            ("--text-file texts --layer 2 --to-site blocks.0.hook_mlp_out", "does not come after"),
            ("--text-file texts --layer 1 --features 8 --k 9", "--k must be 1 to 8"),
            ("--text-file texts --layer 1 --k 129", "--k must be 1 to 128"),
            ("--text-file texts --layer 1 --tokens 0", "--tokens must be"),
            ("--text-file texts --layer 1 --tokens 99999999999999", "--tokens must be"),
            ("--text-file texts --layer 1 --lr nan", "--lr must be"),
            ("--text-file texts --layer 1 --context 1", "--context must be"),
            ("--text-file texts --layer 1 --on 1", "--on"),
            ("--text-file texts --layer 1 --features 1000000 --k 1000000 --batch 65536", "memory"),
            ("--text-file texts --layer 1 --panels E", "no panel `E`"),
        ]:
            with self.subTest(flags):
                self.assertIn(words, self.error(model, "dictionary", "--out", out, *flags.split()))
                self.assertFalse(out.exists())

    def test_no_folder_is_overwritten(self) -> None:
        model, out = self.make("GPT2LMHeadModel").folder, self.folder / "sae"
        (self.folder / "texts").write_text("\n".join(TEXTS))
        line = ["dictionary", "--layer=1", "--text-file=texts", "--tokens=200", "--out"]
        self.report(model, *line, out)
        names = {path.name for path in out.glob("[!.]*")}
        self.assertEqual(names, {"cfg.json", "sae_weights.safetensors", "report.json", "report.svg"})
        for folder in [out, model, self.folder]:
            before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
            self.assertRegex(self.error(model, *line, folder), "is not empty|model's files")
            self.assertEqual(before, {path: path.read_bytes() for path in folder.iterdir() if path.is_file()})
