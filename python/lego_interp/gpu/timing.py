"""A training step of the `paper` preset, ours beside that of `transformers`."""

import statistics
import time
from typing import Any

import torch
import transformers

from .program import Setup, report

# The size of LEGO's five-token vocabulary, and of its group.
WORDS, ELEMENTS = 37, 6
WARM_UP_STEPS = 3


def peer_model(config: dict[str, Any], positions: int) -> Any:
    model = config["model"]
    sizes = {
        "vocab_size": WORDS,
        "num_labels": ELEMENTS,
        "max_position_embeddings": positions,
        "hidden_size": model["width"],
        "num_hidden_layers": model["layers"],
        "num_attention_heads": model["heads"],
        "intermediate_size": model["feed_forward"],
        "hidden_act": model["activation"],
        "hidden_dropout_prob": model["dropout"],
        "attention_probs_dropout_prob": model["attention_dropout"],
    }
    sizes |= {"embedding_size": model["embedding_width"]} if model["arch"] == "albert" else {}
    settings = transformers.AutoConfig.for_model(model["arch"], **sizes)
    return transformers.AutoModelForTokenClassification.from_config(settings)


def peer_seconds(config: dict[str, Any], setup: Setup, seconds: float) -> float:
    """The median of whole steps on random ids; unlike us, the peer is not charged for making chains."""
    task, batch = config["task"], config["train"]["batch"]
    positions = 5 * task["train_length"] + 2
    model = peer_model(config, positions).to(setup.device).train()
    optimizer = torch.optim.Adam(model.parameters(), config["train"]["lr"], fused=True)
    ids = torch.randint(WORDS, (batch, positions), device=setup.device)
    labels = torch.randint(ELEMENTS, (batch * task["supervised"],), device=setup.device)
    times: list[float] = []
    while len(times) <= WARM_UP_STEPS or sum(times[WARM_UP_STEPS:]) < seconds:
        began = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(setup.device, torch.bfloat16, enabled=setup.precision == "bf16"):
            logits = model(ids).logits[:, : task["supervised"]]
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        # Reading the loss waits for the device, as `bench` does after each step.
        loss.item()
        times.append(time.perf_counter() - began)
    return statistics.median(times[WARM_UP_STEPS:])


def timing(setup: Setup) -> dict[str, Any]:
    """For each model, the milliseconds of our step and of the peer's."""
    on_gpu = setup.device == "cuda"
    seconds = 5.0 if on_gpu else 0.1
    found: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "transformers": transformers.__version__,
    }
    for arch in ("albert", "bert"):
        settings = setup.assignments({"preset": "paper", "model.arch": arch})
        ours = report("bench", f"--seconds={seconds}", *(f"--set={setting}" for setting in settings))
        torch.set_num_threads(ours["threads"])
        theirs = peer_seconds(ours["config"], setup, seconds)
        torch.cuda.empty_cache()
        found[arch] = {"ours_ms": 1e3 * ours["seconds_per_step"], "transformers_ms": 1e3 * theirs}
    return found
