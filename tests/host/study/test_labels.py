import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ethotag.host.study.labels import Ethogram, Timeline
from ethotag.host.timebase.bouts import Bout

ETHOGRAM = Ethogram("main", {"rest": ["lying", "standing"], "eat": ["grazing"]})
CLASSES = {"lying": 0, "standing": 0, "grazing": 1}

bouts = st.lists(
    st.builds(
        lambda start, length, label: Bout(start, start + length, label),
        st.integers(0, 40),
        st.integers(1, 12),
        st.sampled_from([*CLASSES, "ruminating"]),
    ),
    max_size=8,
)


@given(bouts, st.integers(0, 6), st.integers(0, 20), st.integers(21, 60))
def test_timeline_random_bouts_matches_per_second_reference(bouts, min_bout_s, hours_start_s, hours_end_s):
    coverage = np.zeros((2, 60), bool)
    for bout in bouts:
        if bout.label in CLASSES:
            coverage[CLASSES[bout.label], bout.start_s : bout.end_s] = True
    expected = np.full(60, -1)
    for second in range(hours_start_s, hours_end_s):
        if coverage[:, second].sum() == 1:
            row = coverage[index := coverage[:, second].argmax()]
            length = np.argmin([*row[second:], False]) + np.argmin([*row[:second][::-1], False])
            expected[second] = index if length >= min_bout_s else -1
    timeline = Timeline.from_bouts(
        bouts, ETHOGRAM, min_bout_s, np.array([[hours_start_s, hours_end_s]], float)
    )
    first = np.arange(57)
    windows = [expected[s] if len(set(expected[s : s + 3])) == 1 else -1 for s in first]
    assert timeline.get_window_classes(first, first + 2.9, 0).tolist() == windows
    assert timeline.bout_lengths_s().sum() == np.count_nonzero(expected >= 0)
    assert timeline.overlap_s == coverage[:, hours_start_s:hours_end_s].all(axis=0).sum()


def test_timeline_bout_is_half_open_within_its_epoch():
    timeline = Timeline.from_bouts([Bout(0, 10, "lying", 0), Bout(0, 10, "grazing", 1)], ETHOGRAM)
    assert timeline.get_window_classes(
        [0, 0, 0, 0, -0.1], [9.96, 9.96, 9.96, 10, 5], [0, 1, 2, 0, 0]
    ).tolist() == [
        0,
        1,
        -1,
        -1,
        -1,
    ]


def test_timeline_millisecond_gap_is_merged():
    timeline = Timeline.from_bouts(
        [Bout(0, 4.999, "lying"), Bout(5, 10, "standing"), Bout(10.5, 12, "lying")], ETHOGRAM
    )
    assert timeline.bout_lengths_s().tolist() == [10, 1.5]


def test_ethogram_letter_case_matters_only_between_classes():
    ethogram = Ethogram("keys", {"stand": ["S", "up right"], "sleep": ["s"]})
    assert [ethogram.get_class_index(label) for label in ("S", " s", "Up  Right ", "other")] == [0, 1, 0, -1]


def test_default_ethogram_merges_spellings(caplog):
    assert Ethogram.from_labels(["walk", "Eat", "Walk ", "drink"]).classes == ("drink", "Eat", "Walk")
    assert "Walk and walk" in caplog.text
