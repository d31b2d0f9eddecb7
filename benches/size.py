"""Time and memory at full size: a Llama of 7 billion parameters, and a circuit on prompts of 1,000 tokens.

The Llama needs 14 GB in the temporary folder, and 16 GB of free memory.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from processes import Measured, measure
from project import PROGRAM, ROOT
from report import Table
from safetensors.torch import save_file

GPT2 = "openai-community/gpt2"
LENGTH = 1000
NAMES = [
    ("Mary", "John"),
    ("Paul", "Kate"),
    ("Anna", "Tom"),
    ("David", "Sarah"),
    ("Lucy", "Mark"),
    ("Peter", "Emma"),
]
Row = Callable[[Path, argparse.Namespace], tuple[str, Measured]]


def ours(folder: Path, options: argparse.Namespace, *arguments: str) -> Measured:
    return measure([str(PROGRAM), *arguments, f"--threads={options.threads}", "--json"], folder)


def write_llama(folder: Path, layers: int) -> int:
    """Llama 2 7B's layers with GPT-2's tokenizer, in bf16 with one file a tensor. Returns its parameters."""
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=2**16, num_hidden_layers=layers, dtype="bfloat16"
    )
    with torch.device("meta"):
        model: Any = transformers.AutoModelForCausalLM.from_config(config)
    shapes = {name: value.shape for name, value in model.named_parameters()}
    parameters, index = (
        sum(shape.numel() for shape in shapes.values()),
        folder / "model.safetensors.index.json",
    )
    if index.exists():
        return parameters
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder)
    # Drawing each weight anew would take longer than the benchmark.
    noise = 0.02 * torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))
    noise = noise.bfloat16().repeat(max(shape.numel() for shape in shapes.values()) // 10**6 + 2)
    for offset, (name, shape) in enumerate(shapes.items()):
        values = noise[offset : offset + shape.numel()].view(shape)
        save_file({name: values + 1 if len(shape) == 1 else values}, folder / f"{name}.safetensors")
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in shapes}}))
    return parameters


def large(folder: Path, options: argparse.Namespace) -> tuple[str, Measured]:
    model = (options.keep or folder).resolve() / f"llama-{options.layers}"
    billions, layer = write_llama(model, options.layers) / 1e9, options.layers // 2 + 1
    sweep = ["--site=head_outputs", "--by=head", "--direction=denoise", f"--layer={layer}"]
    run = ours(folder, options, "patch", f"--ckpt={model}", "--pairs=ioi", "--inputs=4", *sweep)
    assert len(json.loads(run.output)["results"]) == 32
    return (
        f"The middle layer's 32 heads on 4 pairs, in a Llama of {billions:.1f} billion parameters in bf16",
        run,
    )


def write_long_pairs(file: Path, count: int) -> None:
    """The prompts differ near their start, which is the worst case: no shared prefix can be left out."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(GPT2)
    filler = tokenizer.encode(" " + " ".join((ROOT / "examples/sentences.txt").read_text().split()))

    def prompt(owner: str) -> str:
        start, end = f"The key belongs to {owner}.", " As we said, the key belongs to"
        between = (filler * 2)[: LENGTH - len(tokenizer.encode(start + end))]
        text = f"{start}{tokenizer.decode(between)}{end}"
        assert len(tokenizer.encode(text)) == LENGTH
        return text

    pairs = [
        {"clean": prompt(one), "corrupted": prompt(other), "correct": f" {one}", "incorrect": f" {other}"}
        for one, other in NAMES[:count]
    ]
    file.write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs))


def circuit(job: str, *flags: str) -> Row:
    def row(folder: Path, options: argparse.Namespace) -> tuple[str, Measured]:
        write_long_pairs(folder / "long.jsonl", options.pairs)
        run = ours(folder, options, "circuit", f"--ckpt=hf:{GPT2}", "--pairs=long.jsonl", *flags)
        edges = len(json.loads(run.output)["results"])
        return f"{job} in GPT-2, on {options.pairs} pairs of {LENGTH:,} tokens: {edges} edges", run

    return row


ROWS: dict[str, Row] = {
    "large": large,
    "long": circuit("`circuit --edges 50`", "--edges=50"),
    "pruned": circuit("`circuit` with its default search"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} [default: all]")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the Llama's weights in this folder")
    parser.add_argument("--layers", type=int, default=32, help="fewer layers rehearse the Llama")
    parser.add_argument("--pairs", type=int, default=2, choices=range(2, len(NAMES) + 1), help="of a circuit")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}")
    table = Table("Job", "Time", "Peak memory")
    for name in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            job, run = ROWS[name](Path(scratch), options)
        table.add(job, f"{run.seconds:.0f} s", f"{run.gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
