"""The files of the TSND151's and WitMotion's own software, and damage to any kind of log.

No real TSND151 export is at hand, so those here are synthetic.
"""

import gzip
import json
import struct
from datetime import date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.formats import witmotion_sd
from ethotag.host.logs.registry import is_log, open_logs
from ethotag.host.logs.settings import LogSettings
from ethotag.host.timebase.timestamps import to_seconds

from ....errors import expect_error
from ..helpers import open_single_log


def read_arrays(recording):
    chunks = list(recording.chunks())
    values = np.concatenate([chunk.values() for chunk in chunks])
    missing = [int(count) for chunk in chunks for count in chunk.gap_samples]
    return values, np.concatenate([chunk.times_s() for chunk in chunks]), missing


def parse_time_s(text):
    return to_seconds(datetime.fromisoformat(text))


@pytest.fixture(scope="module")
def expected(data):
    return json.loads((data / "logs/expected.json").read_text())["_other_files_not_independent"]


def make_tsnd151_csv(kind="ags", prefix="", wrap=True, rows=300):
    lines = []
    for row in range(rows):
        tick = 86_399_000 + 10 * row
        tick = tick % 86_400_000 if wrap else tick
        quaternion = "10000,0,0,0," if kind == "qags" else ""
        lines.append(f"{prefix}{kind},{tick},{quaternion}658,1954,10022,213,-720,{row}\r\n")
        lines.append(f"{prefix}geo,{tick},1,2,3\r\n{prefix}ext data,{tick},0,0,0,0,1,2\r\n" * (row % 7 == 0))
    return "".join(lines)


@pytest.mark.parametrize("kind", ["ags", "qags"])
@pytest.mark.parametrize("wrap", [True, False])
def test_tsnd151_across_midnight_is_continuous(tmp_path, kind, wrap):
    path = tmp_path / "mem-AP09181080-20240515-235958950.csv"
    path.write_bytes(make_tsnd151_csv(kind, wrap=wrap).encode())
    log = open_single_log(path)
    values, times_s, missing = read_arrays(log)
    assert np.allclose(values, [[0.0658, 0.1954, 1.0022, 2.13, -7.2, row / 100] for row in range(300)])
    assert np.allclose(times_s - parse_time_s("2024-05-15 23:59:59"), np.arange(300) / 100, atol=1e-6)
    assert (log.dated, log.signal.rate_hz, missing, log.problems) == (True, 100, [], [])


def test_tsnd151_file_named_after_midnight_uses_previous_date(tmp_path):
    path = tmp_path / "mem-A-20240516-000001000.csv"
    path.write_bytes(make_tsnd151_csv().encode())
    assert read_arrays(open_single_log(path))[1][0] == parse_time_s("2024-05-15 23:59:59")


def test_tsnd151_sensor_numbers_split_recordings(tmp_path):
    path = tmp_path / "two.log"
    path.write_bytes((make_tsnd151_csv(prefix="1,") + make_tsnd151_csv(prefix="2,", rows=200)).encode())
    assert [(log.metadata["device"], log.dated, len(read_arrays(log)[0])) for log in open_logs(path)] == [
        ("1", False, 300),
        ("2", False, 200),
    ]
    second = open_logs(path, LogSettings(date=date(2024, 5, 15)))[1]
    assert read_arrays(second)[1][0] == parse_time_s("2024-05-15 23:59:59")


@pytest.mark.parametrize(("good", "bad"), [(b"213,-720,50\r", b"21\r"), (b"qags,86399500", b"qags,86\xc1")])
def test_tsnd151_corrupt_row_is_gap(tmp_path, good, bad):
    path = tmp_path / "cut.csv"
    path.write_bytes(make_tsnd151_csv("qags").encode().replace(good, bad))
    assert read_arrays(open_single_log(path))[2] == [1]


def test_witmotion_app_export_matches_reference(data, expected):
    log = open_single_log(data / "logs/app_20250628074537.txt")
    values, times_s, missing = read_arrays(log)
    reference = expected["app_20250628074537.txt"]
    assert (len(values), log.signal.rate_hz, missing, log.problems) == (reference["rows"], 200, [], [])
    assert values[0].tolist() == [-0.019, -0.045, 1.045, 5.31, -3.418, 0.488]
    assert 0 <= parse_time_s(reference["first_time"]) - times_s[0] < 0.06
    assert times_s[-1] == pytest.approx(parse_time_s(reference["last_time"]), abs=0.001)
    assert np.diff(times_s).min() > 0.004


def test_witmotion_app_export_with_two_devices_splits_recordings(data, tmp_path):
    header, *lines = (data / "logs/app_20250628074537.txt").read_bytes().splitlines(keepends=True)
    path = tmp_path / "two.txt"
    path.write_bytes(header + b"".join(line + line.replace(b"109FC1", b"AAAAAA") for line in lines))
    assert [(log.signal.rate_hz, len(read_arrays(log)[0])) for log in open_logs(path)] == [(200, 2456)] * 2


@pytest.mark.parametrize("block_bytes", [1_000_000, 997])
def test_witmotion_sd_packets_match_reference(data, expected, monkeypatch, block_bytes):
    monkeypatch.setattr(witmotion_sd, "BLOCK_BYTES", block_bytes)
    log, reference = open_single_log(data / "logs/WIT18.TXT"), expected["WIT18.TXT"]
    values, times_s, missing = read_arrays(log)
    assert (len(values), log.signal.rate_hz, missing, log.problems) == (reference["packets"], 20, [], [])
    assert values[0].tolist() == reference["first_acc_g"] + reference["first_gyro_dps"]
    assert times_s[[0, -1]] == pytest.approx(
        [parse_time_s(reference["first_time"]), parse_time_s(reference["last_time"])], abs=1e-6
    )


@pytest.mark.parametrize("block_bytes", [1_000_000, 997])
def test_witmotion_sd_frames_with_rate_report_corruption_as_gaps(data, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(witmotion_sd, "BLOCK_BYTES", block_bytes)
    path = data / "logs/example_data.TXT"
    with expect_error(ErrorCode.MISSING_SETTING, "`rate_hz`"):
        open_single_log(path)
    values, _, missing = read_arrays(open_single_log(path, LogSettings(rate_hz=100)))
    assert (len(values), missing) == (2017, [])
    assert values[0, :3].tolist() == [
        count / 2048 for count in struct.unpack_from("<3h", path.read_bytes(), 2)
    ]
    damaged = bytearray(path.read_bytes())
    damaged[44 * 300 + 3] ^= 1
    damaged[44 * 1000 : 44 * 1100] = bytes(4400)
    (tmp_path / "damaged").write_bytes(damaged)
    kept, times_s, missing = read_arrays(open_single_log(tmp_path / "damaged", LogSettings(rate_hz=100)))
    assert np.array_equal(kept, np.delete(values, np.r_[300, 1000:1100], axis=0))
    assert (missing, times_s[-1]) == ([1, 100], 20.16)


def test_witmotion_sd_truncated_packet_is_gap(data, tmp_path):
    content = (data / "logs/WIT18.TXT").read_bytes()
    (tmp_path / "cut").write_bytes(content[: 28 * 500 + 9] + content[28 * 501 :])
    values, _, missing = read_arrays(open_single_log(tmp_path / "cut"))
    assert np.array_equal(
        values, np.delete(read_arrays(open_single_log(data / "logs/WIT18.TXT"))[0], 500, axis=0)
    )
    assert missing == [1]


def test_witmotion_sd_timed_frames_without_gyro_are_read(tmp_path):
    def encode_frame(kind, body):
        return bytes([0x55, kind]) + body + bytes([(0x55 + kind + sum(body)) % 256])

    timestamps = [datetime(2024, 2, 29, 23, 59, 58) + timedelta(seconds=row / 10) for row in range(50)]
    (tmp_path / "old").write_bytes(
        b"".join(
            encode_frame(0x50, struct.pack("<6BH", t.year - 2000, *t.timetuple()[1:6], t.microsecond // 1000))
            + encode_frame(0x51, struct.pack("<4h", 0, -1024, 2048, 0))
            for t in timestamps
        )
    )
    values, times_s, _ = read_arrays(open_single_log(tmp_path / "old"))
    assert values.tolist() == [[0, -0.5, 1]] * 50
    assert times_s == pytest.approx([to_seconds(timestamp) for timestamp in timestamps], abs=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "WIT18.TXT",
        "example_data.TXT",
        "app_20250628074537.txt",
        "ax3_testfile_unix_timestamps.csv",
        "tsnd151",
    ],
)
@given(
    edits=st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=6)), max_size=6),
    settings=st.sampled_from([LogSettings(), LogSettings(rate_hz=50)]),
    zipped=st.booleans(),
)
def test_open_logs_with_corruption_gives_valid_chunks_or_error(
    data, tmp_path_factory, name, edits, settings, zipped
):
    content = bytearray(
        make_tsnd151_csv().encode() if name == "tsnd151" else (data / "logs" / name).read_bytes()
    )[:6000]
    for start, length, replacement in edits:
        content[start : start + length] = replacement
    path = tmp_path_factory.getbasetemp() / "damaged-log"
    path.write_bytes(gzip.compress(content) if zipped else content)
    assert is_log(path) in (True, False)
    try:
        chunks = [chunk for log in open_logs(path, settings) for chunk in log.chunks()]
    except EthotagError as error:
        assert error.path == path  # noqa: PT017
        return
    for chunk in chunks:
        assert len(chunk)
        assert np.isfinite(chunk.values()).all()
        assert np.all(np.diff(chunk.times_s()) > 0)
