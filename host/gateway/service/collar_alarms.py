"""The collar alarms that a gateway adds to those of its stream."""

from collections.abc import Mapping

from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL
from ethotag.host.live.events import Behaviour, Status

_MAX_UNKNOWN_DURATION_S = 600.0
_LOW_BATTERY_PERCENT = 10


class CollarAlarms:
    """Detects a low battery and a long run of unknown labels."""

    def __init__(self) -> None:
        self._unknown_start_s: dict[str, float] = {}
        self._unknown_duration_s: dict[str, float] = {}

    def record_result(self, event: Behaviour) -> None:
        if event.result.label == UNKNOWN_LABEL:
            start_s = self._unknown_start_s.setdefault(event.device, event.result.start_s)
            self._unknown_duration_s[event.device] = event.result.end_s - start_s
        else:
            self._unknown_start_s.pop(event.device, None)
            self._unknown_duration_s.pop(event.device, None)

    def get_alarms(self, status_by_name: Mapping[str, Status]) -> list[str]:
        """Return the current alarms, each prefixed with its collar's name."""
        named_alarms = []
        for name, status in status_by_name.items():
            alarms = []
            if self._unknown_duration_s.get(name, 0) > _MAX_UNKNOWN_DURATION_S:
                alarms.append(
                    f"every label for over {_MAX_UNKNOWN_DURATION_S / 60:g} min is {UNKNOWN_LABEL}. "
                    "Check that the collar is on the animal."
                )
            if status.battery_percent is not None and status.battery_percent <= _LOW_BATTERY_PERCENT:
                alarms.append(f"the battery is at {_LOW_BATTERY_PERCENT}% or less. Charge it.")
            named_alarms += [f"{name}: {alarm}" for alarm in alarms]
        return named_alarms
