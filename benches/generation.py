"""Time `generate` beside `transformers` in f32, in one process, and beside the limits of the machine."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

import lego_interp as li
import torch
import transformers

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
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


def limits() -> tuple[float, float]:
    """The best bytes a second from memory, and operations a second, that PyTorch reaches here."""
    large, square = torch.ones(1 << 17, 1024), torch.ones(2048, 2048)
    readers: list[Callable[[], object]] = [large.sum, lambda: large @ square[0, :1024]]
    reading = min(timed(reader)[0] for reader in readers * 3)
    products = [torch.mm, lambda a, b: torch.nn.functional.linear(a.to_mkldnn(), b)]
    multiplying = min(timed(product, square, square)[0] for product in products * 3)
    return large.nbytes / reading, 2 * 2048**3 / multiplying


def compare(name: str, bandwidth: float, operations: float) -> None:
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

    first, again = (timed(ours, [PROMPTS[:1]], False, 2)[0] for _ in range(2))
    theirs([PROMPTS], False, 2)
    matrices = [value for key, value in peer.named_parameters() if value.dim() == 2 and "wpe" not in key]
    weights = sum(matrix.numel() for matrix in matrices)
    read = sum(matrix.nbytes // (1 + matrix.equal(matrix.bfloat16().float())) for matrix in matrices)
    print(
        f"{name}: {read / 1e6:.0f} MB a pass; the first call takes {first - again:.2f} s more, to pack them"
    )
    for case, (batches, samples) in CASES.items():
        (own, found), (other, expected) = (timed(tool, batches, samples) for tool in (ours, theirs))
        assert samples or found == expected, f"{case}: the tokens differ"
        count, rows = sum(map(len, found)), len(batches[0])
        limit = min(rows * bandwidth / read, operations / (2 * weights))
        print(
            f"  {case}: {count / own:.1f} tokens a second; transformers {count / other:.1f}; "
            f"{other / own:.2f} times as fast; {count / own / limit:.0%} of the limit of {limit:.0f}",
            flush=True,
        )
    few, many = (timed(ours, [PROMPTS[:1]], True, tokens)[0] for tokens in (TOKENS, 4 * TOKENS))
    print(f"  {4 * TOKENS} sampled tokens take {many / few:.2f} times as long as {TOKENS}")


def main() -> None:
    """Prints the figures."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    bandwidth, operations = limits()
    print(f"{torch.get_num_threads()} threads, {bandwidth / 1e9:.1f} GB/s, {operations / 1e9:.0f} GFLOP/s")
    for name in MODELS:
        compare(name, bandwidth, operations)


if __name__ == "__main__":
    main()
