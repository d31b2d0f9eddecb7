"""Every command and Python example of the manual and of the help, in order, in a copy of the shipped files.

Training is cut short, studies only count their runs, and the hub's models are tiny ones, unless
DOCS_IN_FULL is set. A TOML or CSV block whose first line is `# NAME` is saved under that name.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from fake_hub import IN_FULL, variables
from project import PROGRAM, ROOT

SHORT = ["--set=train.epochs=1", "--set=train.epoch_steps=2"]
CUTS = {
    "train": [*SHORT, "--set=task.test_chains=16", "--set=aids.warm_start_steps=0"],
    "bench": ["--seconds=0"],
    "circuit": ["--inputs=8"],
}


class Docs(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.scratch)
        self.variables, self.ran = variables(self.scratch), 0

    def begin(self, name: str) -> None:
        self.folder = self.scratch / name
        for part in ["checkpoints", "analyses", "examples"]:
            shutil.copytree(ROOT / part, self.folder / part)

    def execute(self, command: list[str]) -> None:
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, f"{command}: {done.stderr}")
        self.ran += 1

    def is_on_text(self, arguments: list[str]) -> bool:
        configs = [self.folder / word / "run.toml" for word in arguments] + [
            self.folder / word for word in arguments
        ]
        tables = "".join(path.read_text() for path in configs if path.suffix == ".toml" and path.exists())
        return "[[experience]]" in tables or any(word.startswith("experience.") for word in arguments)

    def follow(self, lines: list[str]) -> None:
        for line in (part for whole in lines for part in whole.removeprefix("$ ").split(" && ")):
            if not line.strip().startswith("lego-interp "):
                continue
            _, name, *arguments = shlex.split(line, comments=True)
            arguments = arguments[: arguments.index(">")] if ">" in arguments else arguments
            if name == "study" and "--dry-run" not in arguments and ("--slurm" in arguments or not IN_FULL):
                arguments = [word for word in arguments if word != "--status"] + ["--dry-run"]
            cuts = [] if IN_FULL or "--compare" in arguments else CUTS.get(name, [])
            if cuts and name == "train" and self.is_on_text(arguments):
                cuts = [*SHORT, "--set=record.test_examples=16"]
            # A random model has no small circuit, so the search for one is long.
            if cuts and name == "circuit" and not {"--edges", "--test", "--faithfulness"} & set(arguments):
                cuts = [*cuts, "--edges=20"]
            self.execute([str(PROGRAM), name, *arguments, *cuts])

    def test_the_manual(self) -> None:
        for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
            with self.subTest(page.name):
                self.begin(f"{page.parent.name}-{page.stem}")
                for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
                    if language == "python":
                        self.execute([sys.executable, "-c", block])
                    elif language in ("toml", "csv") and (name := re.match(r"# (\S+)\n", block)):
                        (self.folder / name[1]).parent.mkdir(exist_ok=True)
                        (self.folder / name[1]).write_text(block)
                    elif language in ("sh", "console"):
                        self.follow(block.replace("\\\n", " ").splitlines())
        self.assertGreater(self.ran, 50)

    def test_the_examples_in_the_help(self) -> None:
        self.begin("help")
        listing = (
            subprocess.check_output([PROGRAM, "--help"], text=True).split("Commands:")[1].split("\n\n")[0]
        )
        # `attn` has an example on the model that `import` makes.
        for name in sorted(
            set(re.findall(r"^  (\w+)", listing, re.M)) - {"help"}, key=lambda name: name != "import"
        ):
            examples = subprocess.check_output([PROGRAM, name, "--help"], text=True).split("\nExample")[1]
            self.follow([" ".join(part.split()) for part in re.split(r"\n(?=  lego-interp )", examples)[1:]])
        self.assertGreater(self.ran, 20)

    def test_the_tutorials_show_the_configs_that_made_their_figures(self) -> None:
        page = (ROOT / "docs/tutorials/training.md").read_text()
        for name in ["grokking.toml", "induction.toml", "facts.toml"]:
            self.assertIn(f"```toml\n# {name}\n{(ROOT / 'examples' / name).read_text()}```", page)

    def test_every_link_leads_somewhere(self) -> None:
        for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                if anchor:
                    titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                    anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                    self.assertIn(anchor, anchors, f"{page.name}: {path}")
