"""Patching by PyTorch hooks on `transformers`, on a shipped run: the reference for `lego-interp patch`."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import tomllib
import torch
from hf_model import BLOCK_NAMES, Reference
from project import PROGRAM, ROOT
from relevance import relevance_rules
from safetensors.torch import load_file

# The two elements of experience 3, which trade places when the root changes.
VAL, FLIP = 0, 4
TARGET = 4
Edit = Callable[[torch.Tensor], torch.Tensor]
# A module's name in a block (or "stream" for its whole output), and the layer; stream 0 is the embedding.
Site = tuple[str, int]


class Patcher:
    """A run's last snapshot, and its first test chains beside the same with the other root."""

    def __init__(self, name: str, pairs: int) -> None:
        run = ROOT / "checkpoints" / name
        self.model = Reference(tomllib.loads((run / "run.toml").read_text())).eval().requires_grad_(False)
        with tempfile.TemporaryDirectory() as folder:
            flags = [
                "--ckpt",
                str(run),
                "--inputs",
                str(pairs),
                "--save",
                "inputs",
                "--sites",
                "embedding",
                "--json",
            ]
            step = json.loads(subprocess.check_output([PROGRAM, "attn", *flags], cwd=folder))["step"]
            saved = load_file(Path(folder) / "inputs")
        self.model.load(load_file(run / f"step-{step}" / "model.safetensors"))
        self.donor, self.clause = saved["tokens"], saved["clause"]
        self.readout, self.answer = saved["readout"][:, TARGET - 1 : TARGET], saved["labels"][:, TARGET - 1]
        slot, role, first_id = (2, 1, 32) if self.model.is_compact else (0, 4, 5)
        root = (self.clause == 1) & (saved["role"] == role)
        self.recipient = self.donor.clone()
        self.recipient[..., slot][root] = 2 * first_id + VAL + FLIP - self.donor[..., slot][root]
        self.layers = range(1, self.model.depth + 1)

    def module(self, site: Site) -> torch.nn.Module:
        """The module whose output is the site."""
        name, layer = site
        if layer == 0:
            return self.model.net.base_model.embeddings
        return self.model.blocks()[layer - 1].get_submodule(
            BLOCK_NAMES[name.replace("stream", "output_norm")][self.model.is_albert]
        )

    @contextmanager
    def hooked(self, site: Site, edit: Edit) -> Iterator[None]:
        """ALBERT calls one module once for each layer, so the calls are counted."""
        calls = iter(range(1, 1000))
        wanted = max(site[1], 1) if self.model.is_albert else 1
        with self.module(site).register_forward_hook(
            lambda _, __, out: edit(out) if next(calls) == wanted else out
        ):
            yield

    def difference(self, tokens: torch.Tensor, edits: dict[Site, Edit]) -> torch.Tensor:
        """The mean logit of the donor's answer minus that of the recipient's."""
        with ExitStack() as hooks:
            for site, edit in edits.items():
                hooks.enter_context(self.hooked(site, edit))
            logits = self.model.read_out(tokens, self.readout)[:, 0].double()
        return (
            logits.gather(1, self.answer[:, None]) - logits.gather(1, VAL + FLIP - self.answer[:, None])
        ).mean()

    def record(
        self, tokens: torch.Tensor, sites: list[Site], edits: dict[Site, Edit]
    ) -> tuple[dict[Site, torch.Tensor], Any]:
        """Some sites' tensors, and the logit difference."""
        kept: dict[Site, torch.Tensor] = {}
        difference = self.difference(tokens, edits | {site: partial(kept.setdefault, site) for site in sites})
        return kept, difference

    def sweep(self) -> list[float]:
        """The exact effect of each layer and clause."""
        sites = [("stream", layer) for layer in [0, *self.layers]]
        donated, full = self.record(self.donor, sites, {})
        base = self.difference(self.recipient, {})
        edits: Iterator[dict[Site, Edit]] = (
            {site: partial(torch.where, self.mask(clause), donated[site])}
            for site in sites
            for clause in range(1, 7)
        )
        return [float((self.difference(self.recipient, edit) - base) / (full - base)) for edit in edits]

    def mask(self, clause: int) -> torch.Tensor:
        """The positions of one clause."""
        return (self.clause == clause)[..., None]

    def attribution(self) -> list[float]:
        """The estimate of the same under RelP's rules."""
        sites = [("stream", layer) for layer in [0, *self.layers]]
        donated, full = self.record(self.donor, sites, {})
        self.model.requires_grad_(True)
        with relevance_rules(self.model):
            own, base = self.record(self.recipient, sites, {})
        slopes = torch.autograd.grad(base, [own[site] for site in sites])
        self.model.requires_grad_(False)
        products = [
            ((donated[site] - own[site]) * slope / (full - base)).detach()
            for site, slope in zip(sites, slopes, strict=True)
        ]
        return [float((product * self.mask(clause)).sum()) for product in products for clause in range(1, 7)]

    def paths(self) -> list[float]:
        """The direct effect of each layer's attention on each later layer's values."""
        outputs = [(name, layer) for layer in self.layers for name in ["output", "down"]]
        (donated, full), (own, base) = (
            self.record(self.donor, outputs, {}),
            self.record(self.recipient, outputs, {}),
        )
        effects = []
        for sender in self.layers:
            values = own | {("output", sender): donated["output", sender]}
            held = {site: constant(value) for site, value in values.items()}
            arriving, _ = self.record(
                self.recipient, [("value", later) for later in self.layers[sender:]], held
            )
            effects += [
                self.difference(self.recipient, {site: constant(value)}) for site, value in arriving.items()
            ]
        return [float((effect - base) / (full - base)) for effect in effects]


def constant(value: torch.Tensor) -> Edit:
    """The edit that puts in one tensor, whatever was there."""
    return lambda _: value
