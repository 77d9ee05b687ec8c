"""`demo --console`, and axe on every page that it leads to."""

import os
import re
import signal
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.serving import until

DEMO = [sys.executable, "-m", "openbox_governance", "demo", "--console"]
ADDRESSES = "links => links.map((link) => new URL(link.getAttribute('href'), location).href)"


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    """The address that the demo opens. A program that writes it down stands in for the browser."""
    home = tmp_path_factory.mktemp("demo")
    opener, opened, scratch = home / "browser", home / "opened", home / "scratch"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}.new && mv {opened}.new {opened}\n')
    opener.chmod(0o755)
    scratch.mkdir()
    settings = {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), "PATH": os.defpath}
    settings |= {"BROWSER": str(opener), "TMPDIR": str(scratch)}
    with subprocess.Popen(DEMO, env=settings, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        try:
            until(lambda: opened.exists() or demo.poll() is not None)
            yield opened.read_text().strip()
        finally:
            demo.send_signal(signal.SIGTERM)
            complaints = demo.communicate(timeout=60)[1]
    assert (demo.returncode, complaints, list(scratch.iterdir())) == (0, b"", [])


def kind_of(address):
    parts = urlsplit(address)
    return re.sub("[0-9a-f]{8,}", "ID", parts.path), "id" in parse_qs(parts.query)


def test_axe_finds_nothing_serious_and_nothing_scrolls_sideways_on_any_page(browser, link):
    axe, found, origin = Axe(), [], f"http://{urlsplit(link).netloc}"
    with browser.new_context(base_url=origin) as context:
        page = context.new_page()

        def check():
            page.evaluate("document.querySelectorAll('details').forEach((fold) => fold.open = true)")
            for scheme, width in (("light", 1280), ("dark", 375)):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
                found.extend(
                    (page.url, scheme, fault["id"], fault["nodes"][0]["html"][:200])
                    for fault in axe.run(page).response["violations"]
                    if fault["impact"] in ("serious", "critical")
                )

        page.goto("/")
        check()
        page.goto(link)
        page.wait_for_url(f"{origin}/")
        to_visit, seen = [f"{origin}/", f"{origin}/nowhere"], set()
        while to_visit:
            if kind_of(address := to_visit.pop(0)) not in seen and not address.endswith(".json"):
                seen.add(kind_of(address))
                page.goto(address)
                check()
                to_visit += page.locator("a[href]").evaluate_all(ADDRESSES)
    assert found == []
    assert {path for path, _ in seen} >= {"/requests/ID", "/runs/timeline", "/history", "/grants", "/agents", "/policy"}


def test_a_sample_call_still_waits_and_runs_once_it_is_approved(browser, link):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(link)
        card = page.locator("article", has_text="Example Freight")
        card.get_by_role("button", name="Approve", exact=True).click()
        expect(card).to_contain_text("succeeded")


def test_the_demo_makes_no_keys_in_a_store_that_is_kept():
    refused = subprocess.run([*DEMO, "--store", "real.db"], capture_output=True, text=True)
    assert (refused.returncode, "takes no --store" in refused.stderr, os.listdir()) == (2, True, [])
