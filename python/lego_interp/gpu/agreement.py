"""Whether libtorch on a device computes what the fused engine and `transformers` do on the CPU."""

import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from ..errors import Error
from ..loading import load
from ..training import train
from . import jobs
from .jobs import relative_difference, updates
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


def checked(found: dict[str, float], device: str) -> dict[str, float]:
    if wrong := [f"{name} by {value:.2g}" for name, value in found.items() if not value <= TOLERANCE]:
        raise Error(f"{device} differs from the CPU ({'; '.join(wrong)}); do not use its results")
    return found


def agreement_of_jobs(device: str, program: jobs.Program = report) -> dict[str, float]:
    """Each command's largest difference from its results on the CPU. Raises if one is too large."""
    with tempfile.TemporaryDirectory() as folder:
        return checked(jobs.differences(program, device, Path(folder)), device)


def agreement(device: str) -> dict[str, float]:
    """Each comparison's largest difference, as a share of the largest value. Raises if one is too large."""
    found: dict[str, float] = {}
    for arch in ("albert", "bert"):
        with tempfile.TemporaryDirectory() as folder:
            found |= differences(arch, device, Path(folder))
    return checked(found, device)
