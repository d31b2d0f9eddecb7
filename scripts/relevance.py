"""RelP's backward rules as PyTorch hooks: the reference for attribution."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


@contextlib.contextmanager
def relevance_rules(model: Any) -> Iterator[None]:
    """Gives a model the backward rules of RelP (arXiv 2508.21258), and leaves its forward values."""

    def with_constant_scale(norm: Any, inputs: tuple[Tensor], _: Tensor) -> Tensor:
        x, is_centred = inputs[0], isinstance(norm, torch.nn.LayerNorm)
        x = x - x.mean(-1, keepdim=True) if is_centred else x
        variance = x.square().mean(-1, keepdim=True) + (norm.eps if is_centred else norm.variance_epsilon)
        return x / variance.sqrt().detach() * norm.weight + (norm.bias if is_centred else 0)

    def with_constant_gate(_: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return inputs[0] * (output / inputs[0]).detach()

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if type(module).__name__.endswith("Norm"):
                hooks.enter_context(module.register_forward_hook(with_constant_scale, prepend=True))
            elif type(module).__name__.endswith("Activation"):
                hooks.enter_context(module.register_forward_hook(with_constant_gate))
            elif name.endswith("down_proj"):
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda _, x: (x[0] + x[0].detach()) / 2, prepend=True)
                )
        yield
