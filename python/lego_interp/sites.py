"""The names of sites in the forward pass, in lego-interp and in TransformerLens."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import torch

from . import _native
from ._values import listed
from .errors import UsageError

#: Names of sites or of kinds of site, or a test of each of TransformerLens's names.
SiteNames: TypeAlias = str | Iterable[str] | Callable[[str], bool]
SiteRow: TypeAlias = tuple[Any, ...]
#: Gives the fields of each `Site` that a name stands for; or, for `None`, of all.
FindSites: TypeAlias = Callable[[str | None], list[SiteRow]]
#: The order in which the model passes the names of one tensor: grouped keys or values, then our own site, and
#: then the next layer's input.
TURNS = (-1, 0, 1)


class Site(NamedTuple):
    """One name of a tensor of the forward pass.

    Attributes:
        name: The name, ours or TransformerLens's.
        own_name: Our name for the tensor.
        layer: Its layer, from 1.
        positions_first: Whether positions come before heads under this name.
        group: How many query heads share each head under this name.
        turn: Its place in `TURNS`.
        is_one_number: Whether it is a unit with one number at each token. Users get it without a last axis.
        unit: The head, neuron, direction or features, if the name is of a unit and not of a site.
    """

    name: str
    own_name: str
    layer: int
    positions_first: bool
    group: int
    turn: int
    is_one_number: bool = False
    unit: _native.Unit | None = None

    def from_ours(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor[..., 0] if self.is_one_number else tensor[:, :: self.group]
        return tensor.transpose(1, 2) if self.positions_first else tensor

    def to_ours(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor[..., None] if self.is_one_number else tensor
        tensor = tensor.transpose(1, 2) if self.positions_first else tensor
        return tensor.repeat_interleave(self.group, 1) if self.group > 1 else tensor


def sites_named(find: FindSites, names: SiteNames) -> list[Site]:
    if not callable(names):
        return [Site(*site) for name in listed(names) for site in find(name)]
    every = [Site(*site) for site in find(None)]
    if found := [site for site in every if "hook_" in site.name and names(site.name)]:
        return found
    raise UsageError(
        "the filter passes none of TransformerLens's names, such as blocks.0.attn.hook_z; see model.sites"
    )


def as_kind_and_layer(find: FindSites, options: dict[str, Any]) -> dict[str, Any]:
    """Keywords in which one layer's site, such as `blocks.9.attn.hook_z`, has become a kind and a layer."""
    if not re.match(r"\s*(blocks\.|layer)\d", options.get("site") or "", re.IGNORECASE):
        return options
    (site,) = sites_named(find, options["site"])
    if options.get("layer") is not None:
        raise UsageError(f"{site.name} is of one layer already; leave layer out, or name a kind of site")
    kind = site.own_name.rpartition(".")[2]
    if site.name.startswith("blocks."):
        block, given = (
            site.name.split(".")[1],
            {key: value for key, value in options.items() if value is not None},
        )
        for head in map(str, listed(given.get("head", []))):
            if head.strip().isdigit():
                raise UsageError(
                    f"{site.name} counts from 0, but head={head} would count from 1; name the head, as in "
                    f'head="L{block}H{head}", which counts from 0'
                )
        for neuron in map(str, listed(given.get("neuron", []))):
            if neuron.strip().isdigit():
                raise UsageError(
                    f"{site.name} counts from 0, but neuron={neuron} would count from 1; name the neuron, "
                    f'as in neuron="L{block}N{neuron}", which counts from 0'
                )
        # Grouped keys differ from ours, which the command must know.
        kind = site.name.rpartition(".")[2] if site.group > 1 else kind
    return options | {"site": kind, "layer": site.layer or None}
