"""Comparing, playing and any text, at a laptop's size, in Chromium and in Firefox."""

import html
import re
import shutil
import tempfile
import unittest
from pathlib import Path

import numpy as np
import tiny_models
import torch
import viewer_pages
from playwright.sync_api import expect
from program import flags, run
from project import ROOT
from viewer_pages import choose, printed

TEXT = "a b c d b"
FOLDER = Path(tempfile.mkdtemp())
PATTERNS: list[np.ndarray] = []


def setUpModule() -> None:
    unittest.addModuleCleanup(shutil.rmtree, FOLDER)
    shipped = ["run7", str(ROOT / "checkpoints" / "run8")]
    run(FOLDER, "view", "--out=both.html", "--ckpt", *shipped)
    run(FOLDER, "view", "--out=own.html", "--own-chains", "--ckpt", *shipped)
    run(FOLDER, "view", "--out=one.html", "--ckpt=run7")
    run(FOLDER, "train", "--out=a/mine", *flags())
    run(FOLDER, "train", "--out=b/mine", *flags("model.layers=2 task.length=5 task.train_length=5"))
    run(FOLDER, "view", "--out=namesakes.html", "--ckpt", "a/mine", "b/mine")
    maker = tiny_models.Case()
    maker.folder = FOLDER
    models = [maker.make("BertForMaskedLM", spread) for spread in (0.3, 0.5)]
    for tiny in models:
        found = tiny.model(**tiny.tokenizer(TEXT, return_tensors="pt"), output_attentions=True)
        PATTERNS.append(torch.cat(found.attentions).numpy())
    texts = [f"--text={TEXT}", "--text=</script> e"]
    run(FOLDER, "view", "--out=texts.html", *texts, "--ckpt", *(str(tiny.folder) for tiny in models))
    decoder = maker.make("GPT2LMHeadModel").folder
    run(FOLDER, "view", "--out=unlike.html", texts[0], "--ckpt", str(models[0].folder), str(decoder))


class InChromium(viewer_pages.Case):
    folder = FOLDER

    def test_two_runs_show_one_chain_and_the_saved_figure_says_which(self) -> None:
        first, second, difference = self.open("both.html")
        choose(first, input="chain 1", layer="4")
        self.page.select_option("#order", "shown")
        chain = ", ".join(first.locator(".query").all_text_contents())
        self.page.select_option("#order", "chain")
        for side, model in [(first, "run7"), (second, str(ROOT / "checkpoints" / "run8"))]:
            expected = run(FOLDER, "attn", "--ckpt", model, "--layer=4", "--input", chain)["clause_matrix"]
            np.testing.assert_allclose(printed(side), expected, atol=0.0051)
        np.testing.assert_allclose(printed(difference), printed(first) - printed(second), atol=0.0151)
        expect(self.page.locator("#caveats")).to_be_empty()
        self.assertEqual(self.saved().count(f"Chain 1 ({chain})"), 2)

    def test_sides_that_cannot_match_say_so(self) -> None:
        for name, words in [("own.html", "different inputs"), ("unlike.html", "different tokens")]:
            *_, difference = self.open(name)
            expect(self.page.locator("#caveats")).to_contain_text(words)
            expect(difference.locator(".heatmap")).to_be_hidden()
            expect(difference.locator(".absence")).to_contain_text(words)
            self.assertIn(words, self.saved())
        first, second, _ = self.open("namesakes.html")
        self.assertEqual(first.locator("[name=run] option").all_text_contents(), ["a/mine", "b/mine"])
        choose(first, layer="4", snapshot="after-1")
        expect(self.page.locator("#caveats")).to_contain_text("layer (4 and 2)")
        choose(second, run="a/mine")
        expect(self.page.locator("#caveats")).to_be_empty()
        expect(second.locator("h2")).to_contain_text("after-1: attention in layer 4")

    def test_going_back_shows_the_view_that_was_left(self) -> None:
        side, *_ = self.open("one.html")
        choose(side, layer="2")
        self.page.select_option("#order", "shown")
        self.page.wait_for_function("() => location.hash.includes('order=shown')")
        self.page.goto((FOLDER / "texts.html").as_uri())
        self.page.evaluate("history.back()")
        self.page.wait_for_function("() => document.title.startsWith('run7')")
        # Read in the page, since Playwright loses track of a page that Firefox restores whole.
        layer, order, title, heatmap = self.page.evaluate(
            "['[name=layer]', '#order', 'h2', '.heatmap'].map(name => document.querySelector(name))"
            ".map(node => node.value ?? node.textContent)"
        )
        self.assertEqual([layer, order], ["2", "shown"])
        self.assertIn("layer 2", title)
        self.assertIn("as shown", heatmap)

    def test_there_is_one_play_and_it_loses_no_click_and_keeps_its_scale(self) -> None:
        first, second, _ = self.open("own.html")
        self.page.select_option("#scale", "training")
        ticks = first.locator(".tick").all_text_contents()
        first.locator("[name=play]").click()
        expect(first.locator(".when")).not_to_contain_text("(start)")
        second.get_by_role("button", name="Pause").click()
        self.assertEqual(self.page.locator("[name=play]").all_text_contents(), ["Play", "Play"])
        self.assertEqual(first.locator(".tick").all_text_contents(), ticks)

        first.locator("[name=play]").click()
        first.locator(".curves").hover(position={"x": 45, "y": 80})
        self.page.mouse.down()
        expect(first.locator(".when")).not_to_have_text(first.locator(".when").inner_text())
        self.page.mouse.up()
        expect(first.locator(".when")).to_contain_text("(start)")
        expect(first.locator("[name=play]")).to_have_text("Play")

    def test_legends_have_values_at_every_snapshot_and_the_page_explains_itself(self) -> None:
        side, *_ = self.open("one.html")
        names = set()
        for snapshot in ["start", "mastered-2", "after-3"]:
            choose(side, snapshot=snapshot)
            expect(side.locator(".curves")).to_contain_text(re.compile(r"a4: \d\.\d\d"))
            self.assertEqual(
                "nearest logged" in (side.locator(".curves").text_content() or ""), snapshot != "after-3"
            )
            for chain in ["chain 1", "chain 2"]:
                choose(side, input=chain)
                names.add(self.page.evaluate("fileName(page.views[0])"))
        self.assertEqual(len(names), 6)
        for words in ["a4 is", "a frame holds", "pale curves", "Dotted"]:
            expect(self.page.locator("footer")).to_contain_text(words)

    def test_a_value_is_in_sight_and_so_is_a_second_side_in_a_frame(self) -> None:
        side, *_ = self.open("one.html")
        box = side.locator(".cells").bounding_box()
        assert box
        self.page.mouse.move(box["x"] + 20, box["y"] + 20)
        expect(side.locator(".cell")).to_contain_text("Query 1")
        expect(side.locator(".cell")).to_be_in_viewport(ratio=0.9)

        source = html.escape((FOLDER / "both.html").read_text())
        (FOLDER / "framed.html").write_text(
            f'<iframe sandbox="allow-scripts" width="800" height="600" srcdoc="{source}"></iframe>'
        )
        self.open("framed.html")
        frame = self.page.frame_locator("iframe")
        expect(frame.locator(".heatmap").nth(1)).to_be_in_viewport(ratio=0.3)
        frame.get_by_role("button", name="Save as SVG").press("Enter")
        expect(frame.locator("textarea")).to_be_visible()
        choose(frame.locator("section").first, layer="1")
        expect(frame.locator("textarea")).to_be_hidden()

    def test_any_text_shows_the_attention_that_transformers_gives(self) -> None:
        first, second, difference = self.open("texts.html")
        overview = difference.locator(".overview")
        tile = (overview.evaluate("node => node.clientHeight") - 44) / 3
        overview.click(position={"x": 30 + 1.5 * tile, "y": 28 + 1.5 * tile})
        expect(second.locator("h2")).to_contain_text("attention in L1H1")
        before, after = (patterns[1, 1] for patterns in PATTERNS)
        for side, expected in [(first, before), (second, after), (difference, before - after)]:
            np.testing.assert_allclose(printed(side), expected, atol=0.0051)

        first.locator(".tokens span").nth(2).hover()
        expect(second.locator(".cell")).to_contain_text(f"largest at key {after[2].argmax() + 1} ")
        colors = second.locator(".tokens span").evaluate_all(
            "all => all.map(token => token.style.backgroundColor)"
        )
        greens = [int(color.split(",")[1]) for color in colors]
        self.assertEqual(np.argmax(greens), after[2].argmax())

        self.page.get_by_label("Hide special tokens").check()
        np.testing.assert_allclose(printed(first), before[1:-1, 1:-1], atol=0.0051)
        first.locator("[name=input]").select_option("2")
        expect(second.locator(".caption")).to_contain_text("</script> e")

    def test_a_model_differs_from_itself_nowhere(self) -> None:
        first, second, difference = self.open("both.html")
        choose(second, run="run7")
        self.assertTrue(printed(first).any() and not printed(difference).any())


class InFirefox(InChromium):
    name = "firefox"
