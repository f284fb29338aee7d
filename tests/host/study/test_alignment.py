import pickle

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.study.load import load_study
from tests.errors import expect_error

from .helpers import list_runs

STUDY = '[[recordings]]\nfiles = "logs/{animal}.csv"\n[[annotations]]\nfiles = "labels.csv"\n'
ZERO = "{ video = 0, logger = 2024-05-31 10:00:05 }"
START = "video_start = 2024-05-31 10:00:20\n"


@pytest.mark.parametrize(
    ("clock", "span"),
    [
        (START, (30, 50)),
        ('video_start = "31/05/2024 10:00:20,5"', (30.5, 50.5)),
        (START + "offset_s = -2.5", (27.5, 47.5)),
        ('offset_s = "1:00"', (70, 90)),
        ("offset_s = 0", (10, 30)),
        ("offset_s = -15", (0, 15)),
        ('marks = [{ video = "0:10", logger = 2024-05-31 10:00:15 }]', (15, 35)),
        (
            f'marks = [{ZERO}, {{ video = "1:40", logger = 2024-05-31 10:01:46 }}]',
            (15.1, 35.3),
        ),
    ],
)
def test_alignment_each_clock_key_shifts_labels(directory, clock, span):
    directory.write_log("logs/a.csv")
    directory.write_labels("labels.csv", (10, 30, "lying"))
    assert list_runs(directory.load_study(STUDY + clock)) == [("a", "lying", *span)]


@pytest.mark.parametrize(
    ("clock", "code", "value"),
    [
        ("", ErrorCode.MISSING_SETTING, "video_start"),
        ("video_start = 10:00:00", ErrorCode.INVALID_TIMESTAMP, "10:00:00"),
        ("video_start = 2024-05-31T10:00:00Z", ErrorCode.MISSING_SETTING, "time_zone"),
        (
            START + "marks = [{ video = 0, logger = 2024-05-31 10:00:05 }]",
            ErrorCode.CONFLICTING_ARGUMENTS,
            "video_start",
        ),
        (
            f"marks = [{ZERO}, {{ video = 9, logger = 2024-05-31 10:01:00 }}]",
            ErrorCode.INVALID_VALUE,
            "marks",
        ),
        (
            f"marks = [{ZERO}, {{ video = 0, logger = 2024-05-31 10:01:00 }}]",
            ErrorCode.INVALID_VALUE,
            "marks",
        ),
        (START + 'clocks = [{ animal = "b", offset_s = 1 }]', ErrorCode.UNKNOWN_NAME, "clocks 1"),
        (START + 'log = "b.csv"', ErrorCode.UNKNOWN_NAME, "b.csv"),
    ],
)
def test_alignment_missing_or_invalid_clock_raises(directory, clock, code, value):
    directory.write_log("logs/a.csv")
    directory.write_labels("labels.csv", (10, 30, "lying"))
    with expect_error(code, value):
        list_runs(directory.load_study(STUDY + clock))


DATED_ROW = ("01/06/2024 10:00:10", "01/06/2024 10:00:30", "lying")


@pytest.mark.parametrize(
    ("row", "keywords"), [(DATED_ROW, {"date_order": "dmy"}), ((10, 30, "lying"), {"rate_hz": 5})]
)
def test_alignment_dated_labels_or_undated_log_need_no_clock(directory, row, keywords):
    log, labels = (
        directory.write_log("a.csv", "2024-06-01 10:00:00"),
        directory.write_labels("labels.csv", row),
    )
    assert list_runs(load_study(log, annotations=labels, **keywords)) == [("a", "lying", 10, 30)]


def test_alignment_dated_labels_with_undated_log_raises(directory):
    log, labels = directory.write_log("a.csv"), directory.write_labels("labels.csv", DATED_ROW)
    with expect_error(ErrorCode.MISSING_SETTING, "a.csv"):
        list_runs(load_study(log, annotations=labels, date_order="dmy", rate_hz=5))


@pytest.fixture
def load_two_animal_runs(directory):
    """Return a function of label rows and study keys. The log of b starts 7 s after that of a."""

    def load(rows, keys):
        directory.write_log("logs/a.csv")
        directory.write_log("logs/b.csv", "2024-05-31 10:00:07")
        directory.write_labels("labels.csv", *rows)
        return list_runs(directory.load_study(STUDY + keys))

    return load


TWO_OBSERVATIONS = [(0, 10, "lying", "a", "one"), (0, 10, "eating", "b", "two")]
TWO_ANIMALS = [(0, 10, "lying", "a"), (0, 10, "lying", "b")]
CLOCKS = """clocks = [
    { observation = "two", video_start = 2024-05-31 10:01:00 },
    { animal = "b", offset_s = 1 },
]"""


@pytest.mark.parametrize(
    ("rows", "keys", "expected"),
    [
        (TWO_OBSERVATIONS, START + CLOCKS, [("a", "lying", 20, 30), ("b", "eating", 54, 64)]),
        (TWO_ANIMALS, START, [("a", "lying", 20, 30), ("b", "lying", 13, 23)]),
        ([(0, 10, "lying")], START + 'animal = "b"', [("b", "lying", 13, 23)]),
    ],
    ids=["clock per observation", "shared video", "animal key"],
)
def test_alignment_two_animals_gives_expected_runs(load_two_animal_runs, rows, keys, expected):
    assert load_two_animal_runs(rows, keys) == expected


@pytest.mark.parametrize(
    ("rows", "keys", "code", "expected_values"),
    [
        (TWO_OBSERVATIONS, START, ErrorCode.AMBIGUOUS_INPUT, ["'two'"]),
        (TWO_OBSERVATIONS, CLOCKS, ErrorCode.MISSING_SETTING, ["'one'"]),
        (TWO_ANIMALS, "offset_s = 5", ErrorCode.AMBIGUOUS_INPUT, ["a.csv", "b.csv"]),
        ([(0, 10, "lying")], START, ErrorCode.MISSING_SETTING, ["labels.csv", "animal"]),
    ],
    ids=["shared clock", "missing clock", "offset from two logs", "no subject"],
)
def test_alignment_two_animals_ambiguous_keys_raise(load_two_animal_runs, rows, keys, code, expected_values):
    with expect_error(code, *expected_values):
        load_two_animal_runs(rows, keys)


@pytest.fixture
def load_undated_runs(directory):
    directory.write_log("a/mon.csv", None)
    directory.write_log("a/tue.csv", None, duration_s=15)
    directory.write_labels("labels/tue.txt", (10, 30, "lying"))
    directory.write_labels("other.txt", (10, 30, "lying"))
    study = '[[recordings]]\nfiles = "{animal}/*.csv"\n[[annotations]]\n'
    return lambda keys: list_runs(directory.load_study(study + keys))


@pytest.mark.parametrize(
    ("keys", "end_s"), [('files = "labels/*.txt"', 15), ('files = "other.txt"\nlog = "a/mon.csv"', 30)]
)
def test_alignment_undated_logs_selected_by_name(load_undated_runs, keys, end_s):
    assert load_undated_runs(keys) == [("a", "lying", 10, end_s)]


def test_alignment_undated_logs_without_name_raises(load_undated_runs):
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "mon.csv", "tue.csv"):
        load_undated_runs('files = "other.txt"')


def test_subjects_mapped_by_name_or_alias_or_reported(directory, caplog):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/7.csv")
    directory.write_labels("labels.csv", *((0, 10, "lying", subject) for subject in ("A", "Daisy", "Rex")))
    study = directory.load_study(STUDY + START + "subjects = { daisy = 7 }")
    assert [animal for animal, *_ in list_runs(study)] == ["7", "a"]
    assert "'Rex'" in caplog.text


def test_track_after_pickling_keeps_labels(directory):
    directory.write_log("logs/a.csv")
    directory.write_labels("labels.csv", (10, 30, "lying"))
    study = directory.load_study('time_zone = "Asia/Tokyo"\nhours = "9:00-11:00"\n' + STUDY + START)
    unread = pickle.dumps(study.tracks[0])
    ethogram = study.ethogram()
    for sent in (unread, pickle.dumps(study.tracks[0])):
        assert pickle.loads(sent).timeline(ethogram).bout_lengths_s().tolist() == [20]


def test_timeline_overlapping_classes_are_skipped_with_warning(directory, caplog):
    directory.write_log("logs/a.csv")
    directory.write_labels("labels.csv", (0, 20, "lying"), (15, 40, "eating"), (50, 55, "lying"))
    assert list_runs(directory.load_study("min_bout_s = 10\n" + STUDY + START)) == [
        ("a", "lying", 20, 35),
        ("a", "eating", 40, 60),
    ]
    assert "5 s of a's" in caplog.text


def test_timeline_repeated_timestamps_are_skipped_with_warning(directory, caplog):
    directory.write_log("logs/a.csv", ["2024-05-31 10:00:00", "2024-05-31 10:01:00"])
    directory.write_labels("labels.csv", (0, 100, "lying"))
    assert list_runs(directory.load_study(STUDY + START)) == [("a", "lying", 20, 60), ("a", "lying", 40, 60)]
    assert "40 s of a's" in caplog.text


# London's clocks went from 01:00 to 02:00 on 31 March 2024. The log covers 00:00 to 04:00 by its own clock.
@pytest.mark.parametrize(
    ("top", "logger", "clock", "span"),
    [
        ("", "", "2024-03-31 03:00:00", (7200, 10800)),
        ("", "", "2024-03-31 00:30:00", (1800, 5400)),
        ("", "", "2024-03-31T04:00:00+02:00", (7200, 10800)),
        ("", 'logger_zone = "-01:00"', "2024-03-31 03:00:00", (3600, 7200)),
        ('hours = "03:10-03:20"', "", "2024-03-31 03:00:00", (7800, 8400)),
        ('hours = "22:00-03:20"', "", "2024-03-31 03:00:00", (7200, 8400)),
        ("", "start = 2024-03-31 02:50:00", "2024-03-31 03:00:00", (600, 4200)),
    ],
)
def test_alignment_daylight_saving_converts_to_logger_time(directory, top, logger, clock, span):
    directory.write_log("logs/a.csv", "2024-03-31 00:00:00", duration_s=4 * 3600, rate_hz=0.1)
    directory.write_labels("labels.csv", (0, 3600, "lying"))
    study = STUDY.replace("[[annotations]]", f"{logger}\n[[annotations]]")
    text = f'time_zone = "Europe/London"\n{top}\n{study}video_start = {clock}'
    assert list_runs(directory.load_study(text)) == [("a", "lying", *span)]


@pytest.mark.parametrize(
    ("log_start", "settings", "start", "end"),
    [
        ("10:00:00", {"time_zone": "Europe/London"}, "09:00:10Z", "09:00:30Z"),
        ("10:00:00", {"time_zone": "Europe/London"}, "11:00:10+02:00", "09:00:30Z"),
        ("10:00:00", {"time_zone": "Europe/London"}, "02:00:10 GMT-07:00", "02:00:30"),
        ("09:00:00", {"time_zone": "Asia/Tokyo", "logger_zone": "UTC"}, "10:00:10+01:00", "10:00:30+01:00"),
        ("09:00:00Z", {}, "14:30:10+05:30", "14:30:30+05:30"),
    ],
)
def test_alignment_labels_with_utc_offset_convert_to_logger_time(directory, log_start, settings, start, end):
    log = directory.write_log("a.csv", f"2024-05-31 {log_start}")
    labels = directory.write_labels("labels.csv", (f"2024-05-31 {start}", f"2024-05-31 {end}", "lying"))
    with collect_diagnostics() as diagnostics:
        assert list_runs(load_study(log, annotations=labels, **settings)) == [("a", "lying", 10, 30)]
    assert diagnostics == []


def test_alignment_labels_with_utc_offset_and_unknown_logger_zone_warn(directory):
    log = directory.write_log("a.csv")
    labels = directory.write_labels("labels.csv", ("2024-05-31T10:00:10Z", "2024-05-31T10:00:30Z", "lying"))
    with collect_diagnostics() as diagnostics:
        assert list_runs(load_study(log, annotations=labels)) == [("a", "lying", 10, 30)]
    assert [diagnostic.code for diagnostic in diagnostics] == ["annotation_problem"]


def test_alignment_repeated_hour_rejects_only_video_start(directory):
    log = directory.write_log("a.csv", "2024-10-27 00:00:00", duration_s=4 * 3600, rate_hz=0.1)
    dated = directory.write_labels("dated.csv", ("2024-10-27 00:30:00", "2024-10-27 02:30:00", "lying"))
    assert list_runs(load_study(log, annotations=dated, time_zone="europe/london")) == [
        ("a", "lying", 1800, 12600)
    ]
    labels = directory.write_labels("labels.csv", (0, 60, "lying"))
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "2024-10-27 01:30"):
        list_runs(
            load_study(log, annotations=labels, time_zone="Europe/London", video_start="2024-10-27 01:30")
        )
