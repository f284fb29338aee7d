"""Selects the model to run: the active one if it passes its self-test here, otherwise the previous one."""

import logging
import time
from contextlib import suppress

from ethotag.edge.deployment.slots import Slot
from ethotag.edge.errors import EthotagError
from ethotag.edge.inference.model import Model
from ethotag.host.gateway.gateway import Gateway

_log = logging.getLogger(__name__)
_RETRY_INTERVAL_S = 300.0  # Retry interval while no model runs. A self-test may have timed out under load.


class ModelSupervisor:
    """Loads models and rolls back failed ones. Its methods block: call them serially on a worker thread."""

    def __init__(self, gateway: Gateway, crashed_model_sha256: str | None) -> None:
        """`crashed_model_sha256` identifies the model in which the previous process crashed or hung."""
        self.model: Model | None = None
        self.alarm: str | None = None
        self.rollback_alarm: str | None = None
        """The alarm for an automatic rollback. It lasts until the next install or manual rollback."""
        self._gateway, self._slots, self._crashed_model_sha256 = gateway, gateway.slots, crashed_model_sha256
        self._current_slot: Slot | None = None
        self._next_retry_s = 0.0

    def reload_active_model(self) -> None:
        """Load the active model if the slots changed, or if a retry is due."""
        state = self._slots.read_state()
        active, previous = state.active, state.previous
        self.rollback_alarm = None
        if previous and previous.failed:
            self.rollback_alarm = f"The model {previous.sha256[:12]} failed, and was rolled back."
        if not active or (
            active == self._current_slot and (self.model or time.monotonic() < self._next_retry_s)
        ):
            return
        self._next_retry_s = time.monotonic() + _RETRY_INTERVAL_S
        self._current_slot = active
        crashed_model_sha256, self._crashed_model_sha256 = self._crashed_model_sha256, None
        if active.sha256 == crashed_model_sha256 and self._roll_back("it crashed or hung the service"):
            return
        try:
            if not self.model or self.model.sha256 != active.sha256:
                self.model = self._load_model(active, check_collars=False)
            self.alarm = None
        except (EthotagError, MemoryError) as error:
            self.alarm = f"The active model cannot run: {str(error) or 'out of memory'}"
            self._roll_back(str(error))

    def handle_model_failure(self, model: Model, reason: str, collar_incompatible: bool) -> None:
        """Roll back after `model` failed on a collar.

        An incompatible collar causes a rollback only during probation. After that the collar must have
        changed, and one collar must not deactivate a model that works for the others.
        """
        active = self._current_slot
        if (
            active
            and model.sha256 == active.sha256
            and (not collar_incompatible or self._slots.read_state().on_probation)
        ):
            self._roll_back(reason, check_collars=collar_incompatible)

    def end_probation(self, model: Model) -> None:
        """Record that `model` has classified a window from every collar."""
        if self._slots.read_state().on_probation:
            with self._slots.acquire_lock() as state:
                if state.active and state.active.sha256 == model.sha256:
                    self._slots.end_probation()

    def _load_model(self, slot: Slot, check_collars: bool) -> Model:
        content = self._slots.read_model(slot)
        self._gateway.check(content, check_collars)
        model = Model(content)
        model.run_graph  # noqa: B018 (initialises the session here, off the event loop)
        return model

    def _roll_back(self, reason: str, check_collars: bool = False) -> bool:
        """Switch to the previous model if it passes validation. Return whether it did."""
        state = self._slots.read_state()
        if state.active != self._current_slot or not state.previous or state.previous.failed:
            return False
        try:
            self.model = self._load_model(state.previous, check_collars)
        except EthotagError:
            return False
        _log.warning("Rolled back to %s: %s", self.model.sha256[:12], reason)
        self.alarm = f"The previous model is running, because the active one failed: {reason}"
        # The disk may be full.
        with suppress(OSError, EthotagError), self._slots.acquire_lock() as current_state:
            if (current_state.active, current_state.previous) == (state.active, state.previous):
                self._slots.swap_models(failed=True, detail=reason)
                self._current_slot, self.alarm = state.previous, None
        return True
