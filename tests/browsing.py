"""The console's visitors: a real Chromium (`console`), and a plain HTTP client that runs no scripts (`Visitor`)."""

import contextlib
import html
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import needs

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    # The headless shell is the same engine with no window around each page, which takes far less time to open.
    chromium = shutil.which("chromium-headless-shell") or needs.program("chromium", "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def console(browser):
    """`console(served, key, path)` gives a signed-in page. `key` is a role or a secret; other options are Playwright's.

    A script's error, a dialog or a CSP violation fails the test.
    """
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(served, key="approver", path="/", **options):
            context = stack.enter_context(browser.new_context(base_url=served.url, **options))
            name, _, secret = Visitor(served, key).cookie["cookie"].partition("=")
            context.add_cookies([{"name": name, "value": secret, "url": served.url}])
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            page.goto(path)
            return page

        yield open_page
    assert faults == []


class Visitor:
    def __init__(self, served, key):
        self.served = served
        self.welcome = served.http.post("/sign-in", data={"key": served.key.get(key, key)})
        self.cookie = {"cookie": self.welcome.headers.get("set-cookie", "").partition(";")[0]}
        served.http.cookies.clear()
        self.csrf = field(self.get("/nowhere", accept="text/html").text, "csrf") if self.welcome.is_redirect else ""

    def get(self, path, **headers):
        return self.served.http.get(path, headers=self.cookie | headers)

    def post(self, path, headers=None, **form):
        return self.served.http.post(path, headers=self.cookie | (headers or {}), data={"csrf": self.csrf} | form)

    def read(self, path):
        """The page's words."""
        reply = self.get(path)
        assert reply.status_code == 200
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", main_of(reply))).split())


def main_of(reply):
    return reply.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]


def field(page, name):
    return re.search(f'name="{name}" value="([^"]*)"', page)[1]


def links(reply, pattern):
    return [html.unescape(link) for link in re.findall(f'(?:href|action)="({pattern}[^"]*)"', main_of(reply))]
