"""Each test replays the saved log through its printed command, apart from the writer's own trial."""

import shlex

import numpy as np
import pyarrow as pa
import pytest

from ethotag.edge import load_model
from ethotag.firmware_sim import replay, write_synthetic_log
from ethotag.firmware_sim.replaying import findings
from ethotag.host import convert, open_recording, read_samples

from .faults import ignore_leading_gap, plant_packet_fault, write_model_with_rare_fault

pytestmark = pytest.mark.usefixtures("_short_timed_start")
TIME_TOLERANCE = np.timedelta64(10, "us")


@pytest.fixture(autouse=True)
def _one_finding_per_kind(monkeypatch):
    monkeypatch.setattr(findings, "MAX_FINDINGS_PER_KIND", 1)


def get_duration_s(path):
    recording = open_recording(path)
    return sum(map(len, recording.chunks())) / recording.signal.rate_hz


def assert_reproduced(cli, finding, max_duration_s, may_start_earlier=False):
    arguments = shlex.split(finding.command)[1:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(findings, "MAX_FINDINGS_PER_KIND", 100)
        report = cli(*arguments, "--json", status=1)
    start = np.datetime64(finding.start)
    other = min(
        (
            other
            for other in report["findings"]
            if other["kind"] == finding.kind and other["end"] > finding.start
        ),
        key=lambda other: abs(start - np.datetime64(other["start"])),
    )
    offset = start - np.datetime64(other["start"])
    if may_start_earlier:
        assert offset >= -TIME_TOLERANCE
    else:
        assert abs(offset) <= TIME_TOLERANCE
        assert (other["expected"], other["actual"]) == (finding.expected, finding.actual)
    assert get_duration_s(finding.log) <= max_duration_s


def test_save_logs_rare_graph_fault_keeps_resampler_phase(cli, model_path, tmp_path):
    """At 52.3 Hz, only one window in several starts on a sample."""
    source = write_synthetic_log(tmp_path / "source.cwa", days=10 / 1440, rate_hz=50)
    table = read_samples(source)
    times = np.datetime64("2025-01-01", "us") + (np.arange(len(table)) * 1e6 / 52.3).astype("m8[us]")
    convert(table.set_column(0, "time", pa.array(times)), log := tmp_path / "log.parquet")
    write_model_with_rare_fault(model_path, log, 203, tmp_path / "faulty.onnx")
    (finding,) = replay(tmp_path / "faulty.onnx", log, save_logs=tmp_path / "logs").findings
    assert_reproduced(cli, finding, max_duration_s=100)


def test_save_logs_packet_boundary_fault_keeps_gaps_and_packets(
    cli, model_path, long_log, tmp_path, monkeypatch
):
    middle_s = next(open_recording(long_log).chunks()).times_s()[0] + 400
    plant_packet_fault(
        monkeypatch, lambda chunk: ignore_leading_gap(chunk) if chunk.times_s()[0] > middle_s else chunk
    )
    (finding,) = replay(model_path, long_log, loss=0.06, packet_samples=7, save_logs=tmp_path).findings
    # The excerpt's history is timed too, so the fault may show there first.
    assert_reproduced(cli, finding, max_duration_s=100, may_start_earlier=True)


def test_save_logs_regression_keeps_annotations_and_axes(
    cli, herd, labelled_logs, model_path, worse_model_path, tmp_path
):
    options = {"baseline": model_path, "axes": "x,-y,z", "loss": 0.01}
    report = replay(
        worse_model_path,
        **labelled_logs | {"sources": labelled_logs["sources"][1]},
        save_logs=tmp_path,
        **options,
    )
    assert [finding.kind for finding in report.findings] == ["regression", "change"]
    for finding in report.findings:
        assert "--axes" not in finding.command
        assert_reproduced(cli, finding, max_duration_s=100)
    replay(model_path, herd, animal="cow2", save_logs=tmp_path)
    assert not list(tmp_path.glob("*.etlog"))


def test_save_logs_detached_tag_keeps_its_hour_of_history(
    cli, model_path, worse_model_path, long_log, tmp_path
):
    """The default model says unknown after a still hour, and the baseline has no such rule."""
    model, samples = load_model(model_path), read_samples(long_log).select(["ax", "ay", "az"])
    windows = np.column_stack(samples.columns)[:25_000].reshape(-1, 50, 3)
    counts = np.rint(windows * 2048).astype(np.int16)
    is_agreed = np.equal(
        *(
            np.array(each.classes)[each.classify(counts).labels]
            for each in (model, load_model(worse_model_path))
        )
    )
    values = np.tile(
        windows[np.where(is_agreed, windows.std(axis=1).sum(axis=1), np.inf).argmin()], (1900, 1)
    )
    times = np.datetime64("2025-01-01", "ms") + np.arange(len(values)) * np.timedelta64(40, "ms")
    table = pa.table({"time": times, **dict(zip(("ax", "ay", "az"), values.T, strict=True))})
    (finding,) = replay(model, table, baseline=worse_model_path, save_logs=tmp_path).findings
    assert (finding.actual, finding.start[:15]) == ("unknown", "2025-01-01T01:0")
    assert get_duration_s(finding.log) > 3600
    assert_reproduced(cli, finding, max_duration_s=4000)
