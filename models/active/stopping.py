"""The stopping rule: stop when more labels no longer change the predictions on the pool.

It compares predictions with earlier predictions, so it needs no test labels. The metric is macro-F1, so an
unstable rare class prevents stopping.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Ints
from ethotag.host.parsing.names import format_list
from ethotag.models.evaluation.metrics import Scores

LOOK_BACK_LABELS = 120
AGREEMENT_THRESHOLD = 0.94
MIN_LABELS_PER_CLASS = 5
_PAGE_ANSWER_COUNTS, _PAGE_MIN_THRESHOLD = (600, 960), 0.88


class Advice(NamedTuple):
    should_stop: bool
    text: str


def compute_agreement(earlier: Ints, latest: Ints) -> float:
    """Return the macro-F1 between the `latest` predicted classes and those `LOOK_BACK_LABELS` labels
    `earlier`.
    """
    if (latest == latest[0]).all():
        return 0.0  # Constant predictions do not indicate convergence.
    classes = tuple(map(str, range(max(earlier.max(), latest.max()) + 1)))
    return Scores.from_labels(classes, earlier, latest).macro_f1


def should_stop(agreement: float | None) -> bool:
    return agreement is not None and agreement >= AGREEMENT_THRESHOLD


def get_page_threshold(answer_count: int) -> float:
    """Return the agreement at which the labelling page advises stopping.

    A simulation's pool has one class in each window. The page's also has transitions and unlisted behaviours,
    whose predictions never settle, so its threshold falls as answers accumulate.
    """
    return round(
        float(np.interp(answer_count, _PAGE_ANSWER_COUNTS, (AGREEMENT_THRESHOLD, _PAGE_MIN_THRESHOLD))), 2
    )


def get_advice(agreement: float | None, answer_count: int, counts_by_class: Mapping[str, int]) -> Advice:
    """Apply the page's rule. `counts_by_class` includes annotated windows."""
    if agreement is None:
        return Advice(False, f"Advice on when to stop begins after {LOOK_BACK_LABELS} answers.")
    threshold = get_page_threshold(answer_count)
    comparison = f"The model agrees {int(100 * agreement)}% with the one from {LOOK_BACK_LABELS} answers ago"
    if agreement < threshold:
        return Advice(False, f"{comparison}. At {threshold:.0%} it has settled.")
    rare_classes = [name for name, count in counts_by_class.items() if count < MIN_LABELS_PER_CLASS]
    if rare_classes:
        return Advice(
            False,
            f"The model has settled, but has fewer than {MIN_LABELS_PER_CLASS} labels of "
            f"{format_list(rare_classes)}. Find more, or remove the classes that do not occur.",
        )
    return Advice(True, f"{comparison}, so more labels are unlikely to help much.")
