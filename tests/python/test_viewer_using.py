"""Using the viewer in Chromium and in Firefox: what stays put, what is in sight, and what is ranked."""

import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import viewer_pages
from playwright.sync_api import Locator, expect
from program import run
from project import PROGRAM
from safetensors.numpy import load_file
from viewer_pages import choose

WIDE, NARROW = ({"width": width, "height": 700} for width in (1366, 800))
FOLDER = Path(tempfile.mkdtemp())
TEXT = (
    "When Kate and Paul went to the park on a cold wet Sunday morning in March , Kate gave a book about "
    "the long history of lighthouses to Paul , who read it on the train home and then lent it to his little "
    "sister Anna ."
)
#: GPT-2's layers and heads. The name needs quotes in a shell, and large weights make the heads differ.
DECODER = "Kate's model"
CONFIG = """
model = { arch = "gpt2", layers = 12, heads = 12, width = 24, settings.initializer_range = 0.15 }
experience = [{ train = "text.txt", test = "text.txt" }]
train = { epochs = 2, epoch_steps = 1, batch = 1, lr = 0.01, warmup_steps = 0 }
compute.threads = 1
"""
SNAPSHOTS = [f"{DECODER}@start", f"{DECODER}@after-1"]
#: What the commands report, by a name of ours.
REPORTS: dict[str, Any] = {}


def setUpModule() -> None:
    unittest.addModuleCleanup(shutil.rmtree, FOLDER)
    (FOLDER / "text.txt").write_text(TEXT)
    (FOLDER / "config.toml").write_text(CONFIG)
    run(FOLDER, "train", "--config=config.toml", "--out", DECODER)
    for name, arguments in {
        "both": ["--ckpt", "run7", "run8"],
        "unequal": ["--inputs=1", "--ckpt", "run7", "albert-tokens"],
        "text": ["--text", TEXT, "--inspect=L9H7", "--ckpt", *SNAPSHOTS],
        "text-run": ["--ckpt", DECODER],
    }.items():
        run(FOLDER, "view", f"--out={name}.html", *arguments)
    REPORTS["row"] = run(FOLDER, "diff", "run7", "--inputs=8", "--head=L3H0", "--view=row.html")
    for side, snapshot in zip("ab", SNAPSHOTS, strict=True):
        REPORTS[side] = run(FOLDER, "attn", "--ckpt", snapshot, "--text", TEXT, f"--save={side}.safetensors")


def attention(side: str) -> np.ndarray:
    """`[layer, head, query, key]` on the text."""
    capture = load_file(FOLDER / f"{side}.safetensors")
    return np.concatenate([capture[f"layer{layer}"] for layer in range(1, 13)])


def boxes(nodes: Locator) -> list[list[float]]:
    """The left, top, right and bottom of those that are shown."""
    return nodes.evaluate_all(
        "all => all.filter(node => node.checkVisibility()).map(node => node.getBoundingClientRect())"
        ".map(box => [box.left, box.top, box.right, box.bottom])"
    )


def ticks(side: Locator) -> list[float]:
    return [float(tick.lstrip("≥")) for tick in side.locator(".tick").all_text_contents()]


def ranking(side: Locator) -> dict[str, float]:
    pairs = (text.split(": ") for text in side.locator(".ranking button").all_text_contents())
    return {name: float(value) for name, value in pairs}


def tile(side: Locator, layer: int, head: int) -> dict[str, float]:
    """The middle of a head's tile in an overview of 12 by 12."""
    size = (side.locator(".overview").evaluate("node => node.clientWidth") - 34) / 12
    return {"x": 30 + (head + 0.5) * size, "y": 28 + (layer + 0.5) * size}


class InChromium(viewer_pages.Case):
    folder = FOLDER

    def assert_ranked(self, side: Locator, values: dict[str, float]) -> None:
        found = ranking(side)
        self.assertGreater(len(found), 2)
        self.assertEqual([*found], sorted(values, key=lambda name: -values[name])[: len(found)])
        np.testing.assert_allclose([*found.values()], [values[name] for name in found], atol=0.0051)

    def test_no_control_moves_while_the_slider_is_dragged_or_the_difference_goes(self) -> None:
        controls = self.page.locator("select, input, [name=play], .overview:not(section:nth-child(3) *)")
        for size in [WIDE, NARROW]:
            # With the sides unlinked, only some moments show both the same input.
            first, _, third = self.open("both.html#link-choices=0&link-time=0", size)
            before, ((left, top, right, bottom),) = boxes(controls), boxes(first.locator("[name=point]"))
            self.page.mouse.move(right - 5, (top + bottom) / 2)
            self.page.mouse.down()
            points, absences = [], set()
            for across in np.linspace(right - 5, left, 5):
                self.page.mouse.move(across, (top + bottom) / 2)
                points.append(int(first.locator("[name=point]").input_value()))
                absences.add(third.locator(".absence").is_visible())
                self.assertEqual(boxes(controls), before)
            self.page.mouse.up()
            self.assertEqual((points, absences), (sorted({0, *points}, reverse=True), {True, False}))

    def test_the_address_keeps_the_view(self) -> None:
        state = (
            "[...document.querySelectorAll('select, input, h2, .tick')]"
            ".map(node => node.type === 'checkbox' ? node.checked : node.value ?? node.textContent)"
        )
        first, second, _ = self.open("both.html")
        usual = self.page.evaluate(state)
        self.page.select_option("#scale", "fitted")
        self.page.get_by_label("Slide together").uncheck()
        choose(first, layer="2", set="1", input="chain 3", score="first-clause mass")
        choose(second, snapshot="after-1")
        self.page.wait_for_function("() => location.hash.includes('b.step=2500')")
        chosen, view = self.page.evaluate(state), self.page.evaluate("location.hash")
        self.assertNotEqual(chosen, usual)
        self.page.reload()
        self.assertEqual(self.page.evaluate(state), chosen)
        self.open(f"both.html{view}")
        self.assertEqual(self.page.evaluate(state), chosen)
        # The file may have been written again, with other choices.
        self.open("both.html#a.run=9&a.layer=99&a.set=%3Cb%3E&b.step=x&scale=none&other=1")
        self.assertEqual(self.page.evaluate(state), usual)

    def test_linked_sides_show_one_test_set_and_moments_of_one_name(self) -> None:
        first, second, third = self.open("both.html#a.step=5500&b.step=5500")
        for side in [first, second]:
            expect(side.locator(".caption")).to_contain_text("of test set 3 at")
        expect(third.locator(".heatmap")).to_be_visible()
        expect(self.page.locator("#caveats")).to_contain_text("differ in step (5500 and 5000).")

        first, second, _ = self.open("unequal.html")
        for leader, follower, snapshot in [(first, second, "after-1"), (second, first, "mastered-2")]:
            choose(leader, snapshot=snapshot)
            expect(follower.locator(".when")).to_contain_text(f"({snapshot})")
            expect(self.page.locator("#caveats")).not_to_contain_text("step")

    def test_heads_are_ranked_by_score_and_by_change(self) -> None:
        first, second, third = self.open("text.html", WIDE)
        for score in ["previous_token", "entropy"]:
            first.locator("[name=score]").select_option(score)
            for side, report in [(first, "a"), (second, "b")]:
                self.assert_ranked(side, {head["name"]: head[score] for head in REPORTS[report]["heads"]})
        difference = attention("a") - attention("b")
        moved = abs(difference).sum(-1).mean(-1) / 2
        self.assert_ranked(third, {f"L{at}H{head}": moved[at, head] for at, head in np.ndindex(12, 12)})
        third.locator(".ranking button").first.click()
        expect(second.locator("h2")).to_contain_text(f"attention in {next(iter(ranking(third)))}")

        third.locator(".overview").hover(position=tile(third, 3, 5))
        expect(third.locator(".cell")).to_have_text(
            f"L3H5: change {moved[3, 5]:.3f}, rank {(moved >= moved[3, 5]).sum()} of 144"
        )
        # The overview's scale holds every tile, whichever head is open.
        top = self.page.evaluate("page.views[2].tileScale.top")
        largest = self.page.evaluate("Math.max(...page.views[2].tiles.flat(2).map(row => Math.max(...row)))")
        self.assertLessEqual(largest, top)
        third.locator(".overview").click(position=tile(third, *np.unravel_index(moved.argmin(), moved.shape)))
        self.assertEqual(self.page.evaluate("page.views[2].tileScale.top"), top)
        self.assertLess(ticks(third)[-1], top)

        choose(second, run=SNAPSHOTS[0])
        self.assertEqual({*ranking(third).values()}, {0})

    def test_a_runs_heads_are_ranked_by_the_log_at_the_step_that_is_named(self) -> None:
        side, *_ = self.open("both.html#compare=0")
        for snapshot, lead in [("after-2", "Highest:"), ("start", "Highest at step 25:")]:
            choose(side, snapshot=snapshot, layer="4")
            expect(side.locator(".ranking span")).to_have_text(lead)
            expect(side.locator(".curves")).to_contain_text(f"layer 4: {ranking(side)['layer 4']:.2f}")

    def test_a_tile_leads_to_what_inspect_says(self) -> None:
        first, second, _ = self.open("text.html", WIDE)
        dialog = self.page.locator("dialog")
        first.locator(".overview").dblclick(position=tile(first, 2, 10))
        self.assertEqual(
            shlex.split(dialog.locator("code").inner_text()),
            ["lego-interp", "inspect", "--ckpt", SNAPSHOTS[0], "L2H10"],
        )
        expect(dialog.locator("pre")).to_be_empty()
        self.page.keyboard.press("Escape")

        second.locator(".overview").dblclick(position=tile(second, 9, 7))
        _, *arguments = shlex.split(dialog.locator("code").inner_text())
        said = subprocess.check_output([PROGRAM, *arguments], cwd=FOLDER, text=True)
        report = (dialog.locator("pre").text_content() or "").strip()
        self.assertIn("Output-value circuit", report)
        self.assertEqual(said[: len(report)], report)
        dialog.get_by_role("button", name="Close").click()
        expect(dialog).to_be_hidden()

        side, *_ = self.open("text-run.html#a.step=0")
        expect(side.locator(".inspect")).to_be_disabled()
        choose(side, head="H1")
        side.get_by_role("button", name="Inspect").click()
        self.assertEqual(shlex.split(dialog.locator("code").inner_text())[-2:], [SNAPSHOTS[0], "L11H1"])

    def test_a_fitted_scale_fits_what_is_shown(self) -> None:
        side, *_ = self.open("text.html#compare=0&scale=fitted")
        shown = attention("a")[9, 7, 1:, 1:]
        self.assertTrue(ticks(side)[-1] / 2 < shown.max() <= ticks(side)[-1] < 1, (ticks(side), shown.max()))
        self.page.get_by_label("Hide first and special tokens").check()
        self.assertEqual(
            [token.strip() for token in side.locator(".tokens span").all_text_contents()], TEXT.split()[1:]
        )

        side, *_ = self.open("unequal.html#compare=0&a.run=2&a.step=0&a.layer=1")
        at_start = ticks(side)[-1]
        self.page.select_option("#scale", "training")
        self.assertLess(at_start, 0.1)
        self.assertGreater(ticks(side)[-1], 0.5)

    def test_a_row_of_checkpoints_names_its_heads_and_moments_and_keeps_its_axis(self) -> None:
        side, *_ = self.open("row.html", WIDE)
        stages = REPORTS["row"]["results"]
        expect(side.locator("h2")).to_have_text("after-3: attention in L3H0")
        self.assertNotIn("layer", " ".join(side.locator("svg, h2, .ranking").all_text_contents()))
        names = [stage["checkpoint"].removeprefix("run7@") for stage in stages]
        self.assertEqual(side.locator(".moment").all_text_contents()[:5], names)
        self.assert_ranked(side, {head["name"]: head["previous_clause_mass"] for head in stages[-1]["heads"]})
        clauses = side.locator(".tokens span").all_text_contents()
        expect(side.locator(".caption")).to_contain_text(", ".join(clauses))

        axes = side.locator(".curves text[text-anchor=end]")
        before = axes.all_text_contents()
        choose(side, layer="L5")
        self.assertEqual(axes.all_text_contents(), before)

        self.page.evaluate(
            "() => { window.setInterval = (_, milliseconds) => (window.pace = milliseconds); }"
        )
        side.get_by_role("button", name="Play").click()
        expect(side.locator(".when")).to_have_text("checkpoint 1 (start)")
        self.assertGreaterEqual(self.page.evaluate("pace"), 1000)

    def test_the_figures_are_in_sight_and_nothing_covers_them(self) -> None:
        for name, size in product(["both.html", "text.html", "text-run.html", "row.html"], [WIDE, NARROW]):
            with self.subTest(name=name, size=size):
                first, second, _ = self.open(name, size)
                first.locator(".cells").hover(force=True)
                expect(first.locator(".cell")).to_contain_text("Query")
                parts = boxes(first.locator(".tokens, .cell, .heatmap svg, .overview, .curves svg, .values"))
                for one, other in combinations(parts, 2):
                    overlap = np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])
                    self.assertLess(min(overlap), 1, (one, other))
                for side in [first, second]:
                    first_chart = boxes(side.locator(".curves svg > g"))[:1]
                    for *_, right, bottom in boxes(side.locator(".cells, .overview")) + first_chart:
                        self.assertTrue(right <= size["width"] and bottom <= size["height"], (right, bottom))
                is_cut = (
                    "node => node.scrollHeight > node.clientHeight || node.scrollWidth > node.clientWidth"
                )
                self.assertFalse(any(first.locator(part).evaluate(is_cut) for part in [".tokens", ".cell"]))
                labels = first.locator(".query").evaluate_all(
                    "all => all.map(node => node.getAttribute('font-size'))"
                )
                self.assertGreaterEqual(min(map(float, labels)), 10)

    def test_the_words_are_whole_and_are_about_this_page(self) -> None:
        side, *_ = self.open("text.html")
        self.assertEqual(side.locator(".tokens span").count(), 47)
        expect(side.locator(".caption")).to_contain_text(TEXT)
        expect(self.page.locator("footer")).not_to_contain_text(re.compile("curve|training|frame"))
        self.open("row.html")
        expect(self.page.locator("footer")).not_to_contain_text(re.compile("pale|Dotted|Inspect"))
        side, *_ = self.open("both.html#a.input=1&order=shown")
        chain = ", ".join(side.locator(".query").all_text_contents())
        expect(side.locator(".caption")).to_contain_text(f"Chain 1 ({chain})")


class InFirefox(InChromium):
    name = "firefox"


class Advice(unittest.TestCase):
    def test_what_is_missing_or_wrong_is_named(self) -> None:
        for arguments, advice in [
            (["--ckpt", f"{DECODER}/step-0"], "is viewed on texts; add --text"),
            (["--ckpt", "run7", "--inspect=L1H0"], "--inspect is for a page of texts"),
            (["--ckpt", DECODER, "--text=Kate", "--inspect=3"], "such as L9H9"),
            (["--ckpt", DECODER, "--text=Kate", "--inspect=L12H0"], "L12H0"),
        ]:
            done = subprocess.run([PROGRAM, "view", *arguments], cwd=FOLDER, capture_output=True, text=True)
            self.assertEqual(done.returncode, 2, done.stderr)
            self.assertIn(advice, done.stderr)
