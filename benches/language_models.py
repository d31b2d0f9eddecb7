"""Time lego-interp on real models beside the Python tools, on the same cores and inputs.

`language_models.py NAME...` runs only those parts: start, sweep, scale, large, circuit or diff.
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
from project import PROGRAM, ROOT
from swap_peer import FINE_TUNED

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


def against(own: Measured, seconds: float, work: str) -> str:
    """A peer's time for some work alone, beside our whole command."""
    return f"{seconds:.1f} s for {work} alone, {seconds / own.seconds:.1f} times as long"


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
    seconds = {}
    for tool in ["TransformerLens", "nnsight"]:
        other = peer(folder, tool, "pairs.jsonl")
        report = json.loads(other.output)
        seconds[tool] = report["seconds"]
        print(f"  {tool}: {against(own, seconds[tool], 'the sweep')}; whole process {other}")
        print(f"    effects differ by {largest_difference(own, report['effects']):.0e}")
    # Emulated, it would take minutes and say nothing.
    if any(flag in Path("/proc/cpuinfo").read_text() for flag in ["avx512_bf16", "amx_bf16"]):
        half = ours(folder, "patch", *arguments, "--precision=bf16")
        difference = largest_difference(half, report["effects"])
        ratio = seconds["TransformerLens"] / half.seconds
        print(f"  with bf16: {half}, {ratio:.1f} times as fast; effects differ by {difference:.0e}")


def scale(folder: Path) -> None:
    """Ten times the pairs."""
    few, many = (
        ours(folder, "patch", "--pairs=ioi", f"--inputs={count}", *SWEEP) for count in (PAIRS, 10 * PAIRS)
    )
    print(f"{PAIRS} pairs: {few}; {10 * PAIRS} pairs: {many}; {many.seconds / few.seconds:.1f} times as long")


def large(folder: Path) -> None:
    """Pythia-1.4B's shape, with random weights in f16 as Pythia's are stored."""
    import torch
    import transformers
    from safetensors.torch import save_file

    sizes = {"hidden_size": 2048, "num_hidden_layers": 24, "num_attention_heads": 16}
    config = transformers.GPTNeoXConfig(vocab_size=50304, intermediate_size=8192, **sizes)
    with torch.device("meta"):
        shapes = {
            name: value.shape for name, value in transformers.GPTNeoXForCausalLM(config).named_parameters()
        }
    # Drawing each weight anew would take longer than the benchmark.
    noise = (
        (0.02 * torch.randn(1_000_003))
        .half()
        .repeat(max(shape.numel() for shape in shapes.values()) // 10**6 + 2)
    )
    tensors = {
        name: noise[offset : offset + shape.numel()].view(shape) + name.endswith("norm.weight")
        for offset, (name, shape) in enumerate(shapes.items())
    }
    config.save_pretrained(folder / "large")
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder / "large")
    save_file(tensors, folder / "large" / "model.safetensors")
    run = ours(folder, "patch", "--pairs=ioi", f"--inputs={PAIRS}", "--layer=22", *SWEEP, model="large")
    billions = sum(shape.numel() for shape in shapes.values()) / 1e9
    print(f"{billions:.2f} billion parameters, one layer's heads: {run}")


def circuit(folder: Path) -> None:
    """Scoring every edge with five gradients; then the whole command on 200 pairs."""
    arguments = ["--pairs=ioi", "--out=figure.svg"]
    ours(
        folder,
        "patch",
        *arguments,
        f"--inputs={2 * PAIRS}",
        "--save-pairs=more.jsonl",
        "--layer=12",
        "--by=layer",
    )
    # Half of the pairs are scored. With the fewest edges, testing on the other half adds least.
    own = ours(
        folder,
        "circuit",
        *arguments,
        f"--inputs={4 * PAIRS}",
        "--edges=5",
        "--method=eap-ig",
        "--test-nodes=0",
    )
    libraries = os.pathsep.join([str(ROOT / ".venv/auto-circuit"), os.environ.get("PYTHONPATH", "")])
    script = str(Path(PEERS).with_name("auto_circuit_peer.py"))
    other = measure([sys.executable, script, "more.jsonl"], folder, os.environ | {"PYTHONPATH": libraries})
    seconds = json.loads(other.output.splitlines()[-1])["seconds"]
    print(f"Scoring {2 * PAIRS} pairs, with loading and a test on as many more: {own}")
    print(f"  auto-circuit: {against(own, seconds, 'scoring')}; {other}")
    print(f"The default search and test on 200 pairs: {ours(folder, 'circuit', *arguments)}")


def diff(folder: Path) -> None:
    """BERT against its fine-tune, on 200 sentences."""
    sentences = (ROOT / "examples/sentences.txt").read_text().splitlines()
    openings = ["", "In the end: ", "We read this: ", "Later that day: "]
    (folder / "texts.txt").write_text(
        "\n".join([start + text for start in openings for text in sentences][:200])
    )
    line = [
        str(PROGRAM),
        "diff",
        *(f"hf:{name}" for name in FINE_TUNED),
        "--text-file=texts.txt",
        "--out=figure.svg",
    ]
    own = measure([*line, "--quick"], folder)
    other = measure([sys.executable, str(Path(PEERS).with_name("swap_peer.py")), "texts.txt"], folder)
    seconds = json.loads(other.output)["seconds"]
    print(f"Each part's weights restored, whole command: {own}")
    print(f"  transformers: {against(own, seconds, 'the swaps')}; {other}")
    print(f"With activation patching and the repair too: {measure(line, folder)}")


def main() -> None:
    """Prints the figures."""
    with tempfile.TemporaryDirectory() as scratch:
        ours(Path(scratch), "predict", f"--text={TEXT}")
        for part in [start, sweep, scale, large, circuit, diff]:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part(Path(scratch))
                sys.stdout.flush()


if __name__ == "__main__":
    main()
