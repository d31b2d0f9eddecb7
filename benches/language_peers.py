"""One piece of work on GPT-2 with one Python tool, as a process of its own.

`language_peers.py TOOL` prints a first prediction. `language_peers.py TOOL PAIRS PRECISION...` patches
heads' outputs from the clean into the corrupted run, and prints some effects and the seconds for all heads.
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
ALL_HEADS = 144
#: The layers and heads that are timed. Each head takes the same whole pass.
HEADS = [(layer, layer) for layer in range(12)]
Metric = Callable[[torch.Tensor], torch.Tensor]


class TransformerLens:
    """Its own sweep, on the model as it loads it."""

    def __init__(self) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        self.model = TransformerBridge.boot_transformers(MODEL, device="cpu")
        self.tokenizer = self.model.tokenizer

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens)

    def record(self, clean: torch.Tensor) -> Any:
        return self.model.run_with_cache(clean, names_filter=lambda name: name.endswith("hook_z"))[1]

    def sweep(self, corrupted: torch.Tensor, cache: Any, metric: Metric) -> torch.Tensor:
        import pandas
        from transformer_lens import patching

        heads = {"index_axis_names": None, "index_df": pandas.DataFrame(HEADS, columns=["layer", "head"])}
        return torch.as_tensor(
            patching.get_act_patch_attn_head_out_all_pos(self.model, corrupted, cache, metric, **heads)
        )


class Nnsight:
    """One trace for each head. It takes only the last position's logits, which `transformers` allows."""

    def __init__(self) -> None:
        import nnsight
        import transformers

        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        self.traced = nnsight.NNsight(self.model)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, logits_to_keep=1).logits

    def record(self, clean: torch.Tensor) -> dict[int, torch.Tensor]:
        outputs: dict[int, torch.Tensor] = {}
        with self.traced.trace(clean, logits_to_keep=1, use_cache=False):
            for layer in range(self.model.config.n_layer):
                outputs[layer] = self.traced.transformer.h[layer].attn.c_proj.input.clone()
        return outputs

    def sweep(
        self, corrupted: torch.Tensor, outputs: dict[int, torch.Tensor], metric: Metric
    ) -> torch.Tensor:
        config, blocks = self.model.config, self.traced.transformer.h
        width, effects = config.n_embd // config.n_head, torch.zeros(len(HEADS))
        for index, (layer, head) in enumerate(HEADS):
            columns = slice(head * width, (head + 1) * width)
            with self.traced.trace(corrupted, logits_to_keep=1, use_cache=False):
                blocks[layer].attn.c_proj.input[..., columns] = outputs[layer][..., columns]
                effects[index] = metric(self.traced.lm_head.output)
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
        return (logits[:, -1].gather(1, correct).float() - logits[:, -1].gather(1, incorrect)).mean()

    found = {}
    for precision in sys.argv[3:]:
        tool.model.to({"f32": torch.float32, "bf16": torch.bfloat16}[precision])
        # The first pass gets its memory, and is not timed.
        best, began = difference(tool.logits(clean)), time.perf_counter()
        worst, recorded = difference(tool.logits(corrupted)), tool.record(clean)
        prepared = time.perf_counter()
        effects = (tool.sweep(corrupted, recorded, difference) - worst) / (best - worst)
        found[precision] = {
            "seconds": prepared - began + (time.perf_counter() - prepared) * ALL_HEADS / len(HEADS),
            "effects": [[*head, effect] for head, effect in zip(HEADS, effects.tolist(), strict=True)],
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
