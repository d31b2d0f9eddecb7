"""Nothing that the release offered is taken away. Its side of each comparison comes from git."""

import re
import tempfile
import unittest
from pathlib import Path

from project import ROOT
from typecheck import RELEASE, built_crates, compile_with, extract, output


def snapshots(name: str) -> tuple[str, str]:
    """A snapshot as released and as it is now; the Rust tests hold the program to the second."""
    (file,) = (ROOT / "tests/product/snapshots").glob(f"*{name}*.snap")
    released = output("git", "show", f"{RELEASE}:{file.relative_to(ROOT)}").decode()
    return released.split("---\n", 2)[2], file.read_text().split("---\n", 2)[2]


def flags(help: str) -> set[tuple[str, str]]:
    """Each command, with each of its flags and listed values."""
    found = set()
    for section in help.split("\n## ")[1:]:
        command = section.split()[0]
        words = re.findall(r"^  (?:-\w, |    )(--[\w-]+)", section, re.MULTILINE)
        words += re.findall(r"^  (-\w),", section, re.MULTILINE)
        words += re.findall(r"^ +- ([\w-]+):", section, re.MULTILINE)
        for values in re.findall(r"\[possible values: ([^]]+)]", " ".join(section.split())):
            words += values.split(", ")
        found |= {(command, word) for word in words}
    return found


def keys(listing: str) -> set[tuple[str, str]]:
    """Each command line, with each of its JSON keys and their parents."""
    found, command = set(), ""
    for line in listing.splitlines():
        if line.startswith(" "):
            key = line.strip()
            found |= {(command, key[: end.start()]) for end in re.finditer(r"[.[]|$", key)}
        else:
            command = line
    return found


class Released(unittest.TestCase):
    def test_its_programs_and_its_whole_api_still_compile(self) -> None:
        crates = built_crates()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            extract(RELEASE, ["src/main.rs", "src/cli", "examples", "benches", "tests/product"], folder)
            programs = [folder / "src/main.rs", *folder.glob("examples/*.rs"), *folder.glob("benches/*.rs")]
            sources = [[str(program)] for program in programs] + [
                ["tests/product/main.rs", "--test"],
                [str(ROOT / f"tests/frozen/api-{RELEASE}.rs"), "--crate-type=lib"],
            ]
            for source in sources:
                with self.subTest(source[0]):
                    done = compile_with(crates, ["rustc", "--emit=metadata", *source], folder)
                    self.assertEqual(done.returncode, 0, done.stderr)

    def test_its_commands_and_flags_are_still_there(self) -> None:
        released, now = map(flags, snapshots("help"))
        self.assertLessEqual({("attn", "--layer"), ("attn", "rollout"), ("man", "-h")}, released)
        self.assertEqual(released - now, set())

    def test_its_json_keys_are_still_there(self) -> None:
        released, now = map(keys, snapshots("json_keys"))
        self.assertIn(("attn --ckpt run7", ".heads[].role"), released)
        self.assertEqual(released - now, set())

    def test_its_settings_keep_their_defaults(self) -> None:
        released, now = (
            {(section.split("\n")[0], line) for section in text.split("\n[") for line in section.splitlines()}
            for text in snapshots("defaults")
        )
        self.assertEqual(released - now, set())
