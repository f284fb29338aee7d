import re
from datetime import datetime, timedelta
from xml.etree import ElementTree

import pytest

from ethotag.host import write_report

NAMES = ["<b>", "=1+1", '"><img src=x>', 'a,b"c']


def test_page_loads_offline_with_escaped_names(
    validated_model, tmp_path, write_label_runs, browser, read_csv_rows
):
    names = [*NAMES, *(f"cow{number}" for number in range(12))]
    times = [datetime(2025, 6, 1, 6) + timedelta(hours=hours) for hours in range(0, 40, 5)]
    bouts = list(zip(times, times[1:], validated_model.classes * 2, strict=False))
    runs = [(start, end, name, label) for name in names for start, end, label in bouts]
    write_report(validated_model, write_label_runs(tmp_path / "p.csv", runs), tmp_path)

    page, requests, console_messages = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    page.goto(url := (tmp_path / "report.html").as_uri())
    assert sorted(page.locator("#animals tbody th").all_text_contents()) == sorted(names)
    assert page.evaluate("document.images.length") == len(names) + 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.locator("#animals tbody a").last.click()
    assert page.locator(f"#animal-{len(names)} img").is_visible()
    assert ([r for r in requests if not r.startswith("data:")], console_messages) == ([url], [])

    # A spreadsheet runs a cell that starts with =, and shows one that starts with an apostrophe as text.
    for table in tmp_path.glob("[bci]*.csv"):
        assert {row["animal"] for row in read_csv_rows(table)} == {*names, "'=1+1"} - {"=1+1"}


def make_daily_runs(day_count, get_eating_h):
    """Return runs of one animal in which each quarter of a day is split into eating and lying."""
    runs = []
    for quarter in range(4 * day_count):
        start = datetime(2025, 6, 1) + timedelta(hours=6 * quarter)
        change = start + timedelta(hours=get_eating_h(start.day) / 4)
        runs += [(start, change, "ada", "eating"), (change, start + timedelta(hours=6), "ada", "lying")]
    return runs


def test_page_four_unusual_days_are_listed_and_link_to_timelines(
    validated_model, tmp_path, write_label_runs, browser
):
    days = [5, 13, 19, 20]
    runs = make_daily_runs(25, lambda day: 2 if day in days else 8)
    write_report(validated_model, write_label_runs(tmp_path / "p.csv", runs), tmp_path)
    page = browser.new_context(offline=True).new_page()
    page.goto((tmp_path / "report.html").as_uri())
    links = page.locator("#health a.date")
    assert links.all_text_contents() == [f"2025-06-{day:02} 00:00" for day in days]
    links.nth(1).click()
    assert page.locator(":target h4").text_content() == "ada on 2025-06-13"
    eating_path = page.locator(':target span:text-is("eating") + svg path').get_attribute("d")
    assert eating_path == "M0 0h30M360 0h30M720 0h30M1080 0h30"


@pytest.mark.parametrize(
    ("day_count", "title", "expected_minutes", "expected_cell"),
    [(0, "Minutes observed", "18.0", "18 min"), (2, "Minutes a day", "480", "8h00")],
)
def test_budget_partial_day_is_never_scaled_to_a_day(
    cli, validated_model, tmp_path, write_label_runs, day_count, title, expected_minutes, expected_cell
):
    clip = [("2025-06-09 10:00:00", "2025-06-09 10:18:00", "ada", "eating")]
    clip += [("2025-06-09 10:18:00", "2025-06-09 10:21:00", "ada", "lying")]
    source = write_label_runs(tmp_path / "p.csv", make_daily_runs(day_count, lambda _: 8) + clip)
    output = cli("report", validated_model.path, source, "-o", tmp_path).stdout
    assert title in output
    assert re.search(r"eating +(\S+)", output)[1] == expected_minutes
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(r"<th>eating</th>.*?<b>(.*?)</b>", page, re.DOTALL)[1] == expected_cell
    assert re.search(r'data-label="eating">(.*?)<', page)[1] == expected_cell


def test_figures_with_markup_in_group_names_are_valid_svg_files(validated_model, tmp_path, write_label_runs):
    runs = [(*run[:2], name, run[3]) for name in "abc" for run in make_daily_runs(2, lambda _: 8)]
    attributes = tmp_path / "animals.toml"
    attributes.write_text('[animals]\na.diet = "<é>"\nb.diet = "<é>"\nc.diet = "&\\u0001"', "utf-8")
    write_report(validated_model, write_label_runs(tmp_path / "p.csv", runs), tmp_path, attributes=attributes)
    texts = {path.stem: set(ElementTree.parse(path).getroot().itertext()) for path in tmp_path.glob("*.svg")}
    assert texts.keys() == {"figure_hours", "figure_behaviour", "figure_groups"}
    assert {"<é>", "eating by diet", "min/day"} <= texts["figure_groups"]


def test_methods_validated_model_states_its_scores(validated_model, tmp_path, write_label_runs):
    write_report(validated_model, write_label_runs(tmp_path / "p.csv", [(0, 100, "ada", "lying")]), tmp_path)
    methods = (tmp_path / "report.html").read_text("utf-8").partition('id="methods"')[2]
    validation = validated_model.metadata.validation
    for expected in (
        validated_model.sha256[:12],
        validation["split_description"],
        f"{validation['macro_f1']:.3f}",
    ):
        assert expected in methods
