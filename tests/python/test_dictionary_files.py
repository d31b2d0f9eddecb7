"""Other tools' dictionaries against those tools' own arithmetic."""

import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"

import lego_interp as li
import numpy as np
import sae_lens
import sparsify
import torch
from mock_hub import MODEL, Hub
from project import ROOT
from sae_lens.loading import pretrained_sae_loaders as loaders
from sae_lens.registry import get_sae_class
from sae_lens.saes.sae import SAEMetadata
from safetensors.torch import load_file, save_file
from tiny_models import Case, Tiny

WIDTH, FEATURES = 16, 24
TEXTS = ["a b c d e f g h i", "z y x w", "q r s a b c t u v k l m"]
#: Takes what a dictionary reads, and returns its activations and its reconstruction.
Coder = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


@contextmanager
def hooked(model: Any, place: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """Changes a module's output, or its input if the name ends with `.input`."""
    module = model.base_model.get_submodule(place.removesuffix(".input"))

    def after(_module: Any, _inputs: Any, output: Any) -> Any:
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    with (
        module.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:]))
        if place.endswith(".input")
        else module.register_forward_hook(after)
    ):
        yield


def tensor_at(model: Any, place: str, ids: torch.Tensor) -> torch.Tensor:
    seen: list[torch.Tensor] = []
    with hooked(model, place, lambda tensor: seen.append(tensor) or tensor):  # type: ignore[func-returns-value]
        model(ids)
    return seen[0]


def but_first(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    return torch.cat([old[:, :1], new[:, 1:]], 1)


def loss_of(model: Any, ids: torch.Tensor) -> float:
    return torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="sum").item()


def randomised(module: Any) -> Any:
    for parameter in module.requires_grad_(False).parameters():
        parameter.copy_(0.3 * torch.randn_like(parameter))
    return module


def of_sae_lens(sae: Any) -> Coder:
    """Our activations include the scale that a normalizing SAE gives back to each token."""
    scales = {
        "none": lambda x: 1,
        "layer_norm": lambda x: x.std(-1, keepdim=True),
        "constant_norm_rescale": lambda x: x.square().mean(-1, keepdim=True).sqrt(),
    }
    return lambda x: (sae.encode(x) * scales[sae.cfg.normalize_activations](x), sae(x))


def of_sparsify(sae: Any) -> Coder:
    def coder(x: torch.Tensor) -> Any:
        output = sae(x[0])
        dense = torch.zeros(x.shape[1], FEATURES).scatter(1, output.latent_indices, output.latent_acts)
        return dense[None], output.sae_out[None]

    return coder


def jump_relu(tensors: dict[str, torch.Tensor]) -> Coder:
    """As Gemma Scope's tutorials define it."""

    def coder(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        before = x @ tensors["w_enc"] + tensors["b_enc"]
        active = before.relu() * (before > tensors["threshold"])
        skipped = x @ tensors.get("affine_skip_connection", torch.zeros(x.shape[-1], WIDTH))
        return active, active @ tensors["w_dec"] + tensors["b_dec"] + skipped

    return coder


class WithDictionaries(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore"))

    def sae_lens(self, architecture: str, metadata: dict[str, Any], **settings: Any) -> tuple[Path, Any]:
        kind, config = get_sae_class(architecture)
        settings |= {"k": 5} if "topk" in architecture else {}
        settings |= {"d_out": WIDTH, "apply_b_dec_to_input": False} if "transcoder" in architecture else {}
        sizes = {"d_in": WIDTH, "d_sae": FEATURES}
        sae = randomised(kind(config(**sizes | settings, metadata=SAEMetadata(**metadata))))
        folder = self.folder / f"sae{len(list(self.folder.iterdir()))}"
        sae.save_model(folder)
        return folder, sae

    def edit(self, folder: Path, metadata: dict[str, Any] | None = None, **settings: Any) -> Path:
        config = json.loads((folder / "cfg.json").read_text()) | settings
        config["metadata"] |= metadata or {}
        edited = shutil.copytree(folder, self.folder / "edited", dirs_exist_ok=True)
        (edited / "cfg.json").write_text(json.dumps(config))
        return edited


class Files(WithDictionaries):
    def assert_agrees(self, tiny: Tiny, address: Any, coder: Coder, read: str, write: str = "") -> None:
        """Compares each feature's activations, the variance explained and the added loss."""
        model, write = li.load(tiny.folder), write or read
        targets, errors, added = [], [], 0.0
        for text in TEXTS:
            ids = torch.tensor([tiny.tokenizer.encode(text)])
            active, reconstruction = coder(tensor_at(tiny.model, read, ids))
            target = tensor_at(tiny.model, write, ids)
            with hooked(tiny.model, write, lambda old, new=reconstruction: but_first(old, new)):  # type: ignore[misc]
                added += loss_of(tiny.model, ids)
            added -= loss_of(tiny.model, ids)
            self.assertTrue(0 < active.count_nonzero() < active.numel())
            ours = model.run_with_cache(text, str(address))[1][str(address)]
            torch.testing.assert_close(ours, active, atol=1e-4, rtol=0)
            targets.append(target[0, 1:])
            errors.append((target - reconstruction)[0, 1:])
        target = torch.cat(targets)
        explained = 1 - torch.cat(errors).square().sum() / (target - target.mean(0)).square().sum()

        found = li.diff(model, model, texts=TEXTS, dictionary=address)
        self.assertAlmostEqual(
            found["fit_before"]["variance_explained"],
            explained.item(),
            delta=1e-4 * max(1, -explained.item()),
        )
        self.assertAlmostEqual(found["fit_before"]["added_loss"]["mean"], added / len(target), delta=1e-4)

    def test_each_architecture_of_sae_lens(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        cases: list[tuple[str, dict[str, Any]]] = [
            ("standard", {"apply_b_dec_to_input": False}),
            ("gated", {}),
            ("jumprelu", {}),
            ("abstopk", {}),
            ("topk", {"rescale_acts_by_decoder_norm": True}),
            ("topk", {"normalize_activations": "layer_norm"}),
            ("standard", {"normalize_activations": "constant_norm_rescale"}),
        ]
        for architecture, settings in cases:
            with self.subTest(architecture, **settings):
                folder, sae = self.sae_lens(
                    architecture, {"hook_name": "blocks.2.hook_resid_pre"}, **settings
                )
                self.assert_agrees(tiny, folder, of_sae_lens(sae), "h.1")
        for architecture in ["transcoder", "skip_transcoder", "topk_transcoder", "jumprelu_skip_transcoder"]:
            with self.subTest(architecture):
                sites = {"hook_name": "blocks.1.mlp.hook_in", "hook_name_out": "blocks.1.hook_mlp_out"}
                folder, sae = self.sae_lens(architecture, sites)
                self.assert_agrees(tiny, folder, of_sae_lens(sae), "h.1.mlp.input", "h.1.mlp")
        folder, sae = self.sae_lens("standard", {"hook_name": "blocks.0.attn.hook_z"})
        self.assert_agrees(tiny, folder, of_sae_lens(sae), "h.0.attn.c_proj.input")

    def test_flat_configs_and_the_centred_stream(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        folder, _ = self.sae_lens("standard", {})
        flat = {"d_in": WIDTH, "d_sae": FEATURES, "dtype": "torch.float32", "lr": 1e-3}
        top_k = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 4}}
        for key, settings, is_centred in [
            ("hook_name", top_k | {"sae_lens_training_version": "3.19.2"}, False),
            ("hook_name", {"sae_lens_training_version": "3.9.0"}, True),
            ("hook_point", {}, True),
        ]:
            (folder / "cfg.json").write_text(json.dumps(flat | settings | {key: "blocks.1.hook_resid_post"}))
            sae = sae_lens.SAE.load_from_disk(folder).requires_grad_(False)

            def coder(x: torch.Tensor, sae: Any = sae, is_centred: bool = is_centred) -> Any:
                mean = is_centred * x.mean(-1, keepdim=True)
                return sae.encode(x - mean), sae(x - mean) + mean

            self.assert_agrees(tiny, folder, coder, "h.1")

    def test_sparsify_from_a_folder_and_from_the_hub(self) -> None:
        tiny = self.make("GPTNeoXForCausalLM")
        cases: list[tuple[str, dict[str, Any]]] = [
            ("layers.0", {}),
            ("layers.1.attention", {"activation": "groupmax"}),
            ("layers.1.mlp", {"transcode": True, "skip_connection": True}),
        ]
        for module, settings in cases:
            config = sparsify.SparseCoderConfig(num_latents=FEATURES, k=4, **settings)
            sae = randomised(sparsify.SparseCoder(WIDTH, config))
            sae.save_to_disk(self.folder / "run" / module)
            coder = of_sparsify(sae)
            read = module + ".input" * config.transcode
            with self.subTest(module):
                self.assert_agrees(tiny, self.folder / "run" / module, coder, read, module)
        hub = Hub()
        self.addCleanup(hub.server_close)
        self.addCleanup(hub.shutdown)
        hub.publish(self.folder / "run", "v2")
        variables = {"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": str(self.folder / "cache")}
        for is_offline in "01":
            with mock.patch.dict(os.environ, variables | {"HF_HUB_OFFLINE": is_offline}):
                self.assert_agrees(tiny, f"hf:{MODEL}/{module}@v2", coder, read, module)
        self.assertEqual({request.file for request in hub.requests if "layers.0" in request.file}, set())

        hub.publish(tiny.folder)
        (self.folder / "run/config.json").write_text('{"model": "EleutherAI/pythia-70m"}')
        with (
            mock.patch.dict(os.environ, variables | {"HF_HUB_OFFLINE": "0"}),
            self.assertRaisesRegex(li.Error, f"trained on EleutherAI/pythia-70m, and not on hf:{MODEL}"),
        ):
            li.diff(f"hf:{MODEL}", f"hf:{MODEL}", texts=TEXTS, dictionary=self.folder / "run" / module)

    def test_an_older_transcoder_of_sparsify_subtracts_its_bias(self) -> None:
        sae = randomised(sparsify.SparseCoder(WIDTH, sparsify.SparseCoderConfig(num_latents=FEATURES, k=4)))
        sae.save_to_disk(self.folder / "run/layers.1.mlp")
        (self.folder / "run/config.json").write_text('{"transcode": true}')
        places = ["layers.1.mlp.input", "layers.1.mlp"]
        self.assert_agrees(
            self.make("GPTNeoXForCausalLM"), self.folder / "run" / places[1], of_sparsify(sae), *places
        )

    def test_both_releases_of_gemma_scope(self) -> None:
        tiny = self.make("Gemma2ForCausalLM", head_dim=4)
        tiny = tiny._replace(folder=tiny.folder.rename(self.folder / "gemma-2-2b"))
        shapes = {"w_enc": [WIDTH, FEATURES], "w_dec": [FEATURES, WIDTH], "b_dec": [WIDTH]}
        shapes |= {"b_enc": [FEATURES], "threshold": [FEATURES]}
        tensors = {name: 0.3 * torch.randn(shape) for name, shape in shapes.items()}
        for kind, place in [
            ("res", "layers.1"),
            ("mlp", "layers.1.post_feedforward_layernorm"),
            ("att", "layers.1.self_attn.o_proj.input"),
        ]:
            folder = self.folder / f"gemma-scope-2b-pt-{kind}/layer_1/width_16k/average_l0_71"
            folder.mkdir(parents=True)
            arrays: Any = {name.replace("w_", "W_"): tensor.numpy() for name, tensor in tensors.items()}
            arrays["W_enc"] = np.asfortranarray(arrays["W_enc"])
            np.savez(folder / "params.npz", **arrays)
            with self.subTest(kind):
                self.assert_agrees(tiny, folder, jump_relu(tensors), place)

        archive = (folder / "params.npz").read_bytes()
        for damaged in [archive[:-100], b"x" + archive[1:], archive[:300] + b"xxxx" + archive[304:]]:
            (folder / "params.npz").write_bytes(damaged)
            with self.assertRaisesRegex(li.Error, "params.npz: is no readable NumPy archive"):
                li.diff(tiny.folder, tiny.folder, texts=TEXTS, dictionary=folder)

        tensors["affine_skip_connection"] = 0.3 * torch.randn(WIDTH, WIDTH)
        read, write = "layers.1.pre_feedforward_layernorm", "layers.1.post_feedforward_layernorm"
        config = {"architecture": "jump_relu", "affine_connection": True, "width": FEATURES, "l0": 9}
        config |= {"hf_hook_point_in": f"model.{read}.output", "hf_hook_point_out": f"model.{write}.output"}
        (self.folder / "second").mkdir()
        (self.folder / "second/config.json").write_text(json.dumps(config))
        save_file(tensors, self.folder / "second/params.safetensors")
        self.assert_agrees(tiny, self.folder / "second", jump_relu(tensors), read, write)

        # The module's output is not what Gemma adds to the stream.
        sparsify.SparseCoder(WIDTH, sparsify.SparseCoderConfig()).save_to_disk(self.folder / "layers.1.mlp")
        with self.assertRaisesRegex(li.Error, "before the norm"):
            li.diff(tiny.folder, tiny.folder, texts=TEXTS, dictionary=self.folder / "layers.1.mlp")

    def test_gemma_scope_opens_as_the_loaders_of_sae_lens_read_it(self) -> None:
        tiny = self.make("Gemma2ForCausalLM", head_dim=4)
        model, sizes = (
            li.load(tiny.folder.rename(self.folder / "gemma-2-2b")),
            {"d_in": WIDTH, "d_sae": FEATURES},
        )
        shapes = {"W_enc": [WIDTH, FEATURES], "W_dec": [FEATURES, WIDTH], "b_dec": [WIDTH]}
        shapes |= {"b_enc": [FEATURES], "threshold": [FEATURES]}
        for kind, place, loader in [
            ("res", "embedding", loaders.gemma_2_sae_huggingface_loader),
            ("mlp", "layer_1", loaders.gemma_2_sae_huggingface_loader),
            ("transcoders", "layer_1", loaders.gemma_2_transcoder_huggingface_loader),
        ]:
            repository, within = f"gemma-scope-2b-pt-{kind}", f"{place}/width_4k/average_l0_6"
            archive = self.folder / repository / within / "params.npz"
            archive.parent.mkdir(parents=True)
            arrays: Any = {name: 0.3 * torch.randn(shape).numpy() for name, shape in shapes.items()}
            np.savez_compressed(archive, **arrays)
            with mock.patch.object(loaders, "hf_hub_download", return_value=archive):
                config, tensors, _ = loader(repository, within, cfg_overrides=sizes | {"d_out": WIDTH})
            sae = sae_lens.SAE.from_dict(loaders.handle_config_defaulting(config)).requires_grad_(False)
            sae.load_state_dict(tensors)
            names = [config["hook_name"], str(archive), f"{archive}:remainder"]
            written = config.get("hook_name_out", names[0])
            cache = model.run_with_cache(TEXTS[0], [*names, written])[1]
            read = cache[names[0]]
            with self.subTest(kind):
                torch.testing.assert_close(cache[names[1]], sae.encode(read), atol=1e-4, rtol=0)
                torch.testing.assert_close(cache[names[2]], cache[written] - sae(read), atol=1e-4, rtol=0)

    def test_hooks_measure_the_fit_on_their_own_inputs(self) -> None:
        def first_use(tiny: Tiny, folder: Path, texts: list[str]) -> str:
            with warnings.catch_warnings(record=True, action="always") as caught:
                li.load(tiny.folder).run_with_cache(texts, folder)
            return " ".join(str(warning.message) for warning in caught or [])

        site = {"hook_name": "layer1.residual"}
        poor, _ = self.sae_lens("topk", site | {"context_size": 4}, normalize_activations="layer_norm")
        exact, sae = self.sae_lens("standard", site, d_sae=2 * WIDTH)
        axes = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH)])
        sae.W_enc.copy_(axes.T), sae.W_dec.copy_(axes), sae.b_enc.zero_()
        sae.save_model(exact)
        for kind in ["GPT2LMHeadModel", "BertForMaskedLM", "BertForSequenceClassification"]:
            with self.subTest(kind):
                tiny = self.make(kind)
                self.assertRegex(
                    first_use(tiny, poor, TEXTS), "at most 4 tokens.* poorly.* normalizes each token"
                )
                self.assertEqual(first_use(tiny, exact, TEXTS), "")
        whole_context = " ".join("abcdefgh" * 8)
        self.assertEqual(first_use(self.make("GPT2LMHeadModel"), exact, [whole_context]), "")

    def test_our_frozen_dictionaries_open_here_and_in_sae_lens(self) -> None:
        frozen, text = ROOT / "tests/frozen", "3 + 4 ="
        run = shutil.copytree(frozen / "text-2", self.folder / "moved") / "run"
        recorded = load_file(frozen / "dictionary-1/activations.safetensors")
        self.assertEqual(len(recorded), 2)
        for name, expected in recorded.items():
            folder, model = frozen / "dictionary-1" / name, li.load(f"{run}@after-1")
            sae = sae_lens.SAE.load_from_disk(folder).requires_grad_(False)
            site = sae.cfg.metadata.hook_name
            with warnings.catch_warnings(record=True, action="always") as caught:
                cache = model.run_with_cache(text, [site, str(folder)])[1]
            self.assertNotIn("related model", " ".join(str(warning.message) for warning in caught or []))
            for activations in (cache[str(folder)], sae.encode(cache[site])):
                torch.testing.assert_close(activations, expected, atol=1e-4, rtol=0)

        # By its last snapshot, this small model has changed too many signs to be known by its weights.
        with self.assertWarnsRegex(Warning, "related model"):
            li.load(f"{run}@after-2").run_with_cache(text, str(folder))
        with self.assertRaisesRegex(li.Error, "unrelated"):
            li.load(run / "step-400").run_with_cache(text, str(folder))

    def test_what_cannot_be_applied_is_refused_by_name(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        model = li.load(tiny.folder)
        folder, _ = self.sae_lens("topk", {"hook_name": "blocks.1.hook_resid_post"})

        def open_it(folder: Path) -> Any:
            return li.diff(model, model, texts=TEXTS, dictionary=folder)

        self.assertRegex(" ".join(open_it(folder).warnings), "fits .* poorly")
        short = open_it(self.edit(folder, {"context_size": 4, "prepend_bos": True}))
        self.assertRegex(" ".join(short.warnings), "at most 4 tokens.* the start token")
        own = {"model_name": tiny.folder.name}
        self.assertNotIn("related model", str(open_it(self.edit(folder, own)).warnings))
        early = own | {"model_from_pretrained_kwargs": {"checkpoint_value": 1000}}
        self.assertRegex(str(open_it(self.edit(folder, early)).warnings), "at step1000.* a related model")
        normalized = open_it(self.edit(folder, {"hook_name": "blocks.1.ln2.hook_normalized"}))
        self.assertIn("TransformerLens 2", str(normalized.warnings))
        cases: list[tuple[str, dict[str, Any]]] = [
            ("`first_n_layers`", {"metadata": {"model_from_pretrained_kwargs": {"first_n_layers": 2}}}),
            ("`architecture` = temporal", {"architecture": "temporal"}),
            ("save_inference_model", {"architecture": "batchtopk"}),
            ("`normalize_activations`", {"normalize_activations": "expected_average_only_in"}),
            ("`input_whitening`", {"input_whitening": "zca"}),
            ("`k` = 99", {"k": 99}),
            ("`hook_head_index`", {"metadata": {"hook_head_index": 0}}),
            ("only 3 layers", {"metadata": {"hook_name": "blocks.3.hook_resid_post"}}),
            ("a width of 16, and this model has 24", {"metadata": {"hook_name": "blocks.1.mlp.hook_post"}}),
            ("cannot use the site pattern", {"metadata": {"hook_name": "blocks.1.attn.hook_pattern"}}),
            ("trained on pythia-70m, and explains only", {"metadata": {"model_name": "pythia-70m"}}),
        ]
        for message, settings in cases:
            with self.subTest(message), self.assertRaisesRegex(li.Error, message):
                open_it(self.edit(folder, **settings))
        tensors = load_file(folder / "sae_weights.safetensors")
        for message, changed in [
            ("the tensor `W_gate`", {"W_gate": torch.ones(2)}),
            ("NaN or infinity in `b_dec`", {"b_dec": torch.full([WIDTH], torch.nan)}),
            ("`b_enc` in the shape", {"b_enc": torch.ones(FEATURES + 1)}),
        ]:
            save_file(tensors | changed, self.edit(folder) / "sae_weights.safetensors")
            with self.subTest(message), self.assertRaisesRegex(li.Error, message):
                open_it(self.folder / "edited")
        with self.assertRaisesRegex(li.Error, "holds no dictionary"):
            open_it(self.folder)
        shutil.copy(folder / "sae_weights.safetensors", folder / "direction.safetensors")
        with self.assertRaisesRegex(li.Error, "is a file; give the folder"):
            open_it(folder / "direction.safetensors")
