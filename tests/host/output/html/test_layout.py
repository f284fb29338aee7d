"""Every page in a real browser, on a phone, on a desktop and printed on A4, with synthetic herds."""

from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pytest

FIND_FAULTS_SCRIPT = Path(__file__).with_name("find_layout_faults.js").read_text("utf-8")
# A4 is 210 mm wide, and the margins are 12 mm.
WIDTHS_PX = {"phone": 390, "desktop": 1280, "print": 703}
ACCENTED_NAMES = ["Zoë", "Bjørg Þórsdóttir frá Ölfusárbrú", "Châtaigne_de_la_Vallée_FR4412345678", "Łucja"]
LABELS = ["licking", "eating", "standing", "lying"]
RECIPE = ("--features", "cattle", "--window", 1, "--workers", 1)


def list_animals(animal_count):
    return [*ACCENTED_NAMES, *(f"génisse {number}" for number in range(animal_count - len(ACCENTED_NAMES)))]


def write_labelled_log(path, names):
    """Write a 10 Hz log in which each animal shows each label, with at least 400 windows in all."""
    rng, lines = np.random.default_rng(0), ["time,ax (g),ay (g),az (g),animal,label"]
    bout_samples = 10 * max(100 // len(names), 1)
    for name in names:
        for row in range(bout_samples * len(LABELS)):
            label_index = row // bout_samples
            x, y, z = rng.normal((0.1 * label_index, 0, 1), 0.1)
            lines.append(f"{row / 10},{x:.3f},{y:.3f},{z:.3f},{name},{LABELS[label_index]}")
    path.write_text("\n".join(lines), "utf-8")
    return path


def write_report_inputs(directory, names):
    """Write predictions with a gap and unknown time, attributes and weighings. Return `report` arguments."""
    day_count, start = 30 if len(names) < 10 else 2, datetime(2025, 6, 1)
    predictions, weighings = ["start,end,animal,label,confidence,novelty"], ["start,end,animals,loss_g"]
    for index, name in enumerate(names):
        for day in (start + timedelta(days) for days in range(day_count)):
            minutes = 10 + 9 * (index % 4)
            edges = [day + timedelta(minutes=edge) for edge in (0, minutes, 470, 900, 1360, 1430)]
            labels = [*LABELS, "unknown" if index % 4 == 1 else "eating"]
            predictions += [f"{edges[n]},{edges[n + 1]},{name},{label},1,2" for n, label in enumerate(labels)]
            if index < 4:
                weighings.append(f"{day},{day + timedelta(1)},{name},{4 * minutes + day.day % 5}")
    attributes = [
        f'[animals."{name}"]\ntreatment = "{["témoin", "mélasse et sélénium à volonté"][index % 2]}"'
        for index, name in enumerate(names)
    ]
    paths = [directory / name for name in ("p.csv", "w.csv", "animals.toml")]
    for path, lines in zip(paths, (predictions, weighings, attributes), strict=True):
        path.write_text("\n".join(lines), "utf-8")
    return paths[0], "--weighings", paths[1], "--attributes", paths[2], "--intake-target", 80


@pytest.fixture(scope="module")
def open_page(cli, model_path, browser, tmp_path_factory):
    """`open_page(command, animal_count)` runs the command once, and returns its page in the browser."""

    @cache
    def open_command_page(command, animal_count):
        directory, names = tmp_path_factory.mktemp(command), list_animals(animal_count)
        if command == "report":
            arguments = model_path, *write_report_inputs(directory, names)
        else:
            options = {"active": ("--strategy", "random,default", "--max-labels", 30)}
            log = write_labelled_log(directory / "pâturage.csv", names)
            arguments = log, *RECIPE, *options.get(command, ("--classifier", "gnb"))
        cli(command, *arguments, "-o", directory / ("page.html" if command == "evaluate" else "out"))
        (path,) = directory.rglob("*.html")
        page = browser.new_context(offline=True).new_page()
        page.goto(path.as_uri())
        return page

    return open_command_page


@pytest.mark.parametrize("medium", WIDTHS_PX)
@pytest.mark.parametrize("animal_count", [4, 400])
@pytest.mark.parametrize("command", ["report", "evaluate", "compare", "active"])
def test_page_any_medium_has_no_clipped_or_misplaced_element(open_page, command, animal_count, medium):
    page = open_page(command, animal_count)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = false)")
    page.set_viewport_size({"width": WIDTHS_PX[medium], "height": 900})
    page.emulate_media(media="print" if medium == "print" else "screen")
    assert (
        page.evaluate(FIND_FAULTS_SCRIPT, {"isPhone": medium == "phone", "isPrint": medium == "print"}) == []
    )
    if command in ("report", "evaluate"):
        text = page.locator("main").text_content()
        assert [name for name in list_animals(animal_count) if name not in text] == []


@pytest.mark.parametrize(
    ("style", "expected_fault"),
    [
        (".dates li { height: 3rem }", "not beside its row"),
        ("#animals { max-height: 5rem; overflow: auto }", "hidden rows"),
        ("#animals table { min-width: 90rem }", "clipped"),
    ],
)
def test_find_layout_faults_broken_style_is_detected(open_page, style, expected_fault):
    page = open_page("report", 4)
    style_element = page.add_style_tag(content=style)
    faults = page.evaluate(FIND_FAULTS_SCRIPT, {"isPhone": False, "isPrint": False})
    style_element.evaluate("element => element.remove()")
    assert expected_fault in {fault.partition(":")[0] for fault in faults}
