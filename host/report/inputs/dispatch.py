"""Selects the reader of a report's inputs from their headers."""

from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.host.parsing.tables import has_header_columns
from ethotag.host.report.inputs.prediction_files import is_prediction_file, open_prediction_inputs
from ethotag.host.report.inputs.recordings import open_recording_inputs
from ethotag.host.report.inputs.sources import ReportInputs
from ethotag.host.report.inputs.summary_cache import open_summary_cache
from ethotag.host.report.inputs.totals_files import open_totals_inputs
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.load import InputPaths, resolve_sources
from ethotag.host.uplink.totals_table import is_totals_file

_EVALUATION_COLUMNS = ("start", "end", "animal", "true label", "label")


def open_inputs(
    model: Model,
    sources: InputPaths,
    settings: StudyKeywords,
    output_directory: Path,
    scheduler: str | None,
    workers: int | None,
) -> ReportInputs:
    """Open `sources` as uplink totals, as prediction files, or else as a study or logs."""
    resolved_sources = resolve_sources(sources)
    paths = [source for source in resolved_sources if isinstance(source, Path)]
    if len(paths) == len(resolved_sources):
        if any(map(is_totals_file, paths)):
            return open_totals_inputs(model, paths, settings)
        for path in paths:
            _check_not_evaluation(path)
        if any(map(is_prediction_file, paths)):
            return open_prediction_inputs(model, paths, settings)
    cache = open_summary_cache(output_directory)
    return open_recording_inputs(model, resolved_sources, settings, cache, scheduler, workers)


def _check_not_evaluation(path: Path) -> None:
    """Reject the predictions of `evaluate`, which omit unlabelled time and may come from several models."""
    if has_header_columns(path, _EVALUATION_COLUMNS) and not is_prediction_file(path):
        raise EthotagError(
            "these are test predictions from `ethotag evaluate`, which cover only the labelled windows",
            "Give the study, or the output of `ethotag predict`. The evaluation's budgets are in budgets.csv",
            path,
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
