"""The notebooks, run from Chromium in a real Jupyter server on loopback, at a laptop's size."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

from browsers import LAPTOP, launch
from fake_hub import IN_FULL, variables
from playwright.sync_api import expect, sync_playwright
from project import ROOT

NOTEBOOK = "jupyterapp.shell.currentWidget"
# Every cell is drawn, on the screen or not.
SETTINGS = '{"windowingMode": "none"}'


class Notebooks(unittest.TestCase):
    address: str

    @classmethod
    def setUpClass(cls) -> None:
        scratch = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, scratch)
        # A notebook must need no file beside it.
        (scratch / "work").mkdir()
        for notebook in (ROOT / "examples").glob("*.ipynb"):
            shutil.copy(notebook, scratch / "work")
        settings = (
            scratch / "config/lab/user-settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
        )
        settings.parent.mkdir(parents=True)
        settings.write_text(SETTINGS)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port, token = free.getsockname()[1], secrets.token_hex()
        own = {f"JUPYTER_{kind}_DIR": str(scratch / kind.lower()) for kind in ["CONFIG", "DATA", "RUNTIME"]}
        own |= {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(scratch / "ipython")}
        flags = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            f"--port={port}",
            "--JupyterNotebookApp.expose_app_in_browser=True",
        ]
        server = subprocess.Popen(
            [sys.executable, "-m", "notebook", *flags],
            cwd=scratch / "work",
            env=variables(scratch) | own,
            stderr=subprocess.DEVNULL,
        )
        cls.addClassCleanup(server.wait)
        cls.addClassCleanup(server.terminate)
        while not list((scratch / "runtime").glob("jpserver-*.json")):
            assert server.poll() is None, "Jupyter did not start"
            time.sleep(0.1)
        cls.address = f"http://127.0.0.1:{port}/notebooks/{{}}.ipynb?token={token}"

    def follow(self, name: str) -> None:
        playwright = self.enterContext(sync_playwright())
        page = self.enterContext(launch(playwright, "chromium")).new_page(viewport=LAPTOP)
        page.set_default_timeout(900_000 if IN_FULL else 240_000)
        page.goto(self.address.format(name))
        page.wait_for_function(
            f"window.{NOTEBOOK.replace('.', '?.')}?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        cells: list[Any] = page.evaluate(f"{NOTEBOOK}.content.model.toJSON().cells")
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        self.assertEqual([output["traceback"] for output in outputs if "traceback" in output], [])
        self.assertTrue(all(cell["execution_count"] for cell in cells if cell["cell_type"] == "code"))

        figures = page.locator(".jp-RenderedSVG img")
        expect(figures).to_have_count(2)
        self.assertEqual(
            figures.evaluate_all("all => all.map(image => image.naturalWidth > 300)"), [True, True]
        )
        side = page.frame_locator(".jp-OutputArea iframe").locator("section").first
        side.locator("[name=layer]").select_option(label="L0")
        expect(side.locator("h2")).to_contain_text("attention in L0H")
        side.locator(".tokens span").nth(1).hover()
        expect(side.locator(".cell")).to_contain_text("Query 2 ")
        if pictures := os.environ.get("NOTEBOOK_PICTURES"):
            page.screenshot(path=Path(pictures, f"{name}-viewer.png"))
            page.set_viewport_size({"width": 1100, "height": 5200})
            page.screenshot(path=Path(pictures, f"{name}.png"))

    def test_indirect_objects(self) -> None:
        self.follow("indirect-objects")

    def test_what_a_fine_tune_forgot(self) -> None:
        self.follow("what-did-my-fine-tune-forget")
