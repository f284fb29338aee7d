import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from ethotag.edge.errors import ErrorCode
from ethotag.host.output.tables import TextColumn, write_table
from ethotag.host.parsing.formula_escaping import escape_formula, unescape_formula
from ethotag.host.predictions.reader import read_rows

from ...errors import expect_error


@given(st.text("=+-@' \ta", max_size=4))
def test_unescape_formula_any_name_inverts_escaping(name):
    assert unescape_formula(escape_formula(name)) == name


@pytest.mark.parametrize(("file", "name"), [("p.csv", "=1"), ("p.csv", "'t Koe"), ("p.parquet", "'=1")])
def test_read_rows_escaped_names_round_trip(tmp_path, file, name):
    names = dict.fromkeys(["animal", "label", "placement"], TextColumn.from_strings([name]))
    write_table(tmp_path / file, [{"start": np.zeros(1), "end": np.ones(1), **names}])
    assert read_rows(tmp_path / file, lambda r: (r.animal, *r.labels, r.placement)) == [(name,) * 3]


@pytest.mark.parametrize(
    "text",
    [
        "start,end,animal,label,novelty\n0,2,a,lying,\n2,4,a,unknown,1.234\n",
        "start,end,animal,label,Novelty\n0,2,a,lying,NA\n2,4,a,unknown,1.234\n",
        "Start;End;Animal;Label;Novelty\n0;2;a;lying;\n2;4;a;unknown;1,234\n",
        "start\tend\tanimal\tlabel\tnovelty\n0\t2\ta\tlying\tNA\n2\t4\ta\tunknown\t1.234\n",
    ],
)
def test_read_rows_novelty_in_any_locale_is_parsed(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    np.testing.assert_equal(read_rows(tmp_path / "p.csv", lambda rows: rows.novelty), [[np.nan, 1.234]])


@pytest.mark.parametrize(
    "text_type", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())]
)
@pytest.mark.parametrize("zone", ["", "Z"])
def test_read_rows_parquet_with_any_text_type_is_parsed(tmp_path, text_type, zone):
    cells = {
        "start": f"1970-01-02 00:00:00{zone}",
        "end": f"1970-01-02 00:00:10{zone}",
        "animal": "ada",
        "label": "lying",
    }
    table = pa.table({name: pa.array([cell], text_type) for name, cell in cells.items()})
    parquet.write_table(table, tmp_path / "p.parquet")
    (rows,) = read_rows(tmp_path / "p.parquet", lambda rows: rows)
    assert (rows.intervals_s.tolist(), rows.is_utc) == ([[86400, 86410]], bool(zone))


def test_read_rows_parquet_without_prediction_columns_names_them(tmp_path):
    parquet.write_table(pa.table({"ax": [1.0]}), tmp_path / "p.parquet")
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, "start, end, animal and label"):
        read_rows(tmp_path / "p.parquet", len)
