import os
from collections import Counter
from pathlib import Path

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host import load_study
from ethotag.models.labelling import planning

from ...errors import expect_error
from .helpers import VIDEO_START_S, count_windows_by_class, open_study, read_stored_answers, record_labels

ANNOTATED = '[[annotations]]\nfiles = "labels.csv"\nvideo_start = 2025-05-12 10:03:20\n'
GROUPED = '[ethograms.two]\nlicks = ["licking"]\nother = ["eating", "standing", "lying"]\n'


def test_answers_below_min_bout_each_give_one_window(make_study):
    study = make_study(top="min_bout_s = 10")
    before = study.read_bytes()
    record_labels(study, ["walk", "rest", None, " Walk", "rest", "rest"], window_s=3)
    assert count_windows_by_class(study) == {"walk": 2, "rest": 3}
    assert study.read_bytes() == before


def test_labelling_restart_keeps_window_classes_and_undo(make_study):
    record_labels(study := make_study(), ["walk", "rest", "dig"], window_s=3)
    with open_study(study) as labelling:
        assert labelling.table.spec.window_s == 3
        assert labelling.ethogram.classes == ("walk", "rest", "dig")
        last_start_s = read_stored_answers(study)[2]["start_s"]
        labelling.undo()
        assert labelling.table.start_s[labelling.get_current_row()] == pytest.approx(last_start_s, abs=1e-5)
    assert count_windows_by_class(study) == {"walk": 1, "rest": 1}


def test_answers_with_grouped_and_new_classes_reach_dataset(make_study):
    study = make_study(GROUPED + '[ethograms.fine]\nl = ["licking"]\ne = ["eating"]\n')
    record_labels(study, ["licks", "other", "OTHER", "scratching"])
    assert count_windows_by_class(study) == {"licks": 1, "other": 2, "scratching": 1}
    assert load_study(study).ethogram("fine").classes == ("l", "e")
    assert read_stored_answers(study)[0]["label"] == "licking"


def test_labelling_annotated_windows_are_trained_on_and_not_queried(make_study):
    study = make_study(ANNOTATED)
    before = count_windows_by_class(study, window_s=2)
    with open_study(study, window_s=2) as labelling:
        assert {row["name"]: row["annotated"] for row in labelling.get_progress()["classes"]} == before
        rows = labelling.select_batch(20)
        assert all(map(labelling.suggestion, rows))
        labelling.record_answers(dict.fromkeys(rows, "new"))
    assert count_windows_by_class(study) == before + Counter(new=20)


def test_answer_overrides_annotation(make_study):
    study = make_study(ANNOTATED)
    before = count_windows_by_class(study, window_s=2)
    with open_study(study, window_s=2) as labelling:
        row = int((labelling.table.annotated == labelling.ethogram.classes.index("lying")).argmax())
    with open_study(study, window_s=2, fresh=True) as labelling:
        labelling.record_answers({row: "eating"})
    assert count_windows_by_class(study) == before + Counter(eating=1) - Counter(lying=1)


def test_answers_match_moved_log_and_warn_of_missing_log(make_study, tmp_path, caplog):
    record_labels(study := make_study(), ["a", "b"], animal="cow1")
    record_labels(study, ["a"], animal="cow2")
    (tmp_path / "logs").rename(tmp_path / "moved")
    assert count_windows_by_class(study) == {"a": 2, "b": 1}
    (tmp_path / "moved" / "cow2.cwa").unlink()
    assert count_windows_by_class(study) == {"a": 1, "b": 1}
    assert "cow2.cwa" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data + b'{"type":"answer","log":"lo',
        lambda data: data + '{"type":"answer","label":"é'.encode()[:-1],
        lambda data: data.rstrip(),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
    ],
    ids=["torn", "torn in a letter", "no last line end", "from Windows"],
)
def test_answer_file_truncated_or_edited_keeps_answers(make_study, change):
    path = record_labels(study := make_study(), ["a", "é"])
    path.write_bytes(change(path.read_bytes()))
    record_labels(study, ["c"])
    assert count_windows_by_class(study) == {"a": 1, "é": 1, "c": 1}


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [
        ('{"ethotag_answers":3}\n', "version 3"),
        ('{"ethotag_answers":1}\nwalk\n', "line 2"),
    ],
)
def test_answer_file_newer_or_corrupt_is_rejected(cli, make_study, tmp_path, text, expected_value):
    (tmp_path / "study.answers.jsonl").write_text(text)
    assert expected_value in cli("label", make_study(), status=1).output


def raise_permission_error(path):
    raise PermissionError(path)


@pytest.mark.parametrize(
    "guard",
    [(os, "access", lambda *_: False), (Path, "touch", raise_permission_error)],
    ids=["file", "directory"],
)
def test_answer_file_read_only_study_uses_fallback_path(make_study, tmp_path, monkeypatch, guard):
    record_labels(study := make_study(), ["a"])
    with monkeypatch.context() as patch:
        patch.setattr(*guard)  # Permissions do not stop root.
        assert record_labels(study, ["b"]).parent != tmp_path
    record_labels(study, ["b"])
    assert count_windows_by_class(study) == {"a": 1, "b": 2}


def test_labelling_second_session_raises(make_study):
    with open_study(study := make_study()), expect_error(ErrorCode.RESOURCE_BUSY, "study.answers.jsonl"):
        open_study(study)


def test_labelling_queries_only_study_hours(make_study):
    with open_study(make_study(top='hours = "10:05-10:06"')) as labelling:
        assert 84 <= labelling.get_progress()["left"] <= 93
        assert labelling.table.start_s.min() >= VIDEO_START_S


def test_labelling_sampled_pool_reaches_stopping_rule(make_study, herd, monkeypatch):
    monkeypatch.setattr(planning, "_SAMPLE_WINDOWS", 600)
    truth = load_study(herd)
    timelines = [track.timeline(truth.ethogram()) for track in truth.tracks]
    with open_study(make_study()) as labelling:
        table, advised = labelling.table, []
        while len(advised) < 20 and not any(advised):
            for row in labelling.select_batch(40):
                index = int(
                    timelines[table.track[row]].get_window_classes(
                        table.start_s[row], table.end_s[row] - 0.1, 0
                    )
                )
                labelling.record_answers({row: truth.ethogram().classes[index] if index >= 0 else None})
            advised.append(labelling.get_progress()["stop"])
    assert advised[-1]
    assert len(advised) > 3


@pytest.mark.parametrize(
    ("table", "expected_value"),
    [
        ('files = "pen.mp4"', "video_start"),
        ('files = "*.mp4"\nvideo_start = 2025-05-12 10:05:00', "yard.mp4"),
        ('files = "pen.mp4"\noffset_s = 3', "cow2.cwa"),
        ('files = "pen.mp4"\nvideo_start = 2025-05-13 10:05:00', "no window lies within the study's videos"),
        ('files = "labels.csv"\nvideo_start = 2025-05-12 10:05:00', "labels.csv"),
    ],
)
def test_label_unaligned_video_is_rejected(
    cli, study_with_video, make_study, video_path, table, expected_value
):
    study_with_video.with_name("yard.mp4").write_bytes(video_path.read_bytes())
    assert (
        expected_value
        in cli("label", make_study(f"[[videos]]\n{table}"), "--features", "cattle", status=1).output
    )


def test_labelling_repeated_logger_times_are_not_queried(study_with_video):
    log = study_with_video.parent / "logs/cow1.cwa"

    def get_queryable_times_s():
        with open_study(study_with_video, animal="cow1") as labelling:
            return labelling.table.start_s[labelling.table.queryable] - VIDEO_START_S

    before_s, content = get_queryable_times_s(), log.read_bytes()
    # The first 40 sectors again: 193 s from 10:02:02, which end 15 s into the video.
    log.write_bytes(content + content[1024 : 1024 + 40 * 512])
    after_s = get_queryable_times_s()
    assert before_s.min() < 3
    assert 14 < after_s.min() < 18
    assert after_s.tolist() == before_s[-len(after_s) :].tolist()
