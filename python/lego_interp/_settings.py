"""Python's dicts as the TOML of a config."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from .errors import UsageError


def toml(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        given = {str(key): inner for key, inner in value.items() if inner is not None}
        return "{" + ", ".join(f"{toml(key)} = {toml(inner)}" for key, inner in given.items()) + "}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(toml, value))}]"
    try:
        return json.dumps(os.fspath(value) if isinstance(value, os.PathLike) else value, ensure_ascii=False)
    except TypeError:
        raise UsageError(
            f"a setting cannot be a {type(value).__name__}; give a number, a text or a list"
        ) from None


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its whole key, such as `train.lr`."""
    for key, value in settings.items():
        # The keys of `experience` are names, and what they hold is not settings alone.
        if isinstance(value, Mapping) and key not in ("experience", "experiences"):
            # An empty `lora` asks for a LoRA with the usual settings.
            yield from dotted(value, f"{prefix}{key}.") if value or key != "lora" else [(prefix + key, True)]
        else:
            yield prefix + ("experience" if key == "experiences" else str(key)), value


def assignments(settings: Mapping[str, Any]) -> list[str]:
    """Settings as `--set` takes them."""
    return [f"{key}={toml(value)}" for key, value in dotted(settings)]
