"""A test with a page also fails on an error in the console, or on a request to another origin."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests import browsers
from tests.programs import lacking
from tests.service.dashboard.scene import set_scene
from tests.service.jobs.team import Team
from tests.service.live import running
from tests.services import PATIENCE


@pytest.fixture(scope="module")
def browser():
    """It lasts for one file only, since Playwright keeps an event loop in the main thread."""
    if not browsers.program():
        lacking(browsers.NOT_INSTALLED)
    expect.set_options(timeout=PATIENCE * 1000)
    with browsers.chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A real server and worker."""
    folder = tmp_path_factory.mktemp("team")
    with Team(folder, str(folder / "team.db"), workers=1) as team:
        yield team.restore()


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """A service whose jobs stay as they are, and its scene."""
    with running(tmp_path_factory.mktemp("staged")) as live:
        yield live, set_scene(live)


@pytest.fixture
def page(browser):
    """A test that provokes a failed request names it in `page.expected`.

    Ask for it after `live`, so that it closes while its server is still there.
    """
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page, errors, origins = context.new_page(), [], set()
        page.expected = None
        page.on(
            "console", lambda said: said.type in ("error", "warning") and errors.append(said.text)
        )
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: origins.add(urlsplit(request.url)[:2]))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert [text for text in errors if not (page.expected and page.expected in text)] == []
    assert len(origins) == 1
