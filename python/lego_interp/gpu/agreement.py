"""Whether libtorch on a device computes what the fused engine and `transformers` do on the CPU."""

import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from ..errors import Error
from ..loading import load
from ..training import train
from .program import report

# Plain gradient descent, since Adam turns a rounding error in a gradient near 0 into a whole step.
# There is no dropout, since a GPU draws other masks than the CPU does.
SETTINGS = {
    "model": {"layers": 2, "heads": 2},
    "task": {"encoding": "tokens", "test_chains": 16},
    "train": {"optimizer": "sgd", "lr": 0.05, "warmup_steps": 0, "epochs": 1, "epoch_steps": 4},
    "record": {"inputs": 8},
}
LAST = "step-12"
TEXT = "a = val spin , b = reflect a ,"
# The most that a difference may be, as a share of the largest value.
TOLERANCE = 1e-3


def relative_difference(found: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    ours, theirs = (torch.cat([one.cpu().flatten() for one in side]) for side in (found, expected))
    return float((ours - theirs).abs().max() / theirs.abs().max())


def updates(run: Path) -> list[torch.Tensor]:
    """What training added to each weight, which shows an error far sooner than the weights do."""
    start, end = (load_file(run / step / "model.safetensors") for step in ("step-0", LAST))
    return [end[name] - start[name] for name in sorted(start)]


def patterns(run: Path) -> list[torch.Tensor]:
    capture = load_file(run / LAST / "attention-on-1.safetensors")
    return [capture["layer1"], capture["layer2"]]


def differences(arch: str, device: str, folder: Path) -> dict[str, float]:
    tested, reference, exported = folder / "tested", folder / "reference", folder / "exported"
    train(tested, arch=arch, settings=SETTINGS, device=device, engine="libtorch", progress=False)
    train(reference, arch=arch, settings=SETTINGS, device="cpu", engine="fused", progress=False)
    report("export", f"--ckpt={reference}", f"--out={exported}")
    model = load(exported, device=device)
    ids = model.tokenize(TEXT).ids
    with torch.no_grad():
        expected = transformers.AutoModelForTokenClassification.from_pretrained(exported)(ids.cpu()).logits
    return {
        f"{arch}: weight updates": relative_difference(updates(tested), updates(reference)),
        f"{arch}: captured attention": relative_difference(patterns(tested), patterns(reference)),
        f"{arch}: logits of the exported model": relative_difference([model(ids)], [expected]),
    }


def agreement(device: str) -> dict[str, float]:
    """Each comparison's largest difference, as a share of the largest value. Raises if one is too large."""
    found: dict[str, float] = {}
    for arch in ("albert", "bert"):
        with tempfile.TemporaryDirectory() as folder:
            found |= differences(arch, device, Path(folder))
    if wrong := [f"{name} by {value:.2g}" for name, value in found.items() if not value <= TOLERANCE]:
        raise Error(f"{device} differs from the CPU ({'; '.join(wrong)}); do not use its results")
    return found
