"""A SAELens dictionary on a `transformers` model, through plain hooks and SAELens's own encode and decode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from hooked import Edits, Hooked, Site
from hooked_circuit import Carry, Rewired
from hooked_pairs import CLEAN, CORRUPTED, Activations, HookedPair
from torch import Tensor

#: What `Rewired` must hold before a site exists.
MADE_BY = {"attention_output": "head_outputs", "residual_mid": "head_outputs"}
STEEPEST = 4


@dataclass
class Spliced:
    name: str
    sae: Any
    site: Site
    #: For a transcoder, what it reads of a pass's activations.
    reads: Callable[[Activations], Tensor] | None = None

    def read(self, seen: Activations) -> Tensor:
        return self.reads(seen) if self.reads else self.written(seen)

    def written(self, seen: Activations) -> Tensor:
        tensor = seen[self.site]
        return tensor.transpose(0, 1).flatten(1) if tensor.dim() == 3 else tensor

    def features(self, seen: Activations) -> Tensor:
        return self.sae.encode(self.read(seen))

    def remainder(self, seen: Activations) -> Tensor:
        return self.written(seen) - self.sae.decode(self.features(seen))

    def edits(self, hooked: Hooked, change: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> Edits:
        """`change` maps the features and the remainder to new ones."""

        def edit(own: Tensor) -> Tensor:
            seen = hooked.seen | {self.site: own}
            features, remainder = change(self.features(seen), self.remainder(seen))
            new = self.sae.decode(features) + remainder
            return new.unflatten(1, (len(own), -1)).transpose(0, 1) if own.dim() == 3 else new

        return {self.site: edit}

    def replacing(self, hooked: Hooked, members: list[str], where: Tensor, new: list[Tensor]) -> Edits:
        """The members, such as `3` or `remainder`, take `new` features and remainder at some tokens."""
        is_chosen = torch.tensor([str(index) in members for index in range(self.sae.cfg.d_sae)])
        masks = where & is_chosen, where & ("remainder" in members)
        return self.edits(hooked, lambda *old: tuple(map(torch.where, masks, new, old)))  # type: ignore[arg-type,return-value]


class RewiredFeatures(Rewired):
    """Each node of a dictionary gets a run of its own, and later receivers get the sum of those nodes."""

    def __init__(
        self, pair: HookedPair, by_span: bool, dictionaries: list[Spliced], named: list[str]
    ) -> None:
        super().__init__(pair, by_span, [], None)
        self.dictionaries, self.named = dictionaries, named
        self.sent: dict[str, dict[str, Tensor]] = {}

    def logits(self, carry: Carry, share: float = 1.0) -> Tensor:
        self.sent = {}
        return super().logits(carry, share)

    def parts(self, dictionary: Spliced, seen: Activations) -> dict[str, Tensor]:
        """What each node would add to the site. A feature's gradient is its slope between the two runs."""
        sae, read = dictionary.sae, dictionary.read(seen)
        high, low = (dictionary.features(run) for run in self.runs)
        moved = (dictionary.read(self.runs[CLEAN]) - dictionary.read(self.runs[CORRUPTED])) @ sae.W_enc
        slope = torch.where(high * low != 0, 1, ((high - low) / moved).nan_to_num(0, 0, 0).clamp(0, STEEPEST))
        features = sae.encode(read.detach()) + slope * ((read - read.detach()) @ sae.W_enc)
        each = {
            f"{dictionary.name}:{index}": features[:, index, None] * row
            for index, row in enumerate(sae.W_dec)
        }
        parts = {name: each.pop(name) for name in self.named if name in each}
        parts[f"{dictionary.name}:others"] = torch.stack([*each.values()]).sum(0)
        return parts | {f"{dictionary.name}:remainder": dictionary.written(seen) - sae.decode(features)}

    def held(
        self,
        live: dict[Site, Tensor],
        receiver: str,
        span: str | None,
        carry: Carry,
        before: int | None = None,
    ) -> Edits:
        edits = super().held(live, receiver, span, carry)
        for index, dictionary in enumerate(self.dictionaries[:before]):
            kind, layer = dictionary.site
            maker = (MADE_BY.get(kind, "feed_forward_output"), layer) if layer else dictionary.site
            if maker not in live:
                continue
            runs = [self.parts(dictionary, run) for run in self.runs]
            if dictionary.name not in self.sent:
                sites = [*live]
                earlier = {site: live[site] for site in sites[: sites.index(maker) + (not dictionary.reads)]}
                self.sent[dictionary.name] = {
                    name: self.parts(dictionary, self.run(self.held(earlier, name, None, carry, index))[1])[
                        name
                    ]
                    for name in runs[CLEAN]
                }
            value = dictionary.sae.b_dec + sum(
                mask * carry(edge, output, runs[CLEAN][name], runs[CORRUPTED][name])
                for name, output in self.sent[dictionary.name].items()
                for own, mask in self.spans.items()
                for edge in [(name, own, receiver, span if receiver[-2:] in (".k", ".v") else own)]
            )
            edits[dictionary.site] = lambda _, value=value: value
        return edits
