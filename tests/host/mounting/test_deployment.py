"""Axes on simulated devices, on a gateway, and in the exported C."""

import sys

import numpy as np
import pytest

from ethotag.edge import ErrorCode, load_model
from ethotag.firmware_sim import replay, simulate
from ethotag.host import Behaviour, Stream, open_recording, predict
from ethotag.models import export_c

from ...errors import expect_error
from ..gateway.helpers import make_gateway, make_service_process, simulate_collars, wait_until
from ..live.helpers import open_log, read_values, run_with_timeout
from .helpers import (
    REMOUNT_AXES,
    REMOUNT_MATRIX,
    REVERSED_AXES,
    get_acceleration,
    write_log,
    write_remounted_log,
)

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="simulated devices use Linux pseudo-terminals"
)


@pytest.fixture(scope="module")
def remounted(samples, tmp_path_factory):
    return write_remounted_log(tmp_path_factory.mktemp("remounted") / "cow.parquet", samples[:7000])


def predict_labels(model, log, **settings):
    return [(row["label"], row["confidence"]) for row in predict(model, log, **settings).to_pylist()]


def stream_labels(model, log, options, record):
    """Return the labels, with their confidences, and the status of a stream that stops after 130 windows."""

    async def run_scenario():
        labels = []
        async with (
            simulate("tsnd151", open_recording(log), speed=400, socket=True) as device,
            Stream(f"{device.address},rate=25{options}", model=model, record=record) as stream,
        ):
            async for event in stream:
                if isinstance(event, Behaviour):
                    labels.append((event.result.label, np.round(event.result.confidence, 4)))
                if len(labels) >= 130:
                    stream.stop()
        return labels, *stream.status.values()

    return run_with_timeout(run_scenario())


def test_stream_with_axes_records_raw_samples_and_matches_predict(model_path, remounted, tmp_path):
    record = tmp_path / "cow.etlog"
    labels, status = stream_labels(load_model(model_path), remounted, f",axes={REMOUNT_AXES}", record)
    assert not any(word in alarm for alarm in status.alarms for word in ("mount", "gravity"))
    assert labels == predict_labels(model_path, record) != predict_labels(model_path, record, axes="x,y,z")
    expected = read_values(open_recording(remounted))[:100]
    assert read_values(open_log(record))[:100, :3] == pytest.approx(expected, abs=1e-3)


def test_stream_without_axes_applies_training_axes(mapped_model, log, tmp_path):
    record = tmp_path / "cow.etlog"
    labels, status = stream_labels(mapped_model, log, "", record)
    assert not any(word in alarm for alarm in status.alarms for word in ("mount", "gravity"))
    assert labels == predict_labels(mapped_model, record, axes=REVERSED_AXES)
    assert labels != predict_labels(mapped_model, record, axes="x,y,z")


def test_gateway_with_remounted_collar_raises_alarm_with_axes(model_path, remounted, tmp_path):
    with simulate_collars("tsnd151", open_recording(remounted), 1, ",rate=25", speed=40) as addresses:
        gateway = make_gateway(tmp_path / "barn", collars=addresses)
        with gateway.slots.acquire_lock():
            gateway.slots.activate_model(model_path.read_bytes(), 0, "")
        with make_service_process(gateway) as service:
            wait_until(lambda: any(f"axes={REMOUNT_AXES}" in alarm for alarm in gateway.status()["alarms"]))
    assert service.log.read_text().count(f"axes={REMOUNT_AXES}") == 1


@pytest.mark.parametrize("axes", ["auto", "x,y"])
def test_stream_with_invalid_axes_raises(axes):
    with expect_error(ErrorCode.INVALID_ARGUMENT, axes, "tsnd151:COM5"):
        Stream(f"tsnd151:COM5,axes={axes}")


def test_export_with_axes_matches_host_on_saturated_samples(cli, model_path, samples, tmp_path):
    acceleration = get_acceleration(samples[:1500]) @ REMOUNT_MATRIX.T
    acceleration[np.random.default_rng(0).random(acceleration.shape) < 0.002] = -16
    log = write_log(tmp_path / "cow.parquet", samples[:1500], acceleration)
    cli("export", model_path, "-o", tmp_path / "mapped", "--axes", REMOUNT_AXES)
    export_c(model_path, tmp_path / "unmapped")
    mapped, unmapped = (
        replay(model_path, log, target="cortex-m4", axes=REMOUNT_AXES, c_source=tmp_path / name)
        for name in ("mapped", "unmapped")
    )
    assert (mapped.windows, mapped.failures()) == (30, [])
    assert unmapped.mismatches > 15


def test_export_without_axes_applies_training_axes(mapped_model, samples, tmp_path):
    log = write_log(tmp_path / "cow.parquet", samples[:1500], get_acceleration(samples[:1500]))
    export_c(mapped_model, tmp_path / "c")
    assert f'ETHOTAG_AXES "{REVERSED_AXES}"' in (tmp_path / "c" / "ethotag.h").read_text()
    assert replay(mapped_model, log, target="cortex-m4", c_source=tmp_path / "c").failures() == []
