"""Metrics from a confusion matrix, whose rows are true classes and whose columns are predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.evaluation.summary import ClassSummary

MAIN_METRICS = ("accuracy", "macro_f1", "kappa")
CLASS_METRICS = ("sensitivity", "specificity", "ppv", "f1")
# The bands of the cattle paper's section 2.9, by their lower bound in hundredths.
_PROPORTION_BANDS = {90: "high", 80: "moderate", 70: "low", 0: "poor"}
_KAPPA_BANDS = {91: "almost perfect", 80: "strong", 60: "moderate", 40: "weak", 21: "minimal", -100: "none"}


def divide_or_none(numerator: float, denominator: float) -> float | None:
    """Return the ratio, or None if `denominator` is 0."""
    return float(numerator / denominator) if denominator else None


def _find_band(value: float, bands: Mapping[int, str]) -> str:
    return next(name for lower_bound, name in bands.items() if round(value * 100) >= lower_bound)


def get_proportion_band(proportion: float) -> str:
    """Return the cattle paper's rating of an accuracy, sensitivity or PPV."""
    return _find_band(proportion, _PROPORTION_BANDS)


def get_kappa_band(kappa: float) -> str:
    """Return the cattle paper's rating of a Cohen's kappa."""
    return _find_band(kappa, _KAPPA_BANDS)


def compute_accuracies(confusions: Ints, true_counts: Ints) -> Floats:
    """Return the accuracy of each ``[..., classes, classes]`` matrix. `true_counts` includes unknown."""
    return np.asarray(confusions.trace(axis1=-2, axis2=-1) / true_counts.sum(axis=-1))


def compute_kappas(confusions: Ints, true_counts: Ints) -> Floats:
    """Like `compute_accuracies`, for Cohen's kappa. It is 0 if the expected agreement by chance is 1."""
    chance = (confusions.sum(axis=-2) * true_counts).sum(axis=-1) / true_counts.sum(axis=-1) ** 2
    excess = compute_accuracies(confusions, true_counts) - chance
    return np.asarray(np.divide(excess, 1 - chance, out=np.zeros_like(excess), where=chance < 1))


def compute_f1_scores(confusions: Ints, true_counts: Ints) -> Floats:
    """Like `compute_accuracies`, for the F1 of each class. It is 0 if neither true nor predicted."""
    totals = confusions.sum(axis=-2) + true_counts
    return np.asarray(2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(totals, 1))


@dataclass(frozen=True)
class Scores:
    """A confusion matrix and its metrics.

    Attributes:
        classes: The class names.
        confusion: Window counts, with true classes in rows and predicted classes in columns.
        unknown_counts: For each true class, the windows labelled unknown. They are not in `confusion`, and
            count as wrong. None means that there are none.
    """

    classes: tuple[str, ...]
    confusion: Ints
    unknown_counts: Ints | None = None

    @classmethod
    def from_labels(cls, classes: Sequence[str], truth: Ints, predicted: Ints) -> Scores:
        """Count the confusion matrix.

        Args:
            classes: The class names.
            truth: Each window's true class index.
            predicted: Each window's predicted class index, or ``len(classes)`` for unknown.

        Returns:
            The scores of `predicted`.
        """
        class_count = len(classes)
        shape = class_count, class_count + 1
        counts = np.bincount(truth * shape[1] + predicted, minlength=shape[0] * shape[1]).reshape(shape)
        return cls(tuple(classes), counts[:, :-1], counts[:, -1])

    @property
    def true_counts(self) -> Ints:
        """The number of windows of each true class."""
        return np.asarray(
            self.confusion.sum(axis=1) + (0 if self.unknown_counts is None else self.unknown_counts)
        )

    @property
    def unknown_by_class(self) -> list[int]:
        """The number of windows of each true class that are labelled unknown."""
        return list(map(int, self.true_counts - self.confusion.sum(axis=1)))

    @property
    def unknown_fraction(self) -> float:
        """The fraction of windows that are labelled unknown."""
        return float(sum(self.unknown_by_class) / self.true_counts.sum())

    @property
    def budget_errors(self) -> Floats:
        """Each class's predicted minus its true fraction of the windows."""
        return np.asarray((self.confusion.sum(axis=0) - self.true_counts) / self.true_counts.sum())

    @property
    def budget_error(self) -> float:
        """The fraction of the time budget that is assigned to the wrong class, or to unknown."""
        return float(np.maximum(-self.budget_errors, 0).sum())

    @property
    def accuracy(self) -> float:
        """The fraction of windows that are classified correctly."""
        return float(compute_accuracies(self.confusion, self.true_counts))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur or are predicted."""
        return self.compute_mean_f1(self.has_support | self.confusion.any(axis=0))

    @property
    def has_support(self) -> NDArray[np.bool_]:
        """Whether each class is the true class of any window."""
        return np.asarray(self.true_counts > 0)

    @property
    def kappa(self) -> float:
        """Cohen's kappa, or 0 if the expected agreement by chance is 1."""
        return float(compute_kappas(self.confusion, self.true_counts))

    def compute_mean_f1(self, class_mask: NDArray[np.bool_]) -> float:
        """Average F1 over some classes.

        Args:
            class_mask: Whether to include each class.

        Returns:
            The unweighted mean. A class that neither occurs nor is predicted counts as 0.
        """
        return float(compute_f1_scores(self.confusion, self.true_counts)[class_mask].mean())

    def summarize_classes(self) -> dict[str, ClassSummary]:
        """Compute the metrics of each class.

        Returns:
            The window count, sensitivity, specificity, PPV and F1 by class name.
        """
        summaries = {}
        for index, name in enumerate(self.classes):
            correct_count = int(self.confusion[index, index])
            true_count = int(self.true_counts[index])
            negative_count = int(self.true_counts.sum()) - true_count
            predicted_count = int(self.confusion[:, index].sum())
            sensitivity = divide_or_none(correct_count, true_count)
            ppv = divide_or_none(correct_count, predicted_count)
            summaries[name] = ClassSummary(
                windows=true_count,
                sensitivity=sensitivity,
                sensitivity_band=None if sensitivity is None else get_proportion_band(sensitivity),
                ppv=ppv,
                ppv_band=None if ppv is None else get_proportion_band(ppv),
                specificity=divide_or_none(negative_count - predicted_count + correct_count, negative_count),
                f1=divide_or_none(2 * correct_count, true_count + predicted_count),
            )
        return summaries

    def per_class(self) -> dict[str, dict[str, Any]]:
        """Compute the metrics of each class as mappings.

        Returns:
            ``windows``, ``sensitivity`` (recall), ``ppv`` (precision), their bands, ``specificity`` and
            ``f1``, by class name. A ratio whose denominator is 0 is None.
        """
        return {name: msgspec.structs.asdict(summary) for name, summary in self.summarize_classes().items()}

    def as_dict(self) -> dict[str, Any]:
        """Convert the metrics for JSON.

        Returns:
            Accuracy, macro-F1, kappa, their bands, the classes, `per_class` and the confusion matrix.
        """
        return {
            "accuracy": self.accuracy,
            "accuracy_band": get_proportion_band(self.accuracy),
            "macro_f1": self.macro_f1,
            "kappa": self.kappa,
            "kappa_band": get_kappa_band(self.kappa),
            "classes": list(self.classes),
            "per_class": self.per_class(),
            "confusion": self.confusion.tolist(),
        }
