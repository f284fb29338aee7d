import json
import shutil

import numpy as np
import pytest

from ethotag.firmware_sim.herd.study import VIDEO_START, make_herd
from ethotag.host.study.load import load_study
from ethotag.host.sync.propose import sync_study
from tests.host.study.helpers import StudyDirectory, list_runs

SEAL = {"columns": {"ax": "x", "ay": "y", "az": "z"}, "units": {"acceleration": "g"}, "rate_hz": 25}
LOGS = '[[recordings]]\nfiles = "logs/{animal}.cwa"\n[[annotations]]\nfiles = "labels.csv"\n'


@pytest.fixture
def directory(tmp_path):
    return StudyDirectory(tmp_path)


@pytest.fixture(scope="module")
def generated_herd(tmp_path_factory):
    return make_herd(tmp_path_factory.mktemp("herd"), animals=2, minutes=20, seed=3).parent


@pytest.fixture
def herd(generated_herd, directory):
    shutil.copytree(generated_herd, directory.path, dirs_exist_ok=True)
    return directory


def write_random_bout_log(directory, name, start, duration_s, at_s, seed):
    """A synthetic 2 Hz log of random bouts. Returns 40 minutes of its labels, counted from `at_s`."""
    rng = np.random.default_rng(seed)
    edges_s = np.cumsum(rng.integers(10, 90, duration_s // 10))
    active = np.searchsorted(edges_s, np.arange(2 * duration_s) / 2, "right") % 2
    directory.write_log(
        name, start, duration_s, 2, rng.normal((0, 0, 1), np.where(active, 0.3, 0.02)[:, None])
    )
    return [
        (edges_s[i] - at_s, edges_s[i + 1] - at_s, "resting" if i % 2 else "walking")
        for i in np.flatnonzero((edges_s > at_s) & (edges_s < at_s + 2400))
    ]


def test_sync_real_seals_accepts_own_labels_and_rejects_others(data, directory):
    tracks = [t for t in load_study(data / "seals" / "fine.toml").tracks if t.extents_s[0][1] > 300]
    rng, errors_s, false_match_count = np.random.default_rng(77), [], 0
    for index, track in enumerate(tracks):
        for labelled in (track, tracks[index - 9]):
            offset_s, end_s = rng.uniform(-60, 60), min(t.extents_s[0][1] for t in (track, labelled)) - 60
            rows = [(max(b.start_s, 60), min(b.end_s, end_s), b.label) for b in labelled.bouts]
            rows = [(f"{a - offset_s:.3f}", f"{b - offset_s:.3f}", label) for a, b, label in rows if b > a]
            study = load_study(
                track.recording.path, annotations=directory.write_labels("l.csv", *rows), **SEAL
            )
            (proposal,) = sync_study(study)
            if proposal.confident and labelled is track:
                errors_s.append(abs(proposal.offset_s - offset_s))
            false_match_count += proposal.confident and labelled is not track
    assert len(errors_s) >= len(tracks) / 2
    assert np.mean(np.array(errors_s) <= 1) >= 0.9
    assert false_match_count <= 0.1 * len(tracks)


@pytest.mark.parametrize(
    "clock",
    [
        "",
        "offset_s = 7\nanimal = 'cow1'\nlog = 'cow1'",
        f"video_start = {VIDEO_START}\noffset_s = -41.5",
        "video_start = 2025-05-12 16:00:00",
    ],
)
def test_sync_printed_tables_align_labels(herd, cli, clock):
    truth = load_study(herd.path / "study.toml")
    proposals = cli("sync", herd.write("draft.toml", LOGS + clock), "--json")["proposals"]
    corrected = herd.load_study("\n".join([LOGS + clock, *(proposal["toml"] for proposal in proposals)]))
    for actual, expected in list(zip(corrected.tracks, truth.tracks, strict=True))[: len(proposals)]:
        assert [b.end_s for b in actual.bouts] == pytest.approx([b.end_s for b in expected.bouts], abs=0.5)
    assert "fit already" in cli("sync", herd.path / "study.toml").stdout


def test_sync_narrow_range_proposes_no_wrong_offset(herd):
    study = herd.load_study(f"{LOGS}video_start = {VIDEO_START}\noffset_s = 40")
    assert [proposal.offset_s for proposal in sync_study(study, 10)] == [None, None]
    assert [proposal.offset_s for proposal in sync_study(study, 60)] == pytest.approx([0, 0], abs=0.5)


def test_sync_across_daylight_saving_finds_log_and_hour(directory):
    write_random_bout_log(directory, "a/1.csv", "2024-03-20 00:00:00", 3600, 0, seed=1)
    rows = write_random_bout_log(directory, "a/2.csv", "2024-03-31 00:00:00", 6 * 3600, 4 * 3600, seed=2)
    directory.write_labels("labels.txt", *rows)
    text = 'time_zone = "Europe/London"\n[[recordings]]\nfiles = "{animal}/*.csv"\n'
    text += '[[annotations]]\nfiles = "*.txt"\n'
    (proposal,) = sync_study(directory.load_study(text))
    assert proposal.as_dict()["log"] == "a/2.csv"
    assert proposal.offset_s == pytest.approx(4 * 3600, abs=0.5)
    assert proposal.video_start.startswith(("2024-03-31 05:00:00", "2024-03-31 04:59:59"))
    assert list_runs(directory.load_study(text + proposal.to_toml()))[0][2] == pytest.approx(
        4 * 3600 + rows[0][0], abs=0.5
    )


@pytest.mark.parametrize(
    "rows", [[(0, 50, "lying")], [(0, 0.1, "lying")], [(0, 20, "lying"), (20, 50, "eating")]]
)
@pytest.mark.parametrize("values", [None, np.tile([0, 0, 1], (500, 1))])
def test_sync_uninformative_input_proposes_nothing(directory, cli, rows, values):
    options = ("--annotations", directory.write_labels("labels.csv", *rows))
    assert "can't tell" in cli("sync", directory.write_log("a.csv", values=values), *options).stdout


def test_sync_output_option_plots_evidence(herd, cli):
    cli("sync", herd.path / "study.toml", "--animal", "cow2", "-o", herd.path / "sync.svg")
    picture = (herd.path / "sync.svg").read_text()
    assert "cow2" in picture
    assert "confidence 1.00" in picture


def test_sync_without_annotations_names_option(herd, cli):
    assert "--annotations" in cli("sync", herd.path / "logs" / "cow1.cwa", status=1).output


def test_sync_playlist_proposes_clock_for_each_video(directory):
    first_rows = write_random_bout_log(directory, "a.csv", "2024-05-31 10:00:00", 7200, 100, seed=1)
    second_rows = write_random_bout_log(directory, "a.csv", "2024-05-31 10:00:00", 7200, 4000, seed=1)
    events = [
        [int(time_s) + origin_s, "a", label, "", ""]
        for origin_s, rows in ((0, first_rows), (2600, second_rows))
        for *times_s, label in rows
        for time_s in times_s
    ]
    videos = {"1.mp4": 2600, "2.mp4": 2600}
    project = {
        "behaviors_conf": {code: {"code": code, "type": "State event"} for code in ("resting", "walking")},
        "observations": {
            "pen": {"file": {"1": list(videos)}, "media_info": {"length": videos}, "events": events}
        },
    }
    directory.write("pen.boris", json.dumps(project))
    text = '[[recordings]]\nfiles = "a.csv"\n[[annotations]]\nfiles = "pen.boris"\n'
    text += "\n".join(proposal.to_toml() for proposal in sync_study(directory.load_study(text)))
    expected_s = [100 + row[0] for row in first_rows] + [4000 + row[0] for row in second_rows]
    assert [run[2] for run in list_runs(directory.load_study(text))] == pytest.approx(expected_s, abs=0.5)
