"""Snapshots of LEGO runs, and the chains that they take as input."""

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
    """A batch of LEGO chains of equal length, encoded for one run.

    Attributes:
        texts: Each chain as a string.
        strings: The text at each position of each chain.
        ids: The token ids, with shape `[input, position, slot]`. The model sums the embeddings of a
            position's slots.
        clause: The clause of each position, with shape `[input, position]`. Clauses count from 1 in chain
            order. The value is 0 at `[CLS]` and `[SEP]`.
        role: The role of each position, with shape `[input, position]`, as an index into `roles` that counts
            from 1.
        readout: The position at which each variable's answer is read, with shape `[input, variable]`.
            Variables are in chain order.
        labels: The value of each variable, with shape `[input, variable]`, as an index into the model's
            `classes`.
        roles: The names of the positions within a clause.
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
        """A mask of shape `[input, position]` for each clause (`clause 1`, `clause 2`, …) and each role."""
        clauses = {f"clause {number}": self.clause == number for number in range(1, self.labels.shape[1] + 1)}
        return clauses | {role: self.role == number for number, role in enumerate(self.roles, 1)}

    def __len__(self) -> int:
        return len(self.texts)


class RunModel(Model):
    """One snapshot of a LEGO run.

    The inputs are `Chains`, or strings such as `"a = spin, b = a * reflect"`. The logits have the shape
    `[input, variable, class]`, with the variables in chain order, like the chains' `labels`. Activations are
    indexed by position, with the clauses in the order of the input.

    Attributes:
        snapshot: The snapshot's label, such as `after-1`.
        step: The snapshot's training step.
        classes: The elements of the group, which are the model's output classes.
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
        """Returns the first chains of a test set, or encodes chains that you give as strings.

        Args:
            chains: The number of test chains, one chain as a string, or a list of such strings.
            on: The test set: an experience's number, or `"full"`. The default is the experience that the
                snapshot was training on.
            length: The number of clauses per test chain. The default is the run's setting.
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

        return Inputs([chains.ids.shape[1]] * len(chains), False, False, run, self._find)
