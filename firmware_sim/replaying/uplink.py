"""Sends an emulated tag's uplink payloads over a simulated radio, and decodes them as a gateway does."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.edge.inference.model import Model
from ethotag.edge.inference.runtime import Result
from ethotag.firmware_sim.replaying.targets import ReplayTarget
from ethotag.host.uplink.payload import FORMS, UplinkSchema
from ethotag.host.uplink.tracker import CounterTracker

if TYPE_CHECKING:
    from ethotag.firmware_sim.cortex_m.uplink import EmulatedUplink

_INTERVAL_S_BY_FORM = {"ble": 10.0, "lorawan": 60.0}
_DUPLICATE_FRACTION = 0.1
_MAX_DELAY_S = 25.0


@dataclass(frozen=True)
class UplinkReport:
    """The outcome of a replay's uplink. `mismatches` counts labels whose decoded total is wrong."""

    form: str
    payload_bytes: int
    sent: int
    lost: int
    seconds_by_label: dict[str, float]
    missing_s: float
    mismatches: int


def merge_uplink_reports(reports: Sequence[UplinkReport]) -> UplinkReport:
    """Add up the reports of one model and payload form."""
    return replace(
        reports[0],
        sent=sum(report.sent for report in reports),
        lost=sum(report.lost for report in reports),
        seconds_by_label={
            label: round(sum(report.seconds_by_label[label] for report in reports), 6)
            for label in reports[0].seconds_by_label
        },
        missing_s=round(sum(report.missing_s for report in reports), 6),
        mismatches=max(report.mismatches for report in reports),
    )


def get_uplink_schema(model: Model, form: str) -> UplinkSchema:
    """Return the schema of `model`, which must have the payload form named `form`."""
    schema, names = UplinkSchema.from_model(model), [known_form.name for known_form in FORMS]
    if form not in names:
        raise UsageError(f"unknown form {form!r}", f"Use {' or '.join(names)}", code=ErrorCode.UNKNOWN_NAME)
    if form not in schema.layouts:
        raise EthotagError(
            f"the {form} payload has no room for {len(schema.labels)} labels at a hop of {schema.hop_s:g} s",
            "Train with fewer classes or a longer hop",
            model.path,
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return schema


class UplinkSimulation:
    """Loses, duplicates and delays payloads. Each recording is a new collar."""

    def __init__(
        self, model: Model, target: ReplayTarget, loss: float, form: str, seed: Sequence[int]
    ) -> None:
        uplink: EmulatedUplink | None = getattr(target, "uplink", None)
        if uplink is None:
            raise UsageError(
                "`uplink_loss` and `uplink_form` apply only to a Cortex-M",
                "Set `target` to cortex-m4 or cortex-m0plus",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )
        if not 0 <= loss < 1:
            cause = f"`uplink_loss` is {loss}, expected at least 0 and less than 1"
            raise UsageError(cause, code=ErrorCode.INVALID_ARGUMENT)
        self._uplink, self._loss, self._form = uplink, loss, form
        self._schema, self._rng = get_uplink_schema(model, form), np.random.default_rng(seed)
        self._sent_count = self._lost_count = 0
        self._missing_s = 0.0
        self._decoded_counts: Counter[str] = Counter()
        self._expected_counts: Counter[str] = Counter()
        self._start_recording()

    def _start_recording(self) -> None:
        self._uplink.simulate_boot()
        self._tracker = CounterTracker()
        self._time_s = self._next_send_s = 0.0
        self._last_end_s: float | None = None
        self._label_counts: Counter[str] = Counter()
        self._baseline_counts: Counter[str] = Counter()
        self._in_flight: list[tuple[float, int, bytes, Counter[str]]] = []

    def record_results(self, results: Sequence[Result], is_last: bool) -> None:
        """Advance the clock by the tag's latest `results`, and transmit if a payload is due."""
        for result in results:
            elapsed_s = 0.0 if self._last_end_s is None else result.end_s - self._last_end_s
            self._time_s += max(elapsed_s, self._schema.hop_s)
            self._last_end_s = result.end_s
            self._label_counts[result.label] += 1
        if self._last_end_s is None:
            return
        if self._time_s >= self._next_send_s:
            self._transmit_payload()
        if is_last:
            # A collar keeps transmitting after its last window.
            while True:
                self._time_s = self._next_send_s
                if self._transmit_payload():
                    break
            self._receive_payloads(float("inf"))
            self._start_recording()

    def _transmit_payload(self) -> bool:
        """Return whether the payload will arrive."""
        self._receive_payloads(self._time_s)
        self._next_send_s = self._time_s + _INTERVAL_S_BY_FORM[self._form]
        self._sent_count += 1
        if self._rng.random() < self._loss:
            self._lost_count += 1
            return False
        content, label_counts = self._uplink.encode_payload(self._form), self._label_counts.copy()
        for delay_s in self._rng.uniform(0, _MAX_DELAY_S, 1 + (self._rng.random() < _DUPLICATE_FRACTION)):
            heapq.heappush(self._in_flight, (self._time_s + delay_s, self._sent_count, content, label_counts))
        return True

    def _receive_payloads(self, until_s: float) -> None:
        while self._in_flight and self._in_flight[0][0] <= until_s:
            time_s, _, content, label_counts = heapq.heappop(self._in_flight)
            payload = self._schema.decode_payload(content)
            if payload is None:
                raise EthotagError(
                    f"the C encoder produced the invalid payload {content.hex()}",
                    "Export the model again",
                    code=ErrorCode.VERIFICATION_FAILED,
                )
            is_first = self._tracker.baseline is None
            intervals = self._tracker.add_payload(time_s, payload)
            if not intervals and not is_first:
                continue
            new_counts, self._baseline_counts = label_counts - self._baseline_counts, label_counts
            if any(interval.window_counts for interval in intervals):
                self._expected_counts += new_counts
            else:
                self._missing_s += new_counts.total() * self._schema.hop_s
            for interval in intervals:
                self._decoded_counts.update(
                    dict(zip(self._schema.labels, interval.window_counts, strict=False))
                )

    def build_report(self) -> UplinkReport:
        schema, counts = self._schema, self._decoded_counts
        return UplinkReport(
            form=self._form,
            payload_bytes=schema.layouts[self._form].form.size_bytes,
            sent=self._sent_count,
            lost=self._lost_count,
            seconds_by_label={label: round(counts[label] * schema.hop_s, 6) for label in schema.labels},
            missing_s=round(self._missing_s, 6),
            mismatches=sum(counts[label] != self._expected_counts[label] for label in schema.labels),
        )
