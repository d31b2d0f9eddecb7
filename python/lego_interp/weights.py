"""A model's weights, with TransformerLens's names and shapes."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch

READ_ONLY = "weights are read-only; change an activation with a hook, or load a changed `transformers` model"
#: TransformerLens's names for the tables and norms.
PLAIN = {
    "embedding.tokens": "embed.W_E",
    "embedding.positions": "pos_embed.W_pos",
    "embedding.types": "token_type_embed.W_token_type",
}
NORMS = {
    "embedding.norm": "embed_ln",
    "attention_norm": "ln1",
    "feed_forward_norm": "ln2",
    "attention.query_norm": "attn.q_norm",
    "attention.key_norm": "attn.k_norm",
    "attention.output_norm": "ln1_post",
    "feed_forward.output_norm": "ln2_post",
    "final_norm": "ln_final",
    "head.norm": "ln_final",
}
#: For each linear map, its module and the ending of its `W_` and `b_`.
MAPS = {
    "embedding.projection": ("embed", "projection"),
    "attention.query": ("attn", "Q"),
    "attention.key": ("attn", "K"),
    "attention.value": ("attn", "V"),
    "attention.output": ("attn", "O"),
    "feed_forward.gate": ("mlp", "gate"),
    "feed_forward.up": ("mlp", "in"),
    "feed_forward.down": ("mlp", "out"),
    "head.hidden": ("unembed", "hidden"),
    "head.logits": ("unembed", "U"),
}


def renamed(ours: Mapping[str, torch.Tensor], head_width: int) -> dict[str, torch.Tensor]:
    """Views of one block's tensors, or of those outside the blocks. A map without a bias gets zeros."""
    theirs = {PLAIN[name]: tensor for name, tensor in ours.items() if name in PLAIN}
    for name, tensor in ours.items():
        part, _, role = name.rpartition(".")
        if part == "head.norm" and "final_norm.weight" in ours:
            theirs[f"unembed.ln.{role[0]}"] = tensor
        elif part in NORMS:
            theirs[f"{NORMS[part]}.{role[0]}"] = tensor
        elif part in MAPS and role == "weight":
            (module, ending), matrix = MAPS[part], tensor.T
            bias = ours.get(f"{part}.bias", tensor.new_zeros(len(tensor)))
            if ending in ("Q", "K", "V"):
                matrix, bias = (
                    matrix.unflatten(1, (-1, head_width)).transpose(0, 1),
                    bias.view(-1, head_width),
                )
            elif ending == "O":
                matrix = matrix.unflatten(0, (-1, head_width))
            theirs |= {f"{module}.W_{ending}": matrix, f"{module}.b_{ending}": bias}
    return theirs


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch has no read-only tensor, so the model's own memory is never handed out."""
    return tensor.detach().to(torch.float32, copy=True)


class Module:
    """A group of weights that share a prefix, exposed as attributes, as in `model.blocks[9].attn.W_Q`."""

    def __init__(self, views: Mapping[str, torch.Tensor], name: str) -> None:
        inside = {key[len(name) + 1 :]: view for key, view in views.items() if key.startswith(f"{name}.")}
        vars(self).update(_views=inside, _name=name)

    def __dir__(self) -> list[str]:
        return list(dict.fromkeys(key.partition(".")[0] for key in self._views))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._views:
            return copied(self._views[name])
        if name not in dir(self):
            raise AttributeError(
                f"this model's {self._name} has no {name}; it has {', '.join(dir(self)) or 'nothing'}"
            )
        return Module(self._views, name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(READ_ONLY)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {list(view.shape)}" for name, view in self._views.items())


def weight(module: str, name: str, shape: str) -> Any:
    """A property for one tensor, or for those of all layers if `module` is `attn` or `mlp`."""

    def read(self: "Weights") -> torch.Tensor:
        is_stacked = module in ("attn", "mlp")
        keys = (
            [f"blocks.{layer}.{module}.{name}" for layer in range(self.layers)]
            if is_stacked
            else [f"{module}.{name}"]
        )
        if keys[0] not in self._views:
            raise AttributeError(f"this model has no {name}; state_dict() has all of its weights")
        views = [self._views[key] for key in keys]
        return torch.stack(views).detach().float() if is_stacked else copied(views[0])

    def refuse(self: "Weights", value: Any) -> None:
        raise AttributeError(READ_ONLY)

    return property(read, refuse, doc=f"A copy of `{name}`, with shape `[{shape}]`.")


class Weights:
    """Read-only access to a model's weights. Each access returns a copy in f32.

    Matrices multiply from the right, as in `x @ W`. No layer norm is folded in, and no weight is centred.
    Gemma's weights are as stored: a norm's gain is `1 + w`, and `W_E` lacks the factor √width.
    """

    layers: int
    #: Gives the tensors under our names, each layer's block, and the width of a head.
    _parameters: Callable[[], tuple[list[tuple[str, torch.Tensor]], list[int], int]]

    W_E: torch.Tensor = weight("embed", "W_E", "token, width")
    W_pos: torch.Tensor = weight("pos_embed", "W_pos", "position, width")
    W_Q: torch.Tensor = weight("attn", "W_Q", "layer, head, width, head width")
    W_K: torch.Tensor = weight("attn", "W_K", "layer, key head, width, head width")
    W_V: torch.Tensor = weight("attn", "W_V", "layer, key head, width, head width")
    W_O: torch.Tensor = weight("attn", "W_O", "layer, head, head width, width")
    b_Q: torch.Tensor = weight("attn", "b_Q", "layer, head, head width")
    b_K: torch.Tensor = weight("attn", "b_K", "layer, key head, head width")
    b_V: torch.Tensor = weight("attn", "b_V", "layer, key head, head width")
    b_O: torch.Tensor = weight("attn", "b_O", "layer, width")
    W_gate: torch.Tensor = weight("mlp", "W_gate", "layer, width, neuron")
    W_in: torch.Tensor = weight("mlp", "W_in", "layer, width, neuron")
    W_out: torch.Tensor = weight("mlp", "W_out", "layer, neuron, width")
    b_in: torch.Tensor = weight("mlp", "b_in", "layer, neuron")
    b_out: torch.Tensor = weight("mlp", "b_out", "layer, width")
    W_U: torch.Tensor = weight("unembed", "W_U", "width, class")
    b_U: torch.Tensor = weight("unembed", "b_U", "class")

    @cached_property
    def _views(self) -> dict[str, torch.Tensor]:
        tensors, block_of, head_width = self._parameters()
        views = renamed(dict(tensors), head_width)
        for layer, block in enumerate(block_of):
            start = f"blocks.{block}."
            own = {name.removeprefix(start): tensor for name, tensor in tensors if name.startswith(start)}
            views |= {f"blocks.{layer}.{name}": view for name, view in renamed(own, head_width).items()}
        return views

    @property
    def blocks(self) -> list[Module]:
        """The weights of each layer, indexed from 0. A layer has the parts `ln1`, `attn`, `ln2` and `mlp`."""
        return [Module(self._views, f"blocks.{layer}") for layer in range(self.layers)]

    @property
    def ln_final(self) -> Module:
        """The gain `w` and bias `b` of the final norm. In BERT, this is the norm inside the output head."""
        return Module(self._views, "ln_final")

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Returns a copy of every weight, by names such as `blocks.9.attn.W_Q`. Shared layers repeat."""
        return {name: copied(view).contiguous() for name, view in self._views.items()}
