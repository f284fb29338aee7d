"""Prints evaluations and comparisons."""

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import click

from ethotag.cli.views.console import escape_control_characters, print_table

if TYPE_CHECKING:
    from ethotag.models.evaluation.summary import ComparisonSummary, EvaluationSummary

_COMPARISON_HEADINGS = {"accuracy": "accuracy", "kappa": "kappa", "macro_f1": "macro-F1"}


def format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _parse_validation(validation: Mapping[str, Any]) -> EvaluationSummary:
    import msgspec

    from ethotag.models.evaluation.summary import EvaluationSummary

    return msgspec.convert(validation, EvaluationSummary)


def print_headline(validation: Mapping[str, Any]) -> None:
    """Print the main metrics of a model's stored `validation`."""
    _print_main_metrics(_parse_validation(validation))


def print_classes(validation: Mapping[str, Any]) -> None:
    """Print the per-class metrics and confusion matrix of a model's stored `validation`."""
    _print_class_table(_parse_validation(validation))


def print_evaluation(summary: EvaluationSummary) -> None:
    _print_main_metrics(summary)
    _print_sequence_metrics(summary)
    click.echo()
    _print_class_table(summary)
    if len(summary.per_animal) > 1:
        click.echo()
        rows = [
            [
                name,
                scores.windows,
                *map(format_score, (scores.accuracy, scores.macro_f1)),
                f"{scores.budget_error:.1%}",
            ]
            for name, scores in summary.per_animal.items()
        ]
        print_table(["Animal", "Windows", "Accuracy", "Macro-F1", "Budget error"], rows)


def _print_sequence_metrics(summary: EvaluationSummary) -> None:
    bouts = summary.bouts
    per_window = f" ({summary.per_window_spurious_transitions:,} before decoding)" * (
        summary.scoring != "per_window"
    )
    click.echo(
        f"Spurious transitions: {summary.spurious_transitions:,}{per_window}. "
        f"Bouts: precision {format_score(bouts.precision)}, recall {format_score(bouts.recall)}."
    )


def _print_main_metrics(summary: EvaluationSummary) -> None:
    click.echo(f"Accuracy {summary.accuracy:.3f}, macro-F1 {summary.macro_f1:.3f}, kappa {summary.kappa:.3f}")
    windows = f"{summary.scored_windows:,} windows of {summary.window_s:.4g} s"
    click.echo(escape_control_characters(f"on {windows}: {summary.split_description}."))
    if summary.intervals:
        accuracy, macro_f1, kappa = (f"{low:.2f} to {high:.2f}" for low, high in summary.intervals.values())
        click.echo(f"95% intervals over animals: accuracy {accuracy}, macro-F1 {macro_f1}, kappa {kappa}.")
    unknown = f"{summary.unknown_fraction:.2%} of windows are unknown, and count as wrong."
    if summary.scoring == "decoded":
        click.echo(f"As deployed; per window, macro-F1 is {summary.per_window_macro_f1:.3f}. {unknown}")
    elif summary.scoring == "decoder_skipped":
        click.echo(
            "Scored without the decoder, because no gap-free segment has two labels; "
            f"with it, macro-F1 is {summary.decoded_macro_f1:.3f}. {unknown}"
        )
    _print_lone_classes(summary)


def _print_lone_classes(summary: EvaluationSummary) -> None:
    for name, animal in summary.lone_classes.items():
        message = f"Only {animal} shows {name}, so nothing says how well it is found in another animal."
        click.echo(escape_control_characters(message))


def _print_class_table(summary: EvaluationSummary) -> None:
    predicted_names, counts_by_class = summary.get_confusion_with_unknown()
    rows = [
        [
            name,
            metrics.windows,
            *map(format_score, (metrics.sensitivity, metrics.specificity, metrics.ppv, metrics.f1)),
            *counts,
        ]
        for (name, metrics), counts in zip(summary.per_class.items(), counts_by_class, strict=True)
    ]
    headings = ["True class", "Windows", "Sensitivity", "Specificity", "PPV", "F1"]
    print_table([*headings, *(f"as {name}" for name in predicted_names)], rows)


def print_comparison(summary: ComparisonSummary) -> None:
    click.echo(f"The {summary.feature_set} features, on windows of {summary.window_s:.4g} s.")
    columns = list(product(("random", "unseen"), _COMPARISON_HEADINGS))
    headings = [f"{split.capitalize()}\n{_COMPARISON_HEADINGS[metric]}" for split, metric in columns]
    for case in summary.cases:
        unseen = case.runs[0].unseen
        placement = f" at {case.placement}" if case.placement else ""
        title = f"Ethogram {case.ethogram}{placement}: {unseen.windows:,} windows"
        click.secho(escape_control_characters(f"\n{title}"), bold=True)
        click.echo(f"Top features: {', '.join(list(case.ranking)[:3])}. Unseen: {unseen.split_description}.")
        _print_lone_classes(unseen)
        rows = [
            [
                run.classifier,
                *(format_score(getattr(getattr(run, split), metric)) for split, metric in columns),
            ]
            for run in case.runs
        ]
        print_table(["", *headings], rows)
        best_names = [run.classifier for run in case.list_best_runs()]
        if len(best_names) > 1:
            click.echo(f"No clear winner by unseen macro-F1 among {', '.join(best_names)}.")
