"""What pretrained models and LEGO runs have in common."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from . import _native
from .hooks import Cache, Hooks, SiteNames, Visitor, sites_named

# The others are large, or exist only in some families, so they are cached only when asked for.
USUAL_SITES = [
    "embedding",
    "queries",
    "keys",
    "values",
    "scores",
    "pattern",
    "head_outputs",
    "attention_output",
    "feed_forward_output",
    "residual",
]


class Model(ABC):
    """A model from `load`. It keeps no hooks and never changes, so threads may share it.

    A site has our name, with layers from 1, or TransformerLens's, with layers from 0: `layer10.pattern` is
    `blocks.9.attn.hook_pattern`. A kind, such as `pattern` or `hook_z`, stands for that site in every layer.
    Queries, keys, values and heads' outputs are `[input, head, position, …]` under our names, and `[input,
    position, head, …]` under TransformerLens's. With grouped keys, `hook_k` and `hook_v` have one entry for
    each key head, while `keys` and `values` have a copy for each query head.

    Attributes:
        name: What reports call it.
        layers: Its depth.
        heads: The query heads of a layer.
        width: That of the residual stream.
        neurons: Those of a feed-forward block.
    """

    def __init__(self, native: _native.TextModel | _native.RunModel, name: str) -> None:
        self._find, self.name = native.sites, name
        #: The snapshot that `load` was asked for, as the keywords of `check`.
        self._pick: dict[str, int | None] = {}
        self.layers, self.heads, self.width, self.neurons = native.sizes()

    def __repr__(self) -> str:
        sizes = f"layers={self.layers}, heads={self.heads}, width={self.width}"
        return f"{type(self).__name__}({self.name!r}, {sizes})"

    def __deepcopy__(self, _: object) -> "Model":
        return self

    @property
    def sites(self) -> list[str]:
        """Every site, under our names and then under TransformerLens's."""
        return [name for name, *_ in self._find(None)]

    @abstractmethod
    def _forward(self, inputs: Any, visitor: Visitor) -> torch.Tensor: ...

    def __call__(self, inputs: Any) -> torch.Tensor:
        """The logits of the untouched model."""
        return self.run_with_hooks(inputs, {})

    def run_with_hooks(self, inputs: Any, fwd_hooks: Hooks) -> torch.Tensor:
        """The logits, with some activations changed on the way.

        Args:
            inputs: A text or a list of them; or what `tokenize` or `chains` gave.
            fwd_hooks: A function for each site, as a dict or a list of pairs. It gets the activation, and a
                `HookPoint` if it has a parameter `hook`. It returns another of that shape, or changes it in
                place. Gradients flow through to any tensor that it brings in.
        """
        return self._forward(inputs, Visitor(self._find, fwd_hooks, []))

    def run_with_cache(
        self, inputs: Any, names_filter: SiteNames | None = None, fwd_hooks: Hooks = ()
    ) -> tuple[torch.Tensor, Cache]:
        """The logits, and the activations at some sites.

        Args:
            inputs: As in `run_with_hooks`.
            names_filter: The sites; by default, all but `head_results`, `residual_mid`, `neurons` and
                `final_norm`.
            fwd_hooks: As in `run_with_hooks`; the cache holds what they return.
        """
        cached = sites_named(self._find, USUAL_SITES if names_filter is None else names_filter)
        visitor = Visitor(self._find, fwd_hooks, cached)
        return self._forward(inputs, visitor), visitor.cache
