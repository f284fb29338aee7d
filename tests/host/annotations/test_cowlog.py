import pytest

from .helpers import list_bouts


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,lie,1\n2,chew,2\n3,stand,1\n5,END,0\n", [(1, 3, "lie"), (2, 5, "chew"), (3, 5, "stand")]),
        ("3,stand,1\n1,lie,1\n5,END,0\n", [(1, 3, "lie"), (3, 5, "stand")]),
        ("1,lie,1.0\n3,stand,1\n5,END,0.0\n", [(1, 3, "lie"), (3, 5, "stand")]),
        ("1,lie,1\n3,stand,1\n", [(1, 3, "lie")]),
        ("1,lie,1\n?,eat,1\n3,stand,1\n5,END,0\n", [(3, 5, "stand")]),
        ("1,lie,1\n4,END,0\ntime,code,class\n2,eat,1\n3,END,0\n", [(1, 4, "lie"), (2, 3, "eat")]),
    ],
)
def test_cowlog_code_ends_at_next_of_its_class(read, rows, expected):
    assert [bout[:3] for bout in list_bouts(read("time,code,class\n" + rows))] == expected
