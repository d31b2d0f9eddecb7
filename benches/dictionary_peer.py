"""SAELens's side of dictionary.py, and the judge of both sides' dictionaries.

SAELens's trainer gets three aids that its own runner lacks: the model is cut off after the site, each
activation is trained on several times, and the learning rate follows the clock, so that training uses all
of the time.
"""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from sae_lens import SAE, SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig

BATCH, LEARNING_RATE, PASSES = 512, 2e-3, 2
#: The tokens that are shuffled together, for each second of training.
BUFFER_PER_SECOND = 400
WARM_UP, DECAY = 0.02, 0.4
TEXTS_IN_A_PASS = 8


@dataclass
class Peer:
    name: str
    layer: int
    features: int
    k: int
    context: int
    has_bf16: bool

    def chunks(self, file: str) -> Iterator[list[int]]:
        """The file's lines, joined and cut into pieces of equal length."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name)
        lines = itertools.cycle(Path(file).read_text().splitlines())
        tokens = itertools.chain.from_iterable(tokenizer.encode(line) for line in lines)
        while True:
            yield list(itertools.islice(tokens, self.context))

    def buffers(self, tokens: int) -> Iterator[torch.Tensor]:
        """Activations at the site, without each text's first token."""
        model: Any = transformers.AutoModel.from_pretrained(self.name, dtype=torch.float32)
        model.layers, model.final_layer_norm = model.layers[: self.layer], torch.nn.Identity()
        chunks, buffer = self.chunks("train.txt"), torch.empty(tokens, model.config.hidden_size)
        while True:
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=self.has_bf16):
                for rows in buffer.split(TEXTS_IN_A_PASS * (self.context - 1)):
                    ids = torch.tensor(list(itertools.islice(chunks, TEXTS_IN_A_PASS)))
                    rows.copy_(
                        model(ids, use_cache=False).last_hidden_state[:, 1:].flatten(0, 1)[: len(rows)]
                    )
            yield buffer

    def trainer(self, sample: torch.Tensor, batch: int, variant: str) -> Any:
        """The decoder's bias starts at the sample's mean."""
        torch.manual_seed(0)
        config = TopKTrainingSAEConfig(
            d_in=sample.shape[1],
            d_sae=self.features,
            k=self.k,
            use_sparse_activations="sparse" in variant,
            normalize_activations="expected_average_only_in",
        )
        settings = SAETrainerConfig(10**9, batch, LEARNING_RATE, LEARNING_RATE, autocast="bf16" in variant)
        sae: Any = TopKTrainingSAE(config)
        trainer = SAETrainer(settings, sae, iter([]))
        trainer.activation_scaler.estimate_scaling_factor(sample.shape[1], iter([sample]), 1)
        sae.b_dec.data = trainer.activation_scaler(sample.mean(0))
        if "compiled" in variant:
            sae.training_forward_pass = torch.compile(sae.training_forward_pass)
        return trainer

    def time_steps(self, variants: list[str], tokens: int, batch: int) -> dict[str, float]:
        """The median seconds of each variant's step. No feature is dead yet, so reviving costs nothing."""
        sample, medians = next(self.buffers(tokens)), {}
        for variant in variants:
            trainer, readings = self.trainer(sample, batch, variant), []
            for rows in sample.split(batch):
                trainer.step(rows)
                readings.append(time.perf_counter())
            medians[variant] = statistics.median(
                after - before for before, after in itertools.pairwise(readings[1:])
            )
        return medians

    def train_within(self, seconds: float, out: str) -> dict[str, float]:
        """Trains until the time is up, and saves the dictionary."""
        began, trainer, fillings = time.monotonic(), None, 0
        size = int(BUFFER_PER_SECOND * seconds) // BATCH * BATCH
        buffers, filling = self.buffers(size), 0.0

        def left() -> float:
            return began + seconds - time.monotonic()

        while left() > 0:
            # A last buffer must leave time to train on it.
            if left() > 1.5 * filling:
                before, buffer = left(), next(buffers)
                fillings, filling = fillings + 1, before - left()
            trainer = trainer or self.trainer(buffer, BATCH, "bf16" if self.has_bf16 else "f32")
            batches = (rows for _ in range(PASSES) for rows in torch.randperm(size).split(BATCH))
            for rows in itertools.takewhile(lambda _: left() > 0, batches):
                rising = trainer.n_training_samples / (WARM_UP * PASSES * size * 5)
                trainer.optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(
                    1, rising, left() / seconds / DECAY
                )
                trainer.step(buffer[rows])
                trainer.n_training_steps += 1
        assert trainer
        trainer.sae.fold_activation_norm_scaling_factor(trainer.activation_scaler.scaling_factor)
        trainer.sae.save_inference_model(out)
        return {"seconds": seconds - left(), "tokens": fillings * size, "seen": trainer.n_training_samples}

    def judge(self, folder: str, texts: int) -> dict[str, float]:
        """Puts the reconstruction in the site's place, in f32, at every token but a text's first."""
        torch.set_grad_enabled(False)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(self.name, dtype=torch.float32)
        sae, targets, errors, fired = SAE.load_from_disk(folder), [], [], torch.zeros(self.features)

        def splice(_module: Any, _inputs: Any, stream: torch.Tensor) -> torch.Tensor:
            active = sae.encode(stream[0, 1:])
            reconstruction = sae.decode(active)
            assert active.count_nonzero(1).max() <= self.k
            fired.add_(active.count_nonzero(0))
            targets.append(stream[0, 1:])
            errors.append((stream[0, 1:] - reconstruction).square().sum())
            return torch.cat([stream[:, :1], reconstruction[None]], 1)

        losses, added = [], []
        for chunk in itertools.islice(self.chunks("held-out.txt"), texts):
            ids = torch.tensor([chunk])
            losses.append(model(ids, labels=ids).loss.item())
            with model.gpt_neox.layers[self.layer - 1].register_forward_hook(splice):
                added.append(model(ids, labels=ids).loss.item() - losses[-1])
        target = torch.cat(targets)
        return {
            "tokens": len(target),
            "loss": statistics.mean(losses),
            "added_loss": statistics.mean(added),
            "margin": 1.96 * statistics.stdev(added) / texts**0.5,
            "variance_explained": 1 - float(sum(errors) / (target - target.mean(0)).square().sum()),
            "dead": (fired == 0).float().mean().item(),
        }
