"""The web page, in headless Chromium."""

import re

import pytest
from conftest import T5_SMALL
from playwright.sync_api import expect
from servers import PATIENCE, in_thread, tiny_model

from tolka.serve.models import Models
from tolka.serve.settings import Access


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    back = tiny_model(tmp_path_factory.mktemp("served") / "back", ["de"], ["en"])
    with in_thread(Models([T5_SMALL, back], threads=1), Access(keys=("secret",))) as server:
        yield server


@pytest.fixture
def page(browser, server):
    """No test may make it throw, or ask another host for anything."""
    with browser.new_page(viewport={"width": 360, "height": 740}) as page:
        faults = []
        expect.set_options(timeout=1000 * PATIENCE)
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.route(lambda url: not url.startswith(server.url), lambda to: (faults.append(to.request.url), to.abort()))
        page.goto(server.url)
        page.get_by_label("API key").fill("secret")
        yield page
    assert faults == []


def test_translating_by_keyboard(page):
    translation = page.get_by_label("Translation", exact=True)
    for _ in range(4):  # The link, the source, the target, the text.
        page.keyboard.press("Tab")
    page.keyboard.type("Thank you.")
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")  # Or this may be for part of the text.
    expect(translation).to_have_text("Vielen Dank.")
    expect(page.get_by_label("Translate from")).to_contain_text("English (detected)")
    alternative = (button := page.locator("#alternatives button").first).inner_text()
    button.press("Enter")
    expect(translation).to_have_text(alternative)
    page.get_by_label("Translate into").select_option("fr")
    expect(translation).to_have_text("Merci.")
    page.get_by_label("Translate into").select_option("de")
    expect(translation).to_have_text("Vielen Dank.")
    page.get_by_label("Swap languages").press("Enter")
    expect(page.get_by_label("Text to translate")).to_have_value("Vielen Dank.")
    expect(page.get_by_label("Translate into")).to_have_value("en")


def test_glossary_warnings_and_errors(page):
    page.get_by_label("Text to translate").fill("Open the window. The user leaves.")
    expect(page.get_by_label("Warnings", exact=True)).to_contain_text("vocabulary")
    page.get_by_text("Add a term").click()
    page.keyboard.type("user")
    page.keyboard.press("Tab")
    page.keyboard.type("Anwender")
    expect(page.locator("#translation")).to_contain_text("Anwender")
    page.get_by_label("Remove the term").click()
    expect(page.locator("#translation")).not_to_contain_text("Anwender")
    page.get_by_label("API key").fill("wrong")
    expect(page.get_by_role("alert")).to_have_text("invalid API key")
    page.get_by_label("Translate from").select_option("en")
    page.get_by_label("Swap languages").click()
    expect(page.get_by_label("Text to translate")).to_have_value("Open the window. The user leaves.")


def test_markup_stays_text_and_nothing_overflows_a_phone(page):
    tag = "<img src=x onerror=alert(1)>"
    page.get_by_label("Text to translate").fill(f"Hello {tag} https://example.org/{'long' * 40}")
    expect(page.locator("#translation")).to_contain_text(tag)
    page.locator("#file").set_input_files({"name": f"{tag}.txt", "mimeType": "text/plain", "buffer": b"\xff"})
    expect(page.locator("#file-status")).to_contain_text(re.compile(f"{re.escape(tag)}.*not UTF-8"))
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_file_is_uploaded_and_downloaded(page):
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose or drop a file").press("Enter")
    chooser.value.set_files({"name": "notes.md", "mimeType": "text/markdown", "buffer": b"# Thank you.\n"})
    with page.expect_download() as download:
        page.get_by_text("Download notes.de.md").click()
    assert download.value.path().read_text() == "# Vielen Dank.\n"


def test_the_api_page_needs_no_other_host(page):
    page.get_by_role("link", name="API").click()
    expect(page.locator("body")).to_contain_text("/translate_file")
