import pytest

from ethotag.edge.errors import ErrorCode
from tests.errors import expect_error

from .helpers import list_bouts


@pytest.mark.parametrize(
    ("content", "subject"),
    [
        ("posture\t\t00:00:01.500\t1.5\t00:00:04.250\t4.25\t00:00:02.750\t2.75\tlie", None),
        ("posture\t1319\t1.5\t4.25\t2.75\tlie", "1319"),
        ("posture\t00:00:01.500\t00:00:04.250\tlie", None),
        ("posture\ta\t1500\t4250\t2750\tlie", "a"),
        ("posture\ta\t1.5\t1500\t4.25\t4250\tlie\tpen.eaf", "a"),
        ('"#file:///C:/pen.mp4 -- offset: 0"\n\n1.5\t4.25\t2.75\tlie', None),
        ("Begin Time - msec\tEnd Time - msec\tposture\tmouth\n1500\t4250\tlie\t", None),
        ("Begin Time - hh:mm:ss.ms\tDuration - ss.msec\tposture\n00:00:01.500\t2.75\tlie", None),
        (
            "Temps de départ - ss.msec\ttemps de fin - ss.msec\tDurée - ss.msec\tpose\n1.5\t4.25\t2.75\tlie",
            None,
        ),
    ],
)
def test_elan_text_each_layout_gives_same_bout(read, content, subject):
    assert list_bouts(read(content + "\n")) == [(1.5, 4.25, "lie", subject)]


def test_elan_text_tier_settings_select_rows_and_subject(read):
    annotations = read(
        "cow1\t\t1.5\t4.0\t2.5\t7\ncow2\t\t1.0\t2.0\t1.0\t8\n", tiers="cow1", animal_from="tier"
    )
    assert list_bouts(annotations) == [(1.5, 4, "7", "cow1")]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("posture\t10\t25\t15\tlie\n", ErrorCode.AMBIGUOUS_UNITS),
        (
            "Begin Time - PAL\tEnd Time - PAL\tposture\n00:00:01:12\t00:00:04:06\tlie\n",
            ErrorCode.UNSUPPORTED_FORMAT,
        ),
    ],
)
def test_elan_text_unknown_time_unit_raises(read, content, code):
    with expect_error(code):
        read(content)
