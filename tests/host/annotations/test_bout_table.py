import pytest

from ethotag.host.annotations.registry import is_annotation, read_annotations

from .helpers import MAY_13_S, TABLE, TABLE_BOUTS, join_problems, list_bouts


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("eating", "eating\0\0"),
        TABLE.replace(",", ";").replace(".", ",").replace("\n", "\r").encode("cp1252"),
        "Pen 4, May\n\n" + TABLE.replace("\n", "\r\n,,,\r\n"),
        "Cow ID,BEHAVIOUR,Start_Time,Stop\nBärbel,lécher,0:00:00.5,0:01:30\n7,eating,1:30.0,1:02:03.25\n",
        "onset (ms),duration_min,activity,subject\n500,89.5 s,lécher,Bärbel\n90000,3633.25 s,eating,7\n",
        TABLE.replace("\n90,", "\nStart,End,Label,Animal\n90,"),
    ],
)
def test_table_format_variants_give_same_bouts(read, path, content):
    annotations = read(content)
    assert (list_bouts(annotations), annotations.problems, annotations.dated) == (TABLE_BOUTS, [], False)
    assert is_annotation(path)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("start,end,label\n2024-05-13T23:50:00,2024-05-14 00:10,lie", {}),
        ("start,end,label\n13/05/2024 23:50,00:10,lie", {}),
        ("date,start,end,label\n5/13/2024,11:50 PM,12:10 AM,lie", {}),
        ("start date,start time,end date,end time,label\n13 May 2024,23:50,14 May 2024,00:10,lie", {}),
        ("start,duration (min),label\n13.05.24 23:50,20,lie", {"date_order": "dmy"}),
        (
            "Von,Bis,Was\n2024-05-13 23:50,0:10,lie",
            {"columns": {"start": "von", "end": "Bis", "label": "Was"}},
        ),
    ],
)
def test_table_dated_bout_crosses_midnight(read, content, settings):
    annotations = read(content, **settings)
    assert annotations.dated
    assert list_bouts(annotations) == [(MAY_13_S + 85_800, MAY_13_S + 87_000, "lie", None)]


def test_table_video_or_date_column_separates_observations(read):
    for column in ("video", "date"):
        annotations = read(f"{column},start,end,label\n2024-05-13,0,9,lie\n2024-05-14,0,9,eat\n")
        assert [event.observation for event in annotations.events] == ["2024-05-13", "2024-05-14"]
        assert not annotations.problems


def test_table_invalid_rows_are_reported(read):
    annotations = read(TABLE + ",5,lie,a\nn/a,5,lie,a\n9,5,lie,a\n1,1e300,lie,a\n1,5,,a\n")
    assert list_bouts(annotations) == TABLE_BOUTS
    assert all(f"line {line}" in join_problems(annotations) for line in range(4, 9))


def test_table_na_cell_is_empty(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text('"start","end","label","animal"\n0,5,NA,"a"\n5,9,"lie",NA\n')
    annotations = read_annotations(path)
    assert list_bouts(annotations) == [(5, 9, "lie", None)]
    assert "line 2" in annotations.problems[0]
