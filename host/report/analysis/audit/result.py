"""An audit as a report uses it: corrected budgets, and the description of what they rest on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.parsing.names import format_count
from ethotag.host.report.analysis.audit.estimator import AuditEstimator, Interval
from ethotag.host.report.analysis.time_budget import Estimate

_FULL_COVERAGE_FRACTION = 0.99


@dataclass(frozen=True)
class Audit:
    """Each `predicted_s` has the classes and then unknown on its last axis."""

    classes: Sequence[str]
    animal_indices: Mapping[str, int]
    estimator: AuditEstimator
    covered_hours: Sequence[int]
    """The local hours of the day from which any window could be drawn."""

    def correct_times_s(self, animal_name: str, predicted_s: Floats) -> Floats:
        """Return the true time in each class, and then in any other behaviour."""
        return np.asarray(predicted_s @ self.estimator.rates[self.animal_indices[animal_name]])

    def estimate_animal_budget(self, animal_name: str, predicted_s: Floats) -> Estimate:
        interval = self.estimator.estimate_animal(self.animal_indices[animal_name], predicted_s)
        return _build_estimate(predicted_s, interval)

    def estimate_herd_budget(self, predicted_s: Floats) -> Estimate:
        """Return the sum of `predicted_s`, which has a row for every animal."""
        return _build_estimate(predicted_s.sum(axis=0)[None], self.estimator.estimate_herd(predicted_s))

    def as_dict(self) -> dict[str, Any]:
        estimator, sample = self.estimator, self.estimator.sample
        confusion_s = np.einsum("as,asl->sl", sample.total_s, estimator.rates)
        accuracy = dict(
            zip(Interval._fields, np.ravel(estimator.estimate_accuracy()).round(4).tolist(), strict=True)
        )
        skip_low_s, skip_high_s = estimator.compute_skip_bounds_s()
        answer_counts = sample.answer_counts.sum(axis=(0, 2))

        def compute_score(index: int, total_s: float) -> float | None:
            return (
                round(float(confusion_s[index, index] / total_s), 4)
                if answer_counts[index] and total_s
                else None
            )

        return {
            "answers": int(answer_counts.sum()),
            "skipped": int(sample.skip_counts.sum()),
            "animals": int(sample.answer_counts.any(axis=(1, 2)).sum()),
            "covered_s": round(float(sample.covered_s.sum()), 3),
            "covered_fraction": round(float(sample.covered_s.sum() / sample.total_s.sum()), 6),
            "covered_hours": list(self.covered_hours),
            "accuracy": accuracy,
            "other_s": round(float(confusion_s[:, -1].sum()), 3),
            "classes": {
                name: {
                    "answers": int(answer_counts[index]),
                    "sensitivity": compute_score(index, confusion_s[:, index].sum()),
                    "ppv": compute_score(index, confusion_s[index].sum()),
                    "skip_low_s": round(float(skip_low_s[index]), 3),
                    "skip_high_s": round(float(skip_high_s[index]), 3),
                }
                for index, name in enumerate(self.classes)
            },
        }

    def describe_correction(self) -> str:
        """Return the sentences that the page, its methods and the terminal show."""
        facts = self.as_dict()
        text = (
            "Times are corrected by an audit: a random sample, stratified by animal and predicted label, of "
            f"{format_count(facts['answers'], 'window')} from {facts['animals']:,} of "
            f"{format_count(len(self.animal_indices), 'animal')}. "
            "The model's accuracy on this herd is {value:.1%} (95% interval {low:.1%} to {high:.1%})."
        ).format_map(facts["accuracy"])
        if facts["covered_fraction"] < _FULL_COVERAGE_FRACTION:
            hours = f", in the hours {_format_hours(self.covered_hours)}" if self.covered_hours else ""
            text += (
                f" The audit covers {100 * facts['covered_fraction']:.3g}% of the labelled time{hours}. "
                "The rest is assumed to have similar error rates, and widens the intervals."
            )
        if facts["skipped"]:
            text += (
                f" Another {format_count(facts['skipped'], 'window')} had no answer. Skipped time is assumed "
                "to resemble answered time with the same predicted label, and widens the intervals."
            )
        return text


def _build_estimate(predicted_s: Floats, interval: Interval) -> Estimate:
    counted_s = predicted_s[:, :-1]
    bounds_s = interval.low[:, :-1], interval.high[:, :-1]
    return Estimate(counted_s, bounds_s, np.zeros(counted_s.shape, bool), interval.value)


def _format_hours(hours: Sequence[int]) -> str:
    runs = ([hour for _, hour in run] for _, run in groupby(enumerate(hours), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]:02}:00 to {run[-1] + 1:02}:00" for run in runs)
