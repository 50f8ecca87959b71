"""The dashboard in Chromium."""

import re

import pytest
from playwright.sync_api import expect
from support import run

from swarmd.schema.suite import encode_tasks
from swarmd.workflows import demo_suite

pytestmark = pytest.mark.needs("chromium")
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\u202e"


def go(page, section):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=section).click()


def press(page, button, outcome="Done"):
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.locator("#notice")).not_to_be_empty()
    expect(page.locator("#notice")).to_contain_text(outcome, timeout=1)


@pytest.fixture
def own_dashboard(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    yield re.search(r"http://\S+", run("swarmd", "start", "--port=0", cwd=tmp_path).stdout)[0]
    run("swarmd", "stop", cwd=tmp_path)


@pytest.mark.models
def test_from_no_hub_to_an_applied_adapter_by_clicking_alone(small_model, own_dashboard, page):
    page.goto(own_dashboard)
    go(page, "Settings")
    page.get_by_label("GGUF file").select_option(small_model.sha256)
    press(page, "Save model")
    press(page, "Add the sample suite")
    half = {"name": "half.jsonl", "mimeType": "text/plain"}
    page.get_by_label("Suite name").fill("half")
    page.get_by_label("JSONL or CSV file").set_input_files(
        half | {"buffer": encode_tasks(demo_suite.tasks()[::2])}
    )
    press(page, "Add suite")
    gate = {"Threshold": "0.3", "Floor": "0.2", "Records in": "1", "Niches": "careful, terse"}
    for label, value in (gate | {"Tasks in": "16"}).items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Evaluate automatically").uncheck()
    page.get_by_label("Train automatically").uncheck()
    press(page, "Save gate")

    go(page, "Agents")
    form = page.locator("#new-agent")
    for name, niche in (("ada", "careful"), ("bo", "terse"), ("cy", "terse")):
        form.get_by_label("Name").fill(name)
        form.get_by_label("Swarm").fill("triage")
        form.get_by_label("Suite").select_option("half")
        form.get_by_label("Niche").select_option(niche)
        form.get_by_label("Prompt").fill(demo_suite.STRONG_PROMPT)
        press(page, "Create agent")
    expect(page.locator("#swarm-triage tbody tr")).to_have_count(3)

    page.get_by_role("link", name="ada").click()
    expect(page.get_by_role("button", name="Train", exact=True)).to_have_count(0)
    press(page, "Evaluate and record", "Started")
    expect(page.locator("#gate")).to_have_text("passed")
    press(page, "Train", "Started")
    expect(page.locator("#training polyline")).to_be_attached(timeout=120_000)
    expect(page.get_by_role("button", name="Cancel training")).to_be_visible()  # so it is live
    expect(page.locator("#training .chip.gain")).to_be_visible(timeout=240_000)

    press(page, "Validate", "It fits")
    expect(page.locator("#adapter-state")).to_have_text("none")
    press(page, "Attach")
    expect(page.locator("#adapter-state")).to_have_text("attached")
    press(page, "Evaluate and record", "Started")
    expect(page.locator("#adapter-state")).to_have_text("applied")
    go(page, "Ledger")
    expect(page.locator("#verification")).to_contain_text("Verified")


def test_a_pushed_vote_moves_the_bar_and_merges_with_no_reload(serve, page):
    site = serve()
    swarm = site.swarm
    page.goto(site.url)
    expect(page.get_by_text("Nothing awaits a vote")).to_be_visible()
    first = swarm.client.propose(
        MARKUP, None, "b", files={MARKUP.replace("/", ""): MARKUP}, name="x"
    )
    page.locator("#proposal-x .title").click()
    expect(page.locator("#diff")).to_contain_text("<script>alert(2)</script>\\u202e")

    # The reader's vote is for the diff that they saw, and what they type outlasts each update.
    page.get_by_label("Reason").fill(MARKUP)
    proposal = swarm.propose("x", by="b")
    expect(page.locator("#revised")).to_be_visible()
    expect(page.get_by_label("Reason")).to_be_focused()
    expect(page.get_by_label("Reason")).to_have_value(MARKUP)
    page.get_by_role("button", name="Approve").click()
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.locator("#account")).to_have_text("As a")
    press(page, "Approve", f"has moved from {first.revision[42:52]}")
    page.once("dialog", lambda question: question.accept())
    press(page, "Veto", "has moved")
    page.get_by_role("link", name="Read the new revision").click()
    expect(page.locator("#diff")).to_contain_text("x.txt")

    page.evaluate("window.neverReloaded = true")
    bar = page.locator("#tally rect.approve")
    expect(bar).to_have_attribute("width", "0.00%")
    swarm.push("c", swarm.statement("c", swarm.vote_message(proposal)))
    expect(bar).to_have_attribute("width", "25.00%")
    page.get_by_label("Reason").fill(MARKUP)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(bar).to_have_attribute("width", "50.00%")
    expect(page.locator("#votes")).to_contain_text("<img src=x")
    swarm.push("d", swarm.statement("d", swarm.vote_message(proposal)))
    expect(page.locator("#state")).to_have_text("merged")
    assert page.evaluate("window.neverReloaded") and page.locator("main img").count() == 0

    go(page, "Proposals")
    press(page, "Pause landing", "paused")
    press(page, "Resume", "resumed")
    swarm.client.record("agent", 0.5, "s")
    page.set_viewport_size({"width": 360, "height": 700})
    paths = ("", "?decided=true", "proposals/x", "agents", "agents/agent", "members", "ledger")
    for path in (*paths, "settings"):
        assert page.goto(f"{site.url}/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")

    # Under any other name, as behind a proxy, reading takes a token.
    assert page.goto(f"http://hub.localhost:{site.port}/members").status == 401
    page.get_by_role("button", name="Sign in").click()
    page.get_by_label("Token").fill(site.member_token)
    page.keyboard.press("Enter")
    expect(page.locator("#member-a")).to_be_visible()
    expect(page.locator("#link")).to_have_text("live")
    expect(page.locator("#account")).to_have_text("Reading only")
