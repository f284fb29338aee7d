"""Updates a device's alarms, and logs each one when it is raised."""

import logging
from datetime import datetime

from ethotag.host.live.events import Status

_logger = logging.getLogger(__name__)
EARLIEST_YEAR = 2020


def get_clock_alarm() -> str | None:
    """Return an alarm if the host's clock was never set."""
    is_unset = datetime.now().year < EARLIEST_YEAR
    return "the host's clock is not set, so times are wrong. Set it, or enable NTP." if is_unset else None


def update_alarms(status: Status, alarms: list[str], should_log: bool = True) -> None:
    """Replace `status.alarms` with `alarms`."""
    previous_alarms, status.alarms = status.alarms, alarms
    for alarm in alarms:
        if should_log and alarm not in previous_alarms:
            _logger.warning("Alarm for %s: %s", status.device, alarm)
