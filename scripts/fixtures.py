"""Write tests/fixtures/: what `transformers`, `torch.optim` and SciPy compute, for the tests to match."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from hf_model import Reference, is_gain
from hf_patching import Patcher
from safetensors.torch import save_file
from scipy import stats

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "fixtures"
MODELS = {
    "bert": {"arch": "bert", "activation": "gelu", "embedding_width": 0},
    "bert-gelu-new": {"arch": "bert", "activation": "gelu_new", "embedding_width": 0},
    "albert": {"arch": "albert", "activation": "gelu", "embedding_width": 12},
    "albert-gelu-new": {"arch": "albert", "activation": "gelu_new", "embedding_width": 12},
}
SIZES = {"layers": 4, "heads": 2, "width": 16, "feed_forward": 24, "norm_eps": 1e-12, "init_std": 0.3}
DROPOUT = {"dropout": 0.05, "attention_dropout": 0.05, "classifier_dropout": 0.05}
RATE, CLIP, STEPS = 0.01, 0.5, 3


def build(model: dict[str, Any]) -> Reference:
    """A model in which no gain is 1, no bias is 0 and attention is far from uniform."""
    torch.manual_seed(0)
    reference = Reference({"model": model, "task": {"encoding": "tokens", "length": 2}})
    with torch.no_grad():
        for name, tensor in reference.tensors().items():
            tensor.normal_(1.0 if is_gain(name) else 0.0, 0.3)
    reference.eval()
    return reference


def after_training(model: dict[str, Any], optimizer: str, data: dict[str, torch.Tensor]) -> torch.Tensor:
    """The logits after a few clipped steps on one batch."""
    reference = build(model)
    weights = list(reference.tensors().values())
    step = {
        "adam": lambda: torch.optim.AdamW(weights, RATE, weight_decay=0.1),
        "sgd": lambda: torch.optim.SGD(weights, RATE),
        "momentum": lambda: torch.optim.SGD(weights, RATE, momentum=0.9),
        "rmsprop": lambda: torch.optim.RMSprop(weights, RATE / 10),
    }[optimizer]()
    for _ in range(STEPS):
        step.zero_grad()
        logits = reference.read_out(data["tokens"], data["readout"])
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), data["labels"].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(weights, CLIP)
        step.step()
    return reference.read_out(data["tokens"], data["readout"]).detach()


def write_model(name: str, model: dict[str, Any]) -> None:
    """One model's weights, inputs and outputs."""
    reference = build(model)
    save_file(
        {key: value.detach() for key, value in reference.tensors().items()}, FOLDER / f"{name}.safetensors"
    )
    data = {
        "tokens": torch.randint(37, (3, 12, 1)),
        "mask": (torch.arange(12) < torch.tensor([[12], [7], [3]])).long(),
        "readout": torch.tensor([[1, 6], [6, 1], [1, 6]]),
        "labels": torch.randint(6, (3, 2)),
    }
    with torch.no_grad():
        output = reference(data["tokens"], attention_mask=data["mask"], output_attentions=True)
        data |= {"logits": output.logits, "attention": torch.stack(output.attentions)}
        draws = reference.train()(data["tokens"][:1].expand(20000, -1, -1)).logits
        data["dropout_variance"] = draws.var(0).mean()[None]
    for optimizer in ["adam", "sgd", "momentum", "rmsprop"]:
        data[optimizer] = after_training(model, optimizer, data)
    save_file(data, FOLDER / f"{name}.expected.safetensors", {"model": json.dumps(model)})


def write_statistics() -> None:
    """Intervals and rank correlations of a few samples."""
    torch.manual_seed(0)
    cases = []
    for sizes in [(2, 2), (4, 4), (8, 3), (30, 30)]:
        first, second = (
            (scale * torch.rand(size)).double().round(decimals=1).tolist()
            for size, scale in zip(sizes, [9, 3], strict=True)
        )
        pairs = min(sizes)
        cases.append(
            {
                "first": first,
                "second": second,
                "student": stats.ttest_1samp(first, 0).confidence_interval(),
                "welch": stats.ttest_ind(first, second, equal_var=False).confidence_interval(),
                "tau": stats.kendalltau(first[:pairs], second[:pairs]).statistic,
            }
        )
    (FOLDER / "scipy.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


def write_patching() -> None:
    """Sweeps and paths on a shipped run of each model and each encoding."""
    patchers = {name: Patcher(name, 24) for name in ["run7", "bert-tokens"]}
    results = {
        name: {"effect": one.sweep(), "attribution": one.attribution(), "paths": one.paths()}
        for name, one in patchers.items()
    }
    (FOLDER / "patching.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    for case, settings in MODELS.items():
        write_model(case, {**settings, **SIZES, **DROPOUT})
    write_statistics()
    write_patching()
