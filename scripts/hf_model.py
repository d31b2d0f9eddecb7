"""The Hugging Face model that a lego-interp config describes: the reference for fixtures and benchmarks."""

from __future__ import annotations

import re
from typing import Any

import torch
import transformers

COMMON_NAMES = {
    "embedding.tokens": "embeddings.word_embeddings",
    "embedding.positions": "embeddings.position_embeddings",
    "embedding.norm": "embeddings.LayerNorm",
    "embedding.projection": "encoder.embedding_hidden_mapping_in",
}
BLOCK_NAMES = {
    "query": ("attention.self.query", "attention.query"),
    "key": ("attention.self.key", "attention.key"),
    "value": ("attention.self.value", "attention.value"),
    "output": ("attention.output.dense", "attention.dense"),
    "attention_norm": ("attention.output.LayerNorm", "attention.LayerNorm"),
    "up": ("intermediate.dense", "ffn"),
    "down": ("output.dense", "ffn_output"),
    "output_norm": ("output.LayerNorm", "full_layer_layer_norm"),
}


class Reference(torch.nn.Module):
    """A `transformers` token classifier that reads lego-interp's `[input, position, slot]` ids."""

    def __init__(self, config: dict[str, Any], attention: str = "eager") -> None:
        super().__init__()
        model, task = config["model"], config["task"]
        self.is_albert = model["arch"] == "albert"
        self.is_compact = task["encoding"] == "compact"
        self.projects = model["embedding_width"] > 0
        self.depth: int = model["layers"]
        sizes = {
            "vocab_size": 64 if self.is_compact else 37,
            "max_position_embeddings": 5 * task["length"] + 2,
            "type_vocab_size": 1,
            "pad_token_id": None,
            "num_labels": 6,
            "hidden_size": model["width"],
            "num_hidden_layers": model["layers"],
            "num_attention_heads": model["heads"],
            "intermediate_size": model["feed_forward"],
            "hidden_act": model["activation"],
            "hidden_dropout_prob": model["dropout"],
            "attention_probs_dropout_prob": model["attention_dropout"],
            "layer_norm_eps": model["norm_eps"],
            "initializer_range": model["init_std"],
        }
        dropout = model["classifier_dropout"]
        if self.is_albert:
            table = model["embedding_width"] or model["width"]
            settings = transformers.AlbertConfig(
                embedding_size=table, classifier_dropout_prob=dropout, **sizes
            )
        else:
            settings = transformers.BertConfig(classifier_dropout=dropout, **sizes)
        self.net = transformers.AutoModelForTokenClassification.from_config(
            settings, attn_implementation=attention
        )
        base = self.net.base_model
        if self.is_albert and not self.projects:
            base.encoder.embedding_hidden_mapping_in = torch.nn.Identity()
        absent = [base.embeddings.token_type_embeddings]
        absent += [base.embeddings.position_embeddings] if self.is_compact else []
        for embedding in absent:
            embedding.weight.requires_grad_(False).zero_()

    def forward(self, tokens: torch.Tensor, **options: Any) -> Any:
        """The classifier's output at every position."""
        if not self.is_compact:
            return self.net(input_ids=tokens[..., 0], **options)
        return self.net(inputs_embeds=self.net.get_input_embeddings()(tokens).sum(2), **options)

    def read_out(self, tokens: torch.Tensor, readout: torch.Tensor) -> torch.Tensor:
        """The logits at the read-out positions."""
        logits: torch.Tensor = self(tokens).logits
        return logits.gather(1, readout[..., None].expand(-1, -1, logits.shape[2]))

    def blocks(self) -> list[torch.nn.Module]:
        """The module that each layer runs."""
        encoder = self.net.base_model.encoder
        return (
            [encoder.albert_layer_groups[0].albert_layers[0]] * self.depth
            if self.is_albert
            else list(encoder.layer)
        )

    def tensors(self) -> dict[str, torch.Tensor]:
        """The trainable tensors, under lego-interp's names."""
        modules = {"head": self.net.classifier}
        skipped = {"embedding.positions": self.is_compact, "embedding.projection": not self.projects}
        for ours, theirs in COMMON_NAMES.items():
            if not skipped.get(ours):
                modules[ours] = self.net.base_model.get_submodule(theirs)
        for number, block in enumerate(dict.fromkeys(self.blocks()), 1):
            for ours, both in BLOCK_NAMES.items():
                modules[f"block{number}.{ours}"] = block.get_submodule(both[self.is_albert])
        return {
            f"{name}.{kind}": tensor
            for name, one in modules.items()
            for kind, tensor in one.named_parameters()
        }

    def load(self, saved: dict[str, torch.Tensor]) -> None:
        """Takes the weights of a `model.safetensors`."""
        with torch.no_grad():
            for name, tensor in self.tensors().items():
                tensor.copy_(saved[name])


def is_gain(name: str) -> bool:
    """Whether a tensor is a LayerNorm's gain."""
    return re.search(r"norm\.weight$", name) is not None
