"""BORIS playlists and the key `background`. The log starts at 10:00:00 and lasts 100 s."""

import json
import shutil
from pathlib import Path

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.study.load import load_study
from ethotag.host.study.validation.checks import check_study
from tests.errors import expect_error

from .helpers import list_runs

CASES = Path(__file__).parents[1] / "annotations" / "cases"
STUDY = '[[recordings]]\nfiles = "logs/{animal}.csv"\n[[annotations]]\nfiles = "labels.txt"\n'
START = "video_start = 2024-05-31 10:00:10\n"
SECOND_CLOCK = 'clocks = [{ video = "2.mp4", video_start = 2024-05-31 10:01:00 }]\n'
MEDIA = "player #1:v/1.mp4;v/2.mp4|player #2:side.mp4,20.000;20.000|40.000"
AGGREGATED = f"Source,Media duration (s),Subject,Behavior,Start (s),Stop (s)\n{MEDIA},a,lick,15,25\n"
TABULAR = (
    "Source,Media duration (s),Subject,Behavior,Behavior type,Time\n"
    f"{MEDIA},a,lick,START,15\n{MEDIA},a,lick,STOP,25\n"
)
OLD_TABULAR = (
    "Observation id,pen\nPlayer #1,1.mp4\nPlayer #1,2.mp4\n"
    "Time,Media file path,Total length,Subject,Behavior,Status\n"
    "22,2.mp4,40,a,lick,START\n25,2.mp4,40,a,lick,STOP\n"
)
OLD_AGGREGATED = "Media file,Subject,Behavior,Start (s),Stop (s)\n1.mp4,a,lick,1,2\n2.mp4,a,lick,22,25\n"


def make_project(*times_s, videos=("C:\\v\\1.mp4", "C:\\v\\2.mp4"), **keys):
    observation = {
        "file": {"1": videos, "2": ["side.mp4"]},
        "media_info": {"length": dict.fromkeys(videos, 20)},
        "events": [[time_s, "a", "lick", "", ""] for time_s in times_s],
    }
    behaviours = {"0": {"code": "lick", "type": "State event"}}
    return json.dumps({"behaviors_conf": behaviours, "observations": {"pen": observation | keys}})


@pytest.fixture
def load_runs(directory):
    def load(content, keys):
        directory.write_log("logs/a.csv")
        directory.write("labels.txt", content)
        return [run[1:] for run in list_runs(directory.load_study(STUDY + keys))]

    return load


@pytest.mark.parametrize(
    "content", [make_project(15, 25), AGGREGATED, TABULAR], ids=["project", "aggregated", "tabular"]
)
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (SECOND_CLOCK, [("lick", 25, 30), ("lick", 60, 65)]),
        ("contiguous = true", [("lick", 25, 35)]),
        (
            SECOND_CLOCK + 'background = "other"',
            [("other", 10, 25), ("lick", 25, 30), ("lick", 60, 65), ("other", 65, 80)],
        ),
    ],
)
def test_playlist_each_video_follows_its_clock(load_runs, content, keys, expected):
    assert load_runs(content, START + keys) == expected


@pytest.mark.parametrize(
    "content", [make_project(22, 25), AGGREGATED, TABULAR, OLD_TABULAR, OLD_AGGREGATED], ids=range(5)
)
def test_playlist_with_one_start_time_raises(load_runs, content):
    with expect_error(ErrorCode.MISSING_SETTING, "2.mp4", "contiguous"):
        load_runs(content, START)


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (make_project(1, 5), "", [("lick", 11, 15)]),
        (make_project(1, 5), SECOND_CLOCK, [("lick", 11, 15)]),
        (make_project(27, 30, **{"time offset": 5}), SECOND_CLOCK, [("lick", 62, 65)]),
    ],
    ids=["first video only", "unused clock", "time offset"],
)
def test_playlist_needs_clocks_only_for_labelled_videos(load_runs, content, keys, expected):
    assert load_runs(content, START + keys) == expected


def test_check_media_not_found_passes_with_one_video_start(directory):
    for animal in ("cow1", "cow2"):
        directory.write_log(f"logs/{animal}.csv", duration_s=800, rate_hz=1)
    shutil.copy(CASES / "boris-not-found" / "events.csv", directory.path / "labels.txt")
    check = check_study(directory.load_study(STUDY + START))
    assert check.ok
    assert check.labelled_s == {"cow1": {"eating": 60}, "cow2": {"eating": 120}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_project(5, 8, videos=["1.mp4"]), [(10, 15), (18, 30)]),
        (make_project(5, 8, videos=["1.mp4"], **{"time offset": 3}), [(13, 15), (18, 33)]),
        (
            make_project(5, 8, videos=["1.mp4"], **{"observation time interval": [2, 12]}),
            [(12, 15), (18, 22)],
        ),
        (make_project(5, 8, 12, videos=["1.mp4"]), []),
        (make_project(5, 8, 12, 14, videos=[]), [(18, 22)]),
        ("start,end,label\n2,2,begin\n5,8,lick\n12,14,lick\n", [(12, 15), (18, 22)]),
        ("time,lick\n0,0\n1,1\n2,0\n3,0\n", [(10, 11), (12, 14)]),
    ],
    ids=["video", "time offset", "interval", "unpaired", "live", "table", "binary"],
)
def test_background_covers_only_observed_time(load_runs, content, expected):
    runs = load_runs(content, START + 'background = "other"')
    assert [run[1:] for run in runs if run[0] == "other"] == expected


def test_background_dated_table_excludes_night(directory):
    log = directory.write_log("a.csv", "2024-05-31 23:58:00", duration_s=300, rate_hz=1)
    times = ["2024-05-31 23:58:", "2024-06-01 00:01:"]
    rows = [(f"{time}{second}0", f"{time}{second}5", "lick") for time in times for second in (0, 2)]
    study = load_study(log, annotations=directory.write_labels("labels.csv", *rows), background="other")
    assert [run[2:] for run in list_runs(study) if run[1] == "other"] == [(5, 20), (185, 200)]


def test_check_background_option_adds_class(directory, cli):
    labels = directory.write("labels.boris", make_project(15, 25))
    options = "--annotations", labels, "--offset", 0, "--contiguous", "--background", "other", "--json"
    assert cli("check", directory.write_log("a.csv"), *options)["labelled_s"] == {
        "a": {"lick": 10, "other": 30}
    }
