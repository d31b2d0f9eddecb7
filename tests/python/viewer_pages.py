"""Opening the viewer's pages in a browser, and reading them."""

import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from browsers import LAPTOP, launch
from playwright.sync_api import Browser, Locator, Page, sync_playwright


def printed(side: Locator) -> np.ndarray:
    """The numbers in the cells of a heatmap."""
    cells = np.array(side.locator(".heatmap text[fill]").all_text_contents(), dtype=float)
    return cells.reshape(2 * [round(len(cells) ** 0.5)])


def choose(side: Locator, **labels: str) -> None:
    for name, label in labels.items():
        side.locator(f"[name={name}]").select_option(label=label)


class Case(unittest.TestCase):
    """A class's tests share one browser and one tab. A script's error fails the test."""

    name = "chromium"
    folder: Path
    browser: Browser
    page: Page
    errors: list[Exception]

    @classmethod
    def setUpClass(cls) -> None:
        playwright = sync_playwright().start()
        cls.addClassCleanup(playwright.stop)
        cls.browser = launch(playwright, cls.name)
        cls.addClassCleanup(cls.browser.close)
        cls.page, cls.errors = cls.browser.new_page(), []
        cls.page.on("pageerror", lambda error: cls.errors.append(error))

    def tearDown(self) -> None:
        errors, self.errors[:] = list(self.errors), []
        self.assertEqual(errors, [])

    def open(self, name: str, size: dict[str, int] = LAPTOP) -> list[Locator]:
        """Loads a page afresh, and gives its three columns. The name may end in `#` and a view."""
        file, mark, view = name.partition("#")
        self.page.goto("about:blank")
        self.page.set_viewport_size(size)
        self.page.goto((self.folder / file).as_uri() + mark + view)
        return self.page.locator("section").all()

    def saved(self) -> str:
        """The words of the figure that "Save as SVG" writes."""
        source = self.page.evaluate("figureSource(page.views, page.caveats)")
        return " ".join(ElementTree.fromstring(source).itertext())
