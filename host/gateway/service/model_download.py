"""Downloads a model from retained MQTT messages, and resumes on a new connection."""

from paho.mqtt.client import MQTTMessage

from ethotag.host.gateway.protocol.messages import (
    InstallRequest,
    encode_part_header,
    format_part_topic,
    format_topic,
)
from ethotag.host.network.mqtt_client import MqttClient


class ModelDownload:
    """Subscribes to one part at a time, so that the broker never queues more than one."""

    def __init__(self) -> None:
        self._request: InstallRequest | None = None
        self._header = b""
        self._parts: list[bytes] = []
        self._subscribed_topic: str | None = None

    def select_request(self, request: InstallRequest) -> None:
        """Download the model of `request`, keeping any parts of it that have arrived."""
        header = encode_part_header(request.sha256, request.part_bytes) if request.part_bytes else b""
        if not header or header != self._header:
            self._parts = []
        self._request, self._header = request, header
        if self._subscribed_topic == self._get_next_topic():
            self._subscribed_topic = None  # Subscribing again makes the broker resend the retained message.

    def suspend_download(self) -> None:
        """Forget the subscription of a closed connection."""
        self._request = self._subscribed_topic = None

    def _get_next_topic(self) -> str | None:
        request = self._request
        if not request:
            return None
        if not request.part_bytes:
            return None if self._parts else format_topic(request.target, "model")
        is_complete = len(self._parts) * request.part_bytes >= request.size_bytes
        return None if is_complete else format_part_topic(request.target, len(self._parts))

    def handle_message(self, message: MQTTMessage) -> None:
        if message.topic == self._get_next_topic() and message.payload.startswith(self._header):
            self._parts.append(bytes(message.payload[len(self._header) :]))

    def advance_download(self, connection: MqttClient) -> bytes | None:
        """Subscribe to the next part. Return the model once it is complete."""
        if not self._request:
            return None
        topic = self._get_next_topic()
        if topic != self._subscribed_topic:
            if self._subscribed_topic:
                connection.unsubscribe(self._subscribed_topic)
            self._subscribed_topic = topic
            if topic:
                message_bytes = self._request.part_bytes or self._request.size_bytes
                connection.incoming_bytes = max(connection.incoming_bytes, message_bytes)
                connection.subscribe(topic)
        if topic:
            return None
        content, self._parts, self._request = b"".join(self._parts), [], None
        return content
