"""Prints a Rust file that compiles only as long as a commit's public API stays usable.

    scripts/freeze_api.py COMMIT > tests/frozen/api-COMMIT.rs

It names every public path, calls every function with its own argument types, reads every field, matches
every variant, and asks for every trait of every type. It reads rustdoc's JSON, as Rust 1.95 writes it.
"""

import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from typecheck import built_crates, compile_with, extract

AUTO_TRAITS = {"Send", "Sync"}
# Rustdoc names a foreign item by its private home.
FOREIGN = {
    "core::iter::traits::iterator": "std::iter",
    "core::iter::traits::collect": "std::iter",
    "core::str::traits": "std::str",
    "core::ops::range": "std::ops",
    "core::ops::function": "std::ops",
    "std::io::error": "std::io",
    "alloc::collections::btree::map": "std::collections",
    "serde_core::ser": "serde",
    "serde_core::de": "serde",
}


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


def kind_of(tagged: Any) -> tuple[str, Any]:
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


class Api:
    def __init__(self, crate: Any) -> None:
        self.items, self.homes = crate["index"], crate["paths"]
        self.public = sorted(self.walk(crate["root"], "lego_interp"))
        self.paths = {id: path for path, id in self.public}
        self.self_type = ""

    def walk(self, module: int, path: str) -> Iterator[tuple[str, int]]:
        for item in self.members(self.items[str(module)]["inner"]["module"]["items"]):
            kind, inner = kind_of(item["inner"])
            name, id = (inner["name"], inner["id"]) if kind == "use" else (item["name"], item["id"])
            yield f"{path}::{name}", id
            if kind == "module":
                yield from self.walk(id, f"{path}::{name}")

    def members(self, ids: Iterable[int | None]) -> list[Any]:
        return [self.items[str(id)] for id in ids if str(id) in self.items]

    def path(self, path: Any) -> str:
        *home, name = self.homes[str(path["id"])]["path"] if path["id"] not in self.paths else ["", ""]
        usual = home[0] if home[0] in ("tch", "ndarray") else "::".join(home).replace("alloc::", "std::")
        name = self.paths.get(path["id"]) or f"{FOREIGN.get('::'.join(home), usual)}::{name}"
        kind, arguments = kind_of(path["args"] or "none")
        if kind == "parenthesized":
            return f"{name}({', '.join(map(self.type, arguments['inputs']))}){self.result(arguments)}"
        if kind == "none":
            return name
        given = [one.get("lifetime") or self.type(one["type"]) for one in arguments["args"]]
        bound = [
            f"{one['name']} = {self.type(one['binding']['equality']['type'])}"
            for one in arguments["constraints"]
        ]
        return name + angled(given + bound)

    def result(self, signature: Any) -> str:
        return f" -> {self.type(signature['output'])}" if signature["output"] else ""

    def bounds(self, bounds: list[Any]) -> str:
        return " + ".join(self.path(one["trait_bound"]["trait"]) for one in bounds if "trait_bound" in one)

    def type(self, type: Any) -> str:
        match kind_of(type):
            case "resolved_path", path:
                return self.path(path)
            case "generic", "Self":
                return self.self_type
            case "generic" | "primitive", name:
                return str(name)
            case "borrowed_ref", to:
                target = self.type(to["type"])
                return f"&{to['lifetime'] or ''} {'mut ' * to['is_mutable']}{target}".replace("& ", "&")
            case "tuple", parts:
                return f"({', '.join(map(self.type, parts))})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", object:
                return f"dyn {self.path(object['traits'][0]['trait'])}"
        raise ValueError(f"cannot write the type {type}")

    def parameters(self, *generics: Any) -> str:
        written: list[str] = []
        for parameter in (one for each in generics for one in each["params"]):
            name, (kind, inner) = parameter["name"], kind_of(parameter["kind"])
            if kind == "lifetime":
                written.insert(0, name)
            elif kind == "const":
                written.append(f"const {name}: {self.type(inner['type'])}")
            elif not inner["is_synthetic"]:
                written.append(f"{name}: {self.bounds(inner['bounds'])}")
        return angled(written)

    def member(self, path: str, item: Any, *outer: Any) -> Iterator[str]:
        """A use of a function or a constant."""
        kind, inner = kind_of(item["inner"])
        if kind in ("constant", "assoc_const"):
            yield f"fn f() {{ let _: {self.type(inner['type'])} = {path}; }}"
        elif kind == "function":
            inputs = [self.type(type) for _, type in inner["sig"]["inputs"]]
            declared = ", ".join(f"x{index}: {type}" for index, type in enumerate(inputs))
            call = f"{path}({', '.join(f'x{index}' for index in range(len(inputs)))})"
            generics = self.parameters(*outer, inner["generics"])
            yield f"fn f{generics}({declared}) {{ {self.expect(inner, call)} }}"

    def expect(self, function: Any, call: str) -> str:
        """A statement that holds a call to the function's result type."""
        result = self.result(function["sig"]).removeprefix(" -> ") or "()"
        if "impl " in result:
            return f"fn is<'a>(_: {result}) {{}} is({call});"
        return f"let _: {result} = {call};"

    def pattern(self, path: str, item: Any, fields: list[int | None], whole: bool) -> tuple[str, str]:
        """A pattern for a struct or a variant, and statements that hold its fields to their types."""
        known = self.members(fields)
        closed = whole and len(known) == len(fields) and "non_exhaustive" not in item["attrs"]
        names = [f"{field['name']}: x{index}" for index, field in enumerate(known)] + [".."] * (not closed)
        types = [self.type(field["inner"]["struct_field"]) for field in known]
        checks = " ".join(f"let _: &{type} = x{index};" for index, type in enumerate(types))
        return f"{path} {{ {', '.join(names)} }}", checks

    def shape(self, path: str, item: Any) -> Iterator[str]:
        """A match on a struct or an enum, which is exhaustive if a user's can be."""
        kind, inner = kind_of(item["inner"])
        arms = []
        for one in [item] if kind == "struct" else self.members(inner["variants"]):
            fields = kind_of(kind_of(one["inner"])[1]["kind"])[1] or []
            whole = isinstance(fields, list) or not fields["has_stripped_fields"]
            name = path if kind == "struct" else f"{path}::{one['name']}"
            pattern, checks = self.pattern(
                name, one, fields if isinstance(fields, list) else fields["fields"], whole
            )
            arms.append(f"{pattern} => {{ {checks} }}")
        arms += ["_ => {}"] * (kind == "enum" and "non_exhaustive" in item["attrs"])
        generics = inner["generics"]
        own = path + angled(one["name"] for one in generics["params"])
        yield f"fn f{self.parameters(generics)}(x: &{own}) {{ match x {{ {' '.join(arms)} }} }}"

    def implementations(self, ids: list[int]) -> Iterator[str]:
        for block in (item["inner"]["impl"] for item in self.members(ids)):
            trait, generics = block["trait"], block["generics"]
            if block["blanket_impl"] or block["is_negative"] or generics["where_predicates"]:
                continue
            self.self_type = self.type(block["for"])
            if trait is None:
                for item in self.members(block["items"]):
                    yield from self.member(f"<{self.self_type}>::{item['name']}", item, generics)
            elif (trait["path"] in AUTO_TRAITS or not block["is_synthetic"]) and "Structural" not in trait[
                "path"
            ]:
                bound = self.path(trait).replace("serde::Deserialize<'de>", "serde::de::DeserializeOwned")
                if all("lifetime" in one["kind"] for one in generics["params"]):
                    check = f"fn is<T: {bound}>() {{}} is::<{self.self_type}>();"
                    yield f"fn f{self.parameters(generics)}() {{ {check} }}"

    def trait(self, path: str, inner: Any) -> Iterator[str]:
        """Calls through a trait object and, unless the trait is sealed, an implementation of it."""
        methods, self.self_type = self.members(inner["items"]), f"dyn {path}"
        for method in methods:
            yield from self.member(f"{path}::{method['name']}", method)
        if "Sealed" not in json.dumps(inner["bounds"]):
            self.self_type, written = "Self", []
            for method in methods:
                signature = method["inner"]["function"]["sig"]
                inputs = [f"{'self' if n == 'self' else '_'}: {self.type(t)}" for n, t in signature["inputs"]]
                head = f"fn {method['name']}({', '.join(inputs)}){self.result(signature)}"
                written.append(f"{head} {{ loop {{}} }}")
            needed = [
                text
                for text, one in zip(written, methods, strict=True)
                if not one["inner"]["function"]["has_body"]
            ]
            for body in (written, needed):
                yield f"struct Own; impl {path} for Own {{ {' '.join(body)} }}"

    def checks(self) -> Iterator[str]:
        for path, id in self.public:
            yield f"use {path};"
            for item in self.members([id]):
                kind, inner = kind_of(item["inner"])
                yield from self.member(path, item)
                if kind in ("struct", "enum"):
                    yield from self.shape(path, item)
                    yield from self.implementations(inner["impls"])
                elif kind == "trait":
                    yield from self.trait(path, inner)


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, crates = Path(name), built_crates()
        extract(commit, ["src", "checkpoints/run7", "analyses"], folder)
        del crates["lego_interp"]
        rustdoc = ["rustdoc", "src/lib.rs", "--crate-name=lego_interp", "-Zunstable-options", "-wjson"]
        run = str(folder / "checkpoints/run7")
        done = compile_with(crates, rustdoc, folder, RUSTC_BOOTSTRAP="1", BUILT_IN_RUN=run)
        if done.returncode:
            sys.exit(done.stderr)
        api = Api(json.loads((folder / "doc/lego_interp.json").read_text()))
    print(f"// The public API of commit {commit}, written by scripts/freeze_api.py. Never edit it.")
    for check in api.checks():
        print(f"const _: () = {{ {check} }};")


if __name__ == "__main__":
    main(sys.argv[1])
