"""Reading and changing activations, under our names for the sites or TransformerLens's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch

from ._values import listed, parameters
from .errors import UsageError

Hook: TypeAlias = Callable[..., torch.Tensor | None]
Hooks: TypeAlias = Mapping[str, Hook] | Iterable[tuple[str | Callable[[str], bool], Hook]]
#: Names of sites or of kinds of site, or a test of each of TransformerLens's names.
SiteNames: TypeAlias = str | Iterable[str] | Callable[[str], bool]


class Site(NamedTuple):
    name: str
    own_name: str
    layer: int
    positions_first: bool

    def arranged(self, tensor: torch.Tensor) -> torch.Tensor:
        """From our order of axes to this name's, or back."""
        return tensor.transpose(1, 2) if self.positions_first else tensor


FindSites: TypeAlias = Callable[[str | None], list[tuple[str, str, int, bool]]]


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
        self._tensors: dict[str, torch.Tensor | None] = dict.fromkeys(site.own_name for site in sites)

    def __getitem__(self, name: str) -> torch.Tensor:
        try:
            (site,) = [self._sites[name]] if name in self._sites else sites_named(self._find, [name])
            tensor = self._tensors[site.own_name]
        except (KeyError, TypeError, ValueError):
            tensor = None
        if tensor is None:
            raise KeyError(
                f"{name!r} is not one site of this cache, whose first is {next(iter(self), None)!r}"
            )
        return site.arranged(tensor)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __len__(self) -> int:
        return len(self._sites)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {list(tensor.shape)}" for name, tensor in self.items())


class Visitor:
    """Runs a pass's hooks at each site in the order given, and then fills its cache."""

    def __init__(self, find: FindSites, hooks: Hooks, cached: list[Site]) -> None:
        self.cache = Cache(find, cached)
        self._hooks: dict[str, list[tuple[Site, Hook]]] = {}
        for names, hook in hooks.items() if isinstance(hooks, Mapping) else hooks:
            for site in sites_named(find, names):
                self._hooks.setdefault(site.own_name, []).append((site, hook))
        self.names = list({*self._hooks, *self.cache._tensors})

    def __call__(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        for site, hook in self._hooks.get(name, []):
            # The hook may change it in place, and the pass may still need the original.
            given = site.arranged(tensor).clone()
            returned = hook(given, hook=HookPoint(site.name)) if "hook" in parameters(hook) else hook(given)
            returned = given if returned is None else returned
            if not isinstance(returned, torch.Tensor) or returned.shape != given.shape:
                found = (
                    f"shape {list(returned.shape)}"
                    if isinstance(returned, torch.Tensor)
                    else type(returned).__name__
                )
                raise UsageError(
                    f"the hook at {site.name} returned {found}; return a tensor of shape {list(given.shape)}"
                )
            tensor = site.arranged(returned.to(tensor))
        if name in self.cache._tensors:
            self.cache._tensors[name] = tensor
        return tensor
