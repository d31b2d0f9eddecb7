"""Plain PyTorch hooks on a `transformers` model, which runs one input at a time."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

# A site's name and its layer, from 1. Its tensor is [position, feature] or [head, position, feature].
Site = tuple[str, int]
Edits = dict[Site, Callable[[Tensor], Tensor]]

# The layers, and the final norm.
STACKS = {
    "gpt2": ("h", "ln_f"),
    "gpt_neox": ("layers", "final_layer_norm"),
    "bert": ("encoder.layer", None),
    "modernbert": ("layers", "final_norm"),
} | dict.fromkeys(["llama", "mistral", "qwen3", "gemma2", "gemma3_text", "olmo2"], ("layers", "norm"))
LLAMA = ("self_attn", "self_attn.o_proj", "mlp.down_proj")
# Attention, its output matrix, the last feed-forward matrix, and the module that reads the middle stream.
PARTS = {
    "gpt2": ("attn", "attn.c_proj", "mlp.c_proj", "ln_2"),
    "gpt_neox": ("attention", "attention.dense", "mlp.dense_4h_to_h", "post_attention_layernorm"),
    **dict.fromkeys(["llama", "mistral", "qwen3"], (*LLAMA, "post_attention_layernorm")),
    **dict.fromkeys(["gemma2", "gemma3_text"], (*LLAMA, "pre_feedforward_layernorm")),
    "olmo2": (*LLAMA, "mlp"),
    "modernbert": ("attn", "attn.Wo", "mlp.Wo", "mlp_norm"),
    "bert": ("attention.self", "attention.output.dense", "output.dense", "intermediate"),
}


def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, **settings: Any) -> Any:
    """Attention with its sites laid open. Each query head has its own copy of its keys and values."""
    group, visit = query.shape[1] // key.shape[1], module.visit
    queries = visit("queries", query[0])
    keys = visit("keys", key[0].repeat_interleave(group, 0))
    values = visit("values", value[0].repeat_interleave(group, 0))
    scores = queries @ keys.mT * (settings.get("scaling") or queries.shape[-1] ** -0.5)
    if cap := settings.get("softcap"):
        scores = cap * (scores / cap).tanh()
    scores = visit("scores", scores)
    if window := settings.get("sliding_window"):
        positions = torch.arange(scores.shape[-1])
        scores = scores.masked_fill((positions[:, None] - positions).abs() >= window, -torch.inf)
    if module.is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    outputs = visit("head_outputs", visit("pattern", scores.softmax(-1)) @ values)
    return outputs.transpose(0, 1)[None].contiguous(), None


transformers.AttentionInterface.register("hooked", attend)


def matrix(linear: Any) -> Tensor:
    """A layer's weight as [in, out]."""
    return linear.weight.T if isinstance(linear, torch.nn.Linear) else linear.weight


class Hooked:
    def __init__(self, model: Any) -> None:
        self.model, self.family = model, model.config.model_type
        self.is_encoder = self.family.endswith("bert")
        self.edits: Edits = {}
        self.seen: dict[Site, Tensor] = {}
        layers, norm = STACKS[self.family]
        self.layers = model.base_model.get_submodule(layers)
        self.final_norm = model.base_model.get_submodule(norm) if norm else torch.nn.Identity()
        tokens = torch.arange(5, 12)[None]
        before = model(tokens).logits
        model.config._attn_implementation = "hooked"
        self.layers[0].register_forward_pre_hook(lambda _, x: (self.batched("residual", 0, x[0]), *x[1:]))
        self.final_norm.register_forward_hook(lambda _, x, y: self.batched("final_norm", len(self.layers), y))
        for number, layer in enumerate(self.layers, 1):
            self.hook_layer(number, layer)
        torch.testing.assert_close(model(tokens).logits, before, atol=2e-5, rtol=0)

    def parts(self, layer: int) -> list[Any]:
        return [self.layers[layer - 1].get_submodule(name) for name in PARTS[self.family]]

    def output_norms(self, layer: int) -> list[Any]:
        """The norms on what attention and the feed-forward block add to the stream, in Gemma and OLMo 2."""
        own = self.layers[layer - 1]
        last = getattr(own, "post_feedforward_layernorm", None)
        return [own.post_attention_layernorm, last] if last else [None, None]

    def visit(self, name: str, layer: int, tensor: Tensor) -> Tensor:
        edit = self.edits.get((name, layer))
        self.seen[name, layer] = tensor = edit(tensor) if edit else tensor
        return tensor

    def batched(self, name: str, layer: int, tensor: Tensor) -> Tensor:
        return self.visit(name, layer, tensor[0])[None]

    def hook_layer(self, number: int, layer: Any) -> None:
        attention, output, down, reads_middle = self.parts(number)
        attention.visit = lambda name, tensor: self.visit(name, number, tensor)

        def add_heads(_: object, inputs: object, summed: Tensor) -> Tensor:
            heads = self.seen["head_outputs", number]
            results = heads @ matrix(output).unflatten(0, (len(heads), -1))
            return summed + (self.visit("head_results", number, results) - results).sum(0)

        def change_middle(_: object, inputs: tuple[Tensor]) -> None:
            # No module returns this stream, and the layer adds to it later, so it is changed in place.
            stream = inputs[0]
            stream.copy_(self.batched("residual_mid", number, stream.clone()))

        output.register_forward_hook(add_heads)
        first_norm, last_norm = self.output_norms(number)
        (first_norm or output).register_forward_hook(
            lambda _, x, y: self.batched("attention_output", number, y)
        )
        if self.family == "bert":
            norm = layer.attention.output.LayerNorm
            norm.register_forward_hook(lambda _, x, y: self.batched("residual_mid", number, y))
        elif not getattr(self.model.config, "use_parallel_residual", False):
            reads_middle.register_forward_pre_hook(change_middle)
        down.register_forward_pre_hook(lambda _, x: self.batched("neurons", number, x[0]))
        (last_norm or down).register_forward_hook(
            lambda _, x, y: self.batched("feed_forward_output", number, y)
        )
        layer.register_forward_hook(lambda _, x, y: self.batched("residual", number, y))

    def run(self, tokens: list[int], edits: Edits | None = None, types: list[int] | None = None) -> Any:
        """The logits, [position, class], and every site's tensor. A sequence's label is at position 0."""
        self.edits, self.seen = edits or {}, {}
        segments = {"token_type_ids": torch.tensor([types])} if types else {}
        logits = self.model(torch.tensor([tokens]), use_cache=False, **segments).logits
        return logits.reshape(-1, logits.shape[-1]), self.seen
