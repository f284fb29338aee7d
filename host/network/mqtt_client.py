"""A synchronous MQTT 5 client that runs on the caller's thread, and raises only `EthotagError`."""

import ipaddress
import os
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.network.access import Access
from ethotag.host.network.urls import Url
from ethotag.host.parsing.encoding import read_text

_CONNECT_TIMEOUT_S = 20
_ACK_TIMEOUT_S = 120
_MIN_BYTES_PER_S = 2000
_NO_SUBSCRIBERS = 0x10
_PROTOCOL_MAX_PACKET_BYTES = 2**28 - 1
_PUBLISH_OVERHEAD_BYTES = 128  # An upper bound on the header and the topic.


class MqttClient:
    """A context manager for one connection. `on_message` runs inside its methods and must not call them."""

    def __init__(
        self,
        url: Url,
        access: Access,
        directory: Path,
        on_message: Callable[[MQTTMessage], None],
        is_mqtt5: bool = True,
    ) -> None:
        """The paths in `access` are relative to `directory`. Without `is_mqtt5`, it uses MQTT 3.1.1."""
        self._host, self._port = url.host, url.port or (8883 if url.scheme == "mqtts" else 1883)
        self.name = f"{self._host}:{self._port}"
        self.incoming_bytes = 0
        """The size of an expected download. It extends timeouts, because acknowledgements queue behind it."""
        self.max_payload_bytes = _PROTOCOL_MAX_PACKET_BYTES - _PUBLISH_OVERHEAD_BYTES
        """The largest payload within the Maximum Packet Size that the broker announced."""
        self._acks: dict[int, ReasonCode] = {}  # By packet identifier; CONNACK uses 0.
        client = self._client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5 if is_mqtt5 else MQTTv311)
        client.connect_timeout = _CONNECT_TIMEOUT_S
        client.on_message = lambda _, __, message: on_message(message)
        client.on_connect = lambda _, __, ___, code, properties: self._handle_connack(code, properties)
        client.on_publish = lambda _, __, packet_id, code, ___: self._acks.update({packet_id: code})
        client.on_subscribe = lambda _, __, packet_id, codes, ___: self._acks.update({packet_id: codes[0]})
        if url.user:
            client.username_pw_set(url.user, _read_password(url, access, directory))
        elif access.password_file:
            raise self._make_error(
                "a password is set, but the URL has no user",
                "Write the URL as mqtts://user@host",
                code=ErrorCode.MISSING_SETTING,
            )
        if url.scheme == "mqtts":
            client.tls_set_context(_create_tls_context(access, directory))
        elif access.ca_file or access.cert_file:
            raise self._make_error(
                "certificates are given, but mqtt:// does not use TLS",
                "Write mqtts://",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )

    def _handle_connack(self, code: ReasonCode, properties: Properties | None) -> None:
        self._acks[0] = code
        max_packet_bytes = getattr(properties, "MaximumPacketSize", _PROTOCOL_MAX_PACKET_BYTES)
        self.max_payload_bytes = max_packet_bytes - _PUBLISH_OVERHEAD_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        """Close the socket without sending DISCONNECT, so that the broker publishes the last will."""
        broker_socket = self._client.socket()
        if broker_socket:
            broker_socket.close()

    def open(self, keepalive_s: int, max_packet_bytes: int, will: tuple[str, bytes] | None = None) -> None:
        """Connect to the broker. With MQTT 5, it delivers no message larger than `max_packet_bytes`."""
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call, unused-ignore]
        properties.MaximumPacketSize = max_packet_bytes
        if will:
            self._client.will_set(*will, qos=1, retain=True)
        try:
            if self._client.protocol == MQTTv5:
                self._client.connect(
                    self._host, self._port, keepalive_s, clean_start=True, properties=properties
                )
            else:
                self._client.connect(self._host, self._port, keepalive_s)
        except (OSError, UnicodeError) as error:
            raise self._make_error(
                f"cannot connect: {error}",
                "Check the URL and the certificates",
                code=ErrorCode.CONNECTION_FAILED,
            ) from None
        self._wait_for_ack(0, "the connection", _CONNECT_TIMEOUT_S)

    def poll(self, timeout_s: float) -> None:
        """Process network I/O for up to `timeout_s`, returning as soon as any data is transferred."""
        try:
            failed = bool(self._client.loop(timeout_s))
        except OSError, ValueError:
            failed = True
        if failed:
            raise self._make_error(
                "the connection was lost",
                "Check the network and the broker's limits",
                code=ErrorCode.CONNECTION_FAILED,
            )

    def subscribe(self, topic: str) -> None:
        self._wait_for_ack(self._client.subscribe(topic)[1] or -1, f"reading {topic}", _ACK_TIMEOUT_S)

    def unsubscribe(self, topic: str) -> None:
        self._client.unsubscribe(topic)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> bool:
        """Publish with QoS 1 and wait for PUBACK. Return False if the broker reports no subscribers."""
        if len(payload) > self.max_payload_bytes:
            raise self._make_error(
                f"{topic} needs {len(payload):,} bytes, and the broker allows {self.max_payload_bytes:,}",
                "Raise the broker's maximum packet size",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        packet_id = self._client.publish(topic, payload, qos=1, retain=retain).mid
        code = self._wait_for_ack(
            packet_id, f"writing {topic}", _ACK_TIMEOUT_S + len(payload) / _MIN_BYTES_PER_S
        )
        return bool(code.value != _NO_SUBSCRIBERS)

    def _wait_for_ack(self, packet_id: int, operation: str, timeout_s: float) -> ReasonCode:
        deadline_s = time.monotonic() + timeout_s + self.incoming_bytes / _MIN_BYTES_PER_S
        while packet_id not in self._acks:
            if time.monotonic() > deadline_s:
                raise self._make_error(
                    f"timed out waiting for the broker to acknowledge {operation}",
                    "Check the URL and the network",
                    code=ErrorCode.TIMEOUT,
                )
            try:
                self.poll(1)
            except EthotagError:
                # A rejection also disconnects, and its reason code is more specific.
                if packet_id not in self._acks:
                    raise
        code = self._acks.pop(packet_id)
        if code.is_failure:
            raise self._make_error(
                f"the broker refused {operation}: {code}",
                "Check the user, password and access control list",
                code=ErrorCode.AUTHENTICATION_FAILED,
            )
        return code

    def _make_error(self, cause: str, remedy: str, code: ErrorCode) -> EthotagError:
        return EthotagError(cause, remedy, self.name, code=code)


def is_link_failure(error: EthotagError) -> bool:
    """Return whether a new connection may succeed after `error`."""
    return error.code in (ErrorCode.CONNECTION_FAILED, ErrorCode.TIMEOUT)


def _read_password(url: Url, access: Access, directory: Path) -> str | None:
    password = os.environ.get("ETHOTAG_MQTT_PASSWORD")
    if access.password_file:
        password = read_text(directory / access.password_file, 10_000).rstrip("\r\n")
    if password and url.scheme == "mqtt" and not access.cleartext_password and not _is_loopback(url.host):
        raise EthotagError(
            "mqtt:// would send the password unencrypted",
            "Use mqtts://, or set `cleartext_password` on a trusted network",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    return password


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _create_tls_context(access: Access, directory: Path) -> ssl.SSLContext:
    path = None
    try:
        path = directory / access.ca_file if access.ca_file else None
        context = ssl.create_default_context(cafile=path)
        if access.cert_file:
            path = directory / access.cert_file
            context.load_cert_chain(path, password="")
    except OSError as error:
        raise EthotagError(
            f"the certificate cannot be read: {error}",
            "Give a PEM file",
            path,
            code=ErrorCode.INVALID_ARGUMENT,
        ) from None
    return context
