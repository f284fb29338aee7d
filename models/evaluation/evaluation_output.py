"""Writes an evaluation as an HTML page, or as a directory with the page, CSV tables and the predictions."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL
from ethotag.edge.postprocessing.novelty import round_up_novelty
from ethotag.edge.signals.samples import Floats
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.html.render import check_page_output, write_page
from ethotag.host.output.paths import OutputPath
from ethotag.host.output.tables import (
    Column,
    Columns,
    NullableColumn,
    TextColumn,
    make_time_column,
    transpose_rows,
    write_table,
)
from ethotag.host.timebase.timestamps import format_time
from ethotag.models.evaluation.evaluation import Evaluation
from ethotag.models.evaluation.metrics import CLASS_METRICS, MAIN_METRICS
from ethotag.models.evaluation.sensor_cost import SensorCost
from ethotag.models.evaluation.summary import EvaluationSummary

_TEMPLATE = "models/evaluation/templates/evaluation.html.jinja"
_PAGE_NAME, _PREDICTIONS_NAME, _SCORES_NAME = "evaluation.html", "predictions.csv", "scores.csv"
# A path with one of these extensions is meant as a file, so it is never created as a directory.
_FILE_SUFFIXES = (
    ".html",
    ".htm",
    ".csv",
    ".parquet",
    ".json",
    ".pdf",
    ".png",
    ".txt",
    ".xlsx",
    ".onnx",
    ".toml",
)

type _Rows = Iterator[dict[str, object]]


def _flatten_interval(metric: str, intervals: dict[str, list[float]] | None) -> dict[str, object]:
    low, high = (intervals or {}).get(metric) or (None, None)
    return {f"{metric}_low": low, f"{metric}_high": high}


def _flatten_fields(prefix: str, struct: msgspec.Struct) -> dict[str, object]:
    return {prefix + name: value for name, value in msgspec.structs.asdict(struct).items()}


def _build_score_row(summary: EvaluationSummary, sensor_cost: SensorCost | None) -> dict[str, object]:
    row = {
        name: value
        for name, value in _flatten_fields("", summary).items()
        if isinstance(value, str | int | float)
    }
    intervals = {
        name: value
        for metric in MAIN_METRICS
        for name, value in _flatten_interval(metric, summary.intervals).items()
    }
    cost_columns = (
        {f"sensor_cost_{name}": value for name, value in vars(sensor_cost).items()} if sensor_cost else {}
    )
    return row | intervals | _flatten_fields("bouts_", summary.bouts) | cost_columns


def _iter_class_rows(summary: EvaluationSummary) -> _Rows:
    for name, unknown_count in zip(summary.classes, summary.unknown_by_class, strict=True):
        row = {
            "class": name,
            **_flatten_fields("", summary.per_class[name]),
            "unknown_windows": unknown_count,
        }
        for metric in CLASS_METRICS:
            row |= _flatten_interval(metric, summary.class_intervals.get(name))
        yield row | _flatten_fields("bouts_", summary.class_bouts[name])


def _iter_animal_rows(summary: EvaluationSummary) -> _Rows:
    for animal, scores in summary.per_animal.items():
        metrics = {
            name: getattr(scores, name) for name in ("windows", "accuracy", "macro_f1", "budget_error")
        }
        yield {"animal": animal, **metrics, "unknown_windows": sum(scores.unknown_by_class)}


def _iter_confusion_rows(summary: EvaluationSummary) -> _Rows:
    for animal in summary.per_animal:
        predicted_names, counts_by_class = summary.get_confusion_with_unknown(animal)
        for true_name, counts in zip(summary.classes, counts_by_class, strict=True):
            for name, count in zip(predicted_names, counts, strict=True):
                yield {"animal": animal, "true_label": true_name, "label": name, "windows": count}


def _iter_budget_rows(summary: EvaluationSummary) -> _Rows:
    for animal, scores in summary.per_animal.items():
        predicted_fractions = np.sum(scores.confusion, axis=0) / scores.windows
        for name, predicted, error in zip(
            summary.classes, predicted_fractions.tolist(), scores.budget_errors, strict=True
        ):
            fractions = {"true_fraction": abs(predicted - error), "predicted_fraction": predicted}
            yield {"animal": animal, "class": name, **fractions, "error": error}


_ROW_ITERATORS = {
    "classes.csv": _iter_class_rows,
    "animals.csv": _iter_animal_rows,
    "confusion.csv": _iter_confusion_rows,
    "budgets.csv": _iter_budget_rows,
}


def _build_prediction_columns(evaluation: Evaluation) -> Columns:
    """Return the scored windows in the order of their recordings."""
    order = evaluation.rows.argsort()
    data, predictions = evaluation.data[evaluation.rows[order]], evaluation.predictions.select_rows(order)
    label_names, is_dated = [*data.classes, UNKNOWN_LABEL], data.is_dated

    def make_times(times_s: Floats) -> Column:
        if is_dated.all() or not is_dated.any():
            return make_time_column(times_s, bool(is_dated[0]))
        return TextColumn.from_strings(
            [
                str(format_time(*pair)).replace("T", " ")
                for pair in zip(times_s.tolist(), is_dated.tolist(), strict=True)
            ]
        )

    return {
        "start": make_times(data.windows.start_s),
        "end": make_times(data.windows.end_s),
        "animal": TextColumn([track.animal for track in data.tracks], data.track),
        "file": TextColumn([track.recording.path.name for track in data.tracks], data.track),
        "true_label": TextColumn(label_names, data.labels),
        "label": TextColumn(label_names, predictions.deployed),
        "per_window_label": TextColumn(label_names, predictions.per_window),
        "novelty": NullableColumn(round_up_novelty(predictions.novelty)),
    }


class EvaluationWriter:
    """The constructor raises if `path` must not be replaced, so call it first. `inputs[0]` is the study."""

    def __init__(self, path: OutputPath, inputs: Sequence[Path]) -> None:
        self._path, self._inputs = path, inputs
        self._directory = None
        if Path(path).suffix.lower() in _FILE_SUFFIXES:
            check_page_output(path, inputs, "evaluation")
        else:
            file_names = _PAGE_NAME, _PREDICTIONS_NAME, _SCORES_NAME, *_ROW_ITERATORS
            self._directory = ResultDirectory(path, "evaluate", file_names, inputs)

    def write_evaluation(self, evaluation: Evaluation) -> None:
        summary = evaluation.summarize()
        context = {"study": self._inputs[0].name, "result": summary, "sensor_cost": evaluation.sensor_cost}
        if self._directory is None:
            write_page(self._path, _TEMPLATE, self._inputs, "evaluation", **context)
            return
        with self._directory.replace_files() as directory:
            write_page(directory / _PAGE_NAME, _TEMPLATE, **context)
            write_table(directory / _PREDICTIONS_NAME, [_build_prediction_columns(evaluation)])
            write_table(
                directory / _SCORES_NAME,
                [transpose_rows([_build_score_row(summary, evaluation.sensor_cost)])],
            )
            for file_name, iter_rows in _ROW_ITERATORS.items():
                write_table(directory / file_name, [transpose_rows(list(iter_rows(summary)))])
