"""Import two real models by name, compare them with `transformers`, and time a heatmap against Python's."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from project import PROGRAM
from safetensors.torch import load_file

MODELS = ["google-bert/bert-base-uncased", "albert/albert-base-v1"]
TOLERANCE = 1e-4
TEXTS = [
    "The cat sat on the mat, and the dog sat there too.",
    "Yes.",
    "Zoë's naïve café charges €4.50 for ``unbelievably'' overcaffeinated espresso; 東京 doesn't.",
    "Each clause takes the value of the one before it and applies its own relation to that value. " * 6,
]
PYTHON_HEATMAP = """
import sys, matplotlib, torch, transformers
matplotlib.use("agg")
import matplotlib.pyplot as plt
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1], local_files_only=True)
model = transformers.AutoModel.from_pretrained(
    sys.argv[1], attn_implementation="eager", local_files_only=True
)
inputs = tokenizer(sys.argv[2], return_tensors="pt")
with torch.no_grad():
    pattern = model(**inputs, output_attentions=True).attentions[4][0, 0]
plt.colorbar(plt.imshow(pattern))
plt.xticks(range(len(pattern)), inputs.tokens(), rotation=90)
plt.yticks(range(len(pattern)), inputs.tokens())
plt.savefig("python.png", dpi=300)
"""


def largest_difference(source: str, imported: Path, texts: list[str]) -> float:
    """Over every layer, head, query and key of a padded batch. The tokens must be the same."""
    capture_file, arguments = imported.with_suffix(".safetensors"), [f"--text={text}" for text in texts]
    outputs = ["--save", str(capture_file), "--out", str(imported.with_suffix(".svg")), "--head", "1"]
    subprocess.run(
        [PROGRAM, "attn", "--ckpt", imported, *arguments, *outputs], check=True, capture_output=True
    )
    capture = load_file(capture_file)
    inputs = transformers.AutoTokenizer.from_pretrained(source)(texts, padding=True, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(source, attn_implementation="eager", dtype=torch.float32)
    real = inputs["attention_mask"].bool()
    assert torch.equal(capture["mask"].bool(), real)
    assert torch.equal(capture["tokens"][..., 0][real], inputs["input_ids"][real])
    with torch.no_grad():
        layers = model(**inputs, output_attentions=True).attentions
    assert len(layers) == sum(name.startswith("layer") for name in capture)
    differences = (capture[f"layer{number}"] - layer for number, layer in enumerate(layers, 1))
    return max(float(difference.transpose(1, 2)[real].abs().max()) for difference in differences)


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """A process's seconds and peak gigabytes. GNU time forks it, or Linux would count ours too."""
    began = time.monotonic()
    report = folder / "memory"
    timed = ["/usr/bin/time", "--format=%M", f"--output={report}", *command]
    subprocess.run(timed, cwd=folder, check=True, capture_output=True)
    return time.monotonic() - began, int(report.read_text()) * 1024 / 1e9


def main() -> None:
    """Prints the figures, and fails if a model is out of tolerance."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number, source in enumerate(MODELS):
            # An empty cache, so that the program itself downloads the model.
            environment = {**os.environ, "HF_HUB_CACHE": scratch}
            subprocess.run(
                [PROGRAM, "import", source, "--out", folder / str(number)], check=True, env=environment
            )
            difference = largest_difference(source, folder / str(number), [text.strip() for text in TEXTS])
            print(f"{source}: attention differs by at most {difference:.1e}")
            if difference > TOLERANCE:
                sys.exit(f"error: that is past {TOLERANCE}")
        heatmap = ["--layer", "5", "--head", "1", "--text", TEXTS[0], "--out", "ours.png"]
        commands = {
            "lego-interp": [str(PROGRAM), "attn", "--ckpt", "0", *heatmap],
            "Python": [sys.executable, "-c", PYTHON_HEATMAP, MODELS[0], TEXTS[0]],
        }
        rounds = [[measure(command, folder) for command in commands.values()] for _ in range(6)][1:]
        for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
            seconds, memory = (statistics.median(values) for values in zip(*results, strict=True))
            print(f"{name}: {seconds:.2f} s and {memory:.2f} GB to a saved heatmap (median of 5)")


if __name__ == "__main__":
    main()
