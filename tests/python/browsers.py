"""The system's Chromium and Firefox, driven by Playwright."""

import shutil

from playwright.sync_api import Browser, Playwright

LAPTOP = {"width": 1366, "height": 650}


def launch(playwright: Playwright, name: str) -> Browser:
    """`chromium` or `firefox`."""
    path = shutil.which(name) or shutil.which(f"{name}-esr") or shutil.which(f"{name}-browser")
    assert path, f"these tests need {name}; on Debian, install the packages chromium and firefox-esr"
    if name == "firefox":
        # This channel speaks WebDriver BiDi, and so needs no patched Firefox.
        return playwright.firefox.launch(channel="moz-firefox", executable_path=path)
    return playwright.chromium.launch(executable_path=path)
