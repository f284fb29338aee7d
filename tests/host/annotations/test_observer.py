import pytest

from .helpers import list_bouts

EXPORT = """Time_Relative_sf;Duration_sf;Subject;Behavior;Modifier_1;Event_Type
0;1,5;;;;State start
1,5;2,5;a;lie;left;State start
2;0;a;moo;;State point
4;0;a;lie;left;State stop
"""


@pytest.mark.parametrize(
    "content",
    [
        EXPORT,
        ('"Header Lines:";"2"\n' + EXPORT).encode("utf-16"),
        EXPORT.replace("State point", "Point"),
        EXPORT.removesuffix("4;0;a;lie;left;State stop\n"),
        "Time_Relative_hms,Time_Relative_f,Subject,Behaviour,Event_Type\n"
        "00:00:01,500,a,lie,State start\n00:00:04,0,a,lie,State stop\n",
        "Time_Relative_hmsf\tDuration_sf\tSubject\tBehavior\n00:00:01.500\t2.5\ta\tlie\n",
    ],
)
def test_observer_each_layout_gives_same_bout(read, content):
    assert list_bouts(read(content)) == [(1.5, 4, "lie", "a")]


def test_observer_modifiers_setting_extends_label(read):
    assert read(EXPORT, modifiers=True).seconds_by_label() == {"lie (left)": 2.5}


def test_observer_event_logs_pair_separately(read):
    rows = "1,A,lie,State start\n2,B,lie,State start\n3,A,lie,State stop\n4,B,lie,State stop\n"
    annotations = read("Time_Relative_sf,Event_Log,Behavior,Event_Type\n" + rows)
    assert list_bouts(annotations) == [(1, 3, "lie", None), (2, 4, "lie", None)]


def test_observer_start_listed_before_simultaneous_stop_gives_both_states(read):
    rows = [(0, "start"), (5, "start"), (5, "stop"), (8, "stop"), (9, "start"), (9, "stop")]
    text = "".join(f"{time_s};lie;State {kind}\n" for time_s, kind in rows)
    annotations = read(f"Time_Relative_sf;Behavior;Event_Type\n{text}")
    assert list_bouts(annotations) == [(0, 5, "lie", None), (5, 8, "lie", None)]
    assert (len(annotations.points), annotations.notes) == (1, [])
