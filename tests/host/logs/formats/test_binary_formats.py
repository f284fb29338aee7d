"""ActiGraph, GENEActiv and OmGUI WAV logs. Every file here is synthetic."""

import json
import os
import struct
import wave
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.firmware_sim import binary_log_writers as writers
from ethotag.host import FeatureTable, convert, info
from ethotag.host.logs import packets
from ethotag.host.logs.registry import is_log

from ....errors import expect_error
from ..helpers import START, START_S, open_single_log, read_all

CASES = Path(__file__).with_name("binary_cases")
SAMPLE_PATHS = [CASES / name for name in ("gt3x/dog1.gt3x", "geneactiv-bin/ewe1.bin", "omgui-wav/cow1.wav")]
COUNTS = np.random.default_rng(0).integers(-2048, 2048, (3000, 3), np.int16)
GT3X_FIELDS = {"Sample Rate": 25, "Acceleration Scale": "256,0"}
FUZZ_ITERATIONS = int(os.environ.get("ETHOTAG_FUZZ_ITERATIONS", "150"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log"


@pytest.fixture(params=[packets.BLOCK_BYTES, 1001])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(packets, "BLOCK_BYTES", request.param)


def read_log(path):
    return read_all(open_single_log(path))


def encode_seconds(seconds, packed=False):
    return [
        writers.encode_gt3x_activity(COUNTS[25 * second :][:25], START_S + second, packed)
        for second in seconds
    ]


def assert_rows_equal(log, rows, rate_hz, counts_per_g=256):
    np.testing.assert_allclose(log.values[:, :3] * counts_per_g, COUNTS[rows], atol=1e-9)
    np.testing.assert_allclose(log.times_s - START_S, np.arange(len(COUNTS))[rows] / rate_hz, atol=1e-3)


@pytest.mark.parametrize("sample_path", SAMPLE_PATHS, ids=lambda path: path.name)
def test_info_sample_file_matches_expected_values(sample_path):
    expected = json.loads(sample_path.with_name("expected.json").read_text())["expected"]
    actual = info(sample_path)
    assert actual["mean"] == pytest.approx(expected.pop("mean"), abs=1e-5)
    assert {key: actual[key] for key in expected} == expected
    assert actual["problems"] == []


@pytest.mark.parametrize(
    ("sample_path", "expected_time"),
    [(SAMPLE_PATHS[0], "2022-05-13 22:40:00.000000Z"), (SAMPLE_PATHS[1], "2021-06-15 09:12:54.500000Z")],
)
def test_convert_utc_uses_header_zone(tmp_path, sample_path, expected_time):
    convert(sample_path, tmp_path / "utc.csv", utc=True)
    assert (tmp_path / "utc.csv").read_text().splitlines()[1].startswith(expected_time)


def test_info_little_leonardo_names_format_and_conversion():
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, "Little Leonardo", "offset", "`rate_hz` 16"):
        info(CASES / "leonardo" / "seal1-Acceleration-X.TXT")


def test_gt3x_specification_example_decodes(path):
    payload = bytes.fromhex("00 60 08 EB D0 07 00 9E BF 00 70 08 EB F0")
    fields = {"Serial Number": "NEO1", "Sample Rate": 30, "Start Date": 633423888000000000}
    for member_name, content in [
        ("log.bin", writers.encode_gt3x_record(0, 1206792000, payload)),
        ("activity.bin", payload),
    ]:
        writers.write_gt3x_archive(path, [content], fields, member_name)
        np.testing.assert_allclose(read_log(path).values * 341, [[8, 6, -323], [9, 7, -321], [8, 7, -321]])
        assert info(path)["start"] == "2008-03-29T12:00:00.000000"


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("packed", [False, True])
def test_gt3x_idle_sleep_is_gap(path, block_bytes, packed, compression):
    other_records = [writers.encode_gt3x_record(kind, START_S + 9, b"\x1e") for kind in (0, 3, 26)]
    records = [*encode_seconds(range(9), packed), *other_records, bytes(7), *encode_seconds(range(40, 120))]
    writers.write_gt3x_archive(path, records, GT3X_FIELDS, compression=compression)
    log = read_log(path)
    assert_rows_equal(log, np.r_[:225, 1000:3000], 25)
    assert (log.gaps, len(log.recording.problems)) == ([(225, 775)], 1)


def test_gt3x_log_longer_than_scan_overlap_is_independent_of_blocks(path, block_bytes):
    counts = np.tile(COUNTS, (12, 1))
    writers.write_gt3x(path, [counts], START, 100)
    np.testing.assert_array_equal(read_log(path).values * 256, counts)


def test_gt3x_older_layout_is_continuous(path, block_bytes):
    fields = GT3X_FIELDS | {"Start Date": (START_S + 62_135_596_800) * 10**7}
    writers.write_gt3x_archive(path, [writers.pack_12_bit(COUNTS[:, [1, 0, 2]])], fields, "activity.bin")
    assert_rows_equal(read_log(path), slice(None), 25)


@pytest.mark.parametrize("offset", [0, 1, 3, 6, 7, 50, 158])
def test_gt3x_corrupt_byte_loses_one_record(path, offset):
    writers.write_gt3x_archive(path, encode_seconds(range(120)), GT3X_FIELDS)
    content = bytearray(path.read_bytes())
    content[content.index(encode_seconds([4])[0]) + offset] ^= 0x10
    path.write_bytes(content)
    log = read_log(path)
    assert_rows_equal(log, np.r_[:100, 125:3000], 25)
    assert "159 bytes" in log.recording.problems[0]


def test_gt3x_truncated_archive_uses_parameters_record(path):
    parameters = struct.pack("<HHIHHI", 0, 55, 0x09400000, 1, 10, 25)
    records = [writers.encode_gt3x_record(21, START_S, parameters), *encode_seconds(range(120))]
    writers.write_gt3x_archive(path, records, {})
    path.write_bytes(path.read_bytes()[:1700])
    log = read_log(path)
    assert_rows_equal(log, slice(250), 25)
    assert "truncated" in log.recording.problems[0]


def test_gt3x_backward_clock_step_starts_epoch(path):
    writers.write_gt3x_archive(path, encode_seconds([5, 6, 7, 1, 2]), GT3X_FIELDS)
    assert read_log(path).epochs.tolist() == [0] * 75 + [1] * 50


def test_gt3x_firmware_with_rotated_axes_is_corrected(path):
    fields = {"Serial Number": "MOS2", "Firmware": "1.6.0", "Sample Rate": 25}
    writers.write_gt3x_archive(path, encode_seconds([0], packed=True), fields)
    x, y, z = COUNTS[:25].T
    np.testing.assert_array_equal(read_log(path).values.T * 256, [y, -x, z])


def test_gt3x_unknown_scale_or_no_activity_is_rejected(path):
    writers.write_gt3x_archive(path, encode_seconds([0]), {"Serial Number": "TAS1", "Sample Rate": 25})
    with expect_error(ErrorCode.CORRUPT_DATA, path, "Acceleration Scale"):
        info(path)
    writers.write_gt3x_archive(path, [writers.encode_gt3x_record(9, START_S, bytes(8))], GT3X_FIELDS)
    with expect_error(ErrorCode.NO_DATA, path):
        info(path)


def test_geneactiv_rounded_rate_follows_page_times(path, block_bytes):
    writers.write_geneactiv(path, [COUNTS], START, 300 / 3.5)
    log = read_log(path)
    assert_rows_equal(log, slice(None), 300 / 3.5)
    assert (log.recording.signal.rate_hz, log.recording.problems) == (85.7, [])
    assert len(FeatureTable(path, 2, "cattle", model_rate_hz=25).read()) == 17


@pytest.mark.parametrize(
    ("offset", "replacement"),
    [(0, b"X"), (16, b"9"), (1000, b"Z"), (1000, b""), (1000, b"00"), (1000, bytes(9999))],
)
def test_geneactiv_corrupt_page_loses_one_page(path, block_bytes, offset, replacement):
    writers.write_geneactiv(path, [COUNTS], START, 100)
    content = path.read_bytes()
    offset += content.index(b"Page Time:2024-05-15 13:30:54") - (offset == 16)
    path.write_bytes(content[:offset] + replacement + content[offset + 1 :])
    log = read_log(path)
    assert_rows_equal(log, np.r_[:600, 900:3000], 100)
    assert log.gaps == [(600, 300)]
    assert "corrupt pages" in log.recording.problems[0]


def test_geneactiv_corrupt_timestamp_is_replaced(path, block_bytes):
    writers.write_geneactiv(path, [COUNTS], START, 100)
    path.write_bytes(path.read_bytes().replace(b"2024-05-15 13:30:54", b"2024-07-15 13:30:54"))
    log = read_log(path)
    assert_rows_equal(log, slice(None), 100)
    assert (log.gaps, len(log.recording.problems)) == ([], 1)


def test_geneactiv_truncated_page_keeps_whole_samples(path):
    path.write_bytes(SAMPLE_PATHS[1].read_bytes().rstrip()[:-125])
    log = read_log(path)
    np.testing.assert_array_equal(log.values, read_log(SAMPLE_PATHS[1]).values[:-11])
    assert "2,389" in log.recording.problems[0]


def test_wav_unavailable_and_zero_frames_are_gaps(path, block_bytes):
    frames = np.column_stack([COUNTS, COUNTS, np.full(len(COUNTS), 0x4C01, np.int16)])
    frames[100:900, -1] = -0x8000
    frames[2000:2050] = 0
    writers.write_omgui_wav(path, [frames], START, 100, gyro=True)
    log = read_log(path)
    assert_rows_equal(log, np.r_[:100, 900:2000, 2050:3000], 100, counts_per_g=4096)
    np.testing.assert_allclose(log.values[:, 3:], log.values[:, :3] * 250)
    assert log.gaps == [(100, 800), (1200, 50)]


def test_wav_truncated_file_reports_problem(path):
    path.write_bytes(SAMPLE_PATHS[2].read_bytes()[:-803])
    log = read_log(path)
    assert len(log.values) == 2899
    assert "truncated" in log.recording.problems[0]


def test_wav_audio_file_is_not_log(path):
    with wave.open(str(path), "wb") as audio:
        audio.setparams((2, 2, 8000, 0, "NONE", ""))
        audio.writeframes(COUNTS.tobytes())
    assert not is_log(path)
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, path, "Accel-X"):
        info(path)


def mutate_bytes(content, rng):
    """Apply one to three random edits, mostly to the headers at both ends."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        offset = int(rng.choice([rng.integers(1600), -rng.integers(600), rng.integers(1 << 16)]))
        offset %= len(content) + 1
        size = int(rng.choice([1, 1, 2, 4, 300]))
        replacements = [
            rng.bytes(size),
            bytes(size),
            b"\xff" * size,
            b"9" * size,
            b"",
            content[offset:][:size] * 2,
        ]
        content[offset : offset + size] = replacements[rng.integers(len(replacements))]
    return content[: rng.integers(len(content))] if rng.random() < 0.1 else content


@pytest.mark.parametrize("sample_path", SAMPLE_PATHS, ids=lambda path: path.name)
def test_open_mutated_file_gives_valid_chunks_or_error(path, sample_path):
    rng, content, readable_count = np.random.default_rng(0), sample_path.read_bytes(), 0
    for _ in range(FUZZ_ITERATIONS):
        path.write_bytes(mutate_bytes(content, rng))
        try:
            log = read_log(path)
        except EthotagError:
            continue
        readable_count += 1
        assert np.isfinite(log.values).all()
        assert ((np.diff(log.times_s) > 0) | (np.diff(log.epochs) > 0)).all()
    assert readable_count > FUZZ_ITERATIONS / 4
