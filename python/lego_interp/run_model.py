"""Snapshots of LEGO runs, which read chains."""

import json
from dataclasses import dataclass
from typing import Any

import torch

from . import _native
from ._batches import Inputs
from ._values import Names, strings
from .errors import FileError, UsageError, warn
from .hooks import Visitor
from .model import Model


@dataclass(frozen=True)
class Chains:
    """Chains of one length, as a run reads them.

    Attributes:
        texts: Each as it would be typed.
        strings: What stands at each position.
        ids: `[input, position, slot]`; the embeddings of a position's slots are summed.
        clause: `[input, position]`: the place of its clause in the chain, from 1; 0 at `[CLS]` and `[SEP]`.
        role: The same shape: an index from 1 into `roles`.
        readout: `[input, variable]`: the position at which each variable is answered, in chain order.
        labels: The same shape: each variable's value, as an index into the model's `classes`.
        roles: The names of a clause's positions.
    """

    texts: list[str]
    strings: list[list[str]]
    ids: torch.Tensor
    clause: torch.Tensor
    role: torch.Tensor
    readout: torch.Tensor
    labels: torch.Tensor
    roles: list[str]

    @property
    def spans(self) -> dict[str, torch.Tensor]:
        """A mask, `[input, position]`, for `clause 1`, `clause 2`, … and for each role."""
        clauses = {f"clause {number}": self.clause == number for number in range(1, self.labels.shape[1] + 1)}
        return clauses | {role: self.role == number for number, role in enumerate(self.roles, 1)}

    def __len__(self) -> int:
        return len(self.texts)


class RunModel(Model):
    """One snapshot of a LEGO run.

    It runs on `Chains`, or on typed ones such as `"a = spin, b = a * reflect"`. Its logits are `[input,
    variable, class]` in chain order, like the chains' `labels`; activations are by position, as the clauses
    are shown.

    Attributes:
        snapshot: The snapshot's label, such as `after-1`.
        step: Its step.
        classes: The group's elements.
        config: The run's settings.
    """

    def __init__(self, native: _native.RunModel) -> None:
        about = json.loads(native.about)
        super().__init__(native, about["run"])
        self._native, self._roles = native, about["roles"]
        self._folder: str = about["folder"] or about["run"]
        self.snapshot: str = about["snapshot"]
        self.step: int = about["step"]
        self.classes: list[str] = about["classes"]
        self.config: dict[str, Any] = about["config"]

    def _check_unchanged(self) -> None:
        """Jobs read the run's files, which must still hold this very snapshot."""
        try:
            is_same = _native.RunModel(self._folder, None, self.step).fingerprint == self._native.fingerprint
        except UsageError:
            is_same = False
        if not is_same:
            raise FileError(
                f"{self._folder} has been changed or removed since {self.name}@{self.snapshot} was loaded "
                "from it, and this function reads the run's files; load the run again"
            )

    def chains(
        self, chains: int | Names = 100, *, on: int | str | None = None, length: int | None = None
    ) -> Chains:
        """The first so many chains of a test set, or typed chains.

        Args:
            chains: A number; or a chain's text, or a list of them.
            on: The test set: an experience's number, or `"full"`. By default, the one then being trained.
            length: The clauses in a test chain; by default, the run's own.
        """
        if isinstance(chains, int):
            found = self._native.test_chains(max(chains, 0), None if on is None else str(on), length)
        elif on is None and length is None:
            found = self._native.typed_chains(strings(chains))
        else:
            raise UsageError(
                "typed chains are of no test set, and have their own length; leave on and length out"
            )
        texts, labels, (ids, clause, role, readout, values) = found
        warn(self._native.warnings(values.shape[1]))
        return Chains(texts, labels, ids, clause, role, readout, values, self._roles)

    def _inputs(self, inputs: Any) -> Inputs:
        chains = inputs if isinstance(inputs, Chains) else self.chains(strings(inputs))
        if chains.roles != self._roles:
            raise UsageError("these chains are in another run's encoding; pass their `texts` instead")

        def run(rows: slice, visitor: Visitor, with_logits: bool) -> torch.Tensor | None:
            return self._native.forward(
                chains.ids[rows], chains.readout[rows], visitor.names, visitor, with_logits
            )

        return Inputs([chains.ids.shape[1]] * len(chains), False, False, run)
