"""Each folder of `src/` uses only those before it, in the order that `docs/architecture.md` gives."""

import re
import unittest

from project import ROOT


class Layers(unittest.TestCase):
    def test_dependencies_point_one_way(self) -> None:
        table = (ROOT / "docs" / "architecture.md").read_text().split("## ")[0]
        order = re.findall(r"^\| `(\w+)` \|", table, re.M)
        self.assertEqual(set(order), {path.name for path in (ROOT / "src").iterdir() if path.is_dir()})
        for index, folder in enumerate(order):
            for file in (ROOT / "src" / folder).rglob("*.rs"):
                code = re.sub(r"//.*", "", file.read_text())
                groups = re.findall(r"\bcrate::\{(.*?)\};", code, re.S)
                # Only the first name of each path counts, so inner braces go.
                for _ in range(4):
                    groups = [re.sub(r"\{[^{}]*\}", "", group) for group in groups]
                used = {path.strip().split("::")[0] for group in groups for path in group.split(",")}
                used |= set(re.findall(r"\bcrate::(\w+)", code))
                # These are public names for parts of `lego`.
                used |= {"lego"} if used & {"config", "engine", "inspect", "task", "train"} else set()
                self.assertFalse(used & set(order[index + 1 :]), file)
