"""Running many inputs a batch at a time, into tensors that are allocated once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from . import _native
from .cache import Cache
from .errors import UsageError
from .hooks import Visitor
from .sites import FindSites

#: The positions in a CPU's batch, padding included. Larger batches are no faster.
CPU_TOKENS = 512
#: The score of a key that is padding, as the model gives it.
MASKED_SCORE = -1e30
LESS_MEMORY = (
    "If you need no logits, pass return_type=None, which also stops the pass at the last site. Otherwise "
    "take fewer inputs or sites; and beside hooks, give a batch_size"
)


@dataclass(frozen=True)
class Inputs:
    """What a model is to run on.

    Attributes:
        lengths: The positions of each input, without padding.
        pads_left: Whether shorter inputs are filled up at their start.
        on_gpu: Whether the model is on a GPU.
        run: Runs some of the inputs, padded to the longest of them. It gives their logits if its last
            argument asks for them, and otherwise stops after the visitor's last site.
        find: Finds sites and units. It measures a dictionary's fit on these inputs.
        batch_tokens: The positions in a batch that suit the device and its free memory.
    """

    lengths: list[int]
    pads_left: bool
    on_gpu: bool
    run: Callable[[slice, Visitor, bool], torch.Tensor | None]
    find: FindSites
    batch_tokens: int = CPU_TOKENS

    def batches(self, size: int | None) -> Iterator[slice]:
        """In order; so many inputs each, or as many as suit the device."""
        tokens, start, longest = self.batch_tokens, 0, 0
        for row, length in enumerate(self.lengths):
            longest = max(longest, length)
            is_full = row - start == size if size else row > start and (row - start + 1) * longest > tokens
            if is_full:
                yield slice(start, row)
                start, longest = row, length
        yield slice(start, len(self.lengths))


class Gathered:
    """One tensor for all inputs, into which each batch's part is copied."""

    def __init__(self, inputs: Inputs, what: str, part: torch.Tensor, own_length: int) -> None:
        self._inputs, self._longest = inputs, max(inputs.lengths)
        has_keys = what.endswith((".scores", ".pattern"))
        # A classifier's logits have no positions, and those of chains are by variable.
        axes = [2, 3] if has_keys else [part.dim() - 2]
        self._axes = [axis for axis in axes if axis > 0 and part.shape[axis] == own_length]
        sizes = [self._longest if axis in self._axes else size for axis, size in enumerate(part.shape)]
        self.shape = torch.Size([len(inputs.lengths), *sizes[1:]])
        self._padding, self._device = MASKED_SCORE if what.endswith(".scores") else 0, part.device

    @cached_property
    def whole(self) -> torch.Tensor:
        return torch.full(self.shape, self._padding, dtype=torch.float32, device=self._device)

    def put(self, rows: slice, part: torch.Tensor) -> None:
        place = self.whole[rows]
        for axis in self._axes:
            start = self._longest - part.shape[axis] if self._inputs.pads_left else 0
            place = place.narrow(axis, start, part.shape[axis])
        place.copy_(part)


def check_room(inputs: Inputs, gathered: dict[tuple[str, int], Gathered]) -> None:
    """A container that passes its limit is killed with no error, so this is refused beforehand."""
    sizes = {key: 4 * whole.shape.numel() for key, whole in gathered.items()}
    total, logits = sum(sizes.values()), sizes.get(("logits", 0), 0)
    if not inputs.on_gpu and not _native.fits_in_memory(total):
        raise UsageError(
            f"for {len(inputs.lengths)} inputs the logits take {logits / 1e9:.1f} GB and the cache "
            f"{(total - logits) / 1e9:.1f} GB, and this machine would run out of memory"
        )


def run_in_batches(
    inputs: Inputs, visitor: Visitor, size: int | None, with_logits: bool
) -> tuple[torch.Tensor | None, Cache]:
    """The logits and the cache of all inputs. Beside them, only one batch is in memory at a time."""
    batches, kept = list(inputs.batches(size)), visitor.cache._tensors
    if len(batches) == 1:
        return inputs.run(batches[0], visitor, with_logits), visitor.cache
    gathered: dict[tuple[str, int], Gathered] = {}
    # Each turn is kept under the first one that has the same tensor.
    firsts: dict[tuple[str, int], tuple[str, int]] = {}
    for rows in batches:
        logits = inputs.run(rows, visitor, with_logits)
        parts = {} if logits is None else {("logits", 0): logits}
        for name, turns in kept.items():
            for turn, tensor in turns.items():
                firsts[name, turn] = name, next(first for first in turns if turns[first] is tensor)
                parts[firsts[name, turn]] = tensor
            turns.clear()
        if not gathered:
            length = max(inputs.lengths[rows])
            gathered = {key: Gathered(inputs, key[0], part, length) for key, part in parts.items()}
            check_room(inputs, gathered)
        for key, whole in gathered.items():
            whole.put(rows, parts.pop(key))
        del logits
    for (name, turn), first in firsts.items():
        kept[name][turn] = gathered[first].whole
    return gathered["logits", 0].whole if ("logits", 0) in gathered else None, visitor.cache
