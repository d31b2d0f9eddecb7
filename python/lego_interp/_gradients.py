"""The gradient of a number at any sites."""

from collections.abc import Callable

import torch

from .cache import Cache
from .errors import UsageError
from .hooks import Hooks, Visitor
from .sites import TURNS, FindSites, Site


class GradientVisitor(Visitor):
    """Makes each cached tensor a step that autograd can be asked about."""

    def __init__(self, find: FindSites, hooks: Hooks, cached: list[Site]) -> None:
        super().__init__(find, hooks, cached)
        self._gradients = Cache(find, cached)
        self._groups = {(site.own_name, site.turn): site.group for site in (Site(*row) for row in find(None))}

    def keep(self, name: str, turn: int, tensor: torch.Tensor) -> torch.Tensor:
        return super().keep(name, turn, tensor if tensor.requires_grad else tensor.detach().requires_grad_())

    def gradients(self, logits: torch.Tensor, objective: Callable[[torch.Tensor], torch.Tensor]) -> Cache:
        """The gradients of the objective's sum. Afterwards the cache of activations holds no graph."""
        value = objective(logits)
        if not isinstance(value, torch.Tensor) or value.numel() not in (1, len(logits)):
            found = f"shape {list(value.shape)}" if isinstance(value, torch.Tensor) else type(value).__name__
            raise UsageError(
                f"the objective returned {found}; return a tensor with one number, or with one for each input"
            )
        if not value.requires_grad:
            raise UsageError(
                "the objective has no gradient at these sites; compute it from the logits with no argmax, "
                "item or detach, and see that no later hook replaces a whole stream"
            )
        kept = self.cache._tensors
        places = [(name, turn) for name in kept for turn in TURNS]
        tensors = [kept[name][turn] for name, turn in places]
        found_at = torch.autograd.grad(value.sum(), tensors, materialize_grads=True)
        for (name, turn), gradient in zip(places, found_at, strict=True):
            # A key head that several query heads share gets the gradients of all its copies.
            if (group := self._groups.get((name, turn), 1)) > 1:
                gradient = gradient.unflatten(1, (-1, group)).sum(2).repeat_interleave(group, 1)
            self._gradients._tensors[name][turn] = gradient.detach()
            kept[name][turn] = kept[name][turn].detach()
        return self._gradients
