"""Real files against other readers' results, and sectors built here byte by byte from the maker's layout."""

import json
import struct
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode
from ethotag.host.logs.formats.cwa.reader import CwaRecording, has_cwa_signature
from ethotag.host.timebase.timestamps import to_seconds

from ....errors import expect_error

HEADER = b"MD\xfc\x03".ljust(1024, b"\xff")
START = datetime(2035, 12, 31, 23, 59, 50)  # the top bit of the date is set, and the year turns
START_S = to_seconds(START)
SECTOR_S = 120 / 98.5
REAL_FILES = [
    "ax3_sample.cwa",
    "ax3_testfile.cwa",
    "ax3_testfile_corrupt_blocks_0_13_14_142_143_144.cwa",
    "ax6_testfile.cwa",
    "example-610-steps.cwa",
]


def make_sector(number, at_s=None, *, payload=b"", layout=0x30, count=120, rate=0x4A, events=0, **overrides):
    """Its first sample is `at_s` after START. With `offset`, that sample is, and there is no fraction."""
    whole_s, fraction = divmod(round((number * SECTOR_S if at_s is None else at_s) * 32768), 32768)
    t = START + timedelta(seconds=whole_s)
    packed = (t.year - 2000) << 26 | t.month << 22 | t.day << 17 | t.hour << 12 | t.minute << 6 | t.second
    rate_hz = int(3200 / 2 ** (15 - rate % 16))
    word, offset = (
        (7, overrides["offset"])
        if "offset" in overrides
        else (0x8000 | fraction, -(fraction * rate_hz >> 15))
    )
    fields = (
        word,
        overrides.get("session", 1),
        number,
        overrides.get("time", packed),
        overrides.get("scales", 0),
        256,
    )
    head = struct.pack("<2sHHIIIHHBBBBhH", b"AX", 508, *fields, events, 190, rate, layout, offset, count)
    body = head + payload.ljust(480, b"\0")
    return body + struct.pack("<H", -sum(struct.unpack("<255H", body)) % 65536)


def read_cwa(path, block_sectors=None):
    recording = CwaRecording.open(path)
    recording.block_sectors = block_sectors or recording.block_sectors
    chunks = list(recording.chunks())
    assert all(map(len, chunks))
    firsts = np.cumsum([0, *map(len, chunks)])
    return SimpleNamespace(
        recording=recording,
        chunks=chunks,
        problems=" ".join(recording.problems),
        times_s=np.concatenate([chunk.times_s() for chunk in chunks]),
        epochs=np.concatenate([np.full(len(chunk), chunk.epoch) for chunk in chunks]),
        values=[row for chunk in chunks for row in chunk.values().tolist()],
        gaps={
            int(first + row): int(missing)
            for first, chunk in zip(firsts, chunks, strict=False)
            for row, missing in zip(chunk.gap_rows, chunk.gap_samples, strict=True)
        },
    )


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("cwa") / "log.cwa"

    def load_sectors(sectors, header=HEADER, block_sectors=None):
        path.write_bytes(header + b"".join(sectors))
        return read_cwa(path, block_sectors)

    return load_sectors


def make_even_times_s(*numbers):
    return START_S + np.concatenate([(number + np.arange(120) / 120) * SECTOR_S for number in numbers])


def assert_times(actual_s, expected_s, tolerance_s=1e-4):
    np.testing.assert_allclose(actual_s, expected_s, rtol=0, atol=tolerance_s)


@pytest.mark.parametrize("name", REAL_FILES)
def test_cwa_real_file_matches_other_readers(data, name):
    expected = json.loads((data / "logs/expected.json").read_text())[name]
    log = read_cwa(data / "logs" / name)
    for reader, result in expected["readers"].items():
        if "error" in result:
            continue
        assert len(log.values) == result["n"]
        assert list(log.recording.signal.channels) == result["columns"]
        np.testing.assert_allclose(
            [log.values[0], log.values[-1]], [result["first"], result["last"]], atol=2e-6
        )
        np.testing.assert_allclose(np.mean(log.values, axis=0), result["mean"], atol=1e-5)
        ends_s = [to_seconds(datetime.fromisoformat(result[key])) for key in ("first_time", "last_time")]
        if not reader.startswith("openmovement"):
            assert_times(log.times_s[[0, -1]], ends_s, 0.02)
        elif "610" not in name:  # there it stops the clock at the last anchor
            assert_times(log.times_s[[0, -1]], ends_s, 0.001)
    assert log.gaps == ({1440: 240} if "corrupt" in name else {})
    assert bool(log.problems) == ("corrupt" in name)
    assert log.recording.metadata["device_id"] == expected["header"]["device_id"]
    assert np.array_equal(read_cwa(data / "logs" / name, block_sectors=11).times_s, log.times_s)


def test_cwa_samples_match_vendor_converter(data):
    rows = [
        line.split(",") for line in (data / "logs/example-610-steps.cwa-convert.csv").read_text().splitlines()
    ]
    log = read_cwa(data / "logs/example-610-steps.cwa")
    assert log.values == [[float(cell) for cell in row[1:4]] for row in rows]
    assert_times(log.times_s, [to_seconds(datetime.fromisoformat(row[0])) for row in rows], 0.02)
    assert log.recording.metadata["annotation"]["set_up_by"] == "Kim"


@given(st.lists(st.tuples(*[st.integers(-512, 511)] * 3, st.integers(0, 3)), min_size=1, max_size=120))
def test_cwa_packed_samples_are_decoded(load, samples):
    words = [x % 1024 | y % 1024 << 10 | z % 1024 << 20 | e << 30 for x, y, z, e in samples]
    log = load([make_sector(0, payload=struct.pack(f"<{len(words)}I", *words), count=len(words))])
    assert log.values == [[value * 2**e / 256 for value in xyz] for *xyz, e in samples]


@pytest.mark.parametrize(
    ("layout", "scales", "expected"),
    [
        (0x32, 0x03FF, [64, -128, 1]),
        (0x32, 4 << 13, [4, -8, 1 / 16]),
        (0x62, 3 << 13 | 5 << 10, [1, -2, 0.5, 125, -250, 250 / 128]),
        (0x62, 3 << 13, [1, -2, 0.5, 1000, -2000, 2000 / 128]),
        (0x92, 3 << 13 | 5 << 10, [1, -2, 0.5, 125, -250, 250 / 128]),
    ],
)
def test_cwa_16_bit_samples_are_scaled(load, layout, scales, expected):
    sample = struct.pack("<9h", 16384, -32768, 256, 2048, -4096, 1024, 9, 9, 9)[: (layout >> 4) * 2]
    log = load([make_sector(0, payload=sample * 2, layout=layout, scales=scales, count=2)])
    assert log.values == [expected] * 2


@pytest.mark.parametrize(
    ("damage", "reported"),
    [
        (make_sector(3)[:100] + b"\1" + make_sector(3)[101:], "bad checksum"),
        (make_sector(3, offset=100)[:24] + b"\0" + make_sector(3, offset=100)[25:], "bad checksum"),
        (bytes(512), "zeroed"),
        (b"\xff" * 512, "erased"),
        (make_sector(3, count=121), "impossible sample count"),
        (make_sector(3, layout=0x31), "unknown layout"),
        (b"", "120 samples missing"),
    ],
    ids=["checksum", "looks ancient", "zeroed", "erased", "count", "layout", "absent"],
)
def test_cwa_lost_sector_is_gap(load, damage, reported):
    log = load([damage if number == 3 else make_sector(number) for number in range(7)])
    assert_times(log.times_s, make_even_times_s(0, 1, 2, 4, 5, 6))
    assert (log.gaps, log.epochs.max()) == ({360: 120}, 0)
    assert reported in log.problems


@given(st.integers(1, 18), st.integers(5, 511), st.integers(-500, 1500), st.integers(1, 25))
def test_cwa_shifted_sectors_are_realigned(load, corrupt_index, at, added, block_sectors):
    assume(added % 512 and at - added <= 512)
    sectors = [
        make_sector(number, payload=bytes(range(number + 1, number + 201)) * 2) for number in range(20)
    ]
    expected = load(sectors[:corrupt_index] + sectors[corrupt_index + 1 :])
    sectors[corrupt_index] = (
        sectors[corrupt_index][:at] + b"A" * added + sectors[corrupt_index][at - min(added, 0) :]
    )
    assume(
        len(sectors[corrupt_index]) < 512 or sum(struct.unpack_from("<256H", sectors[corrupt_index])) % 65536
    )
    log = load(sectors, block_sectors=block_sectors)
    assert (log.values, log.gaps) == (expected.values, {120 * corrupt_index: 120})
    assert np.array_equal(log.times_s, expected.times_s)
    assert "out of place" in log.problems
    assert "cut short" not in log.problems
    assert len(log.recording.read_battery_v()) == 19


@pytest.mark.parametrize(("jump_s", "missing"), [(0.4, 39), (3600, 354_600)])
def test_cwa_forward_clock_jump_is_gap(load, jump_s, missing):
    log = load([make_sector(number, number * SECTOR_S + jump_s * (number >= 30)) for number in range(90)])
    assert_times(log.times_s, make_even_times_s(*range(90)) + np.repeat([0, jump_s], [3600, 7200]))
    assert log.gaps == {3600: pytest.approx(missing, abs=1)}


@pytest.mark.parametrize(
    ("first", "at_s", "options", "reported"),
    [
        (3, -86_400, {}, "clock stepped back"),
        (3, 3 * SECTOR_S - 0.5, {}, "clock stepped back"),
        (0, 500, {}, "restarted"),
        (3, 3 * SECTOR_S, {"session": 2}, "restarted"),
    ],
)
def test_cwa_discontinuity_starts_epoch(load, first, at_s, options, reported):
    later = [make_sector(first + number, at_s + number * SECTOR_S, **options) for number in range(3)]
    log = load([*map(make_sector, range(3)), *later])
    assert_times(log.times_s, np.append(make_even_times_s(0, 1, 2), make_even_times_s(0, 1, 2) + at_s))
    assert (log.gaps, log.epochs.tolist()) == ({}, [0] * 360 + [1] * 360)
    assert reported in log.problems


def test_cwa_resume_flag_or_layout_change_starts_epoch(load):
    log = load(
        [
            make_sector(0),
            make_sector(1, events=1),
            make_sector(2, rate=0x47),
            make_sector(3, 12, layout=0x62, count=40),
        ]
    )
    kinds = [(chunk.epoch, chunk.signal.rate_hz, len(chunk.signal.channels)) for chunk in log.chunks]
    assert kinds == [(0, 100, 3), (1, 100, 3), (2, 12.5, 3), (3, 100, 6)]


@pytest.mark.parametrize("time", [0, 0xFFFFFFFF, 25 << 26 | 2 << 22 | 30 << 17])
def test_cwa_untimed_sectors_use_neighbour_times(load, time):
    log = load([make_sector(n, time=time) if n in (0, 3, 4, 9) else make_sector(n) for n in range(10)])
    assert_times(log.times_s, make_even_times_s(*range(10)))
    assert not log.problems


def test_cwa_untimed_sector_at_clock_jump_is_skipped(load):
    log = load(
        [
            make_sector(0),
            make_sector(1),
            make_sector(2, time=0),
            make_sector(3, 50 * SECTOR_S),
            make_sector(4, 51 * SECTOR_S),
        ]
    )
    assert_times(log.times_s, make_even_times_s(0, 1, 50, 51))
    assert "1 sector skipped, with no valid time: 2." in log.problems


def test_cwa_non_sample_and_short_sectors_keep_continuity(load):
    log = load(
        [make_sector(0), b"GY".ljust(512, b"\1"), make_sector(1, count=60), make_sector(2, 1.5 * SECTOR_S)]
    )
    assert_times(log.times_s, make_even_times_s(0, 1, 2)[:300])
    assert not log.problems


def test_cwa_old_firmware_repeated_seconds_give_even_times(load):
    seconds = [(number * 120 + 119) // 1570 for number in range(400)]
    sectors = [make_sector(n, s, rate=0x4E, offset=s * 1570 - n * 120) for n, s in enumerate(seconds)]
    assert_times(load(sectors, block_sectors=50).times_s, START_S + np.arange(48_000) / 1570)


def test_cwa_earliest_firmware_is_read(load):
    unchecked = [make_sector(n, n * 2, rate=0, offset=50, count=100)[:510] + b"\1\1" for n in range(4)]
    assert_times(load(unchecked).times_s, START_S + np.arange(400) / 50)
    summed = [make_sector(n)[:510] + struct.pack("<H", sum(make_sector(n)[:510])) for n in range(4)]
    assert_times(load(summed).times_s, make_even_times_s(*range(4)))


@pytest.mark.parametrize("header", [bytes(1024), b"\xff" * 512, b""], ids=["zeroed", "half", "absent"])
def test_cwa_corrupt_header_keeps_samples(load, header):
    log = load(map(make_sector, range(3)), header)
    assert has_cwa_signature(log.recording.path.read_bytes())
    assert_times(log.times_s, make_even_times_s(0, 1, 2))
    assert "header is damaged" in log.problems


def test_cwa_truncation_and_overrun_are_reported(load):
    log = load([make_sector(0), make_sector(1, events=0x10), make_sector(2)[:-100]])
    assert len(log.values) == 240
    assert "last 412 bytes" in log.problems
    assert "1 sector where the device overran" in log.problems


@pytest.mark.parametrize(
    ("content", "code", "detail"),
    [
        (b"", ErrorCode.NO_DATA, "empty"),
        (HEADER, ErrorCode.NO_DATA, "header"),
        (HEADER[:40], ErrorCode.NO_DATA, "header"),
        (HEADER + bytes(2048), ErrorCode.CORRUPT_DATA, "4 sectors"),
        (HEADER + make_sector(0, time=0), ErrorCode.INVALID_TIMESTAMP, "sector"),
        (b"time,x,y,z\n" * 500, ErrorCode.UNSUPPORTED_FORMAT, ".cwa"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_cwa_without_samples_raises(load, content, code, detail):
    with expect_error(code, "log.cwa", detail):
        load([], content)


def test_cwa_problems_are_bounded_and_reset_on_each_pass(load):
    log = load([bytes(512) if number % 2 else make_sector(number) for number in range(601)])
    first = list(log.recording.problems)
    assert len(log.gaps) == 300
    assert len(first) < 15
    assert "300 sectors skipped" in log.problems
    list(log.recording.chunks())
    assert log.recording.problems == first


@given(
    st.dictionaries(st.integers(0, 299), st.sampled_from(["lost", "untimed", "jump", "back", "restart"])),
    st.integers(20, 150),
)
def test_cwa_result_is_independent_of_block_size(load, faults, block_sectors):
    sectors, shift_s, stated_s = [], 0, []
    for number in range(300):
        fault = faults.get(number)
        shift_s += {"jump": 7, "back": -7}.get(fault, 0)
        at_s = number * SECTOR_S + shift_s + 0.01 * np.sin(number)
        options = {"untimed": {"time": 0}, "restart": {"events": 1}}.get(fault, {})
        sectors.append(bytes(512) if fault == "lost" else make_sector(number, at_s, **options))
        stated_s += [] if fault in ("lost", "untimed") else [START_S + at_s]
    single_block, small_blocks = load(sectors), load(sectors, block_sectors=block_sectors)
    assert np.array_equal(single_block.times_s, small_blocks.times_s)
    assert np.array_equal(single_block.epochs, small_blocks.epochs)
    assert (single_block.gaps, single_block.problems) == (small_blocks.gaps, small_blocks.problems)
    assert (np.diff(single_block.times_s)[np.diff(single_block.epochs) == 0] > 0).all()
    assert abs(np.subtract.outer(stated_s, single_block.times_s[::120])).min(axis=1).max() < 1e-4
