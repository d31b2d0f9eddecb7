"""What pretrained models and LEGO runs have in common."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import torch

from . import _native
from ._batches import LESS_MEMORY, Inputs, run_in_batches
from ._gradients import GradientVisitor
from ._values import as_in_the_program
from .cache import Cache
from .errors import Error, UsageError
from .hooks import Hooks, Visitor, by_site
from .sites import FindSites, SiteNames, sites_named
from .weights import Weights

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


class Model(Weights, ABC):
    """A model from `load`. It keeps no hooks and never changes, so threads may share it.

    A site has our name, with layers from 1, or TransformerLens's, with layers from 0: `layer10.pattern` is
    `blocks.9.attn.hook_pattern`. A kind, such as `pattern` or `hook_z`, stands for that site in every layer.
    Queries, keys, values and heads' outputs are `[input, head, position, …]` under our names, and `[input,
    position, head, …]` under TransformerLens's. With grouped keys, `hook_k` and `hook_v` have one entry for
    each key head, while `keys` and `values` have a copy for each query head.

    Its weights have TransformerLens's names and shapes, such as `W_U` and `blocks[9].attn.W_Q`. Each access
    gives a copy.

    Attributes:
        name: What reports call it.
        layers: Its depth.
        heads: The query heads of a layer.
        width: That of the residual stream.
        neurons: Those of a feed-forward block.
    """

    def __init__(self, native: _native.TextModel | _native.RunModel, name: str) -> None:
        self._find: FindSites = functools.cache(native.sites)
        self.name, self._parameters = name, native.parameters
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
    def _inputs(self, inputs: Any) -> Inputs: ...

    def __call__(self, inputs: Any) -> torch.Tensor:
        """The logits of the untouched model."""
        return self.run_with_hooks(inputs, {})

    def run_with_hooks(
        self,
        inputs: Any,
        fwd_hooks: Hooks,
        *,
        return_type: Literal["logits"] | None = "logits",
        batch_size: int | None = None,
    ) -> torch.Tensor:
        """The logits, with some activations changed on the way.

        Args:
            inputs: A text or a list of them; or what `tokenize` or `chains` gave.
            fwd_hooks: A function for each site, as a dict or a list of pairs. It gets the activation, and a
                `HookPoint` if it has a parameter `hook`. It returns another of that shape, or changes it in
                place. Gradients flow through to any tensor that it brings in.
            return_type: With `None`, the pass stops after the last site that is hooked or cached, and the
                logits are an empty tensor.
            batch_size: How many inputs run at a time, in their order, padded to the longest of them. By
                default hooks see all inputs at once; with no hooks, batches are sized to suit the device.
        """
        return self.run_with_cache(inputs, [], fwd_hooks, return_type=return_type, batch_size=batch_size)[0]

    def run_with_cache(
        self,
        inputs: Any,
        names_filter: SiteNames | None = None,
        fwd_hooks: Hooks = (),
        *,
        return_type: Literal["logits"] | None = "logits",
        batch_size: int | None = None,
    ) -> tuple[torch.Tensor, Cache]:
        """The logits, and the activations at some sites. Values at padding mean nothing.

        For many inputs pass `return_type=None`: the logits are far larger than most caches. The other
        arguments are those of `run_with_hooks`.

        Args:
            names_filter: The sites. By default they are the embedding and, in each layer, all from `queries`
                to `head_outputs`, the two blocks' outputs and `residual`.
            fwd_hooks: The cache holds what they return.
        """
        if return_type not in ("logits", None):
            raise UsageError(f'return_type is {return_type!r}; choose "logits" or None')
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise UsageError(f"batch_size is {batch_size!r}; give a whole number of at least 1")
        cached = sites_named(self._find, USUAL_SITES if names_filter is None else names_filter)
        hooks, ready = by_site(fwd_hooks), self._inputs(inputs)
        # A hook may pick inputs by their number, so they are not split unless the caller says so.
        size = batch_size or (len(ready.lengths) if hooks else None)
        try:
            logits, cache = run_in_batches(ready, Visitor(self._find, hooks, cached), size, bool(return_type))
        except (Error, torch.OutOfMemoryError) as error:
            if not any(words in str(error) for words in ("can't allocate memory", "out of memory")):
                raise
            raise UsageError(f"{error}. {LESS_MEMORY}") from None
        return torch.empty(len(ready.lengths), max(ready.lengths), 0) if logits is None else logits, cache

    def run_with_gradients(
        self,
        inputs: Any,
        objective: Callable[[torch.Tensor], torch.Tensor],
        names_filter: SiteNames | None = None,
        fwd_hooks: Hooks = (),
    ) -> tuple[torch.Tensor, Cache, Cache]:
        """The logits, the activations at some sites, and an objective's gradient at each of those sites.

        All inputs run as one batch. The other arguments are those of `run_with_cache`.

        Args:
            objective: A function from the logits to one number; or to one for each input, which are summed.
        """
        cached = sites_named(self._find, USUAL_SITES if names_filter is None else names_filter)
        if not cached:
            raise UsageError("names_filter is empty; name a site, such as `residual`")
        with as_in_the_program():
            visitor = GradientVisitor(self._find, fwd_hooks, cached)
            logits = self._inputs(inputs).run(slice(None), visitor, True)
            if logits is None:
                raise UsageError(f"{self.name} has no head, so it gives no logits to take a gradient of")
            gradients = visitor.gradients(logits, objective)
        return logits.detach(), visitor.cache, gradients
