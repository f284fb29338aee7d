"""The result of `write_report`."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from ethotag.edge.errors import EthotagError
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.audit.result import Audit
from ethotag.host.report.analysis.budgets import HerdBudgets
from ethotag.host.report.analysis.intake import Intake
from ethotag.host.report.analysis.time_budget import Estimate, ValidationErrors
from ethotag.host.report.inputs.sources import SummaryCollection

PAGE_FILE_NAME = "report.html"


@dataclass(frozen=True)
class Report:
    """The result of `write_report`. Use `as_dict` for its figures.

    Attributes:
        folder: The output directory.
        classes: The model's class names.
        animals: The time and findings of each animal, in natural name order.
        validation_errors: The model's confusion matrices, from which the intervals are computed.
        intake: The intake settings and fitted rate, or None if the model has no intake class.
        parts: The summarised inputs, with their warnings and failures.
        herd_budgets: `herd`, and the budget of the days that are mostly classified.
        audit: The study's audit of this model, if it corrects the budgets.
    """

    folder: Path
    classes: tuple[str, ...]
    animals: list[AnimalSummary]
    validation_errors: ValidationErrors
    intake: Intake | None
    parts: SummaryCollection
    herd_budgets: HerdBudgets
    audit: Audit | None = None

    @property
    def herd(self) -> Estimate:
        """The time budget summed over all animals."""
        return self.herd_budgets.total

    @property
    def failures(self) -> list[EthotagError]:
        """The errors of the input files that were skipped."""
        return self.parts.failures

    def as_dict(self) -> dict[str, Any]:
        """Summarise the report for the whole herd.

        Returns:
            The object that ``ethotag report --json`` prints. An unknown number is None.
        """
        herd, mean_day, animals = self.herd, self.herd_budgets.mean_day, self.animals
        unclassified_s = sum(animal.hourly_unclassified_s.sum() for animal in animals)
        unknown_s = sum(animal.hourly_unknown_s.sum() for animal in animals)
        rate = self.intake.rate if self.intake else None
        grams_per_minute = None
        if rate:
            grams_per_minute = {key: _to_json_number(getattr(rate, key)) for key in ("value", "low", "high")}
        finding_kinds = (finding.kind.value for animal in animals for finding in animal.findings)
        return {
            "output": str(self.folder),
            "page": str(self.folder / PAGE_FILE_NAME),
            "animals": [animal.name for animal in animals],
            "recordings": len(self.parts.sources),
            "reused": self.parts.cache_hit_count,
            "recorded_s": _to_json_number(sum(animal.hourly_recorded_s.sum() for animal in animals)),
            "classified_s": _to_json_number(herd.counted_s.sum()),
            "unclassified_s": _to_json_number(unclassified_s + unknown_s),
            "unknown_s": _to_json_number(unknown_s),
            "fallen_off_s": _to_json_number(sum(animal.hourly_fallen_off_s.sum() for animal in animals)),
            "headline": "corrected" if self.audit else "counted",
            "correction": self.audit.describe_correction()
            if self.audit
            else _describe_intervals(self.validation_errors),
            "audit": self.audit.as_dict() if self.audit else None,
            "near_false_positive_rate": list(compress(self.classes, herd.near_false_positive_rate.flat)),
            "budget": self._describe_budget(herd),
            "valid_days": self.herd_budgets.valid_day_count,
            "daily_budget": self._describe_budget(mean_day) if mean_day else None,
            "grams_per_minute": grams_per_minute,
            "findings_by_kind": dict(Counter(finding_kinds)),
            "failures": list(map(str, self.failures)),
        }

    def _describe_budget(self, budget: Estimate) -> dict[str, dict[str, float | None]]:
        keys = ("counted_s", "corrected_s", "low_s", "high_s")
        return {
            label: {key: _to_json_number(getattr(budget, key).item(class_index)) for key in keys}
            for class_index, label in enumerate(self.classes)
        }


def _to_json_number(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 3)


def _describe_intervals(errors: ValidationErrors) -> str:
    if errors.has_intervals:
        return (
            "Times are as counted. The 95% intervals come from the model's errors on "
            f"{len(errors.animal_confusions)} held-out animals."
        )
    return (
        "Times are as counted and have no intervals: "
        "the model was not tested on animals that it had not seen."
    )
