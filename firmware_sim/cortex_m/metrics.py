"""The measurements of a replay on an emulated core."""

from collections.abc import Sequence
from math import sumprod
from typing import TypedDict


class DeviceMetrics(TypedDict, total=False):
    """`ReplayReport.device`: complete for a Cortex-M, empty for a gateway. See docs/microcontrollers.md."""

    self_test_passed: bool
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    instructions_per_window: int
    mean_instructions_per_window: int
    counted_windows: int
    resampled_on_host: bool
    clock_mhz: float
    cycles_per_instruction: float
    duty_cycle: float
    estimates: list[str]


def merge_device_metrics(parts: Sequence[DeviceMetrics]) -> DeviceMetrics:
    """Combine the measurements of several firmware runs on one core. Sizes are the maximum."""
    parts = [part for part in parts if part]
    if not parts:
        return {}
    counted_windows = sum(part["counted_windows"] for part in parts)
    weights = [part["counted_windows"] / max(counted_windows, 1) for part in parts]
    return {
        **max(parts, key=lambda part: part["ram_bytes"]),
        "self_test_passed": all(part["self_test_passed"] for part in parts),
        "flash_bytes": max(part["flash_bytes"] for part in parts),
        "instructions_per_window": max(part["instructions_per_window"] for part in parts),
        "mean_instructions_per_window": round(
            sumprod(weights, [part["mean_instructions_per_window"] for part in parts])
        ),
        "counted_windows": counted_windows,
        "duty_cycle": sumprod(weights, [part["duty_cycle"] for part in parts]),
    }
