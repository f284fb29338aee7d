import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.herd.study import make_herd, write_synthetic_log
from ethotag.host.logs.formats.cwa.reader import CwaRecording
from ethotag.host.study.load import load_study

from ...errors import expect_error


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_make_herd_aligns_labels_with_motion(tmp_path):
    study = load_study(make_herd(tmp_path, animals=3, minutes=15))
    assert [track.animal for track in study.tracks] == ["cow1", "cow2", "cow3"]
    rates_hz = set()
    for track in study.tracks:
        (chunk,) = track.recording.chunks()
        times_s, values = chunk.times_s(), chunk.values()
        rates_hz.add(round((len(chunk) - 1) / np.ptp(times_s), 3))
        assert {bout.label for bout in track.bouts} == set(study.ethogram().classes)
        assert sum(bout.end_s - bout.start_s for bout in track.bouts) == pytest.approx(900, abs=0.05)
        assert np.linalg.norm(values, axis=1).mean() == pytest.approx(1, abs=0.04)
        # The head is down while feeding and up otherwise, including the first and last second of each bout.
        edges_g = {True: [], False: []}
        for bout in track.bouts:
            bout_x_g = values[(times_s >= bout.start_s) & (times_s < bout.end_s), 0]
            edges_g[bout.label in ("licking", "eating")] += [bout_x_g[:25].mean(), bout_x_g[-25:].mean()]
        assert np.percentile(edges_g[True], 90) < np.percentile(edges_g[False], 10)
    assert len(rates_hz) == 3


def test_make_herd_is_determined_by_seed(tmp_path):
    herds = [
        make_herd(tmp_path / str(n), animals=1, minutes=2, seed=seed) for n, seed in enumerate([1, 1, 2])
    ]
    first, again, other = (read_files(study.parent) for study in herds)
    assert first == again != other


def test_make_herd_with_existing_file_writes_nothing(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    with expect_error(ErrorCode.OUTPUT_EXISTS, "labels.csv"):
        make_herd(tmp_path)
    assert list(read_files(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(("rate_hz", "gyro"), [(12.5, False), (100, True)])
def test_write_synthetic_log_has_requested_duration_and_channels(tmp_path, rate_hz, gyro):
    recording = CwaRecording.open(
        write_synthetic_log(tmp_path / "a.cwa", days=0.1, rate_hz=rate_hz, gyro=gyro)
    )
    times_s = np.concatenate([chunk.times_s() for chunk in recording.chunks()])
    assert np.ptp(times_s) == pytest.approx(8640, abs=0.1)
    assert len(times_s) == pytest.approx(8640 * rate_hz, rel=0.02)
    assert (len(recording.signal.channels), recording.problems) == (6 if gyro else 3, [])
