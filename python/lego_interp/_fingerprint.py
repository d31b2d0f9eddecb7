"""Telling one observer or strategy from another, so that a stored run is never reused for other code.

A pickle would not do: it holds only the name of a function or a class, and its bytes vary between processes.
"""

import copyreg
import hashlib
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import _native
from .errors import UsageError
from .run_model import RunModel
from .text_model import TextModel

INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in [
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        os.path.dirname(__file__),
    ]
)
#: What a class holds that has no part in what it computes.
BOOKKEEPING = {
    "__annotations__",
    "__annotate_func__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


def fingerprint(code: object) -> str:
    """A name and a hash of an object's code, its attributes, and the variables and functions that it uses.

    Installed packages count by their names and versions, except the module that defines the object. An object
    with an attribute `fingerprint` counts by its class's name and that text alone.
    """
    name = getattr(code, "__name__", type(code).__name__).strip("<>")
    digest = hashlib.sha256()
    try:
        for piece in Walk(getattr(code, "__module__", "")).pieces(code):
            digest.update(len(piece).to_bytes(8, "little") + piece)
    except (TypeError, RecursionError) as error:
        raise UsageError(
            f"{name} uses something that cannot be compared with an earlier version of it ({error}); give it "
            'an attribute such as `fingerprint = "version 1"`, and change that whenever its results change'
        ) from None
    return f"{name}-{digest.hexdigest()[:16]}"


def names_in(code: types.CodeType) -> list[str]:
    inner = [name for one in code.co_consts if isinstance(one, types.CodeType) for name in names_in(one)]
    return sorted({*code.co_names, *inner})


class Walk:
    def __init__(self, own_module: str) -> None:
        self.own_module = own_module
        #: The objects that are being walked, so that a cycle ends.
        self.open: list[int] = []
        #: Each function and class is walked once. They are kept, so that no other object gets their ids.
        self.walked: dict[int, tuple[int, object]] = {}

    def is_installed(self, module: str | None) -> bool:
        if module in (self.own_module, "__main__", None) or module not in sys.modules:
            return False
        file = getattr(sys.modules[module], "__file__", None)
        return file is None or file.startswith(INSTALLED)

    def pieces(self, value: Any) -> Iterator[bytes]:
        yield type(value).__name__.encode()
        if value is None or value is ... or isinstance(value, int | float | complex | str):
            yield repr(value).encode()
        elif isinstance(value, bytes):
            yield value
        elif id(value) in self.open:
            yield str(self.open.index(id(value))).encode()
        else:
            self.open.append(id(value))
            for part in self.parts(value):
                yield from self.pieces(part)
            self.open.pop()
            yield b"end"

    def parts(self, value: Any) -> list[Any]:
        """What an object is made of."""
        if isinstance(value, types.ModuleType):
            package = sys.modules.get(value.__name__.partition(".")[0])
            return [value.__name__, str(getattr(package, "__version__", ""))]
        if isinstance(getattr(value, "fingerprint", None), str):
            return [value.fingerprint]
        if isinstance(value, type | types.FunctionType):
            if self.is_installed(value.__module__):
                return [
                    sys.modules[value.__module__],
                    value.__qualname__,
                    getattr(value, "__wrapped__", None),
                ]
            if id(value) in self.walked:
                return [self.walked[id(value)][0]]
            self.walked[id(value)] = len(self.walked), value
            return self.of_class(value) if isinstance(value, type) else self.of_function(value)
        match value:
            case types.CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_freevars]
            case types.MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case types.BuiltinFunctionType() | types.MemberDescriptorType():
                return [value.__qualname__]
            case torch.Tensor():
                flat = value.detach().cpu().contiguous().flatten()
                return [str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy().tobytes()]
            case TextModel():
                # A setting at its default is no part of a run's id.
                *loading, chat = _native.loading_of(value._native)
                return [value._native.digest(), tuple(loading), *(["chat"] if chat else [])]
            case RunModel():
                return [value._native.fingerprint]
            case torch.Generator():
                return [value.get_state()]
            case set() | frozenset():
                return sorted(b"".join(self.pieces(one)) for one in value)
            case list() | tuple():
                return list(value)
            case Mapping():
                return list(value.items())
        # What a pickle would hold. A cached function is only a name there.
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced, getattr(value, "__wrapped__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def of_class(self, kind: type) -> list[Any]:
        members = {name: member for name, member in vars(kind).items() if name not in BOOKKEEPING}
        return [kind.__qualname__, kind.__bases__, members]

    def of_function(self, function: types.FunctionType) -> list[Any]:
        names = names_in(function.__code__)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            # A variable of the enclosing function may not be assigned yet.
            used[name] = None if cell == types.CellType() else cell.cell_contents
        modules = [one for one in used.values() if isinstance(one, types.ModuleType)]
        for module in modules:
            members = {} if self.is_installed(module.__name__) else vars(module)
            for name in filter(members.__contains__, names):
                used[f"{module.__name__}.{name}"] = members[name]
                if isinstance(members[name], types.ModuleType) and members[name] not in modules:
                    modules.append(members[name])
        return [function.__code__, function.__defaults__, function.__kwdefaults__, used]
