import csv
import os
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from .browser import dispatch_keys, press_keys, wait_until_ready
from .helpers import count_windows_by_class, open_study, read_stored_answers, record_labels

ELAPSE_SECOND = "await new Promise(requestAnimationFrame); elapsedMs = 1000;"


def get_labels(study):
    return [answer["label"] for answer in read_stored_answers(study)]


def test_history_edit_changes_one_of_thirty_answers(serve, page, make_study):
    labels = ["walk", "rest"] * 15
    path = record_labels(study := make_study(), labels)
    previous_content = path.read_bytes()
    page.goto(serve(study)[1])
    wait_until_ready(page)
    page.keyboard.press("Shift+H")
    expect(page.locator("#history .row")).to_have_count(30)
    page.select_option("#history [name=order]", "recent")
    page.select_option("#history [name=class]", "rest")
    expect(page.locator("#history .row")).to_have_count(15)
    page.click("#history .row:has(> small:first-child:text-is('10'))")
    expect(page.locator("#accept span")).to_have_text("Keep rest")
    press_keys(page, "1")
    edited_labels = [*labels[:9], "walk", *labels[10:]]
    assert get_labels(study) == edited_labels
    for key, text, expected_labels in [
        ("u", "Undone: Changed rest to walk", labels),
        ("Shift+U", "Changed rest to walk", edited_labels),
    ]:
        wait_until_ready(page)
        page.keyboard.press(key)
        expect(page.locator("#last")).to_have_text(text)
        assert get_labels(study) == expected_labels
    assert path.read_bytes().startswith(previous_content)


def test_history_selection_takes_no_key_until_its_window_has_loaded(serve, page, make_study):
    record_labels(study := make_study(), ["walk", "rest"])
    page.goto(serve(study)[1])
    wait_until_ready(page)
    pending_routes = []
    page.route("**/window?*", lambda route: pending_routes.append(route))
    page.keyboard.press("Shift+H")
    page.click("#history .row:has(b:text-is('rest'))")
    assert "not shown yet" in dispatch_keys(page, "1", ELAPSE_SECOND)
    page.unroute_all()
    expect(page.locator("#accept span")).to_have_text("Keep rest")
    assert get_labels(study) == ["walk", "rest"]


def test_class_editor_changes_survive_restart_with_same_keys(serve, page, make_study):
    record_labels(study := make_study(), ["wlak", "junk", "rest", "resting", "dig"])
    server, address = serve(study)
    page.goto(address)
    press_keys(page, "u")
    page.keyboard.press("Shift+E")
    status = page.locator("#editor .status")
    for name, new_name, text in [("wlak", "walk", "Renamed"), ("resting", "Rest", "Merged")]:
        page.fill(f"[data-name={name}] [name=title]", new_name)
        page.keyboard.press("Enter")
        expect(status).to_contain_text(text)
    page.dblclick("[data-name=junk] [name=remove]")
    expect(status).to_have_text("Deleted junk and 1 answer.")
    for key, text in [("s", "cannot be a class key"), ("3", "is the key of rest"), ("w", "key of walk to W")]:
        page.fill("[data-name=walk] [name=key]", key)
        expect(status).to_contain_text(text)
    server.kill()
    server.wait()
    serve(study, urlsplit(address).port)
    page.reload()
    expect(page.locator(".class .name")).to_have_text(["rest", "dig", "walk"])
    expect(page.locator(".class kbd")).to_have_text(["3", "5", "W"])
    press_keys(page, "w")
    assert count_windows_by_class(study) == {"walk": 2, "rest": 2}


def test_page_ignores_keys_before_window_is_displayed(serve, page, study_with_video):
    record_labels(study_with_video, ["walk"])
    video_requests = []
    page.route("**/video/*", lambda route: video_requests.append(route))
    page.goto(serve(study_with_video)[1], wait_until="domcontentloaded")
    expect(page.locator(".class")).to_have_count(1)
    assert "not shown yet" in dispatch_keys(page, "1", ELAPSE_SECOND)
    assert len(get_labels(study_with_video)) == 1
    page.unroute_all()
    page.reload()
    wait_until_ready(page)
    display_next_window_for_100_ms = """
        const previous = document.body.dataset.window, video = document.querySelector("video");
        pressKey("1");
        while (document.body.dataset.window === previous || video.className === "waiting") {
            await new Promise(requestAnimationFrame);
        }
        await new Promise(requestAnimationFrame);
        elapsedMs = 100;
    """
    assert "not shown yet" in dispatch_keys(page, "1", display_next_window_for_100_ms)
    assert len(get_labels(study_with_video)) == 2


@pytest.mark.skipif(os.name == "nt", reason="needs SIGSTOP")
def test_page_second_tab_and_hung_server_lose_nothing(serve, page, make_study):
    record_labels(study := make_study(), ["walk", "rest"])
    server, address = serve(study)
    page.goto(address)
    press_keys(page, "1")
    other_page = page.context.new_page()
    other_page.goto(address)
    wait_until_ready(page)
    page.keyboard.type("ngra")
    press_keys(other_page, "2")
    expect(page.locator("#totals")).to_contain_text("4 answered")
    page.keyboard.type("ss")
    expect(page.locator("#new-class input")).to_have_value("grass")
    close_dialog = 'pressKey("Escape"); document.querySelector("#new-class").close();'
    assert "box has closed" in dispatch_keys(page, "us1", close_dialog)
    expect(page.locator("body")).to_have_attribute(
        "data-window", other_page.get_attribute("body", "data-window")
    )
    assert get_labels(study) == ["walk", "rest", "walk", "rest"]
    press_keys(page, "u")
    assert get_labels(study) == ["walk", "rest", "rest"]

    wait_until_ready(page)
    server.send_signal(signal.SIGSTOP)
    assert "still saving" in dispatch_keys(page, "12")
    expect(page.locator("#alert")).to_contain_text("not answering")
    server.send_signal(signal.SIGCONT)
    expect(page.locator("#alert")).to_be_hidden()


def test_selection_saves_bout_and_out_of_view_interval(serve, page, make_study):
    study = make_study()
    with open_study(study) as labelling:
        labelling.record_answers({101: "rest"})
        labelling.record_answers({100: "walk"})
        labelling.undo()
        labelling.record_answers({100: "walk"})
    page.goto(serve(study)[1])
    press_keys(page, "u")
    wait_until_ready(page)
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 55, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 20, box["y"] + 50)
    page.mouse.up()
    expect(page.locator("#selection")).to_have_text("5 windows, 10 s")
    press_keys(page, "2")
    assert count_windows_by_class(study) == {"walk": 4, "rest": 1}
    press_keys(page, "u")
    press_keys(page, "Shift+ArrowLeft", "s")
    expect(page.locator("#last")).to_have_text("Out of view for 2 windows")
    assert get_labels(study) == ["rest", None]


def write_labels(path, labels):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": label} for row, label in zip(rows, labels, strict=True))
    return rows


def test_import_corrected_batch_keeps_its_windows_and_page_edits(serve, page, study_with_video, cli):
    study, path = study_with_video, study_with_video.with_name("batch.csv")
    study.write_text(
        study.read_text() + '[[annotations]]\nfiles = "labels.csv"\nvideo_start = 2025-05-12 10:03:20\n'
    )
    command = "label", study, "--features", "cattle", "--json"
    cli(*command, "--export", path, "--fresh", "--window", 5)
    rows = write_labels(path, ["?", "skip", "eating?", "dig", *["eating"] * 26])
    study.write_text(study.read_text().replace("10:05:00", "10:05:07"))
    assert cli(*command, "--import", path)["imported"] == 28
    assert cli(*command, "--import", path)["imported"] == 0
    stored = read_stored_answers(study)
    assert [(answer["animal"], answer["video_s"], answer["window_s"]) for answer in stored] == [
        (row["animal"], float(row["start"]), 5) for row in (rows[1], *rows[3:])
    ]
    write_labels(path, ["", "skip", "", "dig", "lying", *["eating"] * 25])
    result = cli(*command, "--import", path)
    assert (result["imported"], result["changed"]) == (0, 1)

    server, address = serve(study)
    page.goto(address)
    expect(page.locator("#totals")).to_contain_text("27 answered · 1 skipped")
    expect(page.locator(".class .name")).to_have_text(["eating", "licking", "lying", "standing", "dig"])
    page.keyboard.press("Shift+E")
    page.fill("[data-name=dig] [name=title]", "digging")
    page.keyboard.press("Enter")
    expect(page.locator("#last")).to_contain_text("Renamed")
    server.kill()
    server.wait()
    assert cli(*command, "--import", path)["changed"] == 0
    assert get_labels(study) == [None, "digging", "lying", *["eating"] * 25]
