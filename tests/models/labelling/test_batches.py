import csv
import json
from datetime import UTC, datetime

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.models import export_batch, import_answers

from ...errors import expect_error
from .helpers import VIDEO_START_S, count_windows_by_class, open_study, read_stored_answers, record_labels


def export_rows(cli, study, count):
    path = study.with_name("batch.csv")
    cli("label", study, "--features", "cattle", "--export", path, "--batch", count)
    with path.open() as file:
        return list(csv.DictReader(file))


def test_import_boris_points_and_states_answers_exported_batch(cli, study_with_video, make_study):
    marks = "[{ video = 0, logger = 2025-05-12 10:05:00 }, { video = 200, logger = 2025-05-12 10:08:22 }]"
    make_study(f'[[videos]]\nfiles = "pen.mp4"\nanimals = ["cow1", "cow3"]\nmarks = {marks}')
    batch = export_rows(cli, study_with_video, 8)
    assert {row["animal"] for row in batch} == {"cow1", "cow3"}
    events = []
    for number, row in enumerate(batch):
        start_s, end_s = float(row["start"]), float(row["end"])
        shown = datetime.fromisoformat(row["logger_time"]).replace(tzinfo=UTC)
        assert shown.timestamp() == pytest.approx(VIDEO_START_S + 1.01 * start_s, abs=0.002)
        times_s, code = ([start_s + 0.2, end_s - 0.1], "rest") if number % 2 else ([start_s + 1], "peck")
        events += [[time_s, row["animal"], code, "", ""] for time_s in times_s]
    kinds = {"0": {"code": "rest", "type": "State event"}, "1": {"code": "peck", "type": "Point event"}}
    observation = {"file": {"1": ["C:\\films\\pen.mp4"]}, "events": events, "time offset": 0}
    project = study_with_video.with_name("batch.boris")

    def read_back(status=0):
        project.write_text(json.dumps({"behaviors_conf": kinds, "observations": {"first": observation}}))
        return cli(
            "label", study_with_video, "--features", "cattle", "--import", project, status=status
        ).output

    assert "Added 8 answers" in read_back()
    assert "Added 0 answers" in read_back()
    assert count_windows_by_class(study_with_video) == {"rest": 4, "peck": 4}
    answered = {
        (line["animal"], round((line["start_s"] - VIDEO_START_S) / 1.01))
        for line in read_stored_answers(study_with_video)
    }
    assert answered == {(row["animal"], round(float(row["start"]))) for row in batch}
    study_with_video.with_name("batch.csv").unlink()
    assert not answered & {
        (row["animal"], round(float(row["start"]))) for row in export_rows(cli, study_with_video, 8)
    }
    observation["time offset"] = 5
    assert "time offset of 5 s" in read_back(status=1)


def test_import_filled_batch_without_video_adds_answers(cli, make_study):
    batch = export_rows(cli, study := make_study(), 5)
    with (path := study.with_name("batch.csv")).open("w", newline="") as file:
        writer = csv.DictWriter(file, batch[0], delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"label": label} for row, label in zip(batch, ["a", "b", "", "a", "a"], strict=True)
        )
    assert path.name in cli("label", study, "--export", path, status=1).stderr
    cli("label", study, "--features", "cattle", "--import", path)
    assert count_windows_by_class(study) == {"a": 3, "b": 1}


def test_import_edited_batch_reads_labels_or_names_cause(make_study, tmp_path, caplog):
    path = tmp_path / "batch.csv"
    with open_study(study := make_study(), animal="cow1") as labelling:
        export_batch(labelling, path, 6)
        header, *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())

        def import_rows(*table):
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(table)
            return import_answers(labelling, path)

        assert import_rows(header, *rows) == 0
        assert "label column is empty" in caplog.text
        for row, label in zip(
            rows, ["#REF!", "Out-of-view", "x" * 81, "skip?", "Unsure.", "rest"], strict=True
        ):
            row[header.index("label")] = label
        with expect_error(ErrorCode.MISSING_COLUMN, "2 columns named label"):
            import_rows([*header, "Label"], *rows)
        with expect_error(ErrorCode.MISSING_COLUMN, "0 columns named label"):
            import_rows([name.replace("label", "behaviour") for name in header], *rows)
        assert import_rows(header, *rows[:3], header, *rows[3:]) == 2
    assert [answer["label"] for answer in read_stored_answers(study)] == [None, "rest"]
    assert "printable characters: line 4" in caplog.text


@pytest.mark.parametrize("sign", "=+-@")
def test_import_formula_like_names_round_trip(cli, make_study, tmp_path, sign):
    (tmp_path / "logs/cow1.cwa").rename(tmp_path / f"{sign}1.cwa")
    record_labels(study := make_study(), [f"{sign}ve"], animal=f"{sign}1")
    options = "--features", "cattle", "--animal", f"{sign}1"
    cli("label", study, *options, "--export", path := tmp_path / "batch.csv", "--batch", 2)
    text = path.read_text()
    assert all(text.count(f'"\'{sign}{name}"') == 2 for name in ("1.cwa", "1", "ve"))
    path.write_text(text.replace("suggestion,label", "label,unused"))
    cli("label", study, *options, "--import", path)
    assert [(line["animal"], line["label"]) for line in read_stored_answers(study)] == [
        (f"{sign}1", f"{sign}ve")
    ] * 3
