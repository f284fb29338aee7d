"""Formats the cost of a planned sensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ethotag.models import SensorCost


def format_sensor_cost(cost: SensorCost) -> str:
    text = f"{cost.changed_labels:,} of {cost.compared_windows:,} labels change"
    if cost.accuracy is None or cost.original_accuracy is None:
        return text
    return (
        f"{text}; accuracy goes from {cost.original_accuracy:.3f} to {cost.accuracy:.3f}, "
        f"and macro-F1 from {cost.original_macro_f1:.3f} to {cost.macro_f1:.3f}"
    )
