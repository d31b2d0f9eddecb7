"""The pages of `view` in the system's Chromium, offline."""

import html
import json
import re
import shutil
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from browsers import launch
from playwright.sync_api import Browser, Locator, expect, sync_playwright
from program import flags, rows, run
from safetensors.numpy import load_file

# A folder's name cannot hold a slash, so the end of a script is tried among the labels.
HOSTILE_RUN = '<s>a<b &amp; "<!--<script> =1+1 \N{GREEK SMALL LETTER SIGMA} $& \x01'
HOSTILE_LABELS = ["<s>", "a<b", "&amp;", '"', "<!--", "</script>"]
SVG_TEXT = "{http://www.w3.org/2000/svg}text"


class Viewer(unittest.TestCase):
    folder: Path
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        run(cls.folder, "train", "--out", "small", *flags())
        other = "task.encoding=tokens task.story=full task.length=4 task.train_length=4 model.layers=2"
        run(cls.folder, "train", "--out", "other", "--arch", "bert", *flags(f"{other} model.heads=4"))
        playwright = sync_playwright().start()
        cls.addClassCleanup(playwright.stop)
        cls.browser = launch(playwright, "chromium")

    def setUp(self) -> None:
        context = self.browser.new_context(offline=True, viewport={"width": 1300, "height": 900})
        self.addCleanup(context.close)
        self.page = context.new_page()
        self.problems: list[str] = []
        self.requests: list[str] = []
        self.page.on("console", lambda message: self.problems.append(message.text))
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def tearDown(self) -> None:
        self.assertEqual(self.problems, [])
        self.assertEqual({url for url in self.requests if url != (self.folder / "page.html").as_uri()}, set())

    def source(self, *runs: str) -> str:
        run(self.folder, "view", "--out", "made.html", "--ckpt", *runs)
        return (self.folder / "made.html").read_text()

    def open(self, source: str) -> Locator:
        """Opens a page, and gives its first side."""
        (self.folder / "page.html").write_text(source)
        self.page.goto((self.folder / "page.html").as_uri())
        return self.page.locator("section").first

    def choose(self, side: Locator, **labels: str) -> None:
        for name, label in labels.items():
            side.locator(f"[name={name}]").select_option(label=label)

    def read_cell(self, side: Locator) -> float:
        return float(side.locator(".cell").inner_text().rsplit(": ", 1)[1])

    def printed(self, side: Locator) -> np.ndarray:
        """The numbers in the cells of a heatmap of six positions."""
        texts = side.locator(".heatmap text[fill]").all_text_contents()
        return np.array(texts, dtype=float).reshape(6, 6)

    def assert_masses(self, side: Locator, *attn: str) -> None:
        report = run(self.folder, "attn", *attn)
        found = re.findall(r"mass ([\d.]+) \(uniform ([\d.]+)\)", side.locator(".caption").inner_text())
        names = ["previous_clause_mass", "first_clause_mass"]
        expected = [(report[name], report["uniform"][name]) for name in names]
        np.testing.assert_allclose(np.array(found, dtype=float), expected, atol=6e-4)

    def saved_texts(self) -> list[str]:
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="Save as SVG").press("Enter")
        return [node.text or "" for node in ElementTree.parse(download.value.path()).iter(SVG_TEXT)]

    def assert_fits(self, page: Locator) -> None:
        self.assertTrue(page.evaluate("page => page.scrollWidth <= page.clientWidth"))

    def test_run7_shows_what_attn_reports(self) -> None:
        side = self.open(self.source("run7"))
        self.choose(side, layer="4")
        attn = ["--ckpt", "run7", "--layer", "4", "--inputs", "8"]
        expected = run(self.folder, "attn", *attn)["clause_matrix"]
        np.testing.assert_allclose(self.printed(side), expected, atol=0.0051)
        self.assert_masses(side, *attn)

    def test_every_choice_changes_the_pattern_as_in_attn(self) -> None:
        side = self.open(self.source("small"))
        self.choose(side, snapshot="after-1", layer="3", head="2", set="3")
        attn = ["attn", "--ckpt=small", "--after=1", "--layer=3", "--head=2", "--on=3"]
        for order in ["shown", "chain"]:
            self.page.select_option("#order", order)
            for label, count in [("mean of 8", 8), ("chain 1", 1)]:
                self.choose(side, input=label)
                report = run(self.folder, *attn, f"--order={order}", f"--inputs={count}")
                np.testing.assert_allclose(self.printed(side), report["clause_matrix"], atol=0.0051)
            drawn = [node.text for node in ElementTree.parse(self.folder / report["figure"]).iter(SVG_TEXT)]
            labels = side.locator(".query").all_text_contents()
            self.assertEqual(labels, [text.strip() for text in drawn if text and " = " in text][:6])

    def test_the_keyboard_alone_reads_a_frame_and_the_curves(self) -> None:
        side = self.open(self.source("small"))

        def keys_at(selector: str, *keys: str) -> None:
            for _ in range(20):
                if self.page.locator(f"{selector}:focus").count():
                    break
                self.page.keyboard.press("Tab")
            for key in keys:
                self.page.keyboard.press(key)

        keys_at("#order", "ArrowDown")
        keys_at("[name=layer]", "ArrowUp")
        keys_at("[name=head]", "End")
        keys_at("[name=input]", "End", "ArrowUp")
        keys_at("[name=point]", "Home", *["ArrowRight"] * 3)
        keys_at(".heatmap", "PageDown", "ArrowLeft", "ArrowDown", "ArrowDown", "ArrowRight")
        expect(side.locator(".when")).to_have_text("step 16, epoch 4, experience 2")
        frame = load_file(self.folder / "small" / "step-16" / "frame-on-2.safetensors")["layer3"][6, 1]
        np.testing.assert_allclose(self.printed(side), frame, atol=0.0051)
        expect(side.locator(".cell")).to_contain_text(re.compile(r"Query 3 .* key 2 "))
        self.assertAlmostEqual(self.read_cell(side), frame[2, 1], delta=6e-5)

        keys_at(".curves", "ArrowRight")
        found = re.findall(r" (\d\.\d{3})", side.locator(".values").inner_text())
        accuracies = rows(self.folder / "small" / "accuracy.csv", step=20, tested_on=2)[3:]
        (logged,) = rows(self.folder / "small" / "signatures.csv", step=20, tested_on=2, layer=3, head=2)
        expected = [row["accuracy"] for row in accuracies]
        expected += [logged["previous_clause_mass"], logged["first_clause_mass"]]
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), atol=6e-4)

    def test_curves_are_of_the_chosen_set_or_of_the_one_then_trained(self) -> None:
        side = self.open(self.source("small"))
        self.choose(side, head="1")
        for label, tested_on in [("being trained", 2), ("1", 1)]:
            self.choose(side, set=label)
            side.locator(".curves").press("ArrowDown")
            for _ in range(4):
                self.page.keyboard.press("ArrowRight")
            place = {"step": 20, "tested_on": tested_on, "layer": 4, "head": 1}
            (logged,) = rows(self.folder / "small" / "signatures.csv", **place)
            found = float(side.locator(".values").inner_text().split()[-1])
            self.assertAlmostEqual(found, float(logged["first_clause_mass"]), delta=6e-4)

    def test_the_pointer_reads_cells_and_moves_the_cursor(self) -> None:
        side = self.open(self.source("small"))
        box = side.locator(".cells").bounding_box()
        assert box
        self.page.mouse.move(box["x"] + box["width"] * 4.5 / 6, box["y"] + box["height"] * 1.5 / 6)
        expected = run(self.folder, "attn", "--ckpt", "small", "--inputs", "8")["clause_matrix"][1][4]
        self.assertAlmostEqual(self.read_cell(side), expected, delta=6e-5)

        cursor = side.locator(".cursor").first
        at_end = cursor.get_attribute("x1") or ""
        side.locator(".curves").click(position={"x": 52, "y": 80})
        expect(side.locator(".when")).to_contain_text("(start)")
        expect(cursor).not_to_have_attribute("x1", at_end)
        side.get_by_role("button", name="Play").click()
        expect(cursor).to_have_attribute("x1", at_end, timeout=20_000)
        expect(side.locator("[name=play]")).to_have_text("Play")

    def test_two_snapshots_side_by_side(self) -> None:
        first, second = self.open(self.source("small")), self.page.locator("section").nth(1)
        expect(second).to_be_hidden()
        self.page.get_by_label("Compare").check()
        self.choose(first, layer="2", set="1", snapshot="after-2")
        for side, after in [(first, "2"), (second, "1")]:
            self.assert_masses(side, "--ckpt=small", "--inputs=8", "--layer=2", "--on=1", "--after", after)
        self.assert_fits(self.page.locator("html"))

    def test_two_runs_that_share_no_size(self) -> None:
        first, second = self.open(self.source("small", "other")), self.page.locator("section").nth(1)
        self.choose(first, layer="4", set="3")
        self.assert_masses(second, "--ckpt=other", "--inputs=8", "--layer=2")
        self.choose(second, head="3", set="full", snapshot="start")
        self.assert_masses(first, "--ckpt=small", "--inputs=8", "--layer=4", "--head=2", "--step=0")
        self.assert_masses(second, "--ckpt=other", "--inputs=8", "--head=3", "--on=full", "--step=0")
        texts = self.saved_texts()
        self.assertLessEqual(
            {"[CLS]", "a6", "key, in chain order", "attention", "uniform", "chance"}, {*texts}
        )
        self.assertIn("B. other (BERT), start: attention in layer 2, head 3", texts)
        self.choose(first, run="other")
        self.assertEqual(first.locator(".query").count(), 22)

    def test_one_snapshot_and_no_logs(self) -> None:
        shutil.copytree(self.folder / "small", self.folder / "bare")
        (self.folder / "bare" / "snapshots.csv").write_text("step,epoch,trained_on,label\n0,0,1,start\n")
        for log in ["accuracy.csv", "signatures.csv"]:
            (self.folder / "bare" / log).write_text("")
        side = self.open(self.source("bare"))
        self.assert_masses(side, "--ckpt=bare", "--inputs=8")
        expect(side.locator(".curves")).to_be_hidden()
        self.assertIn("attention", self.saved_texts())

    def test_names_stay_text(self) -> None:
        def tags() -> list[str]:
            return self.page.locator(":not(svg *)").evaluate_all("all => all.map(node => node.tagName)")

        self.open(self.source("small"))
        expected = tags()
        shutil.copytree(self.folder / "small", self.folder / HOSTILE_RUN)
        labels = json.dumps(HOSTILE_LABELS).replace("<", "\\u003c")
        side = self.open(self.source(HOSTILE_RUN).replace('["a1","a2","a3","a4","a5","a6"]', labels))
        self.assertEqual(tags(), expected)
        self.assertIn(HOSTILE_RUN, side.locator("h2").text_content() or "")
        self.assertEqual(side.locator(".query").all_text_contents(), HOSTILE_LABELS)
        texts = self.saved_texts()
        self.assertIn(HOSTILE_RUN.replace("\x01", "\N{REPLACEMENT CHARACTER}"), " ".join(texts))
        self.assertLessEqual({*HOSTILE_LABELS}, {*texts})

    def test_a_users_elements_stay_text_on_a_chain_of_64(self) -> None:
        names = ["</script>", "=1+1"]
        (self.folder / "two.csv").write_text("*,{0},{1}\n{0},{0},{1}\n{1},{1},{0}\n".format(*names))
        story = f"[{{elements={names},relations={names}}}]".replace(" ", "")
        task = f"task.group=two.csv task.story={story} task.length=64 model.layers=1 train.epochs=1"
        run(self.folder, "train", "--out", "own", *flags(task))
        side = self.open(self.source("own"))
        self.choose(side, input="chain 1")
        labels = side.locator(".tokens span").all_text_contents()
        self.assertEqual(len(labels), 64)
        self.assertTrue(all(any(name in label for label in labels) for name in names))
        # Seven inches have room for every second label.
        self.assertLessEqual({*labels[::2]}, {*self.saved_texts()})

    def test_a_narrow_sandboxed_frame(self) -> None:
        source = html.escape(self.source("small", "other"))
        self.open(f'<iframe sandbox="allow-scripts" width="360" height="800" srcdoc="{source}"></iframe>')
        frame = self.page.frame_locator("iframe")
        side = frame.locator("section").first
        self.choose(side, layer="1", snapshot="after-2")
        self.assert_masses(side, "--ckpt=small", "--inputs=8", "--layer=1", "--after=2")
        self.assert_fits(frame.locator("html"))
        frame.get_by_role("button", name="Save as SVG").click()
        figure = ElementTree.fromstring(frame.locator("textarea").input_value())
        self.assertIn("attention", [node.text for node in figure.iter(SVG_TEXT)])
        # The frame may not download, and Chromium says so.
        self.problems = [problem for problem in self.problems if "allow-downloads" not in problem]
