"""Estimates battery life from a replay's duty cycle and the user's currents."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ethotag.edge.errors import ErrorCode, UsageError

_HOURS_PER_DAY = 24


@dataclass(frozen=True, kw_only=True)
class BatteryEstimate:
    """An estimate of a collar's battery life.

    Attributes:
        mean_current_ua: The mean current of the processor, sensor and radio.
        life_days: The capacity divided by that current.
        assumptions: What the estimate assumes, in sentences.
    """

    mean_current_ua: float
    life_days: float
    assumptions: list[str]


@dataclass(frozen=True, kw_only=True)
class PowerBudget:
    """A collar's battery and currents, for the battery estimate of `replay`.

    Attributes:
        battery_mah: The usable capacity.
        active_ma: The processor's current while it runs at the replay's clock rate.
        sleep_ua: The board's current while the processor sleeps, without the sensor and the radio.
        sensor_ua: The sensor's current at its sample rate.
        radio_ua: The radio's mean current.

    Raises:
        EthotagError: A value is negative or not finite, or `battery_mah` or `active_ma` is 0.
    """

    battery_mah: float
    active_ma: float
    sleep_ua: float
    sensor_ua: float
    radio_ua: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf or (not value and name in ("battery_mah", "active_ma")):
                raise UsageError(
                    f"`{name}` is {value}", "Give a positive number", code=ErrorCode.INVALID_ARGUMENT
                )


def split_power_keywords(options: Mapping[str, Any]) -> tuple[PowerBudget | None, dict[str, Any]]:
    """Return the budget that `options` describe, or None if they give no value, and the other options."""
    names = [field.name for field in fields(PowerBudget)]
    values = {name: options[name] for name in names if options.get(name) is not None}
    missing_names = [f"`{name}`" for name in names if name not in values and name != "radio_ua"]
    if values and missing_names:
        raise UsageError(
            f"a battery estimate also needs {', '.join(missing_names)}",
            "Give the values from the data sheets, or measure them",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    other_options = {name: value for name, value in options.items() if name not in names}
    return PowerBudget(**values) if values else None, other_options


def estimate_battery_life(budget: PowerBudget, duty_cycle: float) -> BatteryEstimate:
    duty_cycle = min(duty_cycle, 1.0)
    processor_ua = duty_cycle * budget.active_ma * 1000 + (1 - duty_cycle) * budget.sleep_ua
    mean_current_ua = processor_ua + budget.sensor_ua + budget.radio_ua
    radio = f"The radio draws {budget.radio_ua:g} µA on average." if budget.radio_ua else "There is no radio."
    return BatteryEstimate(
        mean_current_ua=mean_current_ua,
        life_days=budget.battery_mah * 1000 / mean_current_ua / _HOURS_PER_DAY,
        assumptions=[
            f"The processor runs {duty_cycle:.3%} of the time, and otherwise sleeps.",
            "Wake-ups and bus transfers take no time.",
            radio,
            f"All {budget.battery_mah:g} mAh are usable, with no self-discharge, cold or regulator loss.",
        ],
    )
