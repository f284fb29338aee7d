"""Units from gravity, stated zones, bursts and files with many animals, on synthetic logs."""

import pickle
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host import check_study, load_study
from ethotag.host.logs.registry import open_logs
from ethotag.host.logs.rows import sensor_cache
from ethotag.host.logs.tabular import text_table

from ...errors import expect_error
from .helpers import HEADER, START_S, format_times, make_csv, make_samples, open_single_log, read_all

OFFSETS_S = np.arange(500) / 25


def make_oscillation(frequency_hz, amplitude):
    return amplitude * np.sin(2 * np.pi * frequency_hz * OFFSETS_S[:, None] + [0, 2, 4])


@pytest.mark.parametrize("header", ["t,x,y,z", HEADER])
@pytest.mark.parametrize("frequency_hz", [0.2, 0.5, 2])
@pytest.mark.parametrize("amplitude", [0.8, 8])
def test_acceleration_without_gravity_raises(read, header, frequency_hz, amplitude):
    text = make_csv(OFFSETS_S, make_oscillation(frequency_hz, amplitude), header)
    with expect_error(ErrorCode.AMBIGUOUS_UNITS, "gravity has been removed"):
        read(text)
    assert len(read(text, units={"acceleration": "m/s2"}).values) == 500


@pytest.mark.parametrize("header", ["t,x,y,z", HEADER])
def test_load_study_shaking_clip_takes_unit_of_like_files(tmp_path, header):
    clips = {"rest": make_samples(500), "shake": make_samples(500) * 0.5 + make_oscillation(4, 0.8)}
    for name, values_g in {**clips, "no_gravity": make_oscillation(2, 0.1)}.items():
        (tmp_path / f"{name}.csv").write_text(make_csv(OFFSETS_S, values_g * 9.80665, header))
    study = load_study(sorted(tmp_path.iterdir()), skip_unreadable=True)
    assert [error.path.name for error in study.unreadable] == ["no_gravity.csv"]
    for track, values_g in zip(study.tracks, clips.values(), strict=True):
        np.testing.assert_allclose(read_all(track.recording).values, values_g)


@pytest.mark.parametrize(("gain", "is_valid"), [(1, True), (2, False)])
def test_check_study_flapping_flight_is_not_a_unit_error(tmp_path, gain, is_valid):
    path = tmp_path / "flight.csv"
    path.write_text(make_csv(OFFSETS_S, gain * (make_samples(500) + make_oscillation(4, 2))))
    findings = check_study(load_study(path, units={"acceleration": "g"})).findings
    assert ("gravity" not in [finding.kind for finding in findings]) == is_valid


def test_open_logs_asks_all_questions_in_one_error(read):
    times = format_times(OFFSETS_S, "01/02/2024 %H:%M:%S.%f")
    text = make_csv(times, np.tile(make_samples(500), 2) * 300, "time,accX,accY,accZ,gyroX,gyroY,gyroZ")
    with expect_error(ErrorCode.AMBIGUOUS_DATE_ORDER, "3 settings", "acceleration=UNIT", "gyro=UNIT"):
        read(text)


@pytest.mark.parametrize(
    ("header", "time_format"),
    [
        (HEADER, "2024-06-01T09:%M:%S.%fZ"),
        (HEADER, "2024-06-01 11:%M:%S.%f+02:00"),
        ("time (UTC),ax,ay,az", "2024-06-01 09:%M:%S.%f"),
    ],
)
def test_load_study_aligns_local_labels_with_stated_zone(tmp_path, header, time_format):
    (tmp_path / "cow.csv").write_text(make_csv(format_times(OFFSETS_S, time_format), header=header))
    (tmp_path / "labels.csv").write_text("start,end,label\n2024-06-01 10:30:50,2024-06-01 10:30:55,walk\n")
    study = load_study(tmp_path / "cow.csv", annotations=tmp_path / "labels.csv", time_zone="Europe/London")
    (track,) = study.tracks
    first_s = read_all(track.recording).times_s[0]
    assert [(bout.start_s - first_s, bout.end_s - first_s) for bout in track.bouts] == [(2, 7)]


def test_csv_offset_change_keeps_times_continuous(read):
    times = [f"2024-10-27T01:59:{second}+01:00" for second in range(30, 60)]
    times += [f"2024-10-27T01:00:{second:02}+00:00" for second in range(30)]
    log = read(make_csv(times))
    assert (np.diff(log.times_s).tolist(), log.recording.problems) == ([1] * 59, [])


def test_parquet_zone_is_offset_of_first_timestamp(tmp_path):
    times = pa.array((START_S + np.arange(50)) * 1000, pa.timestamp("ms", "Europe/Berlin"))
    table = pa.table([times, *make_samples(50).T], HEADER.split(","))
    pyarrow.parquet.write_table(table, tmp_path / "log")
    log = read_all(open_single_log(tmp_path / "log"))
    assert log.times_s[0] == START_S + 7200
    assert datetime.now(UTC).astimezone(log.recording.zone).strftime("%z") == "+0200"


@pytest.mark.parametrize("burst_length", [5, 40])
def test_burst_schedule_is_metadata_and_loss_within_it_is_a_problem(read, small_blocks, burst_length):
    offsets_s = (np.arange(30)[:, None] * 60 + np.arange(burst_length) / 20).ravel()
    recording = read(make_csv(format_times(np.delete(offsets_s, burst_length + 2)))).recording
    assert recording.metadata["bursts"] == f"30 bursts of {burst_length} samples, one every 60 s"
    assert [problem[:17] for problem in recording.problems] == ["A gap of 1 sample"]


def test_bursts_with_higher_rate_raise(read):
    bursts_s = [index * 60 + np.arange(40) / (10 if index < 120 else 20) for index in range(150)]
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "higher"):
        read(make_csv(format_times(np.concatenate(bursts_s))))


def test_space_separated_timestamps_and_units_stay_whole(read):
    log = read(make_csv(format_times(OFFSETS_S), header="time,x (g),y (g),z (g)").replace(",", "  "))
    assert np.array_equal(log.values, make_samples(500))
    np.testing.assert_allclose(log.times_s - START_S, OFFSETS_S, atol=1e-6)


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_csv_with_many_animals_is_parsed_once(write_log, small_blocks, monkeypatch, is_interleaved):
    animals = np.arange(3000) % 30 if is_interleaved else np.arange(3000) // 100
    offsets_s = (np.arange(3000) // 30 if is_interleaved else np.arange(3000) % 100) / 10
    path = write_log(make_csv(offsets_s, header=f"{HEADER},animal", extra=animals.tolist()))
    block_sizes = []
    parse_blocks = text_table.parse_blocks
    monkeypatch.setattr(
        text_table,
        "parse_blocks",
        lambda *args: parse_blocks(*args[:3], lambda block: block_sizes.append(len(block)) or args[3](block)),
    )
    recordings = open_logs(path)
    for max_pass_count in (1.5, 3):
        for animal, recording in enumerate(recordings):
            assert np.array_equal(read_all(recording).values, make_samples(3000)[animals == animal])
        assert sum(block_sizes) < max_pass_count * path.stat().st_size
        # A worker process starts with no cache.
        recordings = [pickle.loads(pickle.dumps(recording)) for recording in recordings]
        sensor_cache._get_cache.cache_clear()
