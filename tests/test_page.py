"""What every page does in a browser: tables sort, and links lead to their sections."""

import os
import signal

import pytest
from browsing import HOSTILE
from cli import wait_until
from playwright.sync_api import expect

from tsr.figures.page import Page
from tsr.files import write_files

ASCENDING = {
    "score": ["9.50 (9.1 to 9.9)", "95.20 (94.1 to 96.0)", "100.00 (99.0 to 100.0)", "–"],
    "change": ["−10.5", "-2", "+1.2", ""],
    "images": ["87", "999", "1,234", "–"],
    "lr": ["3e-05", "0.001", "null", "–"],
    "name": ["1e5f", "run 9", "Run 10", "–"],
}
SECTION = f"100% {HOSTILE[0]} #止"


def long_page():
    page = Page("Title")
    page.heading("First")
    page.text("one line\nanother line")
    page.table([{column: cells[row] for column, cells in ASCENDING.items()} for row in (2, 3, 0, 1)])
    page.code("\n" * 100)
    page.heading(SECTION)
    page.code("\n" * 100)
    return page


def check_sorting_and_links(frame):
    def cells(column):
        return frame.locator(f"td:nth-child({list(ASCENDING).index(column) + 1})").all_text_contents()

    for column, ascending in ASCENDING.items():
        frame.get_by_role("columnheader", name=column).click()
        assert cells(column) == ascending
    button, (low, middle, high, missing) = frame.get_by_role("button", name="score"), ASCENDING["score"]
    for key, order in [("Enter", [low, middle, high, missing]), ("Space", [high, middle, low, missing])]:
        button.press(key)
        assert cells("score") == order
    button.press("Enter")
    assert cells("score") == [high, missing, low, middle]
    heading = frame.get_by_role("heading", name=SECTION)
    expect(heading).not_to_be_in_viewport()
    frame.get_by_role("link", name=SECTION).click()
    expect(heading).to_be_in_viewport()


def test_a_page_sorts_its_tables_and_keeps_line_breaks(tmp_path, browser):
    write_files(tmp_path, long_page().files("index.html"))
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "index.html").as_uri())
        assert page.inner_text("p") == "one line\nanother line"
        check_sorting_and_links(page)
    assert "one line  \nanother line" in long_page().markdown()


@pytest.mark.slow
def test_a_page_works_in_the_artifact_viewer(trained, browser):
    run = trained.newest
    run.save("page.html", long_page().files("page.html")["page.html"])
    command = trained.start("ui", "--port", "0")
    try:
        server = wait_until(lambda: command.out.exists() and command.out.read_text().strip()).partition("/#")[0]
        with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
            page.goto(f"{server}/#/experiments/{run.record.experiment_id}/runs/{run.id}/artifacts/page.html")
            check_sorting_and_links(page.frame_locator("iframe.mlflow-html-iframe"))
    finally:
        os.kill(command.pid, signal.SIGINT)
        command.finish()


def test_a_link_works_in_a_sandbox_before_the_page_has_loaded(browser):
    click = "<script>document.querySelector('nav a:last-child').click()</script>"
    html = long_page().files("page.html")["page.html"].replace("</nav>", f"</nav>{click}")
    with browser.new_page(offline=True) as page:
        page.set_content('<iframe sandbox="allow-scripts"></iframe>')
        show = "(frame, html) => { frame.src = URL.createObjectURL(new Blob([html], { type: 'text/html' })) }"
        page.locator("iframe").evaluate(show, html)
        expect(page.frame_locator("iframe").get_by_role("heading").last).to_be_in_viewport()
        expect(page.frame_locator("iframe").get_by_role("heading").first).not_to_be_in_viewport()
