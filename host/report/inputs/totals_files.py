"""Report inputs from a gateway's uplink totals, which give time by label but not its order."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, format_list, get_natural_sort_key, normalize_name
from ethotag.host.report.calendar import Calendar
from ethotag.host.report.inputs.label_codes import find_label_index
from ethotag.host.report.inputs.sources import AnimalTotals, ReportInputs, SummaryCollection
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.config.value_types import Zone
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.host.uplink.totals_table import is_totals_file, read_totals_rows
from ethotag.host.uplink.tracker import MAX_RATE_FACTOR

_MAX_EXCESS_S = 3600  # Far above the delay of any payload.


def open_totals_inputs(model: Model, paths: Sequence[Path], settings: StudyKeywords) -> ReportInputs:
    """Read the totals files at `paths`, which collars running `model` must have produced."""
    given_settings: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    unsupported_keys = sorted(given_settings.keys() - {"animal", "time_zone"})
    if unsupported_keys:
        cause = f"{format_list(f'`{key}`' for key in unsupported_keys)} cannot be applied to totals"
        raise EthotagError(cause, "Omit that setting", code=ErrorCode.CONFLICTING_ARGUMENTS)
    name_by_key, values_by_key = _read_files(model, paths)
    requested = given_settings.get("animal") or list(name_by_key)
    names = requested if isinstance(requested, list | tuple) else [requested]
    keys = {casefold_name(str(name)): name for name in names}
    for key, name in keys.items():
        if key not in name_by_key:
            cause = f"there is no animal {name!r}"
            raise EthotagError(cause, "Check its spelling", paths[0], code=ErrorCode.UNKNOWN_NAME)
    animals = [
        _group_rows(name_by_key[key], np.reshape(values_by_key.pop(key), (-1, 4)), len(model.label_names))
        for key in sorted(keys, key=get_natural_sort_key)
    ]
    return ReportInputs(
        list(paths),
        [animal.name for animal in animals],
        Calendar(Zone(given_settings["time_zone"]).tzinfo if "time_zone" in given_settings else UTC),
        has_all_animals=len(keys) == len(name_by_key),
        read_summaries=lambda: SummaryCollection([], has_signal=False, totals=animals),
        relative_paths=RelativePaths(list(paths), None),
    )


def _read_files(model: Model, paths: Sequence[Path]) -> tuple[dict[str, str], dict[str, array[float]]]:
    """Return each animal's name, and the start, end, label index and seconds of its rows."""
    name_by_key: dict[str, str] = {}
    values_by_key: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for path in paths:
        if not is_totals_file(path):
            cause = "this is not a table of totals, and cannot be combined with one"
            raise EthotagError(cause, "Report on it separately", path, code=ErrorCode.CONFLICTING_ARGUMENTS)
        for row in read_totals_rows(path):
            if row.model != model.sha256:
                raise EthotagError(
                    f"a row is from model {row.model}, expected {model.sha256}",
                    "Split the rows by model, and report on each part with its own model",
                    path,
                    code=ErrorCode.MODEL_MISMATCH,
                )
            try:
                label_index = find_label_index(model, row.label)
            except EthotagError as error:
                raise error.with_path(path) from None
            key = casefold_name(row.animal)
            name_by_key.setdefault(key, normalize_name(row.animal))
            values_by_key[key].extend((row.start_s, row.end_s, label_index, row.seconds))
    if not name_by_key:
        remedy = "Look for alarms in `ethotag gateway status`"
        raise EthotagError("there are no decoded totals", remedy, paths[0], code=ErrorCode.NO_DATA)
    return name_by_key, values_by_key


def _group_rows(name: str, rows: Floats, label_count: int) -> AnimalTotals:
    """Combine the rows of each interval. Of overlapping intervals, the one that ends first is kept."""
    ends_and_starts_s, interval_indices = np.unique(rows[:, [1, 0]], axis=0, return_inverse=True)
    intervals_s, label_s = ends_and_starts_s[:, ::-1], np.zeros((len(ends_and_starts_s), label_count))
    label_s[interval_indices, rows[:, 2].astype(int)] = rows[:, 3]  # A row in two exports counts once.
    kept_indices, last_end_s = [], -np.inf
    for index, (start_s, end_s) in enumerate(intervals_s.tolist()):
        if start_s >= last_end_s:
            kept_indices.append(index)
            last_end_s = end_s
    if len(kept_indices) < len(intervals_s):
        overlap_count = len(intervals_s) - len(kept_indices)
        message = (
            f"{overlap_count:,} totals of {name} overlap others, as from two gateways, and are not counted."
        )
        emit_warning("overlapping_totals", message)
    totals = AnimalTotals(name, intervals_s[kept_indices], label_s[kept_indices])
    counted_s, elapsed_s = totals.label_s.sum(), np.diff(totals.intervals_s).sum()
    if counted_s > MAX_RATE_FACTOR * elapsed_s + _MAX_EXCESS_S:
        raise EthotagError(
            f"the totals of {name} sum to {counted_s:,.0f} s, but their intervals last {elapsed_s:,.0f} s",
            "Give the file as `ethotag gateway collect` or `export` wrote it",
            code=ErrorCode.INVALID_VALUE,
        )
    return totals
