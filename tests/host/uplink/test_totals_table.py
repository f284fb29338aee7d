import pyarrow as pa
from pyarrow import parquet

from ethotag.host.uplink.totals_table import read_totals_rows


def test_read_totals_rows_parquet_with_text_times_is_parsed(tmp_path):
    times = {"start": "1970-01-02 01:00:00+01:00", "end": "1970-01-02 00:01:00Z"}
    row = {**times, "animal": "ada", "label": "lying", "seconds": 60.0, "model": "ab"}
    parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "totals.parquet")
    assert [(row.start_s, row.end_s) for row in read_totals_rows(tmp_path / "totals.parquet")] == [
        (86400, 86460)
    ]
