"""Writes the report's CSV files. docs/report.md describes their columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, repeat
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.host.output.tables import encode_csv_rows
from ethotag.host.parsing.formula_escaping import escape_formula
from ethotag.host.report.analysis.animal_summary import AnimalSummary, ClassBouts
from ethotag.host.report.analysis.audit.result import Audit
from ethotag.host.report.analysis.budgets import AnimalBudgets
from ethotag.host.report.analysis.groups import GroupComparison
from ethotag.host.report.analysis.intake import Intake
from ethotag.host.report.analysis.time_budget import Estimate
from ethotag.host.report.calendar import HOURS_PER_DAY, Calendar
from ethotag.host.report.inputs.attributes import AnimalAttributes

_COVERAGE = "recorded_seconds classified_seconds unclassified_seconds fallen_off_seconds missing_seconds"
_COVERAGE += " unknown_seconds"
_GRAMS = "grams low_grams high_grams target_grams"
_BUDGET = "label seconds corrected_seconds"
_HEADER_BY_FILE_NAME = {
    "budget.csv": f"animal date {_BUDGET} low_seconds high_seconds",
    "budget_hourly.csv": f"animal date hour {_BUDGET}",
    "budget_total.csv": f"animal {_BUDGET} low_seconds high_seconds",
    "coverage.csv": f"animal date {_COVERAGE}",
    "coverage_hourly.csv": f"animal date hour {_COVERAGE}",
    "bouts.csv": "animal date label bout_start bout_end seconds_in_label log",
    "bouts_daily.csv": "animal date label bouts mean_seconds median_seconds longest_seconds",
    "intake.csv": f"animal date label classified_share minutes {_GRAMS} verdict",
    "health.csv": "animal finding from until seconds detail log",
    "activity.csv": "animal date vedba_g",
}
_GROUP_FILE_NAME, _WEIGHING_FILE_NAME = "group_means.csv", "weighing_fit.csv"
_DIFFERENCE = "reference difference difference_low difference_high"
_GROUP_HEADER = f"attribute group measure unit animals mean sd low high {_DIFFERENCE}"
_WEIGHING_HEADER = "line from until animals weighed_grams minutes estimated_grams left_out"
TABLE_FILE_NAMES = (*_HEADER_BY_FILE_NAME, _GROUP_FILE_NAME, _WEIGHING_FILE_NAME)
# Uplink totals have no bouts and no signal, and state their resolution.
_TOTALS_HEADER_BY_FILE_NAME = {
    name: f"{header} resolution_seconds" if name == "budget_hourly.csv" else header
    for name, header in _HEADER_BY_FILE_NAME.items()
    if name not in ("bouts.csv", "bouts_daily.csv", "activity.csv")
}
ANIMAL_TABLE_COLUMNS = frozenset(
    " ".join([*_HEADER_BY_FILE_NAME.values(), *_TOTALS_HEADER_BY_FILE_NAME.values()]).split()
)

_CellsByColumn = Mapping[str, Iterable[object]]


@contextmanager
def open_tables(
    directory: Path, model: Model, attributes: AnimalAttributes, has_totals: bool
) -> Iterator[ReportTables]:
    """Yield the report's tables. Their files appear in `directory` only if the block succeeds."""
    headers = _TOTALS_HEADER_BY_FILE_NAME if has_totals else _HEADER_BY_FILE_NAME
    with ExitStack() as stack:
        file_names = *headers, _GROUP_FILE_NAME, _WEIGHING_FILE_NAME
        files = {name: stack.enter_context(open_atomically(directory / name)) for name in file_names}
        yield ReportTables(files, headers, model, attributes)


class ReportTables:
    """Appends rows to all CSV files of a report, one animal at a time."""

    def __init__(
        self,
        files: Mapping[str, BinaryIO],
        headers: Mapping[str, str],
        model: Model,
        attributes: AnimalAttributes,
    ) -> None:
        self.file_names = list(files)
        self._files, self._headers, self._attributes = files, headers, attributes
        self._labels = np.array([escape_formula(name) for name in model.classes], object)
        self._budget_labels = np.array([escape_formula(name) for name in model.label_names], object)
        for file_name, header in headers.items():
            files[file_name].write(
                encode_csv_rows([[*header.split(), *map(escape_formula, attributes.keys)]])
            )
        files[_GROUP_FILE_NAME].write(encode_csv_rows([_GROUP_HEADER.split()]))
        files[_WEIGHING_FILE_NAME].write(encode_csv_rows([_WEIGHING_HEADER.split()]))

    def _write_rows(self, file_name: str, animal: AnimalSummary, cells_by_column: _CellsByColumn) -> None:
        """Write the columns in header order, then the attributes. A column may be an endless `repeat`."""
        cells_by_column = {"animal": repeat(escape_formula(animal.name)), **cells_by_column}
        columns = [cells_by_column[name] for name in self._headers[file_name].split()]
        columns += [repeat(escape_formula(value)) for value in self._attributes.get_values(animal.name)]
        self._files[file_name].write(encode_csv_rows(zip(*columns, strict=False)))

    def write_bouts(self, animal: AnimalSummary, bouts_by_class: Sequence[ClassBouts]) -> None:
        """Write bouts.csv and bouts_daily.csv. A bout belongs to the day on which it starts."""
        dates, classified_rows = np.array(animal.dates, object), animal.classified_rows
        for label, bouts in zip(self._labels, bouts_by_class, strict=True):
            bout_rows, durations_s = animal.find_rows(bouts.starts_s), bouts.durations_s
            bout_cells: _CellsByColumn = {
                "date": dates[bout_rows],
                "label": repeat(label),
                "bout_start": animal.format_times(bouts.starts_s),
                "bout_end": animal.format_times(bouts.ends_s),
                "seconds_in_label": _to_cells(bouts.labelled_s),
                "log": _get_log_cells(animal, bouts.starts_s),
            }
            self._write_rows("bouts.csv", animal, bout_cells)

            durations_by_day_s = [durations_s[bout_rows == row] for row in classified_rows]
            daily_cells: dict[str, Iterable[object]] = {
                "date": dates[classified_rows],
                "label": repeat(label),
                "bouts": map(len, durations_by_day_s),
            }
            for prefix, statistic in (("mean", np.mean), ("median", np.median), ("longest", np.max)):
                values_s = [statistic(day_s) if len(day_s) else np.nan for day_s in durations_by_day_s]
                daily_cells[f"{prefix}_seconds"] = _to_cells(values_s)
            self._write_rows("bouts_daily.csv", animal, daily_cells)

    def write_budgets(self, budgets: AnimalBudgets, audit: Audit | None) -> None:
        """Write the three budget files. A day or hour with no labelled window gets no rows."""
        animal, label_count = budgets.animal, len(self._budget_labels)
        dates, unknown_s = np.array(animal.dates, object), animal.hourly_unknown_s.sum(axis=1)
        rows = np.union1d(animal.classified_rows, np.flatnonzero(unknown_s))
        daily_cells = self._get_budget_cells(budgets.daily, unknown_s, rows)
        self._write_rows("budget.csv", animal, {"date": dates[rows].repeat(label_count), **daily_cells})
        if len(rows):
            total_cells = self._get_budget_cells(budgets.total, unknown_s.sum(keepdims=True), [0])
            self._write_rows("budget_total.csv", animal, total_cells)

        hourly_s = animal.resolved_hourly_label_s
        day_rows, hours = np.nonzero(hourly_s.any(axis=2))
        counted_s = hourly_s[day_rows, hours]
        seconds = corrected_seconds = _to_cells(counted_s[:, :label_count])
        if audit:
            corrected_seconds = _to_cells(audit.correct_times_s(animal.name, counted_s)[:, :label_count])
        hourly_cells: dict[str, Iterable[object]] = {
            "date": dates[day_rows].repeat(label_count),
            "hour": hours.repeat(label_count).tolist(),
            "label": np.tile(self._budget_labels, len(day_rows)),
            "seconds": seconds,
            "corrected_seconds": corrected_seconds,
        }
        if animal.hourly_resolution_s is not None:
            resolutions_s = animal.hourly_resolution_s[day_rows, hours]
            hourly_cells["resolution_seconds"] = _to_cells(resolutions_s.repeat(label_count))
        self._write_rows("budget_hourly.csv", animal, hourly_cells)

    def _get_budget_cells(
        self, budget: Estimate, unknown_s: Floats, rows: Ints | list[int]
    ) -> _CellsByColumn:
        """Return the classes' cells, followed by unknown time if the model has that label."""

        def join_cells(class_s: Floats, last_s: Floats) -> list[float | None]:
            return _to_cells(np.column_stack([class_s, last_s])[rows, : len(self._budget_labels)])

        other_s = unknown_s if budget.audited_s is None else budget.audited_s[:, -1]
        no_bound_s = np.full_like(unknown_s, np.nan)
        return {
            "label": np.tile(self._budget_labels, len(rows)),
            "seconds": join_cells(budget.counted_s, unknown_s),
            "corrected_seconds": join_cells(budget.corrected_s, other_s),
            "low_seconds": join_cells(budget.low_s, no_bound_s),
            "high_seconds": join_cells(budget.high_s, no_bound_s),
        }

    def write_coverage(self, animal: AnimalSummary) -> None:
        """Write coverage.csv and coverage_hourly.csv. Missing time is unknown for undated logs."""
        missing_s = np.full(animal.hourly_recorded_s.shape, np.nan)
        missing_s[animal.dated_rows] = animal.hourly_missing_s
        hourly_s_by_column = {
            "recorded_seconds": animal.hourly_recorded_s,
            "classified_seconds": animal.hourly_class_s.sum(axis=2),
            "unclassified_seconds": animal.hourly_unclassified_s + animal.hourly_unknown_s,
            "fallen_off_seconds": animal.hourly_fallen_off_s,
            "missing_seconds": missing_s,
            "unknown_seconds": animal.hourly_unknown_s,
        }
        daily_cells: dict[str, Iterable[object]] = {"date": animal.dates}
        hourly_cells: dict[str, Iterable[object]] = {
            "date": [date for date in animal.dates[animal.dated_rows] for _ in range(HOURS_PER_DAY)],
            "hour": cycle(range(HOURS_PER_DAY)),
        }
        for column, hourly_s in hourly_s_by_column.items():
            daily_cells[column] = _to_cells(hourly_s.sum(axis=1))
            hourly_cells[column] = _to_cells(hourly_s[animal.dated_rows])
        self._write_rows("coverage.csv", animal, daily_cells)
        self._write_rows("coverage_hourly.csv", animal, hourly_cells)

    def write_intake(self, animal: AnimalSummary, daily_budget: Estimate, intake: Intake) -> None:
        rows, estimate = animal.classified_rows, intake.estimate_grams(animal.name, daily_budget)
        classified_fractions = np.append(animal.classified_fractions, np.nan)  # NaN for the undated row.
        cells: _CellsByColumn = {
            "date": np.array(animal.dates, object)[rows],
            "label": repeat(self._labels[intake.class_index]),
            "classified_share": _to_cells(classified_fractions[rows]),
            "minutes": _to_cells(intake.get_minutes(daily_budget)[rows], decimals=2),
            "grams": _to_cells(estimate.grams[rows], decimals=2),
            "low_grams": _to_cells(estimate.low_g[rows], decimals=2),
            "high_grams": _to_cells(estimate.high_g[rows], decimals=2),
            "target_grams": repeat(intake.target_g),
            "verdict": np.array(intake.compare_with_target(animal, estimate), object)[rows],
        }
        self._write_rows("intake.csv", animal, cells)

    def write_activity(self, animal: AnimalSummary) -> None:
        rows = np.flatnonzero(np.isfinite(animal.vedba_g))
        cells: _CellsByColumn = {
            "date": np.array(animal.dates, object)[rows],
            "vedba_g": _to_cells(animal.vedba_g[rows], decimals=5),
        }
        if len(rows):
            self._write_rows("activity.csv", animal, cells)

    def write_groups(self, comparisons: Iterable[GroupComparison]) -> None:
        rows = [
            [
                *map(escape_formula, (comparison.attribute, group.name, comparison.measure.name)),
                comparison.measure.unit,
                len(group.values),
                *_to_cells([group.mean.value, group.sd, group.mean.low, group.mean.high], decimals=5),
                escape_formula(comparison.groups[0].name),
                *_to_cells(group.difference, decimals=5),
            ]
            for comparison in comparisons
            for group in comparison.groups
        ]
        self._files[_GROUP_FILE_NAME].write(encode_csv_rows(rows))

    def write_weighings(self, intake: Intake, calendar: Calendar) -> None:
        grams_per_minute = intake.rate.value if intake.rate else np.nan
        rows = [
            [
                weighing.line_number,
                *calendar.format_times(np.array([weighing.start_s, weighing.end_s]), "s"),
                escape_formula(";".join(weighing.animals)),
                *_to_cells([weighing.loss_g, minutes, minutes * grams_per_minute], decimals=2),
                skip_reason,
            ]
            for weighing, minutes, skip_reason in intake.weighings
        ]
        self._files[_WEIGHING_FILE_NAME].write(encode_csv_rows(rows))

    def write_findings(self, animal: AnimalSummary) -> None:
        starts_s = np.array([finding.start_s for finding in animal.findings], float)
        ends_s = np.array([finding.end_s for finding in animal.findings], float)
        cells: _CellsByColumn = {
            "finding": [finding.kind.value for finding in animal.findings],
            "from": animal.format_times(starts_s, "s"),
            "until": animal.format_times(ends_s, "s"),
            "seconds": _to_cells(ends_s - starts_s, decimals=0),
            "detail": [escape_formula(finding.detail) for finding in animal.findings],
            "log": _get_log_cells(animal, starts_s),
        }
        self._write_rows("health.csv", animal, cells)


def _to_cells(values: ArrayLike, decimals: int = 3) -> list[float | None]:
    """Flatten and round `values`. NaN becomes None, which is written as an empty cell."""
    # Adding zero turns -0.0 into 0.0.
    rounded: Floats = np.asarray(values, np.float64).ravel().round(decimals) + 0.0
    return list(np.where(np.isnan(rounded), None, rounded).tolist())  # type: ignore[call-overload]


def _get_log_cells(animal: AnimalSummary, times_s: Floats) -> Iterable[str]:
    return map(escape_formula, animal.find_log_names(times_s)) if animal.undated_logs else repeat("")
