"""The report's page, in headless Chromium."""

import msgspec
import numpy as np
import pytest
from checkpoints import FORMAT_1
from conftest import QUICK_MODEL, lines, pair
from playwright.sync_api import expect

import tolka
from tolka.inspection import report as reports

DOG, ARABIC, CHINESE = "The small dog sees a cat.", "الكلب يرى قطة", "小狗👩🏽‍🚒看见猫。"
MARKUP = "</script><img src=x onerror=alert(1)> $css <!--"


@pytest.fixture(scope="module")
def report():
    return tolka.inspect(FORMAT_1, [DOG, ARABIC, CHINESE, MARKUP], threads=1)


@pytest.fixture
def opened(browser, tmp_path):
    """No report may write to the console, or ask for anything but itself."""
    with browser.new_page(viewport={"width": 360, "height": 740}) as page:
        faults, url = [], (tmp_path / "report.html").as_uri()
        expect.set_options(timeout=30_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: request.url == url or faults.append(request.url))

        def show(report):
            report.save(tmp_path / "report.html")
            page.goto(url)
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")
            return page

        yield show
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert faults == []


def token(page, side, text):
    return page.locator("#explorer .text").nth(side).get_by_text(text, exact=True)


def assert_shows(page, weights):
    shown = page.locator("#strongest .ranking span").all_inner_texts()
    np.testing.assert_allclose([int(each[:-1]) for each in shown], 100 * np.sort(weights)[:-4:-1], atol=1)


def test_pointing_at_a_word_shows_its_weights(opened, report):
    page, sentence = opened(report), report.sentences[0]
    cat = [each.piece for each in sentence.source].index("▁cat")
    encoder, cross = ([each.weights for each in sentence.maps if each.kind == kind] for kind in ("encoder", "cross"))
    token(page, 0, "cat").hover()
    expect(page.locator("#strongest h3")).to_have_text("Mean of all heads: “cat” looks at")
    assert_shows(page, np.mean(encoder, axis=(0, 1))[cat])
    token(page, 0, "cat").click()
    page.get_by_title("Layer 0, head 1").click()
    assert_shows(page, encoder[0][1, cat])
    page.locator("#explorer .text").first.press("ArrowRight")
    assert_shows(page, encoder[0][1, cat + 1])
    page.get_by_role("button", name="Cross-attention").click()
    token(page, 1, "cat").hover()
    assert_shows(page, np.mean(cross, axis=(0, 1))[:, cat])
    page.get_by_role("button", name="Decoder").click()
    page.locator("#predictions .token").first.hover()
    expect(page.locator("#predictions .ranking span").first).to_have_text(f"{sentence.predictions[0].probability:.0%}")
    page.locator("#alignment").get_by_text("cat", exact=True).hover()
    linked = [sentence.translation[c:d] for a, b, c, d in sentence.alignment if DOG[a:b] == "cat"]
    expect(page.locator("#alignment .token.chosen")).to_have_text(["cat", *linked])
    page.get_by_role("button", name="Long input").click()
    expect(page.locator("#heads td").first).to_contain_text(str(int(100 * report.long_measures.entropies()[0] + 0.5)))


def test_any_script_is_shown_as_written_and_markup_stays_text(opened, report):
    page = opened(msgspec.structs.replace(report, model=MARKUP))
    expect(page.locator("h1")).to_have_text(MARKUP)
    for index, text in enumerate([CHINESE, MARKUP, ARABIC]):
        page.get_by_label("Sentence").select_option(index=[2, 3, 1][index])
        expect(page.locator("#explorer .text").first).to_have_text(f"{text}</s>")
        assert page.locator("img").count() == 0
    first, last = (token(page, 0, letter).first.bounding_box() for letter in "اة")
    assert first["x"] > last["x"]


def test_a_report_too_large_for_every_head_keeps_the_layers_means(opened, report, monkeypatch):
    monkeypatch.setattr(reports, "_WEIGHTS_ON_A_PAGE", 10)
    page, maps = opened(report), report.sentences[0].maps
    expect(page.locator("#explorer")).to_contain_text("only each layer's mean")
    assert_shows(page, np.mean([each.weights for each in maps if each.kind == "encoder"], axis=(0, 1))[0])


def test_a_broken_run_with_a_test_set(opened, toy, tmp_path):
    settings = QUICK_MODEL | {"model.init_scale": 30, "model.positions": "t5", "train.validate_every": 25}
    few = [tmp_path / "few.en", tmp_path / "few.de"]
    for path, whole in zip(few, pair(toy, "dev"), strict=True):
        path.write_text("\n".join(lines(whole)[:12]))
    tolka.train(pair(toy, "train"), few, "en", "de", tmp_path / "run", steps=25, settings=settings, threads=1)
    page = opened(tolka.inspect(tmp_path / "run", test=few, beam=1, threads=1))
    expect(page.locator("#findings code").first).to_have_text("--set model.init_scale=1")
    expect(page.locator("#training .chart")).to_have_count(7)
    expect(page.locator("#quality .chart")).to_have_count(2)
    chart = page.locator(".chart", has_text="Gradient norm")
    chart.locator("svg").hover(position={"x": 45, "y": 50})
    expect(chart.locator(".legend")).to_contain_text("step 1:")
    expect(chart.locator(".legend")).to_contain_text("decoder.1")
