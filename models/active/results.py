"""The runs of a simulation, and summaries of their learning curves. Struct field names are JSON keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ethotag.models.active.simulation import LABEL_S, CurvePoint, SimulationRun

TARGET_SCORE_FRACTION = 0.95
_AVERAGED_FIELDS = ("accuracy", "macro_f1", "fit_s", "query_s", "cost_s")


@dataclass(frozen=True)
class Simulation:
    """The result of `simulate_labelling`.

    Attributes:
        runs: One run for each combination of classifier, strategy, batch size and seed.
        classes: The class names.
        window_s: The window length.
        feature_set: The name of the feature set.
        split: The name of the split between pool and test set.
        resumed_runs: The number of runs that were loaded from the output directory.
    """

    runs: list[SimulationRun]
    classes: tuple[str, ...]
    window_s: float
    feature_set: str
    split: str
    resumed_runs: int

    def as_dict(self) -> dict[str, Any]:
        """Convert the result to plain values.

        Returns:
            The content of ``active.json``. ``means`` has the same metrics as ``runs``, computed from
            curves averaged over the seeds.
        """
        fields: dict[str, Any] = msgspec.to_builtins(summarize_simulation(self))
        return fields


class SimulationRunSummary(msgspec.Struct, frozen=True):
    """A run with its milestones. All but `stop` are chosen by test score, which an annotator lacks."""

    classifier: str
    strategy: str
    batch: int
    seed: int
    pool_windows: int
    test_windows: int
    full_accuracy: float
    full_macro_f1: float
    curve: list[CurvePoint]
    peak_accuracy: CurvePoint
    peak_macro_f1: CurvePoint
    reaches_95: CurvePoint | None
    stop: CurvePoint | None


class MeanSummary(msgspec.Struct, frozen=True):
    """The curve and milestones of one configuration, averaged over `seeds` runs."""

    classifier: str
    strategy: str
    batch: int
    seeds: int
    pool_windows: int
    full_accuracy: float
    full_macro_f1: float
    curve: list[CurvePoint]
    peak_accuracy: CurvePoint
    peak_macro_f1: CurvePoint
    reaches_95: CurvePoint | None
    stop: CurvePoint | None


class SimulationSummary(msgspec.Struct, frozen=True):
    """The content of active.json."""

    classes: list[str]
    window_s: float
    feature_set: str
    split: str
    label_s: float
    resumed_runs: int
    runs: list[SimulationRunSummary]
    means: list[MeanSummary]


def summarize_simulation(simulation: Simulation) -> SimulationSummary:
    """Find each run's milestones, and average the runs that differ only in their seed."""
    runs_by_configuration = defaultdict(list)
    for run in simulation.runs:
        runs_by_configuration[run.classifier, run.strategy, run.batch].append(run)
    return SimulationSummary(
        classes=list(simulation.classes),
        window_s=simulation.window_s,
        feature_set=simulation.feature_set,
        split=simulation.split,
        label_s=LABEL_S,
        resumed_runs=simulation.resumed_runs,
        runs=[_summarize_run(run) for run in simulation.runs],
        means=[_summarize_seeds(runs) for runs in runs_by_configuration.values()],
    )


def _find_peak(curve: Sequence[CurvePoint], metric: str) -> CurvePoint:
    return max(curve, key=lambda point: getattr(point, metric))


def _find_target_point(curve: Sequence[CurvePoint], full_macro_f1: float) -> CurvePoint | None:
    return next((point for point in curve if point.macro_f1 >= TARGET_SCORE_FRACTION * full_macro_f1), None)


def _summarize_run(run: SimulationRun) -> SimulationRunSummary:
    return SimulationRunSummary(
        **msgspec.structs.asdict(run),
        peak_accuracy=_find_peak(run.curve, "accuracy"),
        peak_macro_f1=_find_peak(run.curve, "macro_f1"),
        reaches_95=_find_target_point(run.curve, run.full_macro_f1),
        stop=run.stop,
    )


def _compute_mean_curve(curves: Sequence[Sequence[CurvePoint]]) -> list[CurvePoint]:
    """Interpolate at the shortest curve's label counts, because pool sizes vary with held-out animals."""
    label_counts = [point.labels for point in min(curves, key=lambda curve: curve[-1].labels)]

    def interpolate_field(curve: Sequence[CurvePoint], field: str) -> Any:
        values = [getattr(point, field) for point in curve]
        return np.interp(label_counts, [point.labels for point in curve], values)

    columns = [
        np.mean([interpolate_field(curve, field) for curve in curves], axis=0).tolist()
        for field in _AVERAGED_FIELDS
    ]
    return [CurvePoint(*values) for values in zip(label_counts, *columns, strict=True)]


def _compute_mean_stop_point(runs: Sequence[SimulationRun]) -> CurvePoint | None:
    """Average where the runs stop. A run that never meets the stopping rule contributes its last point."""
    if not any(run.stop for run in runs):
        return None
    points = [run.stop or run.curve[-1] for run in runs]
    means = [float(np.mean([getattr(point, field) for point in points])) for field in _AVERAGED_FIELDS]
    return CurvePoint(round(float(np.mean([point.labels for point in points]))), *means)


def _summarize_seeds(runs: Sequence[SimulationRun]) -> MeanSummary:
    curve = _compute_mean_curve([run.curve for run in runs])
    full_macro_f1 = float(np.mean([run.full_macro_f1 for run in runs]))
    return MeanSummary(
        classifier=runs[0].classifier,
        strategy=runs[0].strategy,
        batch=runs[0].batch,
        seeds=len(runs),
        pool_windows=round(np.mean([run.pool_windows for run in runs])),
        full_accuracy=float(np.mean([run.full_accuracy for run in runs])),
        full_macro_f1=full_macro_f1,
        curve=curve,
        peak_accuracy=_find_peak(curve, "accuracy"),
        peak_macro_f1=_find_peak(curve, "macro_f1"),
        reaches_95=_find_target_point(curve, full_macro_f1),
        stop=_compute_mean_stop_point(runs),
    )
