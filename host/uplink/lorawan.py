"""Receives payloads from the MQTT integration of The Things Stack 3 or ChirpStack 4."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from paho.mqtt.client import MQTTMessage

from ethotag.host.network.access import Access
from ethotag.host.network.mqtt_client import MqttClient
from ethotag.host.network.urls import parse_broker
from ethotag.host.uplink.address import LorawanSource

_logger = logging.getLogger(__name__)
_KEEPALIVE_S = 60
_MAX_PACKET_BYTES = 1 << 20
_POLL_INTERVAL_S = 0.25
type _Timestamp = Annotated[datetime, msgspec.Meta(tz=True)] | None


# Both servers omit empty fields. https://www.thethingsindustries.com/docs/integrations/data-formats/
class _TtsIdentifiers(msgspec.Struct):
    dev_eui: str = ""


class _TtsUplink(msgspec.Struct):
    frm_payload: bytes = b""
    received_at: _Timestamp = None


class _TtsMessage(msgspec.Struct):
    end_device_ids: _TtsIdentifiers
    uplink_message: _TtsUplink
    received_at: _Timestamp = None


# https://www.chirpstack.io/docs/chirpstack/integrations/events.html
class _ChirpstackDevice(msgspec.Struct, rename="camel"):
    dev_eui: str


class _ChirpstackMessage(msgspec.Struct, rename="camel"):
    device_info: _ChirpstackDevice
    data: bytes = b""
    time: _Timestamp = None


class NetworkUplink(NamedTuple):
    dev_eui: str
    received_at: datetime | None
    content: bytes


def parse_uplink_message(topic: str, message: bytes) -> NetworkUplink:
    """Parse a server's JSON message, or raise `msgspec.DecodeError`."""
    if topic.startswith("v3/"):
        tts = msgspec.json.decode(message, type=_TtsMessage)
        received_at = tts.uplink_message.received_at or tts.received_at
        return NetworkUplink(tts.end_device_ids.dev_eui.upper(), received_at, tts.uplink_message.frm_payload)
    chirpstack = msgspec.json.decode(message, type=_ChirpstackMessage)
    return NetworkUplink(chirpstack.device_info.dev_eui.upper(), chirpstack.time, chirpstack.data)


class LorawanReceiver:
    """One broker connection, for any number of `targets`. Paths in `source` are relative to `directory`."""

    def __init__(
        self,
        source: LorawanSource,
        targets: Container[str],
        on_payload: Callable[[str, float, bytes], None],
        directory: Path,
    ) -> None:
        self._source, self._targets, self._on_payload = source, targets, on_payload
        self._directory = directory
        self._has_warned = False

    async def receive_payloads(self, on_connected: Callable[[], None]) -> None:
        """Call `on_payload` on the caller's event loop until cancelled, or raise an `EthotagError`."""
        loop, source, stop_requested = asyncio.get_running_loop(), self._source, threading.Event()
        access = Access(
            password_file=source.password_file, ca_file=source.ca_file, cert_file=source.cert_file
        )

        def forward_message(message: MQTTMessage) -> None:
            loop.call_soon_threadsafe(self._handle_message, message)

        def poll_broker() -> None:
            url = parse_broker(source.broker)
            # The Things Stack supports only MQTT 3.1.1.
            with MqttClient(url, access, self._directory, forward_message, is_mqtt5=False) as client:
                client.open(_KEEPALIVE_S, _MAX_PACKET_BYTES)
                client.subscribe(source.topic)
                loop.call_soon_threadsafe(on_connected)
                while not stop_requested.is_set():
                    client.poll(_POLL_INTERVAL_S)

        executor = ThreadPoolExecutor(1, "lorawan")
        try:
            await loop.run_in_executor(executor, poll_broker)
        finally:
            stop_requested.set()
            executor.shutdown(wait=False)

    def _handle_message(self, message: MQTTMessage) -> None:
        try:
            uplink = parse_uplink_message(message.topic, bytes(message.payload))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            if not self._has_warned:
                _logger.warning("A message on %s is not a JSON uplink: %s", self._source.topic, error)
            self._has_warned = True
            return
        if uplink.content and uplink.dev_eui in self._targets:
            time_s = uplink.received_at.timestamp() if uplink.received_at else time.time()
            self._on_payload(uplink.dev_eui, time_s, uplink.content)
