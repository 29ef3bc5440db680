import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from oarlock.disk.archive import Archive
from oarlock.verify import markdown, report
from oarlock.verify.results import Row
from oarlock.verify.settings import Settings

MARKUP = "paddle.f(\"</script><!--<img src=x onerror='document.title=1'>{{data}}\")"
ROWS = [
    *(Row(f"paddle.abs({n})", "pass", "paddle.abs") for n in range(201)),
    Row("paddle.sin(1)", "pass", "paddle.sin"),
    Row("paddle.sin(2)", "crash", "paddle.sin", "Aborted", shrunk="paddle.sin(0)", script="f/a.py"),
    Row(MARKUP, "no_rule", "paddle.f", "<b>bold</b>"),
]


def test_the_summary_shows_control_characters_as_text():
    text = "\n".join(report.summary([Row("\x1b[2J", "parse_error", detail="\x07")]))
    assert "\\x1b[2J" in text and "\x1b" not in text and "\x07" not in text


def test_the_page_groups_filters_and_escapes(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the system package chromium is not installed")
    path = tmp_path / "report.html"
    path.write_text(report.page(ROWS, Settings()), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        names, entries = page.locator("summary b"), page.locator("article")
        expect(names).to_have_text(["paddle.sin", "paddle.abs", "paddle.f"])

        page.get_by_label("Verdict").first.select_option("faults")
        names.click()
        expect(entries.locator("code")).to_have_text(["paddle.sin(2)", "paddle.sin(0)"])
        expect(entries.locator("a")).to_have_attribute("href", "./f/a.py")

        page.get_by_label("Verdict").first.select_option("no_rule")
        names.click()
        expect(entries.locator("code")).to_have_text(MARKUP)
        expect(entries).to_contain_text("<b>bold</b>")

        page.get_by_label("Verdict").first.select_option("")
        page.get_by_label("Group by").select_option("verdict")
        expect(names).to_have_text(["crash", "no_rule", "pass"])
        page.get_by_role("searchbox").fill("ABS")
        expect(page.get_by_role("status")).to_have_text("201 of 204 cases")
        names.click()
        page.get_by_role("button").click()
        expect(entries).to_have_count(201)
        assert (page.title(), requests, errors) == ("Oarlock verify", [path.as_uri()], [])


def test_the_summary_for_a_pull_request_counts_escapes_and_fits(tmp_path):
    many = [Row(f"paddle.f{n}({'1, ' * 99})", "crash", detail="a | `b`") for n in range(999)]
    before = [Row("paddle.sin(2)", "pass"), Row("paddle.gone()", "pass")]
    markdown.write(tmp_path, ROWS, Settings(), before, 0, Archive())
    text = (tmp_path / "summary.md").read_text()
    assert "| `paddle.sin` | 1 | 1 |  |" in text and "| `paddle.abs` | 201 |  |  |" in text
    assert "New faults: 1." in text and "| pass | crash | 1 | `paddle.sin(2)` |" in text
    markdown.write(tmp_path, many, Settings(), [Row(r.case, "pass") for r in many], 0, Archive())
    text = (tmp_path / "summary.md").read_text()
    assert "`` a \\| `b` ``" in text and "more rows do not fit" in text and len(text) < 65_536
