"""Writes a comparison as an HTML page and CSV tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from ethotag.host.output.html.render import write_page
from ethotag.host.output.tables import transpose_rows, write_table
from ethotag.models.evaluation.summary import CaseSummary, ComparisonSummary

PAGE_NAME = "comparison.html"
_SCORE_FIELDS = ("accuracy", "accuracy_band", "kappa", "kappa_band", "macro_f1")


def _iter_score_rows(case: CaseSummary) -> Iterator[dict[str, object]]:
    for run in case.runs:
        yield {
            "classifier": run.classifier,
            "features": " ".join(run.features or ["all"]),
            "parameters": " ".join(f"{name}={value}" for name, value in run.parameters.items()),
            "windows": run.random.windows,
            "unseen_by": run.unseen.split,
            **{f"random_{name}": getattr(run.random, name) for name in _SCORE_FIELDS},
            **{f"unseen_{name}": getattr(run.unseen, name) for name in _SCORE_FIELDS},
        }


def _iter_class_rows(case: CaseSummary) -> Iterator[dict[str, object]]:
    for run in case.runs:
        for evaluation in (run.random, run.unseen):
            for name, metrics in evaluation.per_class.items():
                keys = {"classifier": run.classifier, "split": evaluation.split, "class": name}
                yield keys | msgspec.structs.asdict(metrics)


def _iter_ranking_rows(case: CaseSummary) -> Iterator[dict[str, object]]:
    for rank, (feature, importance) in enumerate(case.ranking.items(), 1):
        yield {"rank": rank, "feature": feature, "gini_importance": importance}


_ROW_ITERATORS = {
    "scores.csv": _iter_score_rows,
    "classes.csv": _iter_class_rows,
    "ranking.csv": _iter_ranking_rows,
}
FILE_NAMES = (PAGE_NAME, *_ROW_ITERATORS)


def write_comparison(directory: Path, summary: ComparisonSummary, input_paths: Sequence[Path]) -> None:
    """Write `FILE_NAMES` to `directory`. The first of `input_paths` is the study."""
    for file_name, iter_rows in _ROW_ITERATORS.items():
        rows = [
            {"placement": case.placement or "", "ethogram": case.ethogram, **row}
            for case in summary.cases
            for row in iter_rows(case)
        ]
        write_table(directory / file_name, [transpose_rows(rows)], input_paths)
    template = "models/evaluation/templates/comparison.html.jinja"
    write_page(directory / PAGE_NAME, template, input_paths, study=input_paths[0].name, result=summary)
