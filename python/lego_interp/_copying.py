"""Writing a `transformers` or `peft` model that is in memory as a plain folder, without changing it.

`save_pretrained` would edit its config, and `merge_and_unload` would round an adapter's change to the base
model's number format and add it to both uses of a tied matrix.
"""

import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .errors import UsageError

#: The weights are copied a shard at a time, so that little memory is needed beside the model's own.
SHARD_BYTES = 1 << 28
#: Tells the library that this model is no base for another adapter.
HAS_ADAPTER = "lego_interp_merged_adapter"


def without_wrapper(source: Any) -> Any:
    """The `transformers` model inside a `peft` one. Its modules still hold their adapters."""
    from transformers import PreTrainedModel

    modules = source.modules() if isinstance(source, torch.nn.Module) else []
    model = next((module for module in modules if isinstance(module, PreTrainedModel)), None)
    if model is None:
        raise UsageError(f"a {type(source).__name__} is no `transformers` model; give one, or a model's name")
    return model


def is_adapted(module: Any) -> bool:
    """Whether `peft` has put this module in the place of one of the model's own."""
    return hasattr(type(module), "get_base_layer") or "original_module" in module._modules


def merged(module: Any) -> Any:
    """A plain module in f32 that computes what an adapted one does."""
    # An adapter that is tied to another holds views of its weights, which `deepcopy` refuses.
    tensors = (value for value in tree_leaves(vars(module)) if isinstance(value, torch.Tensor))
    views = {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf}
    own = copy.deepcopy(module, views).to("cpu", torch.float32)
    if "original_module" in own._modules:
        if own.disable_adapters or not own.active_adapters:
            return own.original_module
        return own.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
    if own.disable_adapters and own.merged:
        own.unmerge()
    elif not own.disable_adapters and not own.merged:
        own.merge()
    return own.get_base_layer()


def weights(module: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Every parameter with its adapters merged. A tied one comes under each of its names."""
    if is_adapted(module):
        yield from weights(merged(module), prefix)
        return
    for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
        yield prefix + name, parameter
    for name, child in module._modules.items():
        if child is not None:
            yield from weights(child, f"{prefix}{name}.")


def write_weights(model: Any, folder: Path) -> None:
    from safetensors.torch import save_file

    places: dict[str, str] = {}
    shard: dict[str, torch.Tensor] = {}

    def flush() -> None:
        file = f"shard-{len(places)}.safetensors"
        save_file(shard, folder / file)
        places.update(dict.fromkeys(shard, file))
        shard.clear()

    for name, tensor in weights(model):
        if sum(held.nbytes for held in shard.values()) > SHARD_BYTES:
            flush()
        # A file cannot hold two tensors that share their memory.
        is_shared = any(
            held.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
            for held in shard.values()
        )
        shard[name] = tensor.detach().to("cpu", copy=is_shared).contiguous()
    flush()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def write_copy(source: Any, tokenizer: Any, folder: Path) -> None:
    """Writes the folder that a model and its tokenizer are opened from."""
    model = without_wrapper(source)
    if not hasattr(tokenizer, "save_pretrained"):
        raise UsageError(f"a {type(tokenizer).__name__} is no `transformers` tokenizer; give the model's own")
    if any(config.is_prompt_learning for config in getattr(source, "peft_config", {}).values()):
        raise UsageError(
            "this adapter learns a prompt, which cannot be merged into weights; give its base model"
        )
    if any(parameter.is_meta for parameter in model.parameters()):
        raise UsageError(
            "some of the model's weights are offloaded, so it cannot be copied; give its folder or hub name"
        )
    if getattr(model.config, "quantization_config", None) is not None:
        raise UsageError(
            "the model is quantised, which is not supported; load it without quantization_config"
        )
    config = json.loads(model.config.to_json_string())
    # A user's subclass has the head of the class that it extends.
    known = (kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers."))
    config["architectures"] = [next(known).__name__]
    config[HAS_ADAPTER] = any(map(is_adapted, model.modules()))
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    if getattr(model, "generation_config", None) is not None:
        model.generation_config.to_json_file(folder / "generation_config.json")
    write_weights(model, folder)
