"""The driver registry: the built-in kinds, and those from ``ethotag.drivers`` entry points."""

from __future__ import annotations

import inspect
import re
from typing import TYPE_CHECKING

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices.address import KIND_PATTERN, Address
from ethotag.host.devices.ax3 import Ax3Driver
from ethotag.host.devices.driver import Driver
from ethotag.host.devices.lines import LinesDriver, NusDriver
from ethotag.host.devices.tsnd151 import Tsnd151Driver
from ethotag.host.devices.wax9 import Wax9Driver
from ethotag.host.devices.witmotion import WitMotionDriver
from ethotag.host.jobs.diagnostics import emit_warning

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "ethotag.drivers"
DRIVERS: dict[str, type[Driver]] = {
    "tsnd151": Tsnd151Driver,
    "ax3": Ax3Driver,
    "witmotion": WitMotionDriver,
    "wax9": Wax9Driver,
    "nus": NusDriver,
    "lines": LinesDriver,
}
ALIASES = {"tsdn151": "tsnd151", "ax6": "ax3"}


def make_driver(text: str) -> Driver:
    """Create the driver for an address such as ``tsnd151:/dev/rfcomm0,rate=50``."""
    address = Address.parse(text)
    driver_class = _find_driver_class(address)
    supported_options = (
        "animal",
        "axes",
        "speed",
        *driver_class.options,
        "bus" if driver_class.gatt else "baud",
    )
    for option in address.options:
        if option not in supported_options:
            raise address.make_error(
                ErrorCode.UNKNOWN_NAME,
                f"{address.kind} has no option {option}",
                f"Its options are {', '.join(supported_options)}",
            )
    address.parse_axes()
    address.get_number("speed")
    return driver_class(address)


def load_driver_classes() -> dict[str, type[Driver]]:
    """Return every driver class by kind. A plug-in that cannot be used is skipped with a warning."""
    driver_classes = dict(DRIVERS)
    for kind, entry_points in _find_plugins().items():
        try:
            driver_classes[kind] = _load_plugin(kind, entry_points)
        except EthotagError as error:
            emit_warning("driver_plugin_skipped", str(error))
    return driver_classes


def _find_driver_class(address: Address) -> type[Driver]:
    """A built-in kind reads no entry points, and a plug-in's kind imports only that plug-in."""
    kind = ALIASES.get(address.kind, address.kind)
    if kind in DRIVERS:
        return DRIVERS[kind]
    plugins = _find_plugins()
    if kind not in plugins:
        raise address.make_error(
            ErrorCode.UNKNOWN_NAME, f"unknown device kind {kind!r}", f"Use {', '.join(DRIVERS | plugins)}"
        )
    return _load_plugin(kind, plugins[kind])


def _find_plugins() -> dict[str, list[EntryPoint]]:
    """Return the installed entry points by kind, without importing them."""
    from importlib.metadata import entry_points

    plugins: dict[str, list[EntryPoint]] = {}
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda item: item.name):
        plugins.setdefault(entry_point.name.lower(), []).append(entry_point)
    return plugins


def _load_plugin(kind: str, entry_points: list[EntryPoint]) -> type[Driver]:
    """Import and validate the driver class that is registered for `kind`."""

    def make_error(code: ErrorCode, problem: str) -> EthotagError:
        targets = ", ".join(entry_point.value for entry_point in entry_points)
        cause = f"the driver plug-in {kind!r} ({targets}) {problem}"
        return EthotagError(cause, "Update or uninstall the package that provides it", code=code)

    if kind in DRIVERS or kind in ALIASES or len(entry_points) > 1:
        raise make_error(ErrorCode.DUPLICATE_NAME, "has the same name as another driver")
    if not KIND_PATTERN.fullmatch(kind):
        raise make_error(ErrorCode.INVALID_VALUE, "needs a name of two or more letters, digits or _")
    try:
        driver_class = entry_points[0].load()
        re.compile(getattr(driver_class, "name_pattern", ""))  # An invalid one would fail every scan.
    except (Exception, SystemExit) as error:  # Importing runs arbitrary third-party code.
        raise make_error(ErrorCode.MISSING_DEPENDENCY, f"failed to load: {error!r}") from error
    is_driver = isinstance(driver_class, type) and issubclass(driver_class, Driver)
    if not is_driver or inspect.isabstract(driver_class):
        raise make_error(ErrorCode.INVALID_VALUE, "is not a Driver subclass that implements feed and allows")
    validated_class: type[Driver] = driver_class
    return validated_class
