"""Checks a live sensor's gravity and orientation against the model's training data."""

from ethotag.edge.inference.model import Model
from ethotag.edge.mounting.assessment import find_gravity_mismatch, find_orientation
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.windowing import Windows

_FIRST_CHECK_WINDOWS = 16
_MAX_CHECK_INTERVAL_S = 3600
# The sample restarts after this long, so that a remounting is not diluted by the weeks before it.
_MAX_SAMPLE_AGE_S = 12 * 3600


class MountingMonitor:
    """Checks at doubling intervals of up to an hour. `alarm` is the finding of the latest check, if any."""

    def __init__(self, model: Model, is_axes_stated: bool) -> None:
        self.alarm: str | None = None
        self._model, self._is_axes_stated = model, is_axes_stated
        self._sample = WindowSample.from_spec(model.spec)
        self._max_interval_windows = _MAX_CHECK_INTERVAL_S * model.spec.rate_hz / model.spec.hop_samples
        self._next_check_count: float = _FIRST_CHECK_WINDOWS

    def add_windows(self, windows: Windows) -> None:
        self._sample.add_windows(windows.samples)

    def update_alarm(self) -> None:
        window_count = self._sample.source_count
        if window_count < self._next_check_count:
            return
        self.alarm = self._find_problem()
        self._next_check_count = window_count + min(window_count, self._max_interval_windows)
        if self._sample.get_duration_s(self._model.spec) >= _MAX_SAMPLE_AGE_S:
            self._sample = WindowSample.from_spec(self._model.spec)
            self._next_check_count = 3 * self._max_interval_windows

    def _find_problem(self) -> str | None:
        mismatch = find_gravity_mismatch(self._model, self._sample)
        if mismatch:
            # The measured value would make each check a new alarm.
            direction = "above" if mismatch.measured_g > mismatch.training_g else "below"
            return f"gravity is far {direction} the {mismatch.training_g:.2g} g of training. Check the units."
        if self._is_axes_stated:
            return None
        orientation = find_orientation(self._model, self._sample)
        if orientation.is_intermittent:
            return "the sensor's orientation has changed, so its labels may be wrong. Check the mounting."
        if not orientation.rotation or not orientation.is_mismatch:
            return None
        axes = orientation.rotation.compose_after(self._model.metadata.default_axes)
        return (
            "the sensor is mounted differently than in training, so its labels may be wrong."
            f" Remount it, or add axes={axes} to its address."
        )
