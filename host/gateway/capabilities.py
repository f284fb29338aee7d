"""The channels and rate of each sensor, cached so that a model can be validated while a sensor is offline."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ethotag.edge.deployment.self_test import SignalRequirements
from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.windowing import MIN_WINDOW_SAMPLES, WindowSpec
from ethotag.edge.system.atomic_write import write_bytes_atomically
from ethotag.host.devices.address import remove_repeated_options
from ethotag.host.devices.kinds import make_driver
from ethotag.host.uplink.address import is_uplink_address

_FILE_NAME = "sensors.json"


class SensorCapabilities(msgspec.Struct, frozen=True):
    channels: tuple[str, ...]
    rate_hz: float | None


def read_capabilities(directory: Path) -> dict[str, SensorCapabilities]:
    """Return the cache, keyed by full sensor address, so changing an address option invalidates its entry."""
    try:
        cache = msgspec.json.decode((directory / _FILE_NAME).read_bytes(), type=dict[str, SensorCapabilities])
    except FileNotFoundError, ValueError, msgspec.MsgspecError:
        return {}  # The service rebuilds the cache.
    return {remove_repeated_options(collar): sensor for collar, sensor in cache.items()}


def write_capabilities(directory: Path, capabilities: Mapping[str, SensorCapabilities]) -> None:
    write_bytes_atomically(directory / _FILE_NAME, msgspec.json.encode(capabilities))


def check_collars(
    requirements: SignalRequirements, collars: Sequence[str], capabilities: Mapping[str, SensorCapabilities]
) -> None:
    """Reject a model whose `requirements` a sensor does not meet.

    A sensor that has never connected is validated against its address options.
    """
    # The window length does not affect compatibility.
    spec = WindowSpec(requirements.channels, requirements.rate_hz, MIN_WINDOW_SAMPLES, MIN_WINDOW_SAMPLES)
    for collar in collars:
        if is_uplink_address(collar):  # It runs its own model.
            continue
        driver = make_driver(collar)
        sensor = capabilities.get(collar) or SensorCapabilities(
            driver.channels, driver.address.get_number("rate")
        )
        try:
            spec.check_signal(sensor.channels, sensor.rate_hz or None)
        except EthotagError as error:
            cause = f"{driver.address} is incompatible with this model: {error.cause}"
            remedy = f"{error.remedy}, or change the collar's address options"
            raise EthotagError(cause, remedy, code=error.code) from None
