"""Comparing our copy of a model in memory with that model itself."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from ._copying import without_wrapper
from .errors import Error, UsageError
from .text_model import TextModel

TOKENS = 16
#: The difference that is always allowed, as a share of the spread of the outputs.
TOLERANCE = 1e-4
#: A larger difference is allowed if it is within so many times the model's own rounding error.
ROUNDING_MARGIN = 8
TEXTS = ["a", "The café's 2 cats,\n  naïve as they are, SAT on 猫!", " a b"]


class Arithmetic(TorchFunctionMode):
    """Runs any model on the CPU in one number format, by converting the arguments of each operation.

    The model is not changed, and only one of its weights is converted at a time.

    Args:
        dtype: The number format.
        substitutes: Tensors to use in the place of those with these ids.
        rounds_products: Whether the layers' matrix products are rounded to bfloat16.
    """

    def __init__(
        self, dtype: torch.dtype, substitutes: dict[int, torch.Tensor], rounds_products: bool
    ) -> None:
        super().__init__()
        self.dtype, self.substitutes, self.rounds_products = dtype, substitutes, rounds_products

    def convert(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            value = self.substitutes.get(id(value), value)
            return value.to("cpu", self.dtype if value.is_floating_point() else value.dtype)
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return self.dtype
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Reading an attribute, such as a weight's shape, computes nothing.
        if getattr(func, "__name__", "") in ("__get__", "__set__"):
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map(self.convert, (args, kwargs or {}))
        # A trainer may have wrapped the model's `forward` in autocast.
        with torch.autocast("cpu", enabled=False):
            if self.rounds_products and func in (torch.nn.functional.linear, torch.addmm):
                return self.rounded(func(*map(self.rounded, args), **kwargs))
            return func(*args, **kwargs)

    def rounded(self, value: Any) -> Any:
        return value.bfloat16().to(self.dtype) if isinstance(value, torch.Tensor) else value


def exact_constants(model: Any) -> dict[int, torch.Tensor]:
    """The config's rotary frequencies and embedding scale, if half precision has rounded them."""
    found = {}
    for module in model.modules():
        if type(module).__name__.endswith(("RotaryEmbedding", "ScaledWordEmbedding")):
            if hasattr(module, "config"):
                exact = dict(type(module)(module.config).named_buffers())
            else:
                exact = {"embed_scale": torch.tensor(model.config.get_text_config().hidden_size ** 0.5)}
            for name, own in module.named_buffers():
                if torch.allclose(own.to(exact[name]), exact[name], rtol=2**-8, atol=1e-7):
                    found[id(own)] = exact[name]
    return found


@contextlib.contextmanager
def as_in_evaluation(source: Any, config: Any) -> Iterator[None]:
    """Without dropout, and without the kernels that are inexact or need a GPU. All is put back afterwards."""
    settings: list[tuple[Any, str, Any]] = [(module, "training", False) for module in source.modules()]
    settings.append((torch.backends.mkldnn.matmul, "fp32_precision", "ieee"))
    if any(kernel in str(config._attn_implementation) for kernel in ("flash", "flex")):
        settings.append((config, "_attn_implementation", "eager"))
    with contextlib.ExitStack() as undo:
        for owner, name, value in settings:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def check_tokens(copy: TextModel, tokenizer: Any, start_token: bool) -> None:
    """Changes to a tokenizer's backend, or a subclass's methods, are lost when it is saved."""
    for text in TEXTS:
        try:
            found = [copy._native.ids_of(text)]
            if text == TEXTS[0] and not start_token:
                found.append(copy.tokenize(text).ids[0].tolist())
        except Error:
            # A closed vocabulary, such as one for a toy task, cannot read every text.
            continue
        for ids, is_framed in zip(found, [False, True], strict=False):
            expected = tokenizer(text, add_special_tokens=is_framed, verbose=False)["input_ids"]
            if ids != expected:
                raise UsageError(
                    f"the tokenizer gives {text!r} the ids {expected}, but its saved copy gives {ids}; pass "
                    "PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer), which is saved "
                    "as it is"
                )


def check_copy(copy: TextModel, source: Any, tokenizer: Any, *, in_bf16: bool, start_token: bool) -> None:
    """Refuses a copy whose logits are not the source's; or whose last states are not, if it has no head."""
    check_tokens(copy, tokenizer, start_token)
    model = without_wrapper(source)
    config = model.config.get_text_config()
    length = max(1, min(TOKENS, config.max_position_embeddings - 2))
    ids = torch.arange(1, length + 1, device="cpu")[None] * (config.vocab_size - 1) // length
    substitutes = exact_constants(model)

    def original(dtype: torch.dtype, rounds_products: bool = False) -> torch.Tensor:
        module = source if copy.output else model.base_model
        # A hook that draws random numbers must draw the same ones each time.
        with torch.random.fork_rng(devices=[]), Arithmetic(dtype, substitutes, rounds_products):
            output = module(input_ids=ids.clone(), attention_mask=torch.ones_like(ids))
        output = output if isinstance(output, torch.Tensor) else output[0]
        return output.to("cpu", torch.float64)

    def distance(first: torch.Tensor, second: torch.Tensor) -> float:
        """A model that has diverged is copied faithfully if the copy has NaN in the same places."""
        if first.shape != second.shape or not first.isfinite().equal(second.isfinite()):
            return math.inf
        return float((first - second).nan_to_num(0, 0, 0).abs().max())

    with as_in_evaluation(source, model.config):
        found = (copy(ids) if copy.output else last_states(copy, ids)).to("cpu", torch.float64)
        expected = original(torch.float32)
        difference, finite = distance(found, expected), expected.nan_to_num(0, 0, 0)
        if difference <= TOLERANCE * max(1.0, float(finite.max() - finite.min())):
            return
        # Some models, such as Pythia, magnify rounding errors.
        other = original(torch.float32, rounds_products=True) if in_bf16 else original(torch.float64)
        if difference < ROUNDING_MARGIN * distance(expected, other) < math.inf:
            return
    raise UsageError(
        f"a copy of {copy.name} would differ from it by {difference:.2g} in its "
        f"{'logits' if copy.output else 'last states'}. Hooks and patched modules are not copied, "
        "only weights, adapters and config; remove them, and pass hooks to `run_with_hooks`"
    )


def last_states(model: TextModel, ids: torch.Tensor) -> torch.Tensor:
    """What `transformers` calls the last hidden state."""
    site = "final_norm" if "final_norm" in model.sites else f"layer{model.layers}.residual"
    return model.run_with_cache(ids, site)[1][site]
