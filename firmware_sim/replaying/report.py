"""The result of a replay."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Unpack

from ethotag.firmware_sim.cortex_m.metrics import DeviceMetrics
from ethotag.firmware_sim.replaying.baseline import BaselineComparison
from ethotag.firmware_sim.replaying.battery import BatteryEstimate
from ethotag.firmware_sim.replaying.checks import (
    Check,
    Limits,
    check_accuracy,
    check_changes,
    check_device,
    check_groups,
    check_latency,
    check_parity,
)
from ethotag.firmware_sim.replaying.findings import ReplayFinding
from ethotag.firmware_sim.replaying.junit import encode_junit
from ethotag.firmware_sim.replaying.uplink import UplinkReport
from ethotag.host.output.paths import OutputPath, write_result
from ethotag.models.evaluation.sensor_cost import SensorCost


@dataclass(frozen=True)
class Latency:
    """Percentiles of the time from sending the packet that completes a window to producing its label."""

    p50: float
    p99: float
    max: float


@dataclass(frozen=True, kw_only=True)
class ReplayReport:
    """The outcome of `replay`.

    Attributes:
        target: The device's name.
        windows: The number of windows compared.
        mismatches: The windows whose label, scores, novelty or start differ, or that only one side produced.
        coverage: The fraction of the recorded time that was classified.
        labelled_windows: The windows that have one annotated class.
        accuracy: The accuracy on those windows, or None if there are none.
        trained_on: The replayed animals that were in the training data. Accuracy on them is optimistic.
        latency_ms: The ``p50``, ``p99`` and ``max`` latency.
        overruns: The packets lost because the buffer was full.
        packets: The number of packets sent.
        timed_packets: The packets that the device received singly, and that were timed.
        timed_windows: The windows that those packets completed. The latency of the others is simulated.
        device: For a Cortex-M, ``flash_bytes``, ``ram_bytes``, ``instructions_per_window`` and more.
        uplink: If it was simulated, ``payload_bytes``, the decoded ``seconds_by_label`` and more.
        sensor_cost: For a planned sensor, the comparison with the original recordings.
        battery: With a `PowerBudget`, the estimate of battery life.
        baseline: With a baseline model, the comparison with it.
        findings: The first five runs of mismatches, and five each of regressions and of other changes.
    """

    target: str
    windows: int
    mismatches: int
    coverage: float
    labelled_windows: int
    accuracy: float | None
    trained_on: list[str]
    latency_ms: Latency
    overruns: int
    packets: int = 0
    timed_packets: int = 0
    timed_windows: int = 0
    device: DeviceMetrics
    uplink: UplinkReport | None = None
    sensor_cost: SensorCost | None = None
    battery: BatteryEstimate | None = None
    baseline: BaselineComparison | None = None
    findings: list[ReplayFinding] = field(default_factory=list)

    def failures(
        self,
        max_latency_ms: float | None = None,
        min_accuracy: float | None = None,
        max_flash_bytes: int | None = None,
        max_ram_bytes: int | None = None,
        max_accuracy_drop: float | None = None,
        max_changed: float | None = None,
        max_group_drop: float | None = None,
    ) -> list[str]:
        """Check the report. Mismatches and a failed C self-test are always failures.

        Args:
            max_latency_ms: The limit on p99 latency.
            min_accuracy: The minimum accuracy. It fails if no window is labelled.
            max_flash_bytes: The limit on flash use. It fails unless the target is a Cortex-M.
            max_ram_bytes: The limit on RAM use, stack included. It fails unless the target is a Cortex-M.
            max_accuracy_drop: How far accuracy may fall below the baseline's, by default 0.01. If given, it
                fails without a baseline or a labelled window.
            max_changed: The limit on the fraction of labels that differ from the baseline's. By default it is
                0.05 if no window is labelled, and otherwise there is none.
            max_group_drop: How far the F1 score of one class, or the accuracy on one animal, may fall below
                the baseline's, by default 0.25. A net loss of fewer than five correct windows passes.

        Returns:
            One message for each failure; empty if all checks pass.
        """
        checks = self._run_checks(
            max_latency_ms,
            min_accuracy,
            max_flash_bytes,
            max_ram_bytes,
            max_accuracy_drop,
            max_changed,
            max_group_drop,
        )
        return [check.failure for check in checks if check.failure is not None]

    def _run_checks(
        self,
        max_latency_ms: float | None = None,
        min_accuracy: float | None = None,
        max_flash_bytes: int | None = None,
        max_ram_bytes: int | None = None,
        max_accuracy_drop: float | None = None,
        max_changed: float | None = None,
        max_group_drop: float | None = None,
    ) -> list[Check]:
        return [
            *check_parity(self.mismatches, self.windows, self.findings),
            *check_latency(self.latency_ms.p99, max_latency_ms),
            *check_accuracy(self.accuracy, min_accuracy),
            *check_changes(self.baseline, self.findings, max_accuracy_drop, max_changed),
            *check_groups(self.baseline, self.findings, max_group_drop),
            *check_device(self.device, self.uplink, max_flash_bytes, max_ram_bytes),
        ]

    def write_junit(self, junit: OutputPath, **limits: Unpack[Limits]) -> None:
        """Write JUnit XML, with a test case for each check and `as_dict` as the suite's output.

        Args:
            junit: The file's path. Only an unmodified earlier JUnit result is replaced.
            **limits: The arguments of `failures`.

        Raises:
            EthotagError: The file cannot be written, or must not be replaced.
        """
        checks, output = self._run_checks(**limits), json.dumps(self.as_dict(), indent=2)
        with write_result(junit, kind="junit") as file:
            file.write(encode_junit(f"ethotag.replay.{self.target}", checks, output))

    def as_dict(self) -> dict[str, Any]:
        """Convert the report to JSON-compatible values.

        Returns:
            The attributes, with the entries of `device` at the top level.
        """
        report = asdict(self)
        for name in ("uplink", "sensor_cost", "battery", "baseline"):
            if report[name] is None:
                del report[name]
        return {**report.pop("device"), **report}
