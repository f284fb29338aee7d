"""Compares groups of animals. Each animal contributes one value, however many days it was recorded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.measures import Measure
from ethotag.host.report.analysis.time_budget import compute_t_quantiles
from ethotag.host.report.inputs.attributes import AnimalAttributes

_MAX_GROUP_COUNT = 12


class IntervalEstimate(NamedTuple):
    """A value with its 95% confidence interval. NaN is unknown."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class Group(NamedTuple):
    name: str
    is_member: NDArray[np.bool_]
    """A mask of the report's animals."""
    values: Floats
    """The mean of each animal that has one."""
    mean: IntervalEstimate
    sd: float
    difference: IntervalEstimate
    """`mean` minus that of the first group."""


class GroupComparison(NamedTuple):
    attribute: str
    measure: Measure
    groups: list[Group]

    @property
    def scale(self) -> float:
        """The largest mean, which sets the precision of the displayed values."""
        return float(np.nan_to_num([group.mean.value for group in self.groups]).max())


def compare_groups(
    measures: Sequence[Measure], attributes: AnimalAttributes, animal_names: Sequence[str]
) -> list[GroupComparison]:
    """Compare each measure for each attribute that forms groups, which an identifier or a weight does not."""
    comparisons = []
    columns = np.array([attributes.get_values(name) for name in animal_names], object).T
    for key, column in zip(attributes.keys, columns, strict=True):
        names = [name for name in attributes.list_distinct_values(key) if name in column]
        if not 2 <= len(names) <= min(_MAX_GROUP_COUNT, int(np.count_nonzero(column)) - 1):
            continue
        for measure in measures:
            means = measure.animal_means
            samples = [means[(column == name) & np.isfinite(means)] for name in names]
            groups = [
                _summarise_group(name, column == name, values, samples[0] if index else np.empty(0))
                for index, (name, values) in enumerate(zip(names, samples, strict=True))
            ]
            comparisons.append(GroupComparison(key, measure, groups))
    return comparisons


def _summarise_group(name: str, is_member: NDArray[np.bool_], values: Floats, reference: Floats) -> Group:
    mean = _estimate_contrast([values], [1])
    sd = float(values.std(ddof=1)) if len(values) > 1 else np.nan
    return Group(name, is_member, values, mean, sd, _estimate_contrast([values, reference], [1, -1]))


def _estimate_contrast(samples: Sequence[Floats], signs: Sequence[int]) -> IntervalEstimate:
    """Return the signed sum of the means, with Welch's t interval. For one sample, that is Student's."""
    counts = np.array([len(values) for values in samples])
    if not counts.all():
        return IntervalEstimate()
    contrast = float(np.dot(signs, [values.mean() for values in samples]))
    if counts.min() < 2:
        return IntervalEstimate(contrast)
    variances = np.array([values.var(ddof=1) for values in samples]) / counts
    if not variances.any():
        return IntervalEstimate(contrast, contrast, contrast)
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    half_width = float(compute_t_quantiles(np.asarray(degrees_of_freedom)) * variances.sum() ** 0.5)
    return IntervalEstimate(contrast, contrast - half_width, contrast + half_width)
