"""Uploads a model as retained MQTT messages, in parts if necessary, and resumes an interrupted upload."""

import math
import time
from contextlib import suppress
from typing import Annotated

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.protocol.messages import (
    MIN_PART_BYTES,
    encode_part_header,
    format_part_topic,
    format_topic,
)
from ethotag.host.jobs.progress import track_progress
from ethotag.host.network.mqtt_client import MqttClient

_PART_BYTES = 256 << 10
_MAX_UNSPLIT_BYTES = 2_000_000
_PartCount = Annotated[int, msgspec.Meta(ge=0, le=1 << 18)]


class _UploadProgress(msgspec.Struct, frozen=True):
    """The retained `upload` message. It is lost together with the parts if the broker loses its state."""

    sha256: str
    part_bytes: int
    uploaded_count: _PartCount
    retained_count: _PartCount
    """An upper bound on the number of retained parts, including those of earlier uploads."""


class ModelUpload:
    """The upload of `content`, whose hash is `sha256`, to the gateway or group `name`."""

    def __init__(self, name: str, content: bytes, sha256: str) -> None:
        self.part_bytes: int | None = None
        self.last_progress_s = time.monotonic()
        self._name, self._content, self._sha256 = name, content, sha256
        self._progress: _UploadProgress | None = None
        self._has_published_part = False

    def handle_progress(self, payload: bytes) -> None:
        with suppress(ValueError, msgspec.MsgspecError, RecursionError):
            self._progress = msgspec.json.decode(payload, type=_UploadProgress)

    def request_progress(self, connection: MqttClient) -> None:
        """Request the retained progress. It arrives before the acknowledgement of the next subscription."""
        self._progress = None
        connection.subscribe(format_topic(self._name, "upload"))

    def upload_model(self, connection: MqttClient, recipients_support_parts: bool) -> None:
        """Publish the model. It is one message, as version 1 requires, if that is small or unavoidable."""
        connection.unsubscribe(format_topic(self._name, "upload"))
        size_bytes = len(self._content)
        if size_bytes <= connection.max_payload_bytes and (
            size_bytes <= _MAX_UNSPLIT_BYTES or not recipients_support_parts
        ):
            self.part_bytes = None
            self._clear_parts(connection)
            connection.publish(format_topic(self._name, "model"), self._content, retain=True)
        else:
            self._upload_parts(connection)

    def _upload_parts(self, connection: MqttClient) -> None:
        header_bytes = len(encode_part_header(self._sha256, 0))
        part_bytes = self.part_bytes = min(_PART_BYTES, connection.max_payload_bytes - header_bytes)
        if part_bytes < MIN_PART_BYTES:
            raise EthotagError(
                f"the broker's packet size allows parts of {part_bytes} bytes, expected {MIN_PART_BYTES}",
                "Raise the broker's maximum packet size",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        part_count, progress, first_index = math.ceil(len(self._content) / part_bytes), self._progress, 0
        retained_count = max(part_count, progress.retained_count if progress else 0)
        # An upload that an earlier run completed is repeated, so that flashing again repairs a corrupt part.
        if (
            progress
            and (progress.sha256, progress.part_bytes) == (self._sha256, part_bytes)
            and (progress.uploaded_count < part_count or self._has_published_part)
        ):
            first_index = progress.uploaded_count
        connection.publish(format_topic(self._name, "model"), b"", retain=True)
        header = encode_part_header(self._sha256, part_bytes)
        for index in track_progress(range(first_index, part_count), "Uploading", part_count - first_index):
            part = self._content[index * part_bytes : (index + 1) * part_bytes]
            connection.publish(format_part_topic(self._name, index), header + part, retain=True)
            self._has_published_part, self.last_progress_s = True, time.monotonic()
            self._progress = _UploadProgress(self._sha256, part_bytes, index + 1, retained_count)
            connection.publish(
                format_topic(self._name, "upload"), msgspec.json.encode(self._progress), retain=True
            )

    def clear_model(self, connection: MqttClient) -> None:
        """Delete the retained model from the broker."""
        connection.publish(format_topic(self._name, "model"), b"", retain=True)
        self._clear_parts(connection)

    def _clear_parts(self, connection: MqttClient) -> None:
        progress, self._progress = self._progress, None
        if progress:
            connection.publish(format_topic(self._name, "upload"), b"", retain=True)
            for index in range(progress.retained_count):
                connection.publish(format_part_topic(self._name, index), b"", retain=True)
