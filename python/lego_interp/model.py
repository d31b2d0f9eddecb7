"""The base class of pretrained models and LEGO runs."""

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
    """A model that `load` returns. It is immutable and stores no hooks, so threads can share it.

    A site is a place in the forward pass where you can read or replace an activation. You can use its
    lego-interp name, which counts layers from 1, or its TransformerLens name, which counts from 0. For
    example, `layer10.pattern` is `blocks.9.attn.hook_pattern`. A kind of site, such as `pattern` or `hook_z`,
    selects that site in every layer.

    Queries, keys, values and head outputs have the shape `[input, head, position, …]` under lego-interp
    names. Under TransformerLens names, they have the shape `[input, position, head, …]`. With grouped-query
    attention, `hook_k` and `hook_v` have one entry per key head, while `keys` and `values` have a copy for
    each query head.

    The weights have TransformerLens's names and shapes, such as `W_U` and `blocks[9].attn.W_Q`. Each access
    returns a copy.

    Attributes:
        name: The model's name in reports.
        layers: The number of layers.
        heads: The number of query heads per layer.
        width: The width of the residual stream.
        neurons: The number of neurons per feed-forward block.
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
        """The names of all sites: first the lego-interp names, then the TransformerLens names."""
        return [name for name, *_ in self._find(None)]

    @abstractmethod
    def _inputs(self, inputs: Any) -> Inputs: ...

    def __call__(self, inputs: Any) -> torch.Tensor:
        """Runs the model without hooks, and returns the logits."""
        return self.run_with_hooks(inputs, {})

    def run_with_hooks(
        self,
        inputs: Any,
        fwd_hooks: Hooks,
        *,
        return_type: Literal["logits"] | None = "logits",
        batch_size: int | None = None,
    ) -> torch.Tensor:
        """Runs the model with hooks that can read or change activations, and returns the logits.

        Args:
            inputs: A text, a list of texts, or the result of `tokenize` or `chains`.
            fwd_hooks: A function for each site, as a dict or a list of pairs. The function receives the
                activation, and also a `HookPoint` if it has a parameter `hook`. It returns a tensor of the
                same shape, or changes the activation in place. Gradients flow back to any tensor that the
                hook uses.
            return_type: With `None`, the pass stops after the last hooked or cached site, and the logits are
                an empty tensor.
            batch_size: The number of inputs per batch. Inputs keep their order, and each batch is padded to
                its longest input. By default, hooks receive all inputs at once. Without hooks, the default
                batch size depends on the device.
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
        """Runs the model, and returns the logits and a `Cache` of activations.

        Values at padding positions are meaningless. For many inputs, pass `return_type=None`, because the
        logits are far larger than most caches. Arguments that are not listed here work as in
        `run_with_hooks`.

        Args:
            names_filter: The sites to cache. The default is `embedding` and, in each layer, `queries`,
                `keys`, `values`, `scores`, `pattern`, `head_outputs`, `attention_output`,
                `feed_forward_output` and `residual`.
            fwd_hooks: Hooks, as in `run_with_hooks`. The cache holds the activations after the hooks have
                changed them.
        """
        if return_type not in ("logits", None):
            raise UsageError(f'return_type is {return_type!r}; choose "logits" or None')
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise UsageError(f"batch_size is {batch_size!r}; give a whole number of at least 1")
        hooks, ready = by_site(fwd_hooks), self._inputs(inputs)
        cached = sites_named(ready.find, USUAL_SITES if names_filter is None else names_filter)
        # A hook may pick inputs by their number, so they are not split unless the caller says so.
        size = batch_size or (len(ready.lengths) if hooks else None)
        try:
            logits, cache = run_in_batches(ready, Visitor(ready.find, hooks, cached), size, bool(return_type))
        except (Error, torch.OutOfMemoryError) as error:
            if not any(
                words in str(error)
                for words in ("can't allocate memory", "out of memory", "of memory, and only")
            ):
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
        """Returns the logits, a `Cache` of activations, and a `Cache` of an objective's gradients.

        Both caches hold the same sites. All inputs run as one batch. Arguments that are not listed here work
        as in `run_with_cache`.

        Args:
            objective: A function from the logits to a scalar. It may instead return one number per input, and
                those numbers are summed.
        """
        ready = self._inputs(inputs)
        cached = sites_named(ready.find, USUAL_SITES if names_filter is None else names_filter)
        if not cached:
            raise UsageError("names_filter is empty; name a site, such as `residual`")
        with as_in_the_program():
            visitor = GradientVisitor(ready.find, fwd_hooks, cached)
            logits = ready.run(slice(None), visitor, True)
            if logits is None:
                raise UsageError(f"{self.name} has no head, so it gives no logits to take a gradient of")
            gradients = visitor.gradients(logits, objective)
        return logits.detach(), visitor.cache, gradients
