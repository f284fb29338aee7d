import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from ..helpers import START_S, make_samples, open_single_log, read_all

TICKS_US = START_S * 10**6 + np.arange(70_000) * 40_000
PARQUET_TIMES = {
    "timestamp": (lambda: pa.array(TICKS_US, pa.timestamp("us")), START_S),
    "zoned": (lambda: pa.array(TICKS_US, pa.timestamp("us", "+02:00")), START_S + 7200),
    "seconds": (lambda: pa.array(np.arange(70_000) / 25), 0),
    "nanoseconds": (lambda: pa.array(TICKS_US * 1000), START_S),
    "duration": (lambda: pa.array(TICKS_US - TICKS_US[0], pa.duration("us")), 0),
    "time of day": (lambda: pa.array(TICKS_US - TICKS_US[0], pa.time64("us")), 0),
    "text": (lambda: pa.array(TICKS_US, pa.timestamp("us")).cast(pa.string()), START_S),
}


@pytest.mark.parametrize("form", PARQUET_TIMES)
def test_parquet_with_each_time_type_is_read(tmp_path, form):
    times, origin_s = PARQUET_TIMES[form]
    x, y, z = make_samples(70_000).T.astype(np.float32)
    columns = {"time": times(), "ax": pa.array(x, mask=np.arange(70_000) == 66_000), "ay": y, "az": z}
    columns |= {
        "label": pa.array(["rest"] * 500 + [None] * 69_500).dictionary_encode(),
        "animal": [7] * 70_000,
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "log")
    log = read_all(open_single_log(tmp_path / "log"))
    assert np.allclose(log.values, np.delete(make_samples(70_000), 66_000, axis=0), atol=1e-6)
    assert (log.times_s[0], log.recording.dated) == (pytest.approx(origin_s, abs=1e-6), bool(origin_s))
    assert (log.recording.signal.rate_hz, log.recording.animal, log.gaps) == (25, "7", [(66_000, 1)])
    assert [(bout.label, round(bout.end_s - bout.start_s, 3)) for bout in log.recording.bouts()] == [
        ("rest", 20)
    ]
