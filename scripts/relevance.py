"""RelP's backward rules as PyTorch hooks: the reference for attribution."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def epsilon_and_gain(norm: Any) -> tuple[float, Tensor]:
    """Gemma's gain is one plus its weight."""
    epsilon = getattr(norm, "eps", None) or norm.variance_epsilon
    return epsilon, norm.weight + type(norm).__name__.startswith("Gemma")


@contextlib.contextmanager
def relevance_rules(model: Any) -> Iterator[None]:
    """Gives a model the backward rules of RelP (arXiv 2508.21258), and leaves its forward values."""

    def with_constant_scale(norm: Any, inputs: tuple[Tensor], _: Tensor) -> Tensor:
        x, is_centred = inputs[0], isinstance(norm, torch.nn.LayerNorm)
        x = x - x.mean(-1, keepdim=True) if is_centred else x
        (epsilon, gain), bias = epsilon_and_gain(norm), getattr(norm, "bias", None)
        scale = (x.square().mean(-1, keepdim=True) + epsilon).sqrt().detach()
        return x / scale * gain + (0 if bias is None else bias)

    def with_constant_gate(_: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return inputs[0] * (output / inputs[0]).detach()

    def with_constant_cap(_: object, inputs: object, output: Tensor) -> Tensor:
        """The model's own cap follows, so this trades the cap's slope for its ratio."""
        capped = (output / cap).tanh().detach()
        factor = cap * capped / output.detach() / (1 - capped.square())
        return output.detach() + (output - output.detach()) * factor

    with contextlib.ExitStack() as hooks:
        if cap := getattr(model.config, "final_logit_softcapping", None) or 0:
            hooks.enter_context(model.lm_head.register_forward_hook(with_constant_cap))
        for name, module in model.named_modules():
            if type(module).__name__.endswith("Norm"):
                hooks.enter_context(module.register_forward_hook(with_constant_scale, prepend=True))
            elif type(module).__name__.endswith(("Activation", "GELUTanh")):
                hooks.enter_context(module.register_forward_hook(with_constant_gate))
            elif name.endswith(("down_proj", "mlp.Wo")):
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda _, x: (x[0] + x[0].detach()) / 2, prepend=True)
                )
        yield
