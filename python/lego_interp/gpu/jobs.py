"""Whether each command that takes `--device` reports there what it reports on the CPU."""

import copy
import json
import math
import random
import string
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

# Runs the program, and returns what it prints with `--json`.
Program = Callable[..., Any]

LETTERS = string.ascii_lowercase
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
# MODEL is a Llama in bf16. TUNED is that model with other weights in its last feed-forward block, in f32.
COMMANDS = {
    "predict": "predict --ckpt=MODEL --text-file=FOLDER/texts.txt",
    "attn": "attn --ckpt=MODEL --text-file=FOLDER/texts.txt",
    "patch": "patch --ckpt=MODEL PAIRS --site=head_outputs --by=head --method=both",
    "patch --path-to": "patch --ckpt=MODEL PAIRS --path-to=values --to-layer=2",
    "ablate": "ablate --ckpt=MODEL PAIRS",
    "lens": "lens --ckpt=MODEL PAIRS",
    "circuit": "circuit --ckpt=MODEL PAIRS --edges=8 --method=pruning --test-nodes=2",
    "generate": "generate --ckpt=MODEL --text-file=FOLDER/texts.txt --tokens=4 --ablate=L0H1",
    "inspect": "inspect --ckpt=MODEL L1H2 PAIRS --text-file=FOLDER/texts.txt",
    "diff": "diff MODEL TUNED --text-file=FOLDER/texts.txt",
    "probe": "probe --ckpt=MODEL --pairs=FOLDER/more-pairs.jsonl --steps=3",
    "eval": "eval --ckpt=MODEL --examples=FOLDER/examples.jsonl",
    "dictionary": "dictionary --ckpt=MODEL --layer=1 --text-file=FOLDER/corpus.txt --features=64 --k=4 "
    "--tokens=512 --passes=1 --batch=128 --context=32 --held-out=128 --f32-search --out=SIDE/dictionary",
    "patch --dictionary": "patch --ckpt=MODEL PAIRS --dictionary=DICTIONARY",
    "circuit --dictionary": "circuit --ckpt=MODEL PAIRS --dictionary=DICTIONARY --features=4 --edges=8",
    "diff --dictionary": "diff MODEL TUNED --text-file=FOLDER/corpus.txt --dictionary=DICTIONARY",
    "inspect a feature": "inspect --ckpt=MODEL DICTIONARY:3 --text-file=FOLDER/corpus.txt",
    "steer by a feature": "generate --ckpt=MODEL --text=a --tokens=4 --steer=DICTIONARY:3=2",
}
# Plain gradient descent, since Adam turns a rounding error in a gradient near 0 into a whole step.
TUNING = """
[[experience]]
train = "examples.jsonl"
test = "examples.jsonl"
[train]
optimizer = "sgd"
lr = 0.05
warmup_steps = 0
epochs = 1
batch = 4
[compute]
engine = "libtorch"
"""


def write_inputs(folder: Path) -> None:
    """Two small models, and texts of several lengths. Some are long enough for fused attention."""
    words = ["<|endoftext|>", "Ġ", *LETTERS, *(f"Ġ{letter}" for letter in LETTERS)]
    tokenizer = transformers.GPT2Tokenizer(
        vocab={word: index for index, word in enumerate(words)}, merges=[("Ġ", letter) for letter in LETTERS]
    )
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=len(words), num_key_value_heads=2, initializer_range=0.2, **SIZES
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model: Any = transformers.AutoModelForCausalLM.from_config(config)
        model.bfloat16().save_pretrained(folder / "model")
        original = copy.deepcopy(model.float())
        model.model.layers[-1].mlp.down_proj.weight.normal_(0, 0.4)
        model.save_pretrained(folder / "tuned")
    for name in ("model", "tuned"):
        tokenizer.save_pretrained(folder / name)

    def pair_of(clean: str, corrupted: str) -> dict[str, str]:
        """The answers that the prompts move most, since a small gap would magnify rounding."""
        with torch.no_grad():
            logits = original(**tokenizer([clean, corrupted], return_tensors="pt")).logits[
                :, -1, -len(LETTERS) :
            ]
        order = (logits[0] - logits[1]).argsort().tolist()
        correct, incorrect = (f" {LETTERS[order[end]]}" for end in (-1, 0))
        return {"clean": clean, "corrupted": corrupted, "correct": correct, "incorrect": incorrect}

    draw = random.Random(0)
    texts = [" ".join(draw.choices(LETTERS, k=length)) for length in (5, 6, 7, 8, 9, 70, 72, 75)]
    pairs = [pair_of(f"x a {text} a e", f"x b {text} b e") for text in texts]
    (folder / "texts.txt").write_text("".join(f"{text}\n" for text in texts))
    (folder / "corpus.txt").write_text(
        "".join(" ".join(draw.choices(LETTERS, k=32)) + "\n" for _ in range(60))
    )
    (folder / "pairs.jsonl").write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs))
    more = [" ".join(draw.choices(LETTERS, k=4)) for _ in range(40)]
    more_pairs = [pairs[0] | {"clean": f"{text} a e", "corrupted": f"{text} b e"} for text in more]
    (folder / "more-pairs.jsonl").write_text("".join(f"{json.dumps(pair)}\n" for pair in more_pairs))
    (folder / "examples.jsonl").write_text("".join(f"{json.dumps({'text': text})}\n" for text in texts))
    (folder / "tuning.toml").write_text(TUNING)


def numbers(report: Any, place: str = "") -> Iterator[tuple[str, float]]:
    """Every number of a report, with its place. Rounding may reorder a ranking, so rows go by their names."""
    if isinstance(report, dict):
        for key, value in report.items():
            yield from numbers(value, f"{place}.{key}") if key not in ("rank", "seconds") else ()
    elif isinstance(report, list):
        seen: Counter[str] = Counter()
        for row in report:
            name = (
                " ".join(cell for cell in row.values() if isinstance(cell, str))
                if isinstance(row, dict)
                else ""
            )
            seen[name] += 1
            yield from numbers(row, f"{place}[{name} {seen[name]}]")
    elif isinstance(report, int | float):
        yield place, float(report)


def report_difference(found: Any, expected: Any) -> float:
    """The largest difference between two reports' numbers. Above 1, it is a share of the number."""
    ours, theirs = dict(numbers(found)), dict(numbers(expected))
    if ours.keys() != theirs.keys():
        return math.inf
    return max(abs(ours[place] - value) / max(abs(value), 1) for place, value in theirs.items())


def relative_difference(found: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    ours, theirs = (torch.cat([one.cpu().flatten() for one in side]) for side in (found, expected))
    return float((ours - theirs).abs().max() / theirs.abs().max())


def updates(run: Path) -> list[torch.Tensor]:
    """What training added to each weight, which shows an error far sooner than the weights do."""
    last = max(run.glob("step-*"), key=lambda snapshot: int(snapshot.name.removeprefix("step-")))
    if (last / "adapter_model.safetensors").exists():
        factors = load_file(last / "adapter_model.safetensors")
        return [factors[name] for name in sorted(factors) if "lora_B" in name]
    start, end = (load_file(snapshot / "model.safetensors") for snapshot in (run / "step-0", last))
    return [end[name] - start[name] for name in sorted(start)]


def arguments(command: str, folder: Path, side: str) -> list[str]:
    """What a command writes goes into the folder of its side."""
    line = command.replace("PAIRS", "--pairs=FOLDER/pairs.jsonl").replace("SIDE", f"FOLDER/{side}")
    line = line.replace("MODEL", "FOLDER/model").replace("TUNED", "FOLDER/tuned")
    line = line.replace("DICTIONARY", "FOLDER/reference/dictionary")
    return [word.replace("FOLDER", str(folder)) for word in line.split()]


def differences(program: Program, device: str, folder: Path) -> dict[str, float]:
    """For each command, how far its results on the device are from those on the CPU."""
    write_inputs(folder)
    sides = {"reference": "cpu", "tested": device}

    def run(command: str) -> list[Any]:
        return [program(*arguments(command, folder, side), f"--device={on}") for side, on in sides.items()]

    found = {}
    for name, command in COMMANDS.items():
        reference, tested = run(command)
        found[name] = report_difference(tested, reference)
    for name, settings in {"tuning": "", "lora": "--set=lora.rank=2"}.items():
        run(f"train --config=FOLDER/tuning.toml --init=MODEL --out=SIDE/{name} {settings}")
        found[name] = relative_difference(
            updates(folder / "tested" / name), updates(folder / "reference" / name)
        )
    return found
