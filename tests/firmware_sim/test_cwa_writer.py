from datetime import datetime

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.host.logs.formats.cwa.reader import CwaRecording
from ethotag.host.timebase.timestamps import to_seconds

from ..errors import expect_error

START = datetime(2024, 2, 29, 23, 59, 1, 250_000)
RESOLUTIONS = {"packed": [1 / 64] * 3, "unpacked": [1 / 256] * 3, "ax6": [1 / 4096] * 3 + [2000 / 32768] * 3}


def write_random_log(directory, layout, rate_hz=100):
    values = np.random.default_rng(0).uniform(-7.9, 7.9, (70_001, len(RESOLUTIONS[layout])))
    blocks = np.split(values, [5, 5, 69_000])
    options = {"start": START, "rate_hz": rate_hz, "true_rate_hz": rate_hz * 0.987, "layout": layout}
    times_s = to_seconds(START) + np.arange(len(values)) / options["true_rate_hz"]
    return (
        write_cwa(directory / "log.cwa", blocks, annotation={"_sc": "Kühe & 7"}, **options),
        values,
        times_s,
    )


@pytest.mark.parametrize(("layout", "rate_hz"), [("packed", 12.5), ("unpacked", 25), ("ax6", 1600)])
def test_write_cwa_round_trips_samples_and_true_times(tmp_path, layout, rate_hz):
    path, values, times_s = write_random_log(tmp_path, layout, rate_hz)
    recording = CwaRecording.open(path)
    chunks = list(recording.chunks())
    error = abs(np.concatenate([chunk.values() for chunk in chunks]) - values)
    assert (error <= 0.502 * np.array(RESOLUTIONS[layout])).all()
    assert abs(np.concatenate([chunk.times_s() for chunk in chunks]) - times_s).max() < 1e-4
    assert (recording.problems, recording.signal.rate_hz) == ([], rate_hz)
    assert recording.metadata["annotation"] == {"subject_code": "Kühe & 7"}


@pytest.mark.parametrize("layout", RESOLUTIONS)
def test_write_cwa_output_matches_independent_reader(tmp_path, layout):
    peer = pytest.importorskip("cwa_reader_rs")
    path, values, times_s = write_random_log(tmp_path, layout)
    frame = peer.read_cwa_file(str(path))
    names = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"][: values.shape[1]]
    assert (abs(frame[names].to_numpy() - values) <= 0.502 * np.array(RESOLUTIONS[layout])).all()
    assert abs(frame.index.to_numpy().astype("M8[us]").astype(np.int64) / 1e6 - times_s).max() < 0.03


@pytest.mark.parametrize(("layout", "max_g"), [("packed", 2 - 1 / 256), ("unpacked", 2 - 1 / 256)])
def test_write_cwa_clips_values_to_range(tmp_path, layout, max_g):
    path = write_cwa(tmp_path / "a.cwa", [[[9, -9, 1]]], start=START, rate_hz=25, layout=layout, range_g=2)
    assert next(CwaRecording.open(path).chunks()).values().tolist() == [[max_g, -2, 1]]


@pytest.mark.parametrize(
    ("block", "options", "code", "expected_value"),
    [
        ([[0, 0, 1]], {"rate_hz": 30}, ErrorCode.INVALID_ARGUMENT, "rate_hz=30"),
        ([[0, 0, 1]], {"layout": "ax6"}, ErrorCode.INVALID_ARGUMENT, "[rows, 6]"),
        ([[0, np.nan, 1]], {}, ErrorCode.INVALID_VALUE, "NaN"),
        ([[0, 0, 1]], {"start": datetime(1999, 1, 1)}, ErrorCode.INVALID_TIMESTAMP, "2000 to 2063"),
    ],
)
def test_write_cwa_with_unrepresentable_input_leaves_no_file(tmp_path, block, options, code, expected_value):
    with expect_error(code, expected_value):
        write_cwa(tmp_path / "a.cwa", [block], **{"start": START, "rate_hz": 25} | options)
    assert not list(tmp_path.iterdir())


def test_write_cwa_with_existing_file_does_not_overwrite(tmp_path):
    (tmp_path / "log.cwa").write_bytes(b"existing")
    with expect_error(ErrorCode.OUTPUT_EXISTS, "log.cwa"):
        write_random_log(tmp_path, "packed")
    assert (tmp_path / "log.cwa").read_bytes() == b"existing"
