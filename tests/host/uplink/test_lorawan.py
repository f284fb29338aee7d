"""The messages have the fields that each server's documentation shows, and pass through a real broker."""

import base64
import csv
import json
import os
import signal
from datetime import UTC, datetime

import pytest

from ethotag.host import flash

from ..gateway.helpers import Broker, Listener, make_gateway, make_service_process, wait_until
from .helpers import encode_payload

DEV_EUI = "0004A30B001C0530"
START_S = 1_747_008_000


def make_message(server, offset_s, content, dev_eui=DEV_EUI):
    time = datetime.fromtimestamp(START_S + offset_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.000000001")
    data = base64.b64encode(content).decode()
    if server == "tts":
        return "v3/farm@ttn/devices/cow/up", {
            "end_device_ids": {"device_id": "cow", "application_ids": {}, "dev_eui": dev_eui},
            "received_at": f"{time}Z",
            "uplink_message": {"f_port": 1, "frm_payload": data, "received_at": f"{time}Z"},
        }
    return f"application/17c82e96/device/{dev_eui.lower()}/event/up", {
        "time": f"{time}+00:00",
        "deviceInfo": {"deviceName": "cow", "devEui": dev_eui.lower()},
        "fPort": 1,
        "data": data,
    }


@pytest.mark.parametrize(("server", "options"), [("tts", ",application=farm@ttn"), ("chirpstack", "")])
def test_gateway_with_lorawan_collar_stores_totals_across_restart(
    cli, program, model, tmp_path, monkeypatch, server, options
):
    monkeypatch.setenv("PATH", "/usr/sbin", prepend=os.pathsep)
    unknown = encode_payload([9, 9, 9, 9, 9], "lorawan", sha256="ab" * 32)

    def encode_counts(first, second, boot_count=1):
        return encode_payload([first, second, 0, 0, 0], "lorawan", boot_count, sha256=model.sha256)

    runs = [
        [(4000, encode_counts(2000, 0)), (4600, encode_counts(2200, 100)), (4300, encode_counts(2100, 50))],
        [
            (4600, encode_counts(2200, 100)),
            (5200, encode_counts(2500, 100)),
            (5800, encode_counts(0, 50, boot_count=2)),
            (25_800, encode_counts(10_000, 50, boot_count=2)),
        ],
    ]
    with Broker(program("mosquitto"), tmp_path) as broker:
        collar = f"lorawan:{DEV_EUI.lower()},server={server},broker={broker.url}{options},animal=daisy"
        gateway, publisher = make_gateway(tmp_path / "barn", collars=[collar]), Listener(broker)
        flash(model.path, str(gateway.folder))

        def publish_message(offset_s, content, dev_eui=DEV_EUI):
            topic, message = make_message(server, offset_s, content, dev_eui)
            publisher.publish(topic, json.dumps(message))
            return topic

        for payloads in runs:
            with make_service_process(gateway) as service:
                wait_until(lambda: publish_message(0, unknown) and service.log_contains("unknown model abab"))
                publisher.publish(publish_message(1, encode_counts(1, 1), "11" * 8), b"not JSON")
                for offset_s, content in payloads:
                    publish_message(offset_s, content)
                publish_message(30_000, b"last")
                wait_until(lambda: any("4 bytes" in alarm for alarm in gateway.read_status().alarms))
                assert service.stop(signal.SIGTERM) == 0
            service.log.unlink()
        publisher.close()

    cli("gateway", "collect", gateway.folder, "-o", tmp_path / "totals.csv")
    cli("gateway", "export", gateway.folder, "-o", tmp_path / "exported.csv")
    assert (tmp_path / "exported.csv").read_bytes() == (tmp_path / "totals.csv").read_bytes()
    with (tmp_path / "totals.csv").open() as file:
        rows = list(csv.DictReader(file))
    first, second = model.label_names[:2]
    assert [
        (
            datetime.fromisoformat(row["end"]).timestamp() - START_S,
            row["label"] or row["missing"],
            float(row["seconds"]),
        )
        for row in rows
        if not row["payload"]
    ] == [
        (4000, first, 4000),
        (4600, first, 400),
        (4600, second, 200),
        (5200, first, 600),
        (5700, "reboot", 500),
        (5800, second, 100),
        (25_800, "outage", 20_000),
    ]
    assert f"0x{unknown.hex()}" in [row["payload"] for row in rows]
    assert (
        cli("gateway", "export", gateway.folder, "--new", "-o", tmp_path / "new.csv", "--json")["totals"] == 0
    )
    assert (
        cli("report", model.path, tmp_path / "totals.csv", "-o", tmp_path / "r", "--json")["recorded_s"]
        == 5300
    )
