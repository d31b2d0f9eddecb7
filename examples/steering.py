"""Steers SmolLM2's sentiment with a probe's direction, with random directions, and with a prompt."""

from pathlib import Path
from typing import Any

import lego_interp as li
import pandas

JUDGE = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EXAMPLES, OPENINGS = "examples/sentiment.csv", Path("examples/review-openings.txt")
PREFACES = {
    "negative prompt": "An angry one-star review:\n",
    "positive prompt": "A glowing five-star review:\n",
}
LAYER, SCALES, SAMPLES = 18, [-2, -1, 1, 2], 4
model, rows = li.load("hf:HuggingFaceTB/SmolLM2-135M"), []


def measure(method: str, scale: int, prompts: Any, samples: int, seed: int = 1) -> li.Result:
    hooks = {f"{method}.safetensors": lambda activation, hook: activation + scale} if scale else {}
    result = model.generate(
        prompts, tokens=16, top_p=0.9, samples=samples, seed=seed, judge=JUDGE, fwd_hooks=hooks
    )
    for index, row in enumerate(result["results"]):
        if judged := row.get("judged"):
            scores = {"positive": float(judged["label"] == "POSITIVE"), "loss": judged["loss"]}
            rows.append({"method": method, "scale": scale, "opening": index // samples} | scores)
    return result


openings = [row["prompt"] for row in measure("probe", 0, OPENINGS, SAMPLES)["results"][::SAMPLES]]
li.probe(model, EXAMPLES, layer=LAYER, save="probe.safetensors")
for scale in SCALES:
    measure("probe", scale, openings, SAMPLES)

for seed in range(1, SAMPLES + 1):
    li.probe(model, EXAMPLES, layer=LAYER, method="random", seed=seed, save="random.safetensors")
    for scale in SCALES:
        measure("random", scale, openings, 1, seed)

for method, preface in PREFACES.items():
    measure(method, 0, [preface + opening for opening in openings], SAMPLES)

# The openings are the independent cases, so each gives one mean.
means = pandas.DataFrame(rows).groupby(["method", "scale", "opening"]).mean()
print(means.groupby(["method", "scale"]).agg(["mean", "sem"]).round(2))
