"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

NOT_INSTALLED = "Chromium is not installed (on Debian: apt-get install chromium)"
# It then sends nothing but the pages' own requests.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_QUIET += ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def program():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    assert program(), NOT_INSTALLED
    with sync_playwright() as playwright:
        options = {"executable_path": program(), "args": [*_QUIET, "--disable-gpu"]}
        with closing(playwright.chromium.launch(**options)) as browser:
            yield browser
