"""Running your own functions inside the forward pass."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import torch

from . import _native
from ._values import parameters
from .cache import Cache
from .errors import UsageError
from .sites import TURNS, FindSites, Site, sites_named

Hook: TypeAlias = Callable[..., torch.Tensor | None]
Hooks: TypeAlias = Mapping[str, Hook] | Iterable[tuple[str | Callable[[str], bool], Hook]]


@dataclass(frozen=True)
class HookPoint:
    """The value that a hook receives in its parameter `hook`, as in TransformerLens.

    Attributes:
        name: The name of the site.
    """

    name: str

    def layer(self) -> int:
        """Returns the layer number in the name. `blocks.3.…` counts from 0, and `layer4.…` counts from 1."""
        number = re.match(r"(?:blocks\.|layer)(\d+)", self.name)
        return int(number[1]) if number else 0


def by_site(hooks: Hooks) -> list[tuple[str | Callable[[str], bool], Hook]]:
    """Hooks as a list of pairs, which can be read more than once."""
    remedy = 'give a dict from sites to functions, such as {"blocks.0.hook_resid_post": hook}'
    if not isinstance(hooks, Iterable):
        raise UsageError(f"fwd_hooks is a {type(hooks).__name__}; {remedy}")
    pairs = list(hooks.items() if isinstance(hooks, Mapping) else hooks)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1]) for pair in pairs):
        raise UsageError(f"fwd_hooks holds something other than a site with its function; {remedy}")
    return pairs


class Visitor:
    """Fills a pass's cache, and runs its hooks in the model's order; those of one site in the order given."""

    def __init__(self, find: FindSites, hooks: Hooks, cached: list[Site]) -> None:
        self.cache = Cache(find, cached)
        self._hooks: dict[tuple[str, int], list[tuple[Site, Hook]]] = {}
        for names, hook in by_site(hooks):
            for site in sites_named(find, names):
                self._hooks.setdefault((site.own_name, site.turn), []).append((site, hook))
        units = [site for hooks in self._hooks.values() for site, _ in hooks] + cached
        self._units = {site.name: site.unit for site in units if site.unit}
        sites = {*(name for name, _ in self._hooks), *self.cache._tensors} - self._units.keys()
        self.names = list(sites.union(*(unit.sites() for unit in self._units.values())))
        #: By site, the tensors that wait for the site which a transcoder writes.
        self._read: dict[str, torch.Tensor] = {}

    def __call__(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        for turn in TURNS:
            tensor = self._run_all(name, turn, tensor)
            tensor = self._visit_units(name, tensor) if turn == 0 else tensor
            if name in self.cache._tensors:
                tensor = self.keep(name, turn, tensor)
        if any(unit.sites()[0] == name != unit.sites()[1] for unit in self._units.values()):
            self._read[name] = tensor
        return tensor

    def _run_all(self, name: str, turn: int, tensor: torch.Tensor) -> torch.Tensor:
        for site, hook in self._hooks.get((name, turn), []):
            tensor = self.run(hook, site, tensor)
        return tensor

    def _visit_units(self, site: str, arrived: torch.Tensor) -> torch.Tensor:
        """Directions and features all read the tensor that arrives. Heads and neurons come after them."""
        waiting = {name: unit for name, unit in self._units.items() if unit.sites()[1] == site}
        tensor = arrived
        while waiting:
            first = min(waiting.values(), key=_native.Unit.is_own)
            alike = {
                name: waiting.pop(name) for name in list(waiting) if first.shares_values_with(waiting[name])
            }
            written = tensor if first.is_own() else arrived
            old = first.values(written if first.sites()[0] == site else self._read[first.sites()[0]], written)
            tensor = first.changed(tensor, old, self._new_values(alike, old))
        return tensor

    def _new_values(self, units: dict[str, _native.Unit], values: torch.Tensor) -> torch.Tensor:
        """Runs the hooks of units that lie in one tensor of values, and then caches the units."""
        for name, unit in units.items():
            if (name, 0) in self._hooks:
                values = unit.with_activation(values, self._run_all(name, 0, unit.activation(values)))
        for name, unit in units.items():
            if name in self.cache._tensors:
                # A copy has a gradient of its own, and does not keep the other units' values in memory.
                activation = unit.activation(values).clone()
                for turn in TURNS:
                    activation = self.keep(name, turn, activation)
                values = unit.with_activation(values, activation)
        return values

    def run(self, hook: Hook, site: Site, tensor: torch.Tensor) -> torch.Tensor:
        return hooked(hook, site, tensor, HookPoint(site.name))

    def keep(self, name: str, turn: int, tensor: torch.Tensor) -> torch.Tensor:
        self.cache._tensors[name][turn] = tensor
        return tensor


def hooked(hook: Hook, site: Site, tensor: torch.Tensor, point: HookPoint) -> torch.Tensor:
    # The hook may change it in place, and the pass may still need the original.
    given = site.from_ours(tensor).clone()
    returned = hook(given, hook=point) if "hook" in parameters(hook) else hook(given)
    returned = given if returned is None else returned
    if not isinstance(returned, torch.Tensor) or returned.shape != given.shape:
        found = (
            f"shape {list(returned.shape)}" if isinstance(returned, torch.Tensor) else type(returned).__name__
        )
        raise UsageError(
            f"the hook at {site.name} returned {found}; return a tensor of shape {list(given.shape)}"
        )
    return site.to_ours(returned.to(tensor))
