import gzip
import json

import pytest

from ethotag.host.annotations.registry import is_annotation

from .helpers import join_problems, list_bouts, make_boris_project

OBSERVATION_1 = [
    (3.3, 7.75, "s", "subject1"),
    (9.9, 16.2, "s", "subject1"),
    (18.35, 24.475, "s", "subject1"),
    (38.425, 46.1, "s", "subject2"),
]


@pytest.mark.parametrize(
    "name",
    [
        "test.boris",
        "boris9_tabular_observation1.csv",
        "test_export_events_tabular.csv",
        "test_export_events_tabular.tsv",
    ],
)
def test_boris_every_format_gives_same_events(read_real, name):
    annotations = read_real(name, observation="Observation #1")
    assert list_bouts(annotations) == OBSERVATION_1
    assert annotations.media == {"observation #1": ["video_test_25fps_360s.mp4"]}
    assert (annotations.problems, annotations.seconds_by_label()) == ([], {"s": 24.55})


@pytest.mark.parametrize("name", ["test.boris", "boris9_aggregated_modifiers.tsv"])
def test_boris_modifiers_setting_extends_labels(read_real, name):
    annotations = read_real(name, observation="modifiers", modifiers=True)
    assert list_bouts(annotations) == [(19.175, 27.95, "r (m1)", None), (30.425, 40.825, "r", None)]
    assert [point.label for point in annotations.points] == ["q (m1)", "q (m2)", "q (m3)"]
    assert "q (m3)" in join_problems(annotations)
    assert read_real(name, observation="modifiers").seconds_by_label() == {"r": 19.175}


def test_boris_unpaired_state_is_skipped(read_real):
    annotations = read_real("test.boris", observation="live not paired")
    assert [bout[:2] for bout in list_bouts(annotations)] == [
        (2.718, 10.478),
        (12.926, 17.47),
        (19.502, 24.318),
    ]
    assert "26.862" in join_problems(annotations)


def test_boris_gzipped_project_skips_invalid_events(read, path):
    events = [[1, "a", "lie", "", ""], [float("nan"), "a", "lie", "", ""], [2, "a", "?", "", ""], [3]]
    content = make_boris_project(*events, [5, "a", "lie", "", "", 125], **{"time offset": 2.5})
    annotations = read(gzip.compress(content.encode()))
    assert is_annotation(path)
    assert list_bouts(annotations) == [(1, 5, "lie", "a")]
    for value in ("event 2", "event 3", "event 4", "2.5"):
        assert value in join_problems(annotations)


def test_boris_concatenated_exports_stay_separate(read):
    header = "Time,Subject,Behavior,Modifier 1,Status\n"
    first = (
        "1,a,lie,,STOP\n2,a,lie,,START\n3,a,lie,,START\n3,a,lie,left,STOP\n4,a,lie,,STOP\n5,a,lie,,START\n"
    )
    second = "6,a,lie,,STOP\n7,,NA,,START\n8,,NA,,STOP\n"
    annotations = read(
        f"Observation id,one\n{header}{first}Observation id,two\nDescription,x\n{header}{second}"
    )
    assert list_bouts(annotations) == [(3, 4, "lie", "a"), (7, 8, "NA", None)]
    assert [event.observation for event in annotations.events] == ["one", "two"]
    assert all(f"line {line} " in join_problems(annotations) for line in (3, 4, 6, 8, 12))


def test_boris_duplicate_column_name_uses_last(read):
    annotations = read(
        "Observation id;Media file;Subject;Subject;Behavior;Modifiers;Behavior type;Start (s);Stop (s)\n"
        "o;C:\\videos\\pen.avi;maths;a;lie;left|None;STATE;1,500;9,000\n"
        "o;C:\\videos\\pen.avi;maths;a;chew;;STATE;7,000;12,000\n"
        "o;C:\\videos\\pen.avi;maths;b;lie;;STATE;2,000;UNPAIRED\n",
        modifiers=True,
    )
    assert list_bouts(annotations) == [(1.5, 9, "lie (left)", "a"), (7, 12, "chew", "a")]
    assert annotations.media == {"o": ["pen.avi"]}
    assert "line 4" in join_problems(annotations)
    assert all(value in annotations.notes[-1] for value in ("2 s", "chew", "lie (left)"))


def test_boris_many_time_offsets_are_all_returned(read):
    content = json.loads(make_boris_project([1, "a", "lie", "", ""], [2, "a", "lie", "", ""]))
    pen = content["observations"]["pen"]
    content["observations"] = {str(number): pen | {"time offset": number} for number in range(30)}
    assert read(json.dumps(content)).time_offsets_s == {str(number): number for number in range(1, 30)}
    assert read(json.dumps(content), observation="0").time_offsets_s == {}
    export = "Observation id,pen\nTime offset (s),-2.5\nTime,Subject,Behavior,Status\n1,a,moo,POINT\n"
    annotations = read(export)
    assert annotations.time_offsets_s == {"pen": -2.5}
    assert (len(annotations.notes), len(annotations.problems)) == (1, 3)
