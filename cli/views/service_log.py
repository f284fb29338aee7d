"""Log output for the long-running gateway service."""

import logging
import sys
import time

from ethotag.cli.options.parameter_names import format_for_command
from ethotag.cli.views.console import escape_control_characters

_REPEAT_INTERVAL_S = 3600.0
_MAX_TRACKED_MESSAGES = 1000


class _ServiceLogHandler(logging.Handler):
    """Prints timestamped lines. A repeated stream message, as of an offline collar, appears once an hour."""

    def __init__(self) -> None:
        super().__init__()
        self._shown_messages: set[str] = set()
        self._next_reset_s = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        message = escape_control_characters(format_for_command(record.getMessage())).replace("\n", " ")
        if time.monotonic() > self._next_reset_s or len(self._shown_messages) > _MAX_TRACKED_MESSAGES:
            self._shown_messages, self._next_reset_s = set(), time.monotonic() + _REPEAT_INTERVAL_S
        if record.name.startswith("ethotag.host.live"):
            if message in self._shown_messages:
                return
            self._shown_messages.add(message)
        try:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), message, file=sys.stderr, flush=True)
        except OSError:  # The log may be on a full disk.
            self._shown_messages.discard(message)


def configure_service_logging() -> None:
    logger = logging.getLogger("ethotag")
    logger.handlers = [_ServiceLogHandler()]
    logger.setLevel(logging.INFO)
