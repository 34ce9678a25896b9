"""What the tests do with a page."""

from urllib.parse import urljoin

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.service.live import bearer
from tests.services import wait_for


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def figure(page, label):
    return page.locator(f'.figures dt:text-is("{label}") + dd')


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(button(page, "Sign out")).to_be_visible()


def visit(page, url, token):
    """Already signed in, which saves two page loads."""
    page.request.post(urljoin(url, "/sign-in"), headers=bearer(token))
    page.goto(url)


def await_state(page, state):
    """`expect` would back off to looking once a second."""
    status = page.locator("h1 [role=status]")
    wait_for(lambda: [text.strip() for text in status.all_text_contents()] == [state], state)


def await_code(page):
    wait_for(lambda: not page.get_by_text("Building the scheduled TIR").count(), "the code")


def assert_accessible(page, *rules):
    """By all of axe-core's rules, unless some are named."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    options = {"resultTypes": ["violations"]} | ({"runOnly": list(rules)} if rules else {})
    # A listing has thousands of coloured words, and five colours.
    context = {"exclude": [".code span:nth-of-type(n + 30)"]}
    found = page.evaluate("async (all) => (await axe.run(...all)).violations", [context, options])
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], page.url
