import re
import shutil

import pytest
from web_support import Served

OURS = re.compile(r"http://(127\.0\.0\.1|hub\.localhost):")
# Or Chromium calls its makers at every start.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def serve(make_swarm, keys):
    def start(members="abcde", *options, env=None, **founding):
        swarm = make_swarm(members, roles={"a": ["voter", "veto"]}, **founding)
        return Served(swarm, "--as=a", f"--key={keys / 'a'}", *options, env=env)

    return start


@pytest.fixture
def page():
    """Any error in a page's scripts, or any request to another host, fails the test."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*QUIET, "--no-proxy-server"]
        )
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: OURS.match(asked.url) or faults.append(asked.url))
        yield page
        browser.close()
    assert faults == []
