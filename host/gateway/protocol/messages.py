"""The install request and response that `flash` and a gateway exchange."""

import struct
from typing import Annotated, Literal

import msgspec

from ethotag.edge.deployment.signing import SignableMessage, SigningContext
from ethotag.edge.deployment.slots import Sha256
from ethotag.edge.errors import ErrorCode, EthotagError

PROTOCOL_VERSION = 2
"""Announced in health messages. Version 2 adds control requests and models in parts."""
MIN_PART_BYTES = 1024
Serial = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
MAX_CLOCK_SERIAL = 2**42
"""The year 2109 in milliseconds. A sender neither generates nor stores a higher serial."""


def check_serial(serial: int, last_serial: int) -> None:
    """Reject replayed requests. Above twice `MAX_CLOCK_SERIAL` allow only +1, to prevent serial
    exhaustion.
    """
    if serial <= last_serial:
        raise EthotagError(
            "the install request is a replay, or is older than the last accepted one",
            "Flash it again",
            code=ErrorCode.REQUEST_REJECTED,
        )
    if serial > max(2 * MAX_CLOCK_SERIAL, last_serial + 1):
        raise EthotagError(
            f"the install request's serial {serial} is too far ahead of {last_serial}",
            "Flash this gateway by its own name",
            code=ErrorCode.REQUEST_REJECTED,
        )


Subtopic = Literal["order", "model", "upload", "reply", "results", "health", "request", "response"]


def format_topic(name: str, subtopic: Subtopic) -> str:
    return f"ethotag/{name}/{subtopic}"


def format_part_topic(name: str, index: int) -> str:
    return f"{format_topic(name, 'model')}/{index}"


def encode_part_header(sha256: str, part_bytes: int) -> bytes:
    """Return the prefix of each part of a model, which distinguishes it from parts of earlier uploads."""
    return struct.pack(">32sI", bytes.fromhex(sha256), part_bytes)


class InstallRequest(SignableMessage, frozen=True, omit_defaults=True):
    """A request to install a model. Over MQTT, the model is downloaded only after this is verified."""

    signing_context = SigningContext.INSTALL_REQUEST

    target: str = msgspec.field(name="to")
    """A gateway or group name; over ssh, the gateway directory."""
    serial: Serial
    """At least the sender's Unix time in milliseconds. The gateway's clock is not used."""
    sha256: Sha256
    size_bytes: Annotated[int, msgspec.Meta(ge=0)]
    part_bytes: Annotated[int, msgspec.Meta(ge=MIN_PART_BYTES, lt=2**32)] | None = None
    """The size of each part but the last, or None if the model is one message."""


class InstallResponse(SignableMessage, frozen=True):
    signing_context = SigningContext.INSTALL_RESPONSE

    gateway: str
    installed: bool
    reason: str
    request_sha256: str = msgspec.field(default="", name="order_sha256")
    """The hash of the signed request, which binds this response to it."""
    last_serial: Serial = 0

    def to_outcome(self, target: str) -> FlashOutcome:
        state: Literal["installed", "refused"] = "installed" if self.installed else "refused"
        return FlashOutcome(target, self.gateway or None, state, self.reason)


class FlashOutcome(msgspec.Struct, frozen=True):
    """The result of `flash` for one gateway."""

    target: str
    gateway: str | None
    state: Literal["installed", "refused", "pending", "skipped"]
    reason: str = ""
