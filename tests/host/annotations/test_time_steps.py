import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.annotations.registry import is_annotation
from tests.errors import expect_error

from .helpers import list_bouts

SHEET = "Time,Posture,Mouth\n0,,\n0.2,lie,\n0.4,lie,chew\n0.6,stand,chew\n"
BINARY = "time,lie (left),lie (right),moo\n0.0,1,0,0\n1.0,0,1,0\n2.0,0,0,0\n3.0,1,0,2\n"


@pytest.mark.parametrize(
    ("content", "settings", "expected"),
    [
        (SHEET, {}, {"lie": 0.4, "stand": 0.2, "chew": 0.4}),
        (SHEET.replace(",", ";").replace(".", ","), {"tiers": "mouth"}, {"chew": 0.4}),
        (SHEET.replace("Posture", "Behavior"), {}, {"lie": 0.4, "stand": 0.2}),
        (BINARY, {}, {"lie": 3}),
        (BINARY, {"modifiers": True}, {"lie (left)": 2, "lie (right)": 1}),
        ("time\tlick\n0\t0\n0.5\t1\n1\t1\n", {}, {"lick": 1}),
    ],
)
def test_time_steps_runs_give_expected_seconds(read, content, settings, expected):
    assert read(content, **settings).seconds_by_label() == expected


def test_time_steps_missing_rows_are_not_labelled(read):
    rows = "".join(f"{time_s},lie\n" for time_s in [*range(20), *range(100, 110)])
    assert list_bouts(read("Time,Posture\n" + rows)) == [(0, 20, "lie", None), (100, 110, "lie", None)]


def test_time_steps_decreasing_time_raises(read):
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "line 22"):
        read("time,lie\n" + "".join(f"{time_s % 20},1\n" for time_s in range(40)))


@pytest.mark.parametrize(
    ("header", "row"),
    [("time,x,y,z", "0,0,1"), ("time,accX,accY,accZ", "0,0,1"), ("time,a,b,c,label", "0.1,0.2,0.9,lie")],
)
def test_is_annotation_log_with_time_steps_is_false(path, header, row):
    path.write_text(header + "\n" + "".join(f"{time_s},{row}\n" for time_s in range(9)))
    assert not is_annotation(path)


def test_time_steps_scan_samples_raise(read):
    with expect_error(ErrorCode.MISSING_COLUMN):
        read("time,behaviour\n0,lie\n300,eat\n600,lie\n")


def test_binary_table_with_booleans_gives_column_names_as_labels(read):
    annotations = read("time,eat,lie\n0,TRUE,FALSE\n1,TRUE,FALSE\n2,False,True\n3,FALSE,FALSE\n")
    assert list_bouts(annotations) == [(0, 2, "eat", None), (2, 3, "lie", None)]
