"""Time `generate` beside `transformers` in one process, and beside the limits of the machine."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import lego_interp as li
import torch
import transformers
from report import (
    ALLOCATOR,
    CORES,
    PRECISIONS,
    Table,
    bandwidth,
    chosen,
    core_peak,
    describe_machine,
    for_peer,
    ratio,
)

MODELS = {
    "gpt2": ("GPT-2", "openai-community/gpt2"),
    "smollm2": ("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M"),
}
TOKENS = 64
OPENINGS = [
    "The history of the city",
    "When the storm was over, the village",
    "A good teacher",
    "In 1905, the school",
]
VERBS = ["is", "had", "could not", "was known for"]
PROMPTS = [f"{opening} {verb}" for verb in VERBS for opening in OPENINGS]
#: Each case's batches, and whether it samples. Sampled text seldom repeats itself, so guesses do not help it.
CASES = {
    "one prompt, greedy": ([[prompt] for prompt in PROMPTS[::5]], False),
    "one prompt, sampled": ([PROMPTS[:1]], True),
    "16 prompts, greedy": ([PROMPTS], False),
}
T = TypeVar("T")


def timed(work: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    began = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - began, result


def compare(table: Table, title: str, name: str) -> None:
    model = li.load(f"hf:{name}")
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    peer.generation_config.eos_token_id = None
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def ours(batches: list[list[str]], samples: bool, tokens: int = TOKENS) -> list[list[int]]:
        options: dict[str, Any] = {"tokens": tokens, "temperature": float(samples), "ignore_eos": True}
        return [ids for batch in batches for ids in model.generate(batch, **options).ids]

    def theirs(batches: list[list[str]], samples: bool, tokens: int = TOKENS) -> list[list[int]]:
        options = {"max_new_tokens": tokens, "do_sample": samples, "pad_token_id": tokenizer.pad_token_id}
        inputs = [tokenizer(batch, padding=True, return_tensors="pt") for batch in batches]
        return [ids[-tokens:].tolist() for batch in inputs for ids in peer.generate(**batch, **options)]

    matrices = [value for key, value in peer.named_parameters() if value.dim() == 2 and "wpe" not in key]
    weights = sum(matrix.numel() for matrix in matrices)
    read = sum(matrix.nbytes // (1 + matrix.equal(matrix.bfloat16().float())) for matrix in matrices)
    del matrices
    ours([PROMPTS[:1]], False, 2)
    own = {case: timed(ours, *work) for case, work in CASES.items()}
    rates: dict[str, list[float]] = {case: [] for case in CASES}
    for precision in PRECISIONS:
        peer.to({"f32": torch.float32, "bf16": torch.bfloat16}[precision])
        for case, (batches, samples) in CASES.items():
            # The peer takes the same passes for every batch, so only the first is timed.
            theirs(batches[:1], samples, 2)
            seconds, expected = timed(theirs, batches[:1], samples)
            is_same = own[case][1][: len(expected)] == expected
            assert samples or precision != "f32" or is_same, f"{case}: the tokens differ"
            rates[case].append(sum(map(len, expected)) / seconds)
    for case, (seconds, found) in own.items():
        rate, rows = sum(map(len, found)) / seconds, len(CASES[case][0][0])
        limit = min(rows * bandwidth() / read, len(CORES) * core_peak("f32") / (2 * weights))
        peers = [cell for other in rates[case] for cell in (f"{other:.0f}", ratio(rate, other))]
        table.add(f"{title}, {case}", f"{rate:.0f}", f"{rate / limit:.0%}", *peers)


def main() -> None:
    """Prints the table."""
    names = chosen(__doc__, MODELS)
    if not ALLOCATOR.items() <= os.environ.items():
        # glibc reads its settings only when a process starts.
        os.execve(sys.executable, [sys.executable, *sys.argv], for_peer())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    describe_machine()
    peers = [heading for each in PRECISIONS for heading in (f"transformers, {each}", "Ratio")]
    table = Table("Tokens a second", "Ours, f32", "Share of the limit", *peers)
    for name in names:
        compare(table, *MODELS[name])


if __name__ == "__main__":
    main()
