"""Time training steps on text beside `transformers`, with the same model, examples and cores."""

from __future__ import annotations

import itertools
import json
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
from report import (
    CORES,
    PRECISIONS,
    add_steps,
    chosen,
    describe_machine,
    for_peer,
    one_core_each,
    steps_table,
)

# GPT-2 reads each of these as one token.
WORDS = ["the", "old", "man", "saw", "a", "red", "house", "in", "town", "and", "went", "home", "to", "read"]
# The first steps fill caches and get their memory, and are not timed.
WARM_UP = 2
PEERS = ["SDPA", "compiled"]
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

    title: str
    example: Callable[[], Example]
    batch: int = 8
    layers: int | None = None

    @property
    def steps(self) -> int:
        """With those that warm up."""
        return WARM_UP + (50 if self.layers else 4)

    @property
    def precisions(self) -> list[str]:
        """Our small models are fastest in f32, on the fused engine."""
        return ["f32"] if self.layers else PRECISIONS


ROWS = {
    "sums": Row("Width 64, one layer, 256 modular sums", modular_sum, batch=256, layers=1),
    "small": Row(
        "Width 64, two layers, 64 texts of 32 tokens", lambda: {"text": words(32)}, batch=64, layers=2
    ),
    "distilgpt2": Row("DistilGPT-2, 8 texts of 64 tokens", lambda: {"text": words(64)}),
}


def time_ours(row: Row, precision: str) -> list[float]:
    """Trains into `run`, and returns the clock's reading after each step."""
    import lego_interp as li

    class Stopwatch(li.Observer):
        def step(self, moment: SimpleNamespace) -> None:
            readings.append(time.perf_counter())

    readings: list[float] = []
    model = f'[model]\narch = "gpt2"\nlayers = {row.layers}\nheads = 4\nwidth = 64\npositions = 32\n'
    experience = '[[experience]]\nname = "text"\ntrain = "train.jsonl"\ntest = "test.jsonl"\n'
    Path("config.toml").write_text((model if row.layers else "") + experience)
    training = {"epochs": 1, "epoch_steps": row.steps, "batch": row.batch, "lr": 1e-4, "weight_decay": 0.01}
    shutil.rmtree("run", ignore_errors=True)
    li.train(
        "run",
        config="config.toml",
        init=None if row.layers else "hf:distilbert/distilgpt2",
        settings={"train": training, "record": {"capture": False, "inputs": 1, "evaluate_every": 0}},
        threads=torch.get_num_threads(),
        precision=precision,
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


def time_peer(row: Row, peer: str, precision: str) -> list[float]:
    """The same for `transformers`, from the start that our run saved."""
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained("run/step-0", attn_implementation="sdpa")
    batches = peer_batches(row, transformers.AutoTokenizer.from_pretrained("run/step-0"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)

    def loss(tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            logits = model(tokens, logits_to_keep=len(labels) // len(tokens), use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels)

    forward = torch.compile(loss, dynamic=False) if peer == "compiled" else loss
    readings = []
    for batch in itertools.islice(itertools.cycle(batches), row.steps):
        optimizer.zero_grad()
        forward(*batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        readings.append(time.perf_counter())
    return readings


def operations(row: Row) -> float:
    """Those of a step's products with weights, forward and back."""
    import transformers

    config = transformers.AutoConfig.from_pretrained("run/step-0")
    tokens, labels = peer_batches(row, transformers.AutoTokenizer.from_pretrained("run/step-0"))[0]
    layer = config.n_embd * (4 * config.n_embd + 2 * (config.n_inner or 4 * config.n_embd))
    # The last layer needs only keys and values at the tokens without a loss.
    skipped = (tokens.numel() - len(labels)) * (layer - 2 * config.n_embd**2)
    logits = len(labels) * config.vocab_size * config.n_embd
    return float(6 * (tokens.numel() * config.n_layer * layer - skipped + logits))


def median_step(readings: list[float]) -> float:
    return statistics.median(after - before for before, after in itertools.pairwise(readings[WARM_UP - 1 :]))


def one_side(side: str, row: Row) -> Any:
    """The median seconds of a step; for the peers, also the step's operations."""
    if side == "--ours":
        return {f"ours, {each}": median_step(time_ours(row, each)) for each in row.precisions}
    runners = itertools.product(PEERS, row.precisions)
    return {f"{peer}, {each}": median_step(time_peer(row, peer, each)) for peer, each in runners}, operations(
        row
    )


def compare(name: str, pinned: list[str]) -> tuple[dict[str, float], float]:
    """Runs each side in a process of its own."""
    command = [*pinned, sys.executable, str(Path(__file__).resolve())]
    with tempfile.TemporaryDirectory() as scratch:
        own = json.loads(measure([*command, "--ours", name], Path(scratch)).output)
        peers, work = json.loads(measure([*command, "--peers", name], Path(scratch), for_peer()).output)
    return own | peers, work


def main() -> None:
    """Prints the table."""
    if sys.argv[1:2] in (["--ours"], ["--peers"]):
        random.seed(0)
        row = ROWS[sys.argv[2]]
        for file, count in [("train.jsonl", 7 * row.batch), ("test.jsonl", 2)]:
            Path(file).write_text("".join(json.dumps(row.example()) + "\n" for _ in range(count)))
        return print(json.dumps(one_side(sys.argv[1], row)))
    names = chosen(__doc__, ROWS)
    describe_machine()
    table, small = steps_table(), [name for name in names if ROWS[name].layers]
    for name, result in zip(small, one_core_each(compare, small), strict=True):
        add_steps(table, ROWS[name].title, *result, cores=1)
    for name in (name for name in names if name not in small):
        add_steps(table, ROWS[name].title, *compare(name, []), cores=len(CORES))
    return None


if __name__ == "__main__":
    main()
