"""Time lego-interp on real models beside the Python tools, on the same cores and inputs."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from language_peers import MODEL, TEXT
from processes import Measured, measure
from project import PROGRAM, ROOT
from report import PRECISIONS, Table, bandwidth, chosen, describe_machine, for_peer, ratio, share_of_peak
from swap_peer import FINE_TUNED

PAIRS = 16
SENTENCES = 200
RUNS = 3
SWEEP = ["--pairs=ioi", "--site=head_outputs", "--by=head", "--direction=denoise", "--out=figure.svg"]
# GPT-2 and BERT have layers of one size. Of a layer's operations, queries, keys and values take a quarter.
LAYERS, WIDTH = 12, 768
LAYER_OPERATIONS = 2 * 12 * WIDTH**2
GPT2_BYTES, BERT_VOCABULARY, MASKED = 4 * 124_439_808, 28_996, 0.15
# Each of these prompts has 14 tokens. A pair's prompts differ from the fifth last on.
PROMPT_TOKENS, COMPUTED_TOKENS = 14, 5
COMPARISON = ("Ours", "Share of the limit", "Peer", "Peer's time", "Ratio")


def ours(folder: Path, command: str, *arguments: str, runs: int = 1) -> Measured:
    """One whole command: its run of middling time."""
    model = [f"hf:{name}" for name in FINE_TUNED] if command == "diff" else [f"--ckpt=hf:{MODEL}"]
    line = [str(PROGRAM), command, *model, "--json", *arguments]
    return sorted((measure(line, folder) for _ in range(runs)), key=lambda run: run.seconds)[(runs - 1) // 2]


def peer(folder: Path, script: str, *arguments: str, **variables: str) -> tuple[Measured, Any]:
    """A Python tool's whole process, with no wait for the hub; and the JSON that it printed last."""
    line = [sys.executable, str(Path(__file__).resolve().with_name(script)), *arguments]
    run = measure(line, folder, for_peer(HF_HUB_OFFLINE="1", **variables))
    return run, json.loads(run.output.splitlines()[-1])


def compare(table: Table, work: str, own: Measured, share: str, peers: dict[str, float]) -> None:
    """One row for each peer's seconds. Our own figures stand in the first."""
    first = [work, f"{own.seconds:.2f} s, {own.gigabytes:.1f} GB", share]
    for name, seconds in peers.items():
        table.add(*first, name, f"{seconds:.1f} s", ratio(seconds, own.seconds))
        first = [""] * len(first)


def start(folder: Path) -> None:
    """From the start of the process to a first prediction."""
    own, seconds = ours(folder, "predict", f"--text={TEXT}", runs=RUNS), {}
    # This brings the libraries into the file cache, as our first run does for the program.
    measure([sys.executable, "-c", "import nnsight, transformer_lens"], folder)
    for tool in ["transformers", "TransformerLens", "nnsight"]:
        run, found = peer(folder, "language_peers.py", tool)
        assert found["top"] == json.loads(own.output)["results"][0]["top"][0]["id"]
        seconds[tool] = run.seconds
    share = f"{GPT2_BYTES / bandwidth() / own.seconds:.0%}"
    compare(Table("Work", *COMPARISON), "First prediction", own, share, seconds)


def sweep_operations(pairs: int) -> float:
    """Both untouched runs; and for each head, the rest of its layer and all later ones.

    The last layer needs only queries, keys and values at all positions.
    """
    last = COMPUTED_TOKENS / 4 + 3 / 4
    from_layer = [COMPUTED_TOKENS * (3 / 4 + later) + last for later in range(LAYERS - 1)] + [3 / 4]
    return pairs * LAYER_OPERATIONS * (2 * PROMPT_TOKENS * LAYERS + 12 * sum(from_layer))


def sweep(folder: Path) -> None:
    """Our whole command, with loading and the figure, against each peer's sweep alone."""
    arguments = [*SWEEP, f"--inputs={PAIRS}", "--save-pairs=pairs.jsonl"]
    own = {each: ours(folder, "patch", *arguments, f"--precision={each}", runs=RUNS) for each in PRECISIONS}
    effects = {
        precision: {
            (row["layer"] - 1, row["head"] - 1): row["effect"] for row in json.loads(run.output)["results"]
        }
        for precision, run in own.items()
    }
    seconds: dict[str, float] = {}
    for tool in ["TransformerLens", "nnsight"]:
        _, found = peer(folder, "language_peers.py", tool, "pairs.jsonl", *PRECISIONS)
        seconds |= {f"{tool}, {each}": found[each]["seconds"] for each in PRECISIONS}
        errors = [
            abs(effects["f32"][layer, head] - effect) for layer, head, effect in found["f32"]["effects"]
        ]
        assert max(errors) < 1e-4, f"{tool}'s effects differ by {max(errors)}"
    table = Table("Work", *COMPARISON)
    for precision, run in own.items():
        error = max(abs(effect - effects["f32"][head]) for head, effect in effects[precision].items())
        work = f"Head sweep, {precision}" + f" (effects within {error:.3f} of f32)" * (precision != "f32")
        peers = {name: time for name, time in seconds.items() if precision != "f32" or name.endswith("f32")}
        compare(table, work, run, share_of_peak(sweep_operations(PAIRS), run.seconds, precision), peers)


def circuit(folder: Path) -> None:
    """Scoring every edge with five gradients, each of which is two passes' work."""
    saving = ["--pairs=ioi", "--layer=12", "--by=layer", "--save-pairs=pairs.jsonl", "--out=figure.svg"]
    ours(folder, "patch", *saving, f"--inputs={PAIRS}")
    # Half of the pairs are scored. With the fewest edges, testing on the other half adds least.
    search = ["--pairs=ioi", "--edges=5", "--method=eap-ig", "--test-nodes=0", "--out=figure.svg"]
    own = ours(folder, "circuit", *search, f"--inputs={4 * PAIRS}")
    libraries = os.pathsep.join([str(Path(sys.prefix) / "auto-circuit"), os.environ.get("PYTHONPATH", "")])
    _, found = peer(folder, "auto_circuit_peer.py", "pairs.jsonl", PYTHONPATH=libraries)
    operations = 2 * PAIRS * LAYERS * LAYER_OPERATIONS * (2 * PROMPT_TOKENS + 5 * 2 * COMPUTED_TOKENS)
    share, peers = share_of_peak(operations, own.seconds, "f32"), {"auto-circuit, f32": 2 * found["seconds"]}
    compare(Table("Work", *COMPARISON), "Edge scores, f32", own, share, peers)


def diff(folder: Path) -> None:
    """BERT against its fine-tune."""
    sentences = (ROOT / "examples/sentences.txt").read_text().splitlines()
    openings = ["", "In the end: ", "We read this: ", "Later that day: "]
    texts = [opening + text for opening in openings for text in sentences][:SENTENCES]
    (folder / "texts.txt").write_text("\n".join(texts))
    arguments = ["--text-file=texts.txt", "--quick", "--out=figure.svg"]
    own = {each: ours(folder, "diff", *arguments, f"--precision={each}") for each in PRECISIONS}
    _, found = peer(folder, "swap_peer.py", "texts.txt", *PRECISIONS)
    # Six passes are whole: three untouched ones, and those that restore the embedding or a group of parts.
    # The passes for a layer's two parts begin in that layer.
    layers = 6 * LAYERS + sum(2 * later + 5 / 3 for later in range(LAYERS))
    logits = (2 * LAYERS + 6) * MASKED * 2 * WIDTH * (WIDTH + BERT_VOCABULARY)
    operations, table = found["tokens"] * (layers * LAYER_OPERATIONS + logits), Table("Work", *COMPARISON)
    for precision, run in own.items():
        peers = {f"transformers, {each}": found[each] for each in dict.fromkeys(["f32", precision])}
        compare(
            table, f"Weight swaps, {precision}", run, share_of_peak(operations, run.seconds, precision), peers
        )


def commands(folder: Path) -> None:
    """Commands that have no peer."""
    table = Table("Command", "Time", "Memory")
    for name, line in {
        f"The head sweep on {10 * PAIRS} pairs": ["patch", *SWEEP, f"--inputs={10 * PAIRS}"],
        "`circuit --pairs ioi`, with its defaults": ["circuit", "--pairs=ioi", "--out=figure.svg"],
    }.items():
        run = ours(folder, *line)
        table.add(name, f"{run.seconds:.0f} s", f"{run.gigabytes:.1f} GB")


def main() -> None:
    """Prints the tables."""
    parts = {part.__name__: part for part in [start, sweep, circuit, diff, commands]}
    names = chosen(__doc__, parts)
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        # Downloads are not timed.
        for model in [MODEL, *FINE_TUNED] if "diff" in names else [MODEL]:
            text = "[MASK]" if model == FINE_TUNED[0] else TEXT
            measure([str(PROGRAM), "predict", f"--ckpt=hf:{model}", f"--text={text}"], Path(scratch))
        for name in names:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
