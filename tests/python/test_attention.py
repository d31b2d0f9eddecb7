"""`attn` and `view` in Python: how a second model opens, and which options are refused."""

import json
import re
from typing import Any

import lego_interp as li
import tiny_models

TEXT = "a b c d b"


class Attention(tiny_models.Case):
    def shown(self, result: li.Result) -> list[Any]:
        """Each model's inputs and attention in a page."""
        result.save(self.folder / "page.html")
        data = re.findall(r'"application/json">(.*?)</script>', (self.folder / "page.html").read_text())
        return [model["sets"] for model in json.loads(data[0])["runs"]]

    def test_a_named_model_runs_as_the_open_one_beside_it(self) -> None:
        folder = self.make("GPT2LMHeadModel").folder
        [plain] = self.shown(li.view(folder, TEXT))
        for model in [li.load(folder, precision="bf16"), li.load(folder, start_token=True)]:
            for result in [li.view(model, TEXT, other=folder), li.view(folder, TEXT, other=model)]:
                first, second = self.shown(result)
                self.assertEqual(first, second)
                self.assertNotEqual(first, plain)

    def test_an_option_that_would_do_nothing_is_refused_by_its_keyword(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        for words, call in [
            ("order=", lambda: li.attn(model, TEXT, order="shown")),
            ("on=", lambda: li.attn(model, TEXT, on=1)),
            ("repeated_tokens=", lambda: li.attn(model, TEXT, repeated_tokens=2)),
            ("repeated_tokens=", lambda: li.attn(model)),
            ("save=", lambda: li.attn(model, TEXT, sites="keys")),
            ("pair=", lambda: li.attn(model, pair=TEXT, repeated_tokens=2)),
            ("rank=", lambda: li.attn("run7", rank="induction")),
            ("inputs=", lambda: li.attn("run7", "a = spin", inputs=4)),
            ("one typed chain", lambda: li.attn("run7", ["a = spin", "b = spin"])),
            ("own_chains=", lambda: li.view(model, TEXT, own_chains=True)),
            ("max_mb=", lambda: li.view("run7", max_mb=0)),
            ("viewed on texts", lambda: li.view(model, TEXT, other="run7")),
        ]:
            with self.subTest(words), self.assertRaisesRegex(li.UsageError, words):
                call()
