"""The figures of an evaluation. As a mapping, they are the JSON output and ``model.metadata.validation``."""

from typing import Literal

import msgspec

from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL

type Scoring = Literal["per_window", "decoded", "decoder_skipped"]
"""The labels that the main metrics are for. ``per_window``: the model has no decoder. ``decoder_skipped``: no
sequence has two true labels, so the score would reward unlimited smoothing."""


class ClassSummary(msgspec.Struct, frozen=True, kw_only=True):
    """Sensitivity is recall, and PPV is precision. A ratio whose denominator is 0 is None."""

    windows: int
    sensitivity: float | None
    sensitivity_band: str | None
    ppv: float | None
    ppv_band: str | None
    f1: float | None
    specificity: float | None


class BoutScores(msgspec.Struct, frozen=True, kw_only=True):
    """Counts of bouts. A match is a true and a predicted bout that share over half of their union."""

    true: int
    predicted: int
    matched: int
    precision: float | None
    recall: float | None


class AnimalScores(msgspec.Struct, frozen=True, kw_only=True):
    windows: int
    accuracy: float
    macro_f1: float
    """The mean F1 of the classes that occur or are predicted, as for the pooled score."""
    confusion: list[list[int]]
    unknown_by_class: list[int]
    budget_error: float
    """The fraction of the animal's time budget that is assigned to the wrong class, or to unknown."""
    budget_errors: list[float]
    """Each class's predicted minus its true fraction of the windows."""


class EvaluationSummary(msgspec.Struct, frozen=True, kw_only=True):
    """docs/training.md describes the fields."""

    windows: int
    scored_windows: int
    window_s: float
    classifier: str
    feature_set: str
    split: str
    split_description: str
    accuracy: float
    accuracy_band: str
    macro_f1: float
    kappa: float
    kappa_band: str
    classes: list[str]
    per_class: dict[str, ClassSummary]
    confusion: list[list[int]]
    intervals: dict[str, list[float]] | None
    per_animal: dict[str, AnimalScores]
    lone_classes: dict[str, str]
    scoring: Scoring
    per_window_accuracy: float
    per_window_macro_f1: float
    decoded_macro_f1: float
    unknown_fraction: float
    unknown_by_class: list[int]
    spurious_transitions: int
    per_window_spurious_transitions: int
    bouts: BoutScores
    class_bouts: dict[str, BoutScores]
    class_intervals: dict[str, dict[str, list[float]]]

    def get_confusion_with_unknown(self, animal: str | None = None) -> tuple[list[str], list[list[int]]]:
        """Return the column labels and counts, pooled or for `animal`. Unknown is last, if it occurs."""
        scores = self if animal is None else self.per_animal[animal]
        if not any(scores.unknown_by_class):
            return self.classes, scores.confusion
        rows = zip(scores.confusion, scores.unknown_by_class, strict=True)
        return [*self.classes, UNKNOWN_LABEL], [[*counts, unknown_count] for counts, unknown_count in rows]


class RunSummary(msgspec.Struct, frozen=True, kw_only=True):
    classifier: str
    features: list[str] | None
    parameters: dict[str, float]
    random: EvaluationSummary
    unseen: EvaluationSummary


class CaseSummary(msgspec.Struct, frozen=True, kw_only=True):
    ethogram: str
    placement: str | None
    runs: list[RunSummary]
    ranking: dict[str, float]
    distributions: dict[str, dict[str, list[float]]]

    def list_best_runs(self) -> list[RunSummary]:
        """Return the run with the best unseen macro-F1, then each whose interval overlaps or is missing."""
        runs = sorted(self.runs, key=lambda run: -run.unseen.macro_f1)
        intervals = [(run.unseen.intervals or {}).get("macro_f1", [0, 1]) for run in runs]
        return [run for run, (_, high) in zip(runs, intervals, strict=True) if high >= intervals[0][0]]


class ComparisonSummary(msgspec.Struct, frozen=True, kw_only=True):
    """docs/compare.md describes the fields."""

    window_s: float
    feature_set: str
    cases: list[CaseSummary]
