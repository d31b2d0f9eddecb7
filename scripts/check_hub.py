"""Compare real models of every family with `transformers`, and GPT-2's heads with published results."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from project import PROGRAM
from safetensors.torch import load_file

GPT2 = "openai-community/gpt2"
MODELS = {
    GPT2: "CausalLM",
    "EleutherAI/pythia-70m": "CausalLM",
    "HuggingFaceTB/SmolLM2-135M": "CausalLM",
    "google-bert/bert-base-uncased": "MaskedLM",
    "albert/albert-base-v1": "MaskedLM",
    "FacebookAI/roberta-base": "MaskedLM",
    "FacebookAI/xlm-roberta-base": "MaskedLM",
    "distilbert/distilbert-base-uncased": "MaskedLM",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "SequenceClassification",
    "dslim/bert-base-NER": "TokenClassification",
}
TOLERANCE = 1e-4
TEXTS = [
    "The cat sat on the mat, and the dog sat there too.",
    "Yes.",
    "Zoë's naïve café charges €4.50 for ``unbelievably'' overcaffeinated espresso; 東京 doesn't.",
    " ".join(["Each clause takes the value of the one before it and applies its own relation to it."] * 4),
]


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


def report(folder: Path, command: str, name: str, *arguments: str) -> Any:
    """A command's JSON."""
    line = [str(PROGRAM), command, f"--ckpt=hf:{name}", "--json", *arguments]
    return json.loads(subprocess.check_output(line, cwd=folder))


def reference(model: Any, tokenizer: Any, text: str, head: str) -> tuple[torch.Tensor, torch.Tensor]:
    """One text's attention, `[layer, head, query, key]`, and log-probabilities at its read-outs."""
    inputs = tokenizer(text, return_tensors="pt")
    output = model(**inputs, output_attentions=True)
    logits = output.logits[0]
    if head == "MaskedLM":
        logits = logits[inputs["input_ids"][0] == tokenizer.mask_token_id]
    elif head != "TokenClassification":
        logits = torch.atleast_2d(logits)[-1:]
    return torch.cat(output.attentions).double(), logits.double().log_softmax(-1)


def compare(folder: Path, name: str, head: str) -> bool:
    """Prints how far we are from `transformers` in f32, and how far that is from itself in f64."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [f"{text} It {tokenizer.mask_token} so." if head == "MaskedLM" else text for text in TEXTS]
    flags = [f"--text={text}" for text in texts]
    report(folder, "attn", name, *flags, "--head=1", "--save=capture.safetensors")
    capture, rows = (
        load_file(folder / "capture.safetensors"),
        report(folder, "predict", name, *flags, "--top=1000"),
    )
    loader = getattr(transformers, f"AutoModelFor{head}")
    model = loader.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    single = [reference(model, tokenizer, text, head) for text in texts]
    double = [reference(model.double(), tokenizer, text, head) for text in texts]
    ours, rounding = torch.zeros(2), torch.zeros(2)
    for index, ((attention, expected), (exact_attention, exact)) in enumerate(
        zip(single, double, strict=True)
    ):
        layers, length = range(1, len(attention) + 1), attention.shape[-1]
        own = torch.stack([capture[f"layer{layer}"][index, :, :length, :length] for layer in layers])
        tops = [row["top"] for row in rows["results"] if row["text"] == texts[index]]
        ids = torch.tensor([[answer["id"] for answer in top] for top in tops])
        found = torch.tensor(
            [[answer["probability"] for answer in top] for top in tops], dtype=torch.float64
        ).log()
        gaps = [own - attention, found - expected.gather(1, ids)]
        ours = ours.maximum(torch.stack([gap.abs().max() for gap in gaps]))
        gaps = [attention - exact_attention, (expected - exact).gather(1, ids)]
        rounding = rounding.maximum(torch.stack([gap.abs().max() for gap in gaps]))
    print(f"| `{name}` | " + " | ".join(f"{float(gap):.0e}" for gap in [*ours, *rounding]) + " |", flush=True)
    # Two f32 programs can each be a rounding error from the truth, on opposite sides.
    return bool((ours <= (2 * rounding).clamp(min=TOLERANCE)).all())


def finds_published_heads(folder: Path) -> bool:
    """GPT-2's name movers (Wang et al., arXiv 2211.00593) and its induction heads."""
    paths = report(folder, "patch", GPT2, "--pairs=ioi", "--path-to=logits", "--direction=noise")["results"]
    ranking = report(folder, "attn", GPT2, "--repeated-tokens=8", "--rank=induction")["heads"]
    movers, negative, induction = (
        [row["name"] for row in rows] for rows in (paths[:3], paths[-2:], ranking[:6])
    )
    print(f"Name movers {movers}, negative {negative}; induction {induction}")
    return (
        set(movers) == {"L9H9", "L9H6", "L10H0"}
        and set(negative) == {"L10H7", "L11H10"}
        and paths[-2]["high"] < 0
        and set(induction) >= {"L5H1", "L5H5", "L6H9", "L7H2", "L7H10"}
    )


def main() -> None:
    """Prints the figures, and fails if any is out of bounds."""
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        print("| Model | Attention | Log-probability | Rounding: attention | Rounding: log-probability |")
        failed = [name for name, head in MODELS.items() if not compare(Path(scratch), name, head)]
        if not finds_published_heads(Path(scratch)) or failed:
            sys.exit(f"error: out of bounds: {failed or 'the published heads'}")


if __name__ == "__main__":
    main()
