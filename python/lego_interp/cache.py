"""The activations that a forward pass has cached."""

from collections.abc import Iterator, Mapping

import torch

from .sites import FindSites, Site


class Cache(Mapping[str, torch.Tensor]):
    """A mapping from site names to activations, or to their gradients.

    You can look up a cached site by either its lego-interp name or its TransformerLens name. A cache holds no
    reference to the model, so you can store it with `pickle` or `torch.save`.
    """

    def __init__(self, find: FindSites, sites: list[Site]) -> None:
        self._known = {row[0]: row for row in find(None)}
        self._known |= {site.name: tuple(site._replace(unit=None)) for site in sites if site.unit}
        self._names = list(dict.fromkeys(site.name for site in sites))
        #: By our name for the site, and then by turn. Turns with no hook between them share one tensor.
        self._tensors: dict[str, dict[int, torch.Tensor]] = {site.own_name: {} for site in sites}

    def __getitem__(self, name: str) -> torch.Tensor:
        typed = str(name) if str(name) in self._known else str(name).strip().lower()
        endings = f".{typed}", f"hook_{typed}"
        meant = (
            [typed] if typed in self._known else [known for known in self._known if known.endswith(endings)]
        )
        site = Site(*self._known[meant[0]]) if len(meant) == 1 else None
        if site and site.turn in self._tensors.get(site.own_name, {}):
            return site.from_ours(self._tensors[site.own_name][site.turn])
        held = ", ".join(self._names[:3]) + (f" and {len(self) - 3} more" if len(self) > 3 else "")
        if site:
            problem = f"was not cached; ask for it, as in run_with_cache(inputs, [{site.name!r}])"
        elif meant:
            problem = f"is a kind of site; name one of them, such as {meant[0]!r}"
        else:
            problem = "is no site of the model, and no unit that was cached; model.sites lists the sites"
        raise KeyError(f"{name!r} {problem}. This cache has {held or 'nothing'}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {list(tensor.shape)}" for name, tensor in self.items())


torch.serialization.add_safe_globals([Cache])
