import gzip

import pytest

from ethotag.host.parsing.tables import parse_table, read_table


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_read_table_finds_header_below_title_rows(tmp_path, separator, line_end):
    lines = ["Herd 3, barn A, May", "", "Start_Time~Label", "~", '1.5~"walk, fast"', "2.5~ rest ", "4.5~rest"]
    path = tmp_path / "table.gz"
    path.write_bytes(gzip.compress(line_end.join(lines).replace("~", separator).encode()))
    table = read_table(path)
    header = table.find_header(lambda names: "start time" in names)
    assert table.rows[header + 1 :] == [
        (5, ["1.5", "walk, fast"]),
        (6, ["2.5", "rest"]),
        (7, ["4.5", "rest"]),
    ]


def test_parse_table_with_decimal_commas_selects_semicolon():
    table = parse_table("1,5;2,250;walk\n2,5;3,750;rest\n")
    assert (table.separator, table.decimal) == (";", ",")
