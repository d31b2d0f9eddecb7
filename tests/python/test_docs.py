"""Every command and Python example of the manual and of the help, from the wheel, in an empty folder.

Each page is a test, so `-k guides_figures` runs one page. manual.py says what is cut short.
"""

import os
import re
import subprocess
import tempfile
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from manual import COMMAND, IN_FULL, NEEDS_A_CLONE, Reader, blocks, hub_variables, run_python
from project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: A newcomer copies these from top to bottom, with nothing but the wheel.
FIRST_PAGES = [ROOT / "README.md", *(ROOT / "docs/tutorials").glob("*.md")]


def setUpModule() -> None:
    stack = ExitStack()
    unittest.addModuleCleanup(stack.close)
    hub = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    # Before the first fork, since `huggingface_hub` reads these when it is imported.
    stack.enter_context(mock.patch.dict(os.environ, hub_variables(hub)))
    if not IN_FULL:
        run_python("import pathlib, fake_hub; fake_hub.fake_hub(pathlib.Path.cwd())", hub)


class WithReader(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.reader = Reader(Path(scratch.name))


class Pages(WithReader):
    """Has a test for each page with a block."""


def page_test(page: Path) -> Callable[[Pages], None]:
    def test(self: Pages) -> None:
        for language, block in blocks(page.read_text()):
            is_followed = self.reader.follow(language, block)
            if page in FIRST_PAGES:
                self.assertNotRegex(block, NEEDS_A_CLONE)
                advice = "name the file in a first line `# NAME`, or mark printed output as `text`"
                self.assertTrue(is_followed or language == "text", f"{block}\nwas not run; {advice}")
        if page in FIRST_PAGES:
            self.assertGreater(self.reader.ran, 0)

    return test


for page in PAGES:
    if page in FIRST_PAGES or blocks(page.read_text()):
        name = re.sub(r"\W", "_", str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/"))
        setattr(Pages, f"test_{name.lower()}", page_test(page))


class Examples(WithReader):
    def test_the_examples_in_the_help(self) -> None:
        # The completions list every command, however `--help` groups them.
        completions = subprocess.check_output([COMMAND, "completions", "fish"], text=True)
        names = set(re.findall(r'needs_command" -f -a "([\w-]+)"', completions)) - {"help", "study-task"}
        # `attn` has an example on the model that `import` makes.
        for name in sorted(names, key=lambda name: (name != "import", name)):
            examples = subprocess.check_output([COMMAND, name, "--help"], text=True).split("\nExample")[1]
            for example in re.split(r"\n(?=  lego-interp )", examples)[1:]:
                with self.subTest(example):
                    self.reader.follow("sh", " ".join(example.split()))
        self.assertGreater(self.reader.ran, len(names))
        self.assertGreater(len(names), 20)

    def test_the_tutorials_show_the_configs_that_made_their_figures(self) -> None:
        page = (ROOT / "docs/tutorials/training.md").read_text()
        for name in ["grokking.toml", "induction.toml", "facts.toml"]:
            self.assertIn(f"```toml\n# {name}\n{(ROOT / 'examples' / name).read_text()}```", page)
        page = (ROOT / "docs/tutorials/steering.md").read_text()
        self.assertIn(f"```python\n{(ROOT / 'examples/steering.py').read_text()}```", page)


class Reading(WithReader):
    def test_a_faulty_line_is_never_passed_over(self) -> None:
        for language, block in [
            ("sh", "lego-intrep list\n"),
            ("sh", "make demo && false\n"),
            ("sh", "cat Cargo.toml\n"),
            ("console", "$ true\nprinted\n$ false | cat\n"),
            ("console", "true\n"),
            ("python", "import lego_interp as li\nli.no_such_function()\n"),
        ]:
            with self.subTest(block), self.assertRaises(AssertionError):
                self.reader.follow(language, block)

    def test_python_blocks_share_only_their_files(self) -> None:
        page = (
            "```python\nimport torch\ntorch.left = open('left', 'w').close()\n```\n"
            "1. Then:\n   ```python\n   import torch\n   open('left').close()\n"
            "   assert not hasattr(torch, 'left')\n   ```\n"
        )
        for block in blocks(page):
            self.reader.follow(*block)
        self.assertEqual(self.reader.ran, 2)
