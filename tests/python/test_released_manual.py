"""The commands, flags and Python calls that the first release's manual and help show must still be accepted.

`test_docs.py` runs the manual as it is today. This only parses, against a frozen copy that is never changed.
"""

import ast
import functools
import inspect
import json
import re
import shlex
import subprocess
import unittest
from collections.abc import Iterator
from typing import Any

import lego_interp as li
from project import PROGRAM, ROOT

MANUAL = json.loads((ROOT / "tests/frozen/manual-1/programs.json").read_text())
CLASSES = [li.TextModel, li.RunModel, li.Result, li.Cache]


@functools.cache
def answer(*arguments: str) -> str:
    """What the parser says if `--help` follows: the first mistake, or else the command's help."""
    done = subprocess.run([PROGRAM, *arguments, "--help"], capture_output=True, text=True)
    return done.stderr + done.stdout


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
        wrong = [("train", "--gone")]
        flags = [(command, flag) for command, own in MANUAL["flags"].items() for flag in own.split()] + wrong
        listed = {command: re.findall(r"--?[\w-]+", answer(command)) for command in MANUAL["flags"]}
        self.assertEqual([(command, flag) for command, flag in flags if flag not in listed[command]], wrong)

    def test_its_python_calls_fit(self) -> None:
        self.assertEqual([call for source in MANUAL["python"] for call in refused_calls(source)], [])
        self.assertEqual(len([*refused_calls("li.gone(); li.load('a', gone=1); one.save('a', gone=1)")]), 3)
