import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.study.config.schema import AnnotationEntry, RecordingEntry
from ethotag.host.study.load import load_study
from tests.errors import expect_error

from .helpers import list_runs

LOGS = '[[recordings]]\nfiles = "logs/{animal}.csv"\n'


def read_values(track):
    return np.concatenate([chunk.values() for chunk in track.recording.chunks()])


@pytest.mark.parametrize(
    ("name", "window_samples", "windows"),
    [("cows/study.toml", 100, 1343), ("seals/coarse.toml", 50, 4951), ("seals/fine.toml", 50, 4560)],
)
def test_load_real_studies_gives_known_window_count(data, name, window_samples, windows):
    study, found = load_study(data / name), 0
    for track in study.tracks:
        times_s = np.concatenate([chunk.times_s() for chunk in track.recording.chunks()])
        last_s = times_s[window_samples - 1 :: window_samples]
        classes = track.timeline(study.ethogram()).get_window_classes(
            times_s[::window_samples][: len(last_s)], last_s, 0
        )
        found += np.count_nonzero(classes >= 0)
    assert found == windows


def test_pattern_any_letter_case_captures_keys(directory):
    directory.write_log("Collar/7_lying_a.CSV")
    directory.write_log("ear/8_eating_b.csv")
    directory.write("ear/._8_eating_b.csv", "what macOS leaves on a memory stick")
    study = directory.load_study('[[recordings]]\nfiles = "{placement}\\\\{animal}_{label}_{take}.csv"')
    assert [track.placement for track in study.tracks] == ["Collar", "ear"]
    assert list_runs(study) == [("7", "lying", 0, 100), ("8", "eating", 0, 100)]
    assert len(study.files) == 3


def test_pattern_ambiguous_split_raises(directory):
    directory.write_log("cow_1_lying.csv")
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "cow_1_lying"):
        directory.load_study('[[recordings]]\nfiles = "**/{animal}_{label}.csv"')


def test_load_logs_with_same_stem_get_unique_names(directory):
    paths = [directory.write_log(name) for name in ("a/data.csv", "b/data.csv", "b/daisy.csv")]
    assert [track.animal for track in load_study(paths).tracks] == ["a/data", "b/data", "daisy"]


@pytest.fixture
def two_animal_log(directory):
    columns = {"animal": ["a"] * 250 + ["b"] * 250, "label": ["x"] * 100 + ["y"] * 400}
    return directory.write_log("all.csv", extra_columns=columns)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, [("a", "x", 0, 20), ("a", "y", 20, 50), ("b", "y", 0, 50)]),
        ({"animal": "b", "label": "z"}, [("b", "z", 0, 50)]),
    ],
)
def test_load_animal_column_selects_rows(two_animal_log, keywords, expected):
    assert list_runs(load_study(two_animal_log, **keywords)) == expected


def test_load_animal_missing_from_column_raises(two_animal_log):
    with expect_error(ErrorCode.UNKNOWN_NAME, "a, b"):
        load_study(two_animal_log, animal="c")


def test_load_animal_keyword_selects_tracks(directory):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/b.csv")
    assert [track.animal for track in directory.load_study(LOGS, animal="B").tracks] == ["b"]


@pytest.mark.parametrize(
    ("source", "keywords", "code", "expected_value"),
    [
        ("study.toml", {"animal": "c"}, ErrorCode.UNKNOWN_NAME, "a, b"),
        ("study.toml", {"rate_hz": 5}, ErrorCode.CONFLICTING_ARGUMENTS, "rate_hz"),
        ("logs/a.csv", {"video_start": "2024-05-31 10:00"}, ErrorCode.MISSING_SETTING, "video_start"),
        ("logs/a.csv", {"rate": 5}, ErrorCode.UNKNOWN_NAME, "'rate_hz'"),
        ("logs", {}, ErrorCode.INVALID_ARGUMENT, "ethotag init"),
    ],
)
def test_load_invalid_source_or_keyword_raises(directory, source, keywords, code, expected_value):
    directory.write_log("logs/a.csv")
    directory.write_log("logs/b.csv")
    directory.write("study.toml", LOGS)
    with expect_error(code, expected_value):
        load_study(directory.path / source, **keywords)


def test_load_reads_labels_lazily(directory):
    directory.write_log("logs/a.csv")
    (track,) = directory.load_study(LOGS + '[[annotations]]\nfiles = "lost.boris"').tracks
    assert len(read_values(track)) == 500
    with expect_error(ErrorCode.NOT_FOUND, "lost.boris"):
        _ = track.bouts


def test_wear_period_outside_only_log_raises(directory):
    with expect_error(ErrorCode.NO_DATA, "a.csv"):
        read_values(load_study(directory.write_log("a.csv"), start="2030-01-01").tracks[0])


def test_wear_periods_split_log_between_animals(directory):
    directory.write_log("collar.csv", values=np.c_[np.arange(500) / 1000, np.zeros(500), np.ones(500)])
    text = """
        [[recordings]]
        files = "collar.csv"
        label = "grazing"
        wear = [{ animal = 1, end = 2024-05-31 10:00:30 }, { animal = 2, start = "31 May 2024 10:00:%s" }]
    """
    study = directory.load_study(text % 40)
    assert list_runs(study) == [("1", "grazing", 0, 30), ("2", "grazing", 0, 60)]
    assert read_values(pickle.loads(pickle.dumps(study.tracks[1])))[[0, -1], 0] == pytest.approx([0.2, 0.499])
    with expect_error(ErrorCode.CONFLICTING_ARGUMENTS, "collar.csv"):
        directory.load_study(text % 20)


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ("y,-x,z", [0.2, -0.1, 0.9, 20, -10, 30]),
        ("z x y", [0.9, 0.1, 0.2, 30, 10, 20]),
        ("-x,y,z", [-0.1, 0.2, 0.9, 10, -20, -30]),
        ("y,x,z", [0.2, 0.1, 0.9, -20, -10, -30]),
    ],
)
def test_axes_remap_both_sensors_and_reflection_reverses_rotation(directory, axes, expected):
    path = directory.write_log("a.csv", values=np.tile([0.1, 0.2, 0.9, 10, 20, 30], (500, 1)))
    (track,) = load_study(path, axes=axes).tracks
    assert read_values(track)[0] == pytest.approx(expected)
    counts, _ = next(track.recording.chunks()).to_kernel_counts(["ax", "ay"])
    assert counts[:, 0].tolist() == [round(g * 2048) for g in expected[:2]]


@pytest.mark.parametrize(
    ("text", "code", "expected_values"),
    [
        (LOGS + "anmal = 1", ErrorCode.UNKNOWN_NAME, ["recordings 1", "'anmal'", "'animal'"]),
        (LOGS.replace("recordings", "recording"), ErrorCode.UNKNOWN_NAME, ["'recording'", "'recordings'"]),
        (LOGS + 'hours = "10:00-16:00"', ErrorCode.UNKNOWN_NAME, ["'hours'", "top"]),
        (
            LOGS + "wear = [{ animal = 1 }, { strat = 2 }]",
            ErrorCode.UNKNOWN_NAME,
            ["wear 2", "'strat'", "'start'"],
        ),
        (LOGS + '[[annotations]]\nfiles = "x"\noffset = 1', ErrorCode.UNKNOWN_NAME, ["'offset_s'"]),
        (LOGS + 'axes = "x,x,z"', ErrorCode.INVALID_VALUE, ["axes", "'x,x,z'"]),
        (LOGS + 'start = "01/02/2024 10:00"', ErrorCode.AMBIGUOUS_DATE_ORDER, ["01/02/2024"]),
        (LOGS + 'start = "10:00"', ErrorCode.INVALID_TIMESTAMP, ["10:00"]),
        (LOGS + "start = 2024-06-01\nend = 2024-05-01", ErrorCode.INVALID_VALUE, ["start", "end"]),
        (LOGS + 'logger_zone = "UTC"', ErrorCode.MISSING_SETTING, ["time_zone"]),
        (LOGS + '[ethograms.a]\nx = ["l"]\ny = ["l"]', ErrorCode.DUPLICATE_NAME, ["'l'", "x and y"]),
        (LOGS + "[ethograms.a]", ErrorCode.INVALID_VALUE, ["ethogram a"]),
        ('time_zone = "Europe/Lundon"\n' + LOGS, ErrorCode.INVALID_VALUE, ["'Europe/London'"]),
        ('hours = "10-16"\n' + LOGS, ErrorCode.INVALID_TIMESTAMP, ["hours", "'10'"]),
        ("min_bout_s = nan\n" + LOGS, ErrorCode.INVALID_VALUE, ["min_bout_s", "nan"]),
        ("min_bout_s = -1\n" + LOGS, ErrorCode.INVALID_VALUE, ["min_bout_s"]),
        ("version = 2\nnovel = 1", ErrorCode.UNSUPPORTED_VERSION, ["version 2"]),
        ('[recordings]\nfiles = "a"', ErrorCode.INVALID_VALUE, ["[[recordings]]"]),
        ("", ErrorCode.MISSING_SETTING, ["'recordings'"]),
        ("files = logs", ErrorCode.CORRUPT_DATA, ["TOML"]),
        ("a = " + "[" * 5000, ErrorCode.CORRUPT_DATA, ["TOML"]),
        ('[[recordings]]\nfiles = "\\u0000"', ErrorCode.NOT_FOUND, ["x00"]),
        ('[[recordings]]\nfiles = "' + "a" * 300 + '"', ErrorCode.NOT_FOUND, ["aaaa"]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_load_invalid_study_names_file_and_value(directory, text, code, expected_values):
    directory.write_log("logs/a.csv")
    with expect_error(code, "study.toml", *expected_values):
        directory.load_study(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_load_windows_encodings_succeeds(directory, encoding):
    directory.write_log("logs/a.csv")
    path = directory.path / "study.toml"
    path.write_bytes((LOGS + 'animal = "Zoë"\n').replace("\n", "\r\n").encode(encoding))
    assert load_study(path).tracks[0].animal == "Zoë"


VALUES = [
    *("0", "-1", "1e308", "inf", "true", '""', '"a"', '"1:30"', '"24:00"', '"+25:00"', '"UTC"', "[]", "{}"),
    *("10:00:00", "2024-05-31", "0001-01-01T00:00:00Z", "2024-05-31T10:00:05+02:00", '["a", 1]', "[{}]"),
    *('{ a = "b" }', "[{ video = 1, logger = 2 }]", "[{ video = 1, logger = 2024-05-31 10:00:09 }]"),
]


def generate_toml_keys(names):
    keys = st.dictionaries(
        st.sampled_from(sorted(set(names) - {"files"})), st.sampled_from(VALUES), max_size=2
    )
    return keys.map(lambda chosen: "".join(f"{key} = {value}\n" for key, value in chosen.items()))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    generate_toml_keys(["time_zone", "hours", "min_bout_s", "version", "ethograms"]),
    generate_toml_keys(RecordingEntry.__struct_fields__),
    generate_toml_keys(AnnotationEntry.__struct_fields__),
)
def test_load_random_keys_succeeds_or_names_file(directory, top, recording, annotation):
    directory.write_log("logs/a.csv", duration_s=10)
    directory.write_labels("labels.csv", (1, 5, "lying"))
    try:
        found = list_runs(
            directory.load_study(f'{top}{LOGS}{recording}[[annotations]]\nfiles = "labels.csv"\n{annotation}')
        )
    except EthotagError as error:
        found = [] if error.path else None
    assert all(0 <= start < end <= 10 for _, _, start, end in found)


def test_load_broken_symlink_raises(tmp_path):
    (tmp_path / "daisy.csv").write_text("time,ax,ay,az\n" + "".join(f"{i / 25},0,0,1\n" for i in range(50)))
    (tmp_path / "bella.csv").symlink_to(tmp_path / "unmounted" / "bella.csv")
    (tmp_path / "study.toml").write_text('[[recordings]]\nfiles = "{animal}.csv"\n')
    with expect_error(ErrorCode.NOT_FOUND, "bella.csv"):
        load_study(tmp_path / "study.toml")


def test_pattern_decomposed_accents_match(directory):
    directory.write_log("Ku\u0308he_a.csv")
    assert [
        t.animal for t in directory.load_study('[[recordings]]\nfiles = "K\\u00fche_{animal}.csv"').tracks
    ] == ["a"]
