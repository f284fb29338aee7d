import pytest

from ethotag.host.annotations.registry import is_annotation

from .helpers import join_problems, list_bouts


def test_audacity_labels_parse_without_frequency_rows(read):
    annotations = read("5,5\t9,25\tlick, then chew\n\\\t100\t200\n1\t2\tlie\n3\t3\tmoo\n4\t5\n")
    assert list_bouts(annotations) == [(1, 2, "lie", None), (5.5, 9.25, "lick, then chew", None)]
    assert len(annotations.points) == 1
    assert "line 5" in join_problems(annotations)
    assert read("0\t1\t7\n1\t3\t8\n").seconds_by_label() == {"7": 1, "8": 2}


@pytest.mark.parametrize("log", ["0.01\t0.02\t0.98\n0.02\t0.03\t0.99\n", "3,5,250\n4,9,251\n", "1,2,3,4\n"])
def test_is_annotation_headerless_log_is_false(path, log):
    path.write_text(log)
    assert not is_annotation(path)
