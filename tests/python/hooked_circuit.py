"""Edges as docs/guides/circuits.md defines them, with one run in `transformers` for each receiver."""

from collections.abc import Callable, Sequence

import torch
from hooked import Edits, Site
from hooked_pairs import CLEAN, CORRUPTED, HookedPair
from torch import Tensor

PORTS = {"q": "queries", "k": "keys", "v": "values"}
# The sender, its span, the receiver and its span.
Edge = tuple[str, str | None, str, str | None]
# From an edge's sender's outputs in this pass, the clean run and the corrupted run, to what the edge carries.
Carry = Callable[[Edge, Tensor, Tensor, Tensor], Tensor]


class Rewired:
    def __init__(
        self, pair: HookedPair, by_span: bool, neurons: Sequence[str], sources: list[int] | None
    ) -> None:
        """`neurons` are nodes of their own. `sources` has each clean token's corrupted one."""
        self.pair, self.hooked, self.neurons = pair, pair.hooked, neurons
        clean, corrupted = pair.untouched()
        self.runs = [clean, {site: own[..., sources or slice(None), :] for site, own in corrupted.items()}]
        self.heads, self.length, _ = self.runs[CLEAN]["head_outputs", 1].shape
        self.is_parallel = getattr(self.hooked.model.config, "use_parallel_residual", False)
        spans = pair.spans if by_span else {None: range(self.length)}
        self.spans = {
            name: torch.eye(self.length)[[*tokens]].sum(0)[:, None] for name, tokens in spans.items()
        }

    def run(self, edits: Edits) -> tuple[Tensor, dict[Site, Tensor]]:
        return self.hooked.run(self.pair.prompts[CLEAN], edits)

    def hidden(self, layer: int, of_node: Callable[[str], Tensor]) -> Tensor:
        """A block's hidden layer, in which each neuron comes from the hidden layer that its node gives."""
        hidden = of_node(f"L{layer - 1}MLP")
        for name in self.neurons:
            if name.startswith(f"L{layer - 1}N"):
                is_own = torch.arange(hidden.shape[-1]) == int(name.partition("N")[2])
                hidden = torch.where(is_own, of_node(name), hidden)
        return hidden

    def held(self, live: dict[Site, Tensor], receiver: str, span: str | None, carry: Carry) -> Edits:
        """Holds each earlier output at what its edge to one receiver carries."""

        def carried(sender: str, *outputs: Tensor) -> Tensor:
            at = {own: span if receiver[-2:] in (".k", ".v") else own for own in self.spans}
            return sum(
                mask * carry((sender, own, receiver, at[own]), *outputs) for own, mask in self.spans.items()
            )

        edits: Edits = {}
        for site, own in live.items():
            outputs = own, self.runs[CLEAN][site], self.runs[CORRUPTED][site]
            if site[0] == "head_outputs":
                each = enumerate(zip(*outputs, strict=True))
                value = torch.stack([carried(f"L{site[1] - 1}H{head}", *three) for head, three in each])
            elif site[0] == "neurons":
                value = self.hidden(site[1], lambda name, outputs=outputs: carried(name, *outputs))
            else:
                value = carried(f"L{site[1] - 1}MLP" if site[1] else "embedding", *outputs)
            edits[site] = lambda _, value=value: value
        return edits

    def logits(self, carry: Carry, share: float = 1.0) -> Tensor:
        """At the read-out. The embedding lies this far from the corrupted one towards the clean one."""
        embedded = (self.runs[side]["residual", 0] for side in (CORRUPTED, CLEAN))
        live = {("residual", 0): torch.lerp(*embedded, share)}
        for layer in range(1, len(self.hooked.layers) + 1):
            before, outputs = dict(live), torch.zeros(())
            for span, queries in self.spans.items():
                inputs: Edits = {}
                for letter, site in PORTS.items():
                    names = [f"L{layer - 1}H{head}.{letter}" for head in range(self.heads)]
                    runs = [self.run(self.held(live, name, span, carry))[1] for name in names]
                    value = torch.stack([seen[site, layer][head] for head, seen in enumerate(runs)])
                    inputs[site, layer] = lambda _, value=value: value
                outputs = outputs + queries * self.run(inputs)[1]["head_outputs", layer]
            live["head_outputs", layer] = outputs
            read = before if self.is_parallel else dict(live)

            def seen_by(name: str, read: dict[Site, Tensor] = read) -> dict[Site, Tensor]:
                return self.run(self.held(read, name, None, carry))[1]

            if self.neurons:
                live["neurons", layer] = self.hidden(
                    layer, lambda name, at=layer: seen_by(name)["neurons", at]
                )
            else:
                live["feed_forward_output", layer] = seen_by(f"L{layer - 1}MLP")["feed_forward_output", layer]
        return self.run(self.held(live, "logits", None, carry))[0][self.pair.readouts[0]]

    def difference(self, logits: Tensor) -> Tensor:
        [[correct]], [[incorrect]] = self.pair.answers
        return logits[correct] - logits[incorrect]

    def untouched(self) -> list[float]:
        """The logit difference on each prompt. The read-out lies as far from the end in both."""
        readout = self.pair.readouts[0] - self.length
        return [float(self.difference(self.hooked.run(prompt)[0][readout])) for prompt in self.pair.prompts]

    def scores(self, shares: list[float]) -> dict[Edge, float]:
        """The logit difference's slope as each edge gains its sender's change, averaged over `shares`."""
        gains: dict[Edge, Tensor] = {}

        def carry(edge: Edge, live: Tensor, clean: Tensor, corrupted: Tensor) -> Tensor:
            return live + gains.setdefault(edge, torch.zeros((), requires_grad=True)) * (clean - corrupted)

        sum(self.difference(self.logits(carry, share)) for share in shares).backward()
        return {edge: float(gain.grad) / len(shares) for edge, gain in gains.items() if gain.grad is not None}
