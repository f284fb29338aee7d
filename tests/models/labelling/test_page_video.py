import subprocess
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from .browser import DISPLAYED_SECOND, IS_READY, get_displayed_second, wait_until_ready
from .firefox import launch_firefox
from .helpers import VIDEO_START_S, count_windows_by_class, open_study, read_stored_answers, record_labels

CURRENT_TIME = "document.querySelector('video').currentTime"


@pytest.fixture(scope="module")
def camera_video_path(program, tmp_path_factory):
    """Two hours at 1920 by 1080 and 25 Hz, with timestamps from 10 s. Its colour is the second mod 4."""
    directory = tmp_path_factory.mktemp("camera")
    colours = "format=gbrp,geq=r='floor(T)*16+8':g=8:b=128,scale=out_color_matrix=bt709,format=yuv420p"
    source = f"color=s=32x18:r=25:d=4,{colours},scale=1920:1080:flags=neighbor"
    ffmpeg = [program("ffmpeg"), "-v", "error"]
    encoding = ["-colorspace", "bt709", "-preset", "ultrafast", "-g", "25"]
    subprocess.run([*ffmpeg, "-f", "lavfi", "-i", source, *encoding, "part.mp4"], cwd=directory, check=True)
    looping = ["-stream_loop", "1799", "-i", "part.mp4", "-c", "copy", "-output_ts_offset", "10", "pen.mp4"]
    subprocess.run([*ffmpeg, *looping], cwd=directory, check=True)
    return directory / "pen.mp4"


class ChromiumPage:
    """The interface of `FirefoxPage`."""

    def __init__(self, page):
        self.open_url, self.press_key, self._page = page.goto, page.keyboard.press, page

    def evaluate_script(self, expression):
        return self._page.evaluate(f"() => {expression}")

    def wait_until(self, expression):
        return self._page.wait_for_function(f"() => {expression}").json_value()


@pytest.fixture(params=["chromium", "firefox"])
def any_page(request, program, tmp_path):
    if request.param == "chromium":
        yield ChromiumPage(request.getfixturevalue("page"))
    else:
        with launch_firefox(program("firefox-esr"), tmp_path / "profile") as page:
            yield page


def test_page_long_camera_video_shows_answered_frames(
    serve, any_page, make_study, camera_video_path, tmp_path
):
    page = any_page
    (tmp_path / "pen.mp4").hardlink_to(camera_video_path)
    study = make_study('[[videos]]\nfiles = "pen.mp4"\nvideo_start = 2025-05-12 08:10:00\n')
    video_start_s = datetime(2025, 5, 12, 8, 10, tzinfo=UTC).timestamp()
    with open_study(study) as labelling:
        # The last window of the video is the one that a timestamp offset makes unreachable.
        labelling.record_answers({int(labelling.table.start_s.argmax()): "walk"})
    page.open_url(serve(study)[1])

    def press_and_wait(keys, expected_summary):
        page.wait_until(IS_READY)
        for key in keys:
            page.press_key(key)
        page.wait_until(f"document.querySelector('#last').textContent === '{expected_summary}'")
        page.wait_until(IS_READY)

    press_and_wait("u", "Undone: Saved walk")
    # Rewind and pause in one task. Under load the loop could otherwise reach the video's last frame.
    page.evaluate_script(
        "['context', 'context', 'next-frame'].forEach((id) => document.getElementById(id).click())"
    )
    page.wait_until(DISPLAYED_SECOND)
    time_s = page.evaluate_script(CURRENT_TIME)
    page.press_key("ArrowRight")
    page.wait_until(DISPLAYED_SECOND)
    assert page.evaluate_script(CURRENT_TIME) == pytest.approx(time_s + 1 / 25, abs=0.002)
    page.wait_until(f"({DISPLAYED_SECOND})?.[0] === {int(time_s + 1 / 25) % 4}")
    press_and_wait([*"ndig", "Enter"], "Saved dig")
    (answer,) = read_stored_answers(study)
    assert answer["end_s"] - video_start_s > 7197
    assert answer["start_s"] - 0.1 < video_start_s + time_s < answer["end_s"] + 0.5
    press_and_wait("1", "Saved walk")
    page.press_key("Shift+H")
    page.wait_until("document.querySelectorAll('#history .row').length === 2")
    page.evaluate_script(
        "[...document.querySelectorAll('#history .row b')].find((b) => b.textContent === 'dig').click()"
    )
    page.wait_until("document.querySelector('#mode').textContent")
    press_and_wait("1", "Changed dig to walk")
    assert [answer["label"] for answer in read_stored_answers(study)] == ["walk", "walk"]


def test_player_controls_change_playback(serve, page, study_with_video):
    page.goto(serve(study_with_video)[1])
    wait_until_ready(page)
    video = page.locator("video")
    for key in ("ArrowDown", "ArrowDown", "Shift+P", "Shift+Z"):
        page.keyboard.press(key)
    expect(video).to_have_js_property("playbackRate", 0.25)
    expect(video).to_have_js_property("paused", True)
    assert video.bounding_box()["width"] == pytest.approx(2 * page.locator(".screen").bounding_box()["width"])
    page.click("#scrubber", position={"x": 2, "y": 8})
    expected_second = int(float(page.get_attribute("#scrubber", "min")))
    assert get_displayed_second(page) - expected_second in (0, 1)
    page.keyboard.press("Shift+F")
    expect(page.locator("#player:fullscreen")).to_be_visible()


def test_changed_video_start_is_reported_and_answers_move(serve, page, study_with_video, cli):
    study = study_with_video
    with open_study(study) as labelling:
        labelling.record_answers({20: "walk", 40: "rest"})
    previous_answers = read_stored_answers(study)
    study.write_text(study.read_text().replace("10:05:00", "10:05:07"))
    findings = cli("check", study, "--json", status=1)["findings"]
    assert [finding["level"] for finding in findings if "+7 s" in finding["message"]] == ["error"]
    page.goto(serve(study)[1])
    expect(page.locator("#shifted")).to_contain_text("+7 s since 2 answers")
    page.click("[data-realign=move]")
    expect(page.locator("#shifted")).to_be_hidden()
    for previous, answer in zip(previous_answers, read_stored_answers(study), strict=True):
        assert answer["start_s"] == pytest.approx(previous["start_s"] + 7, abs=1.01)
        assert answer["video_s"] == pytest.approx(answer["start_s"] - VIDEO_START_S - 7, abs=0.01)
    assert count_windows_by_class(study) == {"walk": 1, "rest": 1}
    wait_until_ready(page)
    page.keyboard.press("u")
    expect(page.locator("#shifted")).to_be_visible()


def test_realign_keep_clears_warning_and_keeps_samples(study_with_video, cli, caplog):
    record_labels(study := study_with_video, ["walk", "rest"])
    start_s = read_stored_answers(study)[0]["start_s"]
    study.write_text(study.read_text().replace("10:05:00", "10:04:57"))
    count_windows_by_class(study)
    assert "-3 s" in caplog.text
    cli("label", study, "--features", "cattle", "--realign", "keep")
    caplog.clear()
    assert count_windows_by_class(study) == {"walk": 1, "rest": 1}
    assert (caplog.text, read_stored_answers(study)[0]["start_s"]) == ("", start_s)


def test_video_outside_logs_is_reported_by_page_and_check(serve, page, study_with_video, video_path, cli):
    study = study_with_video
    study.with_name("yard.mp4").write_bytes(video_path.read_bytes())
    study.write_text(
        study.read_text() + '[[videos]]\nfiles = "yard.mp4"\nvideo_start = 2025-06-12 10:05:00\n'
    )
    study.write_text(
        study.read_text() + '[[annotations]]\nfiles = "labels.csv"\nvideo_start = 2025-05-12 10:08:00\n'
    )
    (finding,) = (item for item in cli("check", study, "--json")["findings"] if item["kind"] == "video")
    assert "yard.mp4" in finding["message"]
    page.goto(serve(study)[1])
    expect(page.locator("#notice")).to_contain_text("No log overlaps the video yard.mp4")
