"""Reading and changing activations, under our names for the sites or TransformerLens's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from ._values import listed, parameters
from .errors import UsageError

Hook: TypeAlias = Callable[..., torch.Tensor | None]
Hooks: TypeAlias = Mapping[str, Hook] | Iterable[tuple[str | Callable[[str], bool], Hook]]
#: Names of sites or of kinds of site, or a test of each of TransformerLens's names.
SiteNames: TypeAlias = str | Iterable[str] | Callable[[str], bool]


class Site(NamedTuple):
    """One name of a tensor of the forward pass.

    Attributes:
        name: The name, ours or TransformerLens's.
        own_name: Our name for the tensor.
        layer: Its layer, from 1.
        positions_first: Whether positions come before heads under this name.
        group: How many query heads share each head under this name.
        turn: Its place in `TURNS`.
    """

    name: str
    own_name: str
    layer: int
    positions_first: bool
    group: int
    turn: int

    def from_ours(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor[:, :: self.group]
        return tensor.transpose(1, 2) if self.positions_first else tensor

    def to_ours(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.transpose(1, 2) if self.positions_first else tensor
        return tensor.repeat_interleave(self.group, 1) if self.group > 1 else tensor


#: The order in which the model passes the names of one tensor: grouped keys or values, then our own site, and
#: then the next layer's input.
TURNS = (-1, 0, 1)
FindSites: TypeAlias = Callable[[str | None], list[tuple[str, str, int, bool, int, int]]]


def sites_named(find: FindSites, names: SiteNames) -> list[Site]:
    if not callable(names):
        return [Site(*site) for name in listed(names) for site in find(name)]
    every = [Site(*site) for site in find(None)]
    if found := [site for site in every if site.name.startswith("blocks.") and names(site.name)]:
        return found
    raise UsageError(
        "the filter passes none of TransformerLens's names, such as blocks.0.attn.hook_z; see model.sites"
    )


@dataclass(frozen=True)
class HookPoint:
    """What a hook with a parameter `hook` is given, as in TransformerLens."""

    name: str

    def layer(self) -> int:
        """The number in the name: from 0 in `blocks.3.…`, and from 1 in `layer4.…`."""
        return int("".join(filter(str.isdigit, self.name)) or 0)


class Cache(Mapping[str, torch.Tensor]):
    """Activations by the names that were asked for.

    A site that is here is also found under its other name.
    """

    def __init__(self, find: FindSites, sites: list[Site]) -> None:
        self._find, self._sites = find, {site.name: site for site in sites}
        self._tensors: dict[str, dict[int, torch.Tensor]] = {site.own_name: {} for site in sites}

    def __getitem__(self, name: str) -> torch.Tensor:
        try:
            (site,) = [self._sites[name]] if name in self._sites else sites_named(self._find, [name])
            return site.from_ours(self._tensors[site.own_name][site.turn])
        except (KeyError, TypeError, ValueError) as error:
            raise KeyError(
                f"{name!r} is not one site of this cache, whose first is {next(iter(self), None)!r}"
            ) from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __len__(self) -> int:
        return len(self._sites)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {list(tensor.shape)}" for name, tensor in self.items())


class Visitor:
    """Fills a pass's cache, and runs its hooks in the model's order; those of one site in the order given."""

    def __init__(self, find: FindSites, hooks: Hooks, cached: list[Site]) -> None:
        self.cache = Cache(find, cached)
        self._hooks: dict[tuple[str, int], list[tuple[Site, Hook]]] = {}
        for names, hook in hooks.items() if isinstance(hooks, Mapping) else hooks:
            for site in sites_named(find, names):
                self._hooks.setdefault((site.own_name, site.turn), []).append((site, hook))
        self.names = list({*(name for name, _ in self._hooks), *self.cache._tensors})

    def __call__(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        for turn in TURNS:
            for site, hook in self._hooks.get((name, turn), []):
                tensor = hooked(hook, site, tensor)
            if name in self.cache._tensors:
                self.cache._tensors[name][turn] = tensor
        return tensor


def hooked(hook: Hook, site: Site, tensor: torch.Tensor) -> torch.Tensor:
    # The hook may change it in place, and the pass may still need the original.
    given = site.from_ours(tensor).clone()
    returned = hook(given, hook=HookPoint(site.name)) if "hook" in parameters(hook) else hook(given)
    returned = given if returned is None else returned
    if not isinstance(returned, torch.Tensor) or returned.shape != given.shape:
        found = (
            f"shape {list(returned.shape)}" if isinstance(returned, torch.Tensor) else type(returned).__name__
        )
        raise UsageError(
            f"the hook at {site.name} returned {found}; return a tensor of shape {list(given.shape)}"
        )
    return site.to_ours(returned.to(tensor))


def as_kind_and_layer(find: FindSites, options: dict[str, Any]) -> dict[str, Any]:
    """Keywords in which one layer's site, such as `blocks.9.attn.hook_z`, has become a kind and a layer."""
    if not any(map(str.isdigit, options.get("site") or "")):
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
        for neuron in listed(given.get("neuron", [])):
            raise UsageError(
                f"{site.name} counts from 0, but neuron={neuron} would count from 1; for "
                f'L{block}N{neuron}, give site="neurons", layer={site.layer} and neuron={int(neuron) + 1}'
            )
        # Grouped keys differ from ours, which the command must know.
        kind = site.name.rpartition(".")[2] if site.group > 1 else kind
    return options | {"site": kind, "layer": site.layer or None}
