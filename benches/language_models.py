"""Time lego-interp on GPT-2 beside TransformerLens and nnsight, on the same cores and pairs.

`language_models.py NAME...` runs only those parts: start, sweep, scale or large.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from language_peers import MODEL, TEXT
from processes import Measured, measure
from project import PROGRAM

PAIRS = 16
SWEEP = ["--site=head_outputs", "--by=head", "--direction=denoise", "--out=figure.svg"]
PEERS = str(Path(__file__).with_name("language_peers.py"))


def ours(folder: Path, command: str, *arguments: str, model: str = f"hf:{MODEL}") -> Measured:
    """One whole command."""
    return measure([str(PROGRAM), command, f"--ckpt={model}", "--json", *arguments], folder)


def peer(folder: Path, *arguments: str) -> Measured:
    """A Python tool's whole process, with no wait for the hub."""
    return measure([sys.executable, PEERS, *arguments], folder, os.environ | {"HF_HUB_OFFLINE": "1"})


def median(runs: list[Measured]) -> Measured:
    """The run of middling time."""
    return next(run for run in runs if run.seconds == statistics.median_low(run.seconds for run in runs))


def start(folder: Path) -> None:
    """From the start of the process to a first prediction."""
    own = median([ours(folder, "predict", f"--text={TEXT}") for _ in range(3)])
    print(f"First prediction: {own}")
    for tool in ["transformers", "TransformerLens", "nnsight"]:
        other = median([peer(folder, tool) for _ in range(3)])
        assert json.loads(other.output)["top"] == json.loads(own.output)["results"][0]["top"][0]["id"]
        print(f"  {tool}: {other}; {other.seconds / own.seconds:.1f} times as long")


def largest_difference(own: Measured, effects: Any) -> float:
    """Between our effects and a layer-by-head table of them."""
    rows = json.loads(own.output)["results"]
    return float(max(abs(row["effect"] - effects[row["layer"] - 1][row["head"] - 1]) for row in rows))


def sweep(folder: Path) -> None:
    """Our whole command, with loading and the figure, against each peer's sweep alone."""
    arguments = ["--pairs=ioi", f"--inputs={PAIRS}", "--save-pairs=pairs.jsonl", *SWEEP]
    own = median([ours(folder, "patch", *arguments) for _ in range(3)])
    print(f"144 heads, {PAIRS} pairs, whole command: {own}")
    for tool in ["TransformerLens", "nnsight"]:
        other = peer(folder, tool, "pairs.jsonl")
        report = json.loads(other.output)
        print(
            f"  {tool}: {report['seconds']:.1f} s for the sweep alone, {report['seconds'] / own.seconds:.1f} times "
            f"as long; whole process {other}; effects differ by {largest_difference(own, report['effects']):.0e}"
        )
    # Emulated, it would take minutes and say nothing.
    if any(flag in Path("/proc/cpuinfo").read_text() for flag in ["avx512_bf16", "amx_bf16"]):
        half = ours(folder, "patch", *arguments, "--precision=bf16")
        difference = largest_difference(half, report["effects"])
        print(f"  with bf16: {half}; effects differ by {difference:.0e}")


def scale(folder: Path) -> None:
    """Ten times the pairs."""
    few, many = (ours(folder, "patch", "--pairs=ioi", f"--inputs={count}", *SWEEP) for count in (PAIRS, 10 * PAIRS))
    print(f"{PAIRS} pairs: {few}; {10 * PAIRS} pairs: {many}; {many.seconds / few.seconds:.1f} times as long")


def large(folder: Path) -> None:
    """Pythia-1.4B's shape, with random weights in f16 as Pythia's are stored."""
    import torch
    import transformers
    from safetensors.torch import save_file

    sizes = {"hidden_size": 2048, "num_hidden_layers": 24, "num_attention_heads": 16}
    config = transformers.GPTNeoXConfig(vocab_size=50304, intermediate_size=8192, **sizes)
    with torch.device("meta"):
        shapes = {name: value.shape for name, value in transformers.GPTNeoXForCausalLM(config).named_parameters()}
    # Drawing each weight anew would take longer than the benchmark.
    noise = (0.02 * torch.randn(1_000_003)).half().repeat(max(shape.numel() for shape in shapes.values()) // 10**6 + 2)
    tensors = {
        name: noise[offset : offset + shape.numel()].view(shape) + name.endswith("norm.weight")
        for offset, (name, shape) in enumerate(shapes.items())
    }
    config.save_pretrained(folder / "large")
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder / "large")
    save_file(tensors, folder / "large" / "model.safetensors")
    run = ours(folder, "patch", "--pairs=ioi", f"--inputs={PAIRS}", "--layer=22", *SWEEP, model="large")
    print(f"{sum(shape.numel() for shape in shapes.values()) / 1e9:.2f} billion parameters, one layer's heads: {run}")


def main() -> None:
    """Prints the figures."""
    with tempfile.TemporaryDirectory() as scratch:
        ours(Path(scratch), "predict", f"--text={TEXT}")
        for part in [start, sweep, scale, large]:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part(Path(scratch))
                sys.stdout.flush()


if __name__ == "__main__":
    main()
