"""Validates the addresses of collars that classify for themselves."""

import re
from dataclasses import dataclass

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices.address import Address
from ethotag.host.uplink.payload import DEFAULT_COMPANY_ID

_OPTIONS_BY_KIND = {
    "beacon": ("animal", "timeout", "company", "bus", "speed"),
    "lorawan": (
        "animal",
        "timeout",
        "broker",
        "server",
        "application",
        "password_file",
        "ca_file",
        "cert_file",
    ),
}
_DEFAULT_TIMEOUT_S_BY_KIND = {"beacon": 600, "lorawan": 3 * 3600}
# A Bluetooth address, or the UUID that replaces it on macOS.
_BEACON_PATTERN = re.compile(r"[0-9A-F]{2}(:[0-9A-F]{2}){5}|[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}")
_APPLICATION_PATTERN = re.compile(r"[\w.@-]+")


@dataclass(frozen=True)
class BeaconSource:
    """One BLE scan. `speed` is a simulator's playback speed."""

    bus: str | None
    company_id: int
    speed: float


@dataclass(frozen=True)
class LorawanSource:
    """One MQTT subscription at a network server."""

    broker: str
    topic: str
    password_file: str | None
    ca_file: str | None
    cert_file: str | None


@dataclass(frozen=True)
class UplinkAddress:
    """A collar's address. Collars with equal `source` share one receiver."""

    address: Address
    source: BeaconSource | LorawanSource
    timeout_s: float


def is_uplink_address(text: str) -> bool:
    return text.strip().partition(":")[0].lower() in _OPTIONS_BY_KIND


def parse_uplink_address(text: str) -> UplinkAddress:
    """Parse a ``beacon:`` or ``lorawan:`` address. Its target is normalised to upper case."""
    address = Address.parse(text)
    is_beacon, supported_options = address.kind == "beacon", _OPTIONS_BY_KIND[address.kind]
    target = address.target.upper() if is_beacon else re.sub("[-: ]", "", address.target.upper())
    if not (_BEACON_PATTERN.fullmatch(target) if is_beacon else re.fullmatch("[0-9A-F]{16}", target)):
        # The target is not quoted, because it may be a URL with a password.
        expected = (
            "a Bluetooth address, such as E7:12:34:56:78:9A" if is_beacon else "a DevEUI of 16 hex digits"
        )
        cause = f"the target of a {address.kind}: address is not valid"
        raise EthotagError(cause, f"Give {expected}", code=ErrorCode.INVALID_ARGUMENT)
    address = Address(address.kind, target, address.options)
    for option in address.options:
        if option not in supported_options:
            cause, remedy = f"{address.kind} has no option {option}", ", ".join(supported_options)
            raise address.make_error(ErrorCode.UNKNOWN_NAME, cause, f"Its options are {remedy}")
    source = _parse_beacon_source(address) if is_beacon else _parse_lorawan_source(address)
    timeout_s = address.get_number("timeout") or _DEFAULT_TIMEOUT_S_BY_KIND[address.kind]
    return UplinkAddress(address, source, timeout_s)


def _parse_beacon_source(address: Address) -> BeaconSource:
    company = address.options.get("company", hex(DEFAULT_COMPANY_ID))
    if not re.fullmatch("0[xX][0-9A-Fa-f]{1,4}", company):
        remedy = "Give a hexadecimal company identifier, such as 0xFFFF"
        raise address.make_error(ErrorCode.INVALID_ARGUMENT, f"company={company} is not valid", remedy)
    bus, speed = address.options.get("bus"), address.get_number("speed", bounds=(1e-6, 1e6))
    if speed and not bus:
        cause = "speed applies only to a simulator"
        raise address.make_error(ErrorCode.CONFLICTING_ARGUMENTS, cause, "Omit it")
    return BeaconSource(bus, int(company, 16), speed or 1)


def _parse_lorawan_source(address: Address) -> LorawanSource:
    from ethotag.host.network.urls import parse_broker

    options = address.options
    server = options.get("server", "").lower()
    if "broker" not in options or server not in ("tts", "chirpstack"):
        raise address.make_error(
            ErrorCode.MISSING_SETTING,
            "the network server is not specified",
            "Add broker=mqtts://user@host, and server=tts or server=chirpstack",
        )
    user = parse_broker(options["broker"]).user
    # Otherwise the client would send this server the environment's password, which is for another broker.
    if user and not options.get("password_file"):
        cause = "the broker has a user, but no password"
        raise address.make_error(ErrorCode.MISSING_SETTING, cause, "Add password_file=FILE")
    application = options.get("application", user if server == "tts" else None)
    if _APPLICATION_PATTERN.fullmatch(application or "") is None and (application or server == "tts"):
        cause = "the application ID is missing or not valid"
        raise address.make_error(ErrorCode.MISSING_SETTING, cause, "Add application=ID")
    topic = (
        f"v3/{application}/devices/+/up"
        if server == "tts"
        else f"application/{application or '+'}/device/+/event/up"
    )
    return LorawanSource(
        options["broker"],
        topic,
        options.get("password_file"),
        options.get("ca_file"),
        options.get("cert_file"),
    )
