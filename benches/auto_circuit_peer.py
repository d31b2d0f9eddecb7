"""Times auto-circuit's integrated gradients on GPT-2's edges: `auto_circuit_peer.py PAIRS`."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import torch
import transformers
from auto_circuit.data import PromptDataLoader, PromptDataset
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.utils.graph_utils import patchable_model
from language_peers import MODEL
from transformer_lens import HookedTransformer, loading_from_pretrained


def main() -> None:
    """Sets the model up as auto-circuit's own examples do."""
    plain, tokenizer = (
        transformers.GPT2LMHeadModel.from_pretrained(MODEL),
        transformers.AutoTokenizer.from_pretrained(MODEL),
    )
    # It knows the model only by its short name, and would download it again.
    loading_from_pretrained.AutoConfig = type(
        "Config", (), {"from_pretrained": lambda *_, **__: plain.config}
    )
    model = HookedTransformer.from_pretrained("gpt2", hf_model=plain, tokenizer=tokenizer, device="cpu")
    for flag in ("use_attn_result", "use_attn_in", "use_split_qkv_input", "use_hook_mlp_in"):
        setattr(model.cfg, flag, True)
    model = patchable_model(
        model.eval().requires_grad_(False), factorized=True, slice_output="last_seq", separate_qkv=True
    )

    pairs = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    texts = [[pair[key] for pair in pairs] for key in ("clean", "corrupted")]
    texts += [[pair[key][0] for pair in pairs] for key in ("correct", "incorrect")]
    ids = ([*torch.tensor(tokenizer(column, add_special_tokens=False)["input_ids"])] for column in texts)
    batches = PromptDataLoader(PromptDataset(*ids), seq_len=None, diverge_idx=0, batch_size=16)
    began = time.perf_counter()
    # It takes one gradient more than it has samples.
    scores = mask_gradient_prune_scores(model, batches, None, "logit", "avg_diff", integrated_grad_samples=4)
    assert sum(map(torch.numel, scores.values())) == 32_491
    print(json.dumps({"seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main()
