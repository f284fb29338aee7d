"""The behaviour that every registered log format must have. A new format adds a writer to `WRITERS`."""

import gzip
import io
import pickle
import struct
from datetime import date, timedelta

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, Chunk, Clock, Signal
from ethotag.firmware_sim.binary_log_writers import write_geneactiv, write_gt3x, write_omgui_wav
from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.host.logs.formats import etlog
from ethotag.host.logs.log_format import LogFile
from ethotag.host.logs.registry import detect_format, is_log, iter_formats, open_logs
from ethotag.host.logs.settings import ALL_SETTINGS, LogSettings

from ...errors import expect_error
from .helpers import START, START_S, format_times, make_csv, open_single_log, read_all

RATE_HZ = 25
OFFSETS_S = np.arange(600) / RATE_HZ
# Multiples of 1/16 g, which every format stores exactly.
VALUES_G = np.random.default_rng(0).integers([-2, -2, 14], [3, 3, 19], (len(OFFSETS_S), 3)) / 16
SETTING_VALUES = {"columns": {"ax": 2}, "units": {"gyro": "deg/s"}, "rate_hz": 50, "date": date(2024, 5, 15)}


def write_cwa_log(path):
    write_cwa(path, [VALUES_G], start=START, rate_hz=RATE_HZ)


def write_etlog(path):
    chunk = Chunk(Signal(ACCELERATION, RATE_HZ, (1.0,) * 3), VALUES_G, Clock(START_S + OFFSETS_S))
    path.write_bytes(etlog.HEADER + etlog.encode_chunks([chunk]))


def write_witmotion_sd(path):
    packets = []
    for offset_s, counts in zip(OFFSETS_S, (VALUES_G * 2048).astype(int), strict=True):
        time = START + timedelta(seconds=offset_s)
        time_fields = (time.year - 2000, *time.timetuple()[1:6], time.microsecond // 1000)
        packets.append(b"\x55\x61" + struct.pack("<3h12x6BH", *counts, *time_fields))
    path.write_bytes(b"".join(packets))


def write_parquet(path):
    content = make_csv(format_times(OFFSETS_S), VALUES_G).encode()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(content)), path)


def write_tsnd151_csv(path):
    ticks_ms = np.rint((START_S % 86_400 + OFFSETS_S) * 1000)
    rows = np.column_stack([ticks_ms, VALUES_G * 10_000]).astype(int)
    path.write_text("".join(f"ags,{tick},{x},{y},{z},0,0,0\n" for tick, x, y, z in rows))


def write_csv(path):
    path.write_text(make_csv(format_times(OFFSETS_S), VALUES_G))


WRITERS = {
    ".cwa": write_cwa_log,
    "ethotag stream": write_etlog,
    "ActiGraph .gt3x": lambda path: write_gt3x(path, [VALUES_G * 256], START, RATE_HZ),
    "GENEActiv .bin": lambda path: write_geneactiv(path, [VALUES_G * 256], START, RATE_HZ),
    "OmGUI WAV": lambda path: write_omgui_wav(
        path, [np.pad(VALUES_G * 4096, [(0, 0), (0, 1)])], START, RATE_HZ
    ),
    "WitMotion SD": write_witmotion_sd,
    "Parquet": write_parquet,
    "TSND151 CSV": write_tsnd151_csv,
    "CSV or TSV": write_csv,
}


@pytest.fixture(params=iter_formats(), ids=lambda log_format: log_format.name)
def log_format(request):
    return request.param


@pytest.fixture
def path(log_format, tmp_path):
    """A synthetic log in `log_format`, with no extension. TSND151 files take their date from the name."""
    path = tmp_path / f"log-{START:%Y%m%d-%H%M%S}"
    WRITERS[log_format.name](path)
    return path


def test_format_is_detected_from_content(log_format, path):
    assert detect_format(LogFile.from_path(path)) is log_format
    assert is_log(path)


def test_format_returns_written_samples(path):
    log = read_all(open_single_log(path))
    np.testing.assert_allclose(log.values[:, :3], VALUES_G, atol=1e-12)
    np.testing.assert_allclose(log.times_s - START_S, OFFSETS_S, atol=1e-3)
    assert (log.recording.path, log.recording.dated, log.recording.signal.rate_hz) == (path, True, RATE_HZ)
    assert (log.gaps, log.recording.problems, log.recording.bouts()) == ([], [], [])
    assert log.recording.read_battery_v().shape[1:] == (2,)


def test_format_recording_is_rereadable_and_picklable(path):
    recording = open_single_log(path)
    expected = read_all(recording).values
    assert np.array_equal(read_all(recording).values, expected)
    assert np.array_equal(read_all(pickle.loads(pickle.dumps(recording))).values, expected)


def test_format_applies_or_rejects_each_setting(log_format, path):
    assert set(log_format.supported_settings) <= set(ALL_SETTINGS)
    for key in SETTING_VALUES.keys() - log_format.supported_settings:
        with expect_error(ErrorCode.CONFLICTING_ARGUMENTS, path, key, log_format.name):
            open_logs(path, LogSettings(**{key: SETTING_VALUES[key]}))
    if "rate_hz" in log_format.supported_settings:
        assert open_single_log(path, LogSettings(rate_hz=50)).signal.rate_hz == 50


def test_format_reads_or_rejects_gzip(log_format, path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    if log_format.supports_gzip:
        np.testing.assert_allclose(read_all(open_single_log(path)).values[:, :3], VALUES_G, atol=1e-12)
    else:
        with expect_error(ErrorCode.UNSUPPORTED_FORMAT, path, "gzip"):
            open_logs(path)


@pytest.mark.parametrize("fraction", [0.01, 0.55, 0.9])
def test_format_truncated_file_gives_prefix_or_error(path, fraction):
    content = path.read_bytes()
    size = int(fraction * len(content))
    if content.isascii():
        size = content.rfind(b",", 0, size)  # A number truncated in the last cell would still be valid.
    path.write_bytes(content[:size])
    try:
        values = read_all(open_single_log(path)).values[:, :3]
    except EthotagError as error:
        assert error.path == path  # noqa: PT017
    else:
        np.testing.assert_allclose(values, VALUES_G[: len(values)], atol=1e-12)
