"""Writes a simulation's HTML page, CSV tables and JSON file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.html.render import write_page
from ethotag.host.output.paths import write_result
from ethotag.host.output.tables import transpose_rows, write_table
from ethotag.models.active.results import MeanSummary, SimulationSummary

PAGE_FILE, RUNS_DIRECTORY = "active.html", "runs"
_CURVES_FILE, _SUMMARY_FILE, _JSON_FILE = "curves.csv", "summary.csv", "active.json"
_MILESTONES = ("peak_accuracy", "peak_macro_f1", "reaches_95", "stop")
_RUN_COLUMNS = ("classifier", "strategy", "batch", "seed")


def prepare_output_directory(output_directory: Path, inputs: Sequence[Path]) -> ResultDirectory:
    directory = ResultDirectory(
        output_directory,
        "active",
        (PAGE_FILE, _CURVES_FILE, _SUMMARY_FILE, _JSON_FILE),
        inputs,
        [RUNS_DIRECTORY],
    )
    (output_directory / RUNS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    return directory


def write_simulation(output_directory: Path, result: SimulationSummary, inputs: Sequence[Path]) -> None:
    """Write all result files to `output_directory`. The first of `inputs` is the study."""
    points = [
        {column: getattr(run, column) for column in _RUN_COLUMNS} | msgspec.structs.asdict(point)
        for run in result.runs
        for point in run.curve
    ]
    write_table(output_directory / _CURVES_FILE, [transpose_rows(points)], inputs)
    write_table(
        output_directory / _SUMMARY_FILE, [transpose_rows(list(map(_make_summary_row, result.means)))], inputs
    )
    with write_result(output_directory / _JSON_FILE, inputs) as file:
        file.write(msgspec.json.encode(result))
    write_page(
        output_directory / PAGE_FILE,
        "models/active/page.html.jinja",
        inputs,
        study=inputs[0].name,
        result=result,
    )


def _make_summary_row(mean: MeanSummary) -> dict[str, Any]:
    """Flatten `mean` to a row of summary.csv, with four columns for each milestone."""
    fields = msgspec.structs.asdict(mean)
    row = {name: value for name, value in fields.items() if name not in ("curve", *_MILESTONES)}
    for milestone in _MILESTONES:
        point = fields[milestone]
        for metric in ("labels", "accuracy", "macro_f1", "cost_s"):
            column = milestone if milestone == f"peak_{metric}" else f"{milestone}_{metric}"
            row[column] = getattr(point, metric) if point else None
    return row
