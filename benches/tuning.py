"""Time training steps on text beside `transformers`, with the same model, examples and cores.

`tuning.py TEXT` runs only the rows with that text in their name. Each side runs in a process of its own.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from processes import measure

# GPT-2 reads each of these as one token.
WORDS = ["the", "old", "man", "saw", "a", "red", "house", "in", "town", "and", "went", "home", "to", "read"]
# The first steps fill caches and get their memory, and are not timed.
WARM_UP = 2
PEERS = ["sdpa", "eager", "compiled"]
# With these, glibc keeps freed memory for PyTorch, as it does for lego-interp.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
Example = dict[str, str]


def words(count: int) -> str:
    """A text of that many tokens."""
    return " ".join(random.choices(WORDS, k=count))


def modular_sum() -> Example:
    """An example of addition modulo 53."""
    a, b = random.randrange(53), random.randrange(53)
    return {"prompt": f"{a} + {b} =", "answer": f" {(a + b) % 53}"}


@dataclass(frozen=True)
class Row:
    """One comparison. A model without `layers` is DistilGPT-2."""

    example: Callable[[], Example]
    batch: int = 8
    layers: int | None = None
    precision: str = "f32"

    @property
    def steps(self) -> int:
        """How many are timed."""
        return 200 if self.layers else 5


ROWS = {
    "DistilGPT-2, f32": Row(lambda: {"text": words(64)}),
    "DistilGPT-2, bf16": Row(lambda: {"text": words(64)}, precision="bf16"),
    "DistilGPT-2, answers only": Row(lambda: {"prompt": words(60), "answer": f" {words(4)}"}),
    "DistilGPT-2, unequal lengths": Row(lambda: {"text": words(random.randint(16, 64))}),
    "width 64, one layer, sums": Row(modular_sum, batch=256, layers=1),
    "width 64, two layers, 32 tokens": Row(lambda: {"text": words(32)}, batch=64, layers=2),
}


def time_ours(row: Row, steps: int, threads: int, clock: Callable[[], float]) -> list[float]:
    """Trains into `run`, and returns the clock's reading after each step."""
    import lego_interp as li

    class Stopwatch(li.Observer):
        def step(self, moment: SimpleNamespace) -> None:
            readings.append(clock())

    readings: list[float] = []
    model = f'[model]\narch = "gpt2"\nlayers = {row.layers}\nheads = 4\nwidth = 64\npositions = 32\n'
    experience = '[[experience]]\nname = "text"\ntrain = "train.jsonl"\ntest = "test.jsonl"\n'
    Path("config.toml").write_text((model if row.layers else "") + experience)
    training = {"epochs": 1, "epoch_steps": steps, "batch": row.batch, "lr": 1e-4, "weight_decay": 0.01}
    shutil.rmtree("run", ignore_errors=True)
    li.train(
        "run",
        config="config.toml",
        init=None if row.layers else "hf:distilbert/distilgpt2",
        settings={"train": training, "record": {"capture": False, "inputs": 1, "evaluate_every": 0}},
        threads=threads,
        precision=row.precision,
        observer=Stopwatch(),
        progress=False,
    )
    return readings


def peer_batches(row: Row, tokenizer: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Tokens, and the labels of the last positions: those with a loss. Padding on the right needs no mask."""
    examples = [json.loads(line) for line in Path("train.jsonl").read_text().splitlines()]
    batches = []
    for first in range(0, len(examples), row.batch):
        chosen = examples[first : first + row.batch]
        ids = [torch.tensor(tokenizer.encode("".join(example.values()))) for example in chosen]
        tokens = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
        kept = len(chosen[0]["answer"].split()) if "answer" in chosen[0] else tokens.shape[1] - 1
        batches.append((tokens[:, :-1].clamp(min=0), tokens[:, -kept:].flatten()))
    return batches


def time_peer(row: Row, steps: int, peer: str, clock: Callable[[], float]) -> list[float]:
    """The same for `transformers`, from the start that our run saved."""
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        "run/step-0", attn_implementation="eager" if peer == "eager" else "sdpa"
    )
    batches = peer_batches(row, transformers.AutoTokenizer.from_pretrained("run/step-0"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)

    def loss(tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=row.precision == "bf16"):
            logits = model(tokens, logits_to_keep=len(labels) // len(tokens), use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels)

    forward = torch.compile(loss) if peer == "compiled" else loss
    readings = []
    for batch in itertools.islice(itertools.cycle(batches), steps):
        optimizer.zero_grad()
        forward(*batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        readings.append(clock())
    return readings


def one_side(options: argparse.Namespace) -> None:
    """Prints the median seconds of a step."""
    row, clock = ROWS[options.only], time.process_time if options.processor_time else time.perf_counter
    torch.set_num_threads(options.threads)
    steps = WARM_UP + row.steps
    if options.side == "ours":
        readings = time_ours(row, steps, options.threads, clock)
    else:
        readings = time_peer(row, steps, options.side, clock)
    print(statistics.median(after - before for before, after in itertools.pairwise(readings[WARM_UP - 1 :])))


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    """Runs the sides in turns, and prints each one's median over the rounds."""
    random.seed(0)
    row = ROWS[name]
    for file, count in [("train.jsonl", 7 * row.batch), ("test.jsonl", 2)]:
        (folder / file).write_text("".join(json.dumps(row.example()) + "\n" for _ in range(count)))
    flags = [f"--threads={options.threads}", *["--processor-time"] * options.processor_time]
    runs: dict[str, list[Any]] = {side: [] for side in ["ours", *options.peers]}
    for _, side in itertools.product(range(options.rounds), runs):
        variables = os.environ | ({} if side == "ours" else ALLOCATOR)
        command = [sys.executable, str(Path(__file__).resolve()), name, f"--side={side}", *flags]
        runs[side].append(measure(command, folder, variables))
    seconds = {side: statistics.median(float(run.output) for run in own) for side, own in runs.items()}
    print(name)
    for side, own in runs.items():
        ratio = "" if side == "ours" else f", {seconds[side] / seconds['ours']:.2f} times as long"
        print(f"  {side}: {1e3 * seconds[side]:.2f} ms{ratio}; {own[0].gigabytes:.2f} GB", flush=True)


def main() -> None:
    """Runs the rows that are asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument(
        "--threads", type=int, help="by default all cores for DistilGPT-2, and one at width 64"
    )
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine; use one thread")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return one_side(options)
    has_bf16 = any(flag in Path("/proc/cpuinfo").read_text() for flag in ["avx512_bf16", "amx_bf16"])
    for name, row in ROWS.items():
        if options.only not in name:
            continue
        if row.precision == "bf16" and not has_bf16 and "bf16" not in options.only:
            print(f"{name}: skipped, since this processor would have to emulate bf16")
            continue
        threads = options.threads or (1 if row.layers else torch.get_num_threads())
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), argparse.Namespace(**vars(options) | {"threads": threads}))
    return None


if __name__ == "__main__":
    main()
