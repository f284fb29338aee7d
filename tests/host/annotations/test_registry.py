import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.registry import is_annotation
from tests.errors import expect_error

from .helpers import EAF, TABLE, list_bouts, make_boris_project


def test_is_annotation_real_files_excludes_logs(data):
    assert all(map(is_annotation, (data / "annotations").iterdir()))
    others = [*(data / "logs").iterdir(), *sorted((data / "seals").rglob("*.*"))[:4], data, data / "absent"]
    assert not any(map(is_annotation, others))


def test_read_real_files_gives_known_events(read_real):
    spaced = read_real("test_with_leading_trailing_spaces_in_modifiers.boris", modifiers=True)
    assert [point.label for point in spaced.points] == ["p (a, c)", "p (a)", "p (111)", "p (c)"]
    assert len(read_real("405_marron1_June_14_2016_69640887.audacity.txt").events) == 61
    spinetail = read_real("spinetail.txt")
    assert (len(spinetail.events), list_bouts(spinetail)[0]) == (18, (0.101385, 0.36752, "SP", None))
    assert len(spinetail.notes) == 1
    assert len(read_real("sample_3.0.eaf", tiers=["gestures"]).events) == 1197


def test_is_annotation_predictions_is_false(read, path):
    assert list_bouts(read("start,end,animal,label,confidence\n0,10,a,lie,0.9\n")) == [(0, 10, "lie", "a")]
    assert not is_annotation(path)


@pytest.mark.parametrize(
    ("content", "settings", "code", "value"),
    [
        ("", {}, ErrorCode.NO_DATA, "labels"),
        ("von,bis,was\n1,2,lie\n", {}, ErrorCode.MISSING_COLUMN, "'von'"),
        ("start frame,end frame,label\n1,25,lie\n", {}, ErrorCode.MISSING_COLUMN, "'start frame'"),
        (TABLE, {"columns": {"label": "Was"}}, ErrorCode.MISSING_COLUMN, "'Was'"),
        (
            "start,end,label\n01/02/2024 10:00,01/02/2024 10:05,lie\n",
            {},
            ErrorCode.AMBIGUOUS_DATE_ORDER,
            "line 2",
        ),
        ("start,end,label\n45425.41672,45425.41806,lie\n", {}, ErrorCode.AMBIGUOUS_UNITS, "start (s)"),
        ("date,start,end,label\n45425,10:00:05,10:02:00,lie\n", {}, ErrorCode.INVALID_TIMESTAMP, "'45425'"),
        ("start,end,label\nx,y,lie\n", {}, ErrorCode.NO_DATA, "line 2"),
        ('start,end,label\n1,2,"lie\n3,4,eat\n', {}, ErrorCode.CORRUPT_DATA, "line 2"),
        (make_boris_project(), {"observation": "field"}, ErrorCode.UNKNOWN_NAME, "'pen'"),
        (make_boris_project()[:-3], {}, ErrorCode.CORRUPT_DATA, "BORIS"),
        ('{"behaviors_conf":' + "[" * 100_000, {}, ErrorCode.CORRUPT_DATA, "nested"),
        (EAF, {"tiers": "gait"}, ErrorCode.UNKNOWN_NAME, "'gait'"),
        (EAF[:-30], {}, ErrorCode.CORRUPT_DATA, "XML"),
        (EAF.replace('"milliseconds"', '"PAL-frames"'), {}, ErrorCode.UNSUPPORTED_FORMAT, "PAL-frames"),
        ("<ANNOTATION_DOCUMENT>" + "<a>" * 100, {}, ErrorCode.LIMIT_EXCEEDED, "32"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><ANNOTATION_DOCUMENT/>', {}, ErrorCode.UNSUPPORTED_FORMAT, "DTD"),
        (b"\xd0\xcf\x11\xe0", {}, ErrorCode.UNSUPPORTED_FORMAT, ".xls"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_read_invalid_file_names_file_and_value(read, content, settings, code, value):
    with expect_error(code, "labels", value):
        read(content, **settings)


def test_read_truncated_workbook_names_file(read):
    with pytest.raises(EthotagError) as raised:
        read(b"PK\x03\x04 cut short")
    assert raised.value.path.name == "labels"
    assert "workbook" in raised.value.cause


SAMPLES = [
    TABLE,
    EAF,
    make_boris_project([1, "a", "lie", "", ""], [2, "a", "lie", "", ""]),
    "date,start,end,label\n2024-05-13,23:50,00:10,lie\n",
    "Time,Subject,Behavior,Status\n1,a,lie,START\n2,a,lie,STOP\n",
    "1\t2\tlie\n",
    "Time_Relative_sf,Duration_sf,Behavior,Event_Type\n1,2,lie,State start\n3,0,lie,State stop\n",
    "time,code,class\n1,lie,1\n2,eat,1\n3,END,0\n",
    "Time,Posture\n0,\n0.2,lie\n0.4,lie\n",
    "time,lie,eat\n0,0,1\n1,1,0\n2,1,0\n",
    "posture\ta\t00:00:01.500\t1.5\t00:00:04.000\t4.0\t00:00:02.500\t2.5\tlie\n",
    "Begin Time - msec\tEnd Time - msec\tposture\n1500\t4250\tlie\n",
]


@given(st.sampled_from(SAMPLES), st.data())
def test_read_corrupted_file_gives_valid_events_or_error(read, path, sample, draws):
    at = draws.draw(st.integers(0, len(sample)))
    inserted_text = draws.draw(
        st.sampled_from(["", "NaN", "1e999", "9" * 400, '"', "\n", "\0"]) | st.text(max_size=3)
    )
    try:
        events = read(sample[:at] + inserted_text + sample[at + draws.draw(st.integers(0, 9)) :]).events
    except EthotagError:
        events = []
    assert all(event.start_s < event.end_s and event.label for event in events)
    assert isinstance(is_annotation(path), bool)


def test_info_predictions_file_sums_labels(tmp_path, cli):
    path = tmp_path / "predictions.csv"
    path.write_text("start,end,animal,label,confidence\n0,2,a,lying,0.9\n2,4,a,lying,0.8\n")
    assert cli("info", path, "--json")["seconds_by_label"] == {"lying": 4}
