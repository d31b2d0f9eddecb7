"""A user's hooks beside `patch`, `ablate` or `circuit`, which run them in every pass."""

from dataclasses import dataclass

import torch

from .errors import UsageError, warn
from .hooks import Hook, HookPoint, Hooks, Visitor, hooked
from .sites import FindSites, Site

#: A hook may round differently on another batch, by this share of its largest output.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class SweepPoint(HookPoint):
    """The value that a hook receives in its parameter `hook` during `patch`, `ablate` or `circuit`.

    The order and number of prompts vary between calls, so use `ids` to identify each prompt.

    Attributes:
        ids: The token ids, with shape `[row, position]`. For LEGO chains with several slots per position, the
            shape is `[row, position, slot]`.
        readout: The positions at which the answers are read, with shape `[row, answer token]`. For a decoder,
            `readout[:, 0]` is the position of the prompt's last token.
    """

    ids: torch.Tensor
    readout: torch.Tensor


class SweepVisitor(Visitor):
    """Refuses a hook whose output for a prompt depends on anything but that prompt.

    A sweep reuses earlier passes and stacks copies of its prompts, so such a hook would give wrong effects.
    """

    def __init__(self, find: FindSites, hooks: Hooks) -> None:
        super().__init__(find, hooks, [])
        self._checked: set[tuple[int, str]] = set()
        self._has_warned = False
        for name, unit in self._units.items():
            if len(set(unit.sites())) > 1:
                raise UsageError(
                    f"{name} reads one site and changes another, which a hook cannot do in a sweep; choose "
                    "it with feature=, or hook the site that it changes"
                )

    def label(self) -> str:
        """The hooked sites, for a report's title."""
        names = list(dict.fromkeys(site.name for hooks in self._hooks.values() for site, _ in hooks))
        return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more sites"

    def intervene(
        self, name: str, tensor: torch.Tensor, ids: torch.Tensor, readout: torch.Tensor, has_answers: bool
    ) -> torch.Tensor:
        if has_answers and not self._has_warned:
            self._has_warned = True
            warn(
                [
                    "some answers have several tokens, which hooks see after the prompt's own; there the "
                    "prompt ends at hook.readout[:, 0], not at position -1"
                ]
            )
        self._ids, self._readout = ids.squeeze(2), readout
        return self(name, tensor)

    def run(self, hook: Hook, site: Site, tensor: torch.Tensor) -> torch.Tensor:
        def on(rows: slice) -> torch.Tensor:
            point = SweepPoint(site.name, self._ids[rows].clone(), self._readout[rows].clone())
            return hooked(hook, site, tensor[rows], point)

        returned = on(slice(None))
        if (id(hook), site.name) in self._checked:
            return returned
        for row in (slice(0, 1), slice(-1, None)):
            together, alone = returned[row].detach(), on(row).detach()
            # Masked scores are huge, and must not set the scale.
            scale = float(together.where(together.abs() < 1e20, 0).abs().max())
            if not torch.allclose(alone, together, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True):
                raise UsageError(
                    f"the hook at {site.name} gives a prompt other values alone than in a batch, or on a "
                    "second call. A sweep repeats and regroups its prompts, so a hook must not mix rows, "
                    "pick rows by number or draw new random numbers; compute any mean or noise beforehand, "
                    "and tell prompts apart by hook.ids"
                )
        # Equal rows cannot show that a hook mixes them.
        if not tensor[:1].expand_as(tensor).equal(tensor):
            self._checked.add((id(hook), site.name))
        return returned
