"""The commands, flags and Python calls that the first release's manual and help show must still be accepted.

`test_docs.py` runs the manual as it is today. This only parses, against a frozen copy that is never changed.
"""

import ast
import inspect
import json
import shlex
import unittest
from collections.abc import Iterator
from typing import Any

import lego_interp as li
from lego_interp._call import Call
from project import ROOT

MANUAL = json.loads((ROOT / "tests/frozen/manual-1/programs.json").read_text())
CLASSES = [li.TextModel, li.RunModel, li.Result, li.Cache]


def answer(*arguments: str) -> str:
    """What the parser says if `--help` follows: the first mistake, or else the command's summary."""
    call = Call(arguments[0])
    call.arguments += [*arguments[1:], "--help"]
    try:
        call.run(shows_progress=False)
    except li.UsageError as error:
        return str(error)
    raise AssertionError(f"{arguments} ran")


def parses(line: str) -> bool:
    command, *arguments = shlex.split(line)
    return answer(command, *arguments) == answer(command) and "unrecognized" not in answer(command)


def accepts(function: Any, call: ast.Call, *receiver: None) -> bool:
    keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    try:
        inspect.signature(function).bind_partial(*receiver, *call.args, **keywords)
    except TypeError:
        return False
    return True


def refused_calls(source: str) -> Iterator[str]:
    """Those of the package's functions, and of any method with the name of one of its classes' methods."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module == "lego_interp":
            yield from (alias.name for alias in node.names if not hasattr(li, alias.name))
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        name = node.func.attr
        if ast.unparse(node.func.value) in ("li", "lego_interp"):
            if not accepts(getattr(li, name, None), node):
                yield ast.unparse(node)
        elif name in MANUAL["methods"]:
            methods = [getattr(owner, name, None) for owner in CLASSES]
            if not any(accepts(method, node, None) for method in methods):
                yield ast.unparse(node)


class ReleasedManual(unittest.TestCase):
    def test_its_commands_parse(self) -> None:
        wrong = ["gone", "train --gone", "train --preset gone"]
        self.assertEqual([line for line in MANUAL["commands"] + wrong if not parses(line)], wrong)

    def test_its_flags_exist(self) -> None:
        flags = [(command, flag) for command, own in MANUAL["flags"].items() for flag in own.split()]
        wrong = [("train", "--gone")]
        self.assertEqual([one for one in flags + wrong if "unexpected argument" in answer(*one)], wrong)

    def test_its_python_calls_fit(self) -> None:
        self.assertEqual([call for source in MANUAL["python"] for call in refused_calls(source)], [])
        self.assertEqual(len([*refused_calls("li.gone(); li.load('a', gone=1); one.save('a', gone=1)")]), 3)
