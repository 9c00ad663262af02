"""The pages, as Chromium shows them."""

import csv
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import sidelab as sl
from sidelab.campaigns.core import plots
from sidelab.campaigns.core.report import Plot, Report
from sidelab.campaigns.core.verdict import Finding

ODD = "=1 <b>a</b> &amp; </script> $x$ %{y} '\""
CURVE = "document.querySelector('.js-plotly-plot').data[0]"


@pytest.fixture(scope="module")
def browser():
    if not (
        program := shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    ):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def show(browser):
    """Opens a file, which must draw all its plots without an error and ask for nothing else."""
    page, trouble = browser.new_page(viewport={"width": 1000, "height": 1000}, offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        page.wait_for_selector("figure:not([data-state])", state="detached")
        assert not page.locator("figure[data-state=failed]").all_inner_texts()
        return page

    yield open_file
    page.close()
    assert not trouble


def saved_rows(page, figure=0):
    with page.expect_download() as download:
        page.locator(".save").nth(figure).click()
    with download.value.path().open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def drag(page, start, end):
    """Across the second panel, which takes the first along, between two shares of its width."""
    before, box = page.evaluate(f"{CURVE}.x.join()"), page.locator(".nsewdrag").nth(1).bounding_box()
    page.mouse.move(box["x"] + start * box["width"], middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], middle, steps=2)
    page.mouse.up()
    page.wait_for_timeout(300)
    assert page.evaluate(f"{CURVE}.x.join()") != before


def test_millions_of_samples_fit_in_a_few_megabytes_with_every_peak(show, rng, tmp_path):
    trace = rng.standard_normal(5_000_001, np.float32)
    trace[[1_234_567, -1]] = 40, -30
    report = sl.view(trace, folder=tmp_path).folder / "report.html"
    page = show(report)
    x, y = map(np.array, page.evaluate(f"[{CURVE}.x, {CURVE}.y]"))
    assert report.stat().st_size < 4e6 and (y.max(), y.min()) == (40, -30)
    assert x[y.argmax()] == pytest.approx(1_234_567, abs=14)
    assert "Stored: only the lowest and highest of every 27 samples" in page.inner_text("figcaption")
    page.emulate_media(media="print")
    page.evaluate("document.querySelector('main').style.width = '600px'")
    assert page.locator("svg.main-svg").first.bounding_box()["width"] <= 600
    assert not page.locator(".save").first.is_visible()


def test_zooming_reaches_every_sample_and_saving_gives_them_all(show, rng, tmp_path):
    traces = rng.integers(-999, 999, (2, 20_000), np.int16)
    trace = traces[0]
    page = show(sl.view(traces, traces=0, window="100:", folder=tmp_path).folder / "report.html")
    assert page.inner_text(".shown").startswith("Drawn: the lowest and highest of every 14")
    drag(page, 0.5, 0.55)
    x, y = map(np.array, page.evaluate(f"[{CURVE}.x, {CURVE}.y]"))
    assert (np.diff(x) == 1).all() and np.array_equal(y, trace[x]) and not page.inner_text(".shown")
    rows = [(int(row["x"]), int(row["y"])) for row in saved_rows(page) if row["series"] == "Trace 0"]
    assert rows == list(enumerate(trace))[100:]


def test_every_mark_is_drawn_and_saved_twice_in_a_notebook_and_text_stays_text(show, tmp_path):
    marks = [
        plots.Trace([1, np.nan, 3], name=ODD),
        plots.Line([0, 1], [2, 3], name="line"),
        plots.Points([0], [1], error=[0.5], labels=[ODD], name="points"),
        plots.Band([0, 1], [0, 0], [1, 2], name="band"),
        plots.Level(2.5, name="level"),
        plots.Bars([1], [2], labels=[ODD], name="bars"),
        plots.Text(ODD, 1, name="text"),
        *plots.mark_phases([("phase", 0, 1)]),
    ]
    cells = plots.Cells([[0, np.nan]], classes=["a", "b"], colours=["red", "blue"], name="cells")
    panels = [plots.Panel(marks, ODD), plots.Panel([cells], y=plots.label_rows([ODD]))]
    cell = Report(ODD, ODD, [Plot(ODD, lambda: panels)]).html(Finding.NONE, whole_page=False)
    # A module loader, as the classic notebook has.
    loader = "<meta charset=utf-8><script>window.define = Object.assign(() => {}, {amd: {}})</script>"
    (tmp_path / "notebook.html").write_text(loader + cell + cell, encoding="utf-8")
    page = show(tmp_path / "notebook.html")
    for kind in ".legendtext", ".xtitle", ".annotation-text", ".bartext", ".y2tick text":
        assert page.locator(kind).all_text_contents().count(ODD) == 2, kind
    rows = saved_rows(page, 1)
    assert {row["series"] for row in rows} == {f"'{ODD}", "cells", *(mark.name for mark in marks[1:])}
    assert [row["y"] for row in rows[:3]] == ["1", "", "3"] and rows[-1]["value"] == "a"
