"""One piece of work on GPT-2 with one Python tool, as a process of its own: `language_peers.py TOOL [PAIRS]`.

With pairs, it patches every head's output from the clean into the corrupted run, and prints the seconds of
that sweep and its effects as JSON. Without, it prints a first prediction.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

MODEL = "openai-community/gpt2"
TEXT = "The capital of France is"
Metric = Callable[[torch.Tensor], torch.Tensor]


class TransformerLens:
    """Its own sweep, on the model as it loads it."""

    def __init__(self) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        self.model = TransformerBridge.boot_transformers(MODEL, device="cpu")
        self.tokenizer = self.model.tokenizer

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens)

    def sweep(self, clean: torch.Tensor, corrupted: torch.Tensor, metric: Metric) -> torch.Tensor:
        from transformer_lens import patching

        _, cache = self.model.run_with_cache(clean, names_filter=lambda name: name.endswith("hook_z"))
        return torch.as_tensor(
            patching.get_act_patch_attn_head_out_all_pos(self.model, corrupted, cache, metric)
        )


class Nnsight:
    """One trace for each head. It takes only the last position's logits, which `transformers` allows."""

    def __init__(self) -> None:
        import nnsight
        import transformers

        self.plain = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        self.model = nnsight.NNsight(self.plain)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.plain(tokens, logits_to_keep=1).logits

    def sweep(self, clean: torch.Tensor, corrupted: torch.Tensor, metric: Metric) -> torch.Tensor:
        config, blocks = self.plain.config, self.model.transformer.h
        width, effects = config.n_embd // config.n_head, torch.zeros(config.n_layer, config.n_head)
        outputs: dict[int, torch.Tensor] = {}
        with self.model.trace(clean, logits_to_keep=1, use_cache=False):
            for layer in range(config.n_layer):
                outputs[layer] = blocks[layer].attn.c_proj.input.clone()
        for layer in range(config.n_layer):
            for head in range(config.n_head):
                columns = slice(head * width, (head + 1) * width)
                with self.model.trace(corrupted, logits_to_keep=1, use_cache=False):
                    blocks[layer].attn.c_proj.input[..., columns] = outputs[layer][..., columns]
                    effects[layer, head] = metric(self.model.lm_head.output)
        return effects


class Transformers:
    """The plain library, for the time to a first prediction."""

    def __init__(self) -> None:
        import transformers

        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens).logits


TOOLS: dict[str, Any] = {"TransformerLens": TransformerLens, "nnsight": Nnsight, "transformers": Transformers}


def main() -> None:
    """Does the work."""
    torch.set_grad_enabled(False)
    tool = TOOLS[sys.argv[1]]()

    def ids(texts: list[str]) -> torch.Tensor:
        return torch.tensor(tool.tokenizer(texts, add_special_tokens=False)["input_ids"])

    if len(sys.argv) == 2:
        print(json.dumps({"top": int(tool.logits(ids([TEXT]))[0, -1].argmax())}))
        return
    pairs = [json.loads(line) for line in Path(sys.argv[2]).read_text().splitlines()]
    clean, corrupted = (ids([pair[key] for pair in pairs]) for key in ("clean", "corrupted"))
    correct, incorrect = (ids([pair[key][0] for pair in pairs]) for key in ("correct", "incorrect"))

    def difference(logits: torch.Tensor) -> torch.Tensor:
        return (logits[:, -1].gather(1, correct) - logits[:, -1].gather(1, incorrect)).mean()

    began = time.perf_counter()
    best, worst = (difference(tool.logits(tokens)) for tokens in (clean, corrupted))
    effects = (tool.sweep(clean, corrupted, difference) - worst) / (best - worst)
    print(json.dumps({"seconds": time.perf_counter() - began, "effects": effects.tolist()}))


if __name__ == "__main__":
    main()
