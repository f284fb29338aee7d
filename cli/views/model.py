"""Prints a model's description."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from ethotag.cli.views.console import print_fields, print_table
from ethotag.cli.views.scores import format_score

_CLASS_METRIC_HEADINGS = {"sensitivity": "Sensitivity", "ppv": "PPV", "f1": "F1"}


def print_model_description(description: Mapping[str, Any]) -> None:
    """Print the result of `Model.describe`, using only the validation keys that every format version has."""
    print_fields(dict(_iter_fields(description)))
    if validation := description["validation"]:
        click.echo()
        rows = [
            [name, f"{metrics['windows']:,}", *(format_score(metrics[key]) for key in _CLASS_METRIC_HEADINGS)]
            for name, metrics in validation["per_class"].items()
        ]
        print_table(["Class", "Windows", *_CLASS_METRIC_HEADINGS.values()], rows)


def _iter_fields(description: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    import msgspec

    from ethotag.host.parsing.names import format_count, format_list
    from ethotag.models.data.provenance import Provenance

    provenance = msgspec.convert(description["provenance"], Provenance)
    yield "Model", f"classifies {', '.join(description['classes'])}"
    yield from _iter_score_fields(description["validation"])
    if provenance.animals:
        windows = format_count(sum(provenance.windows_by_class.values()), "window")
        animals = f"{format_count(len(provenance.animals), 'animal')} ({format_list(provenance.animals)})"
        study = f", in {provenance.study}" if provenance.study else ""
        yield "Trained on", f"{windows} of {animals}{study}"
    if provenance.placements:
        yield "Placement", ", ".join(provenance.placements)
    yield "Input", f"{', '.join(description['channels'])} at {description['rate_hz']:.6g} Hz"
    if description["mounting"]:
        yield "Default axes", description["mounting"]["axes"]
    hop_s = description["hop_samples"] / description["rate_hz"]
    yield "Window", f"{description['window_s']:.4g} s, with a hop of {hop_s:.4g} s"
    features = f"{format_count(len(description['features']), 'feature')} of the {provenance.feature_set} set"
    yield "Classifier", f"{description['classifier']}, on {features}"
    stages = [name for name, parameters in (description["postprocessing"] or {}).items() if parameters]
    yield "Postprocessing", ", ".join(stages) or "none"
    yield "Bit-exact", "yes" if description["exact"] else "no, its scores are floating-point"
    if provenance.flash:
        yield "Flash", f"at most {provenance.flash.bound_bytes:,} bytes"
    yield "File", f"{description['bytes'] / 1000:,.0f} kB, format version {description['format_version']}"
    yield "SHA-256", description["sha256"]


def _iter_score_fields(validation: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    if not validation:
        yield "Score", "not validated. `ethotag evaluate STUDY --model MODEL` scores it on labelled logs"
        return
    macro_f1 = f"macro-F1 {validation['macro_f1']:.3f}"
    if validation["intervals"]:
        low, high = validation["intervals"]["macro_f1"]
        macro_f1 += f" (95% interval {low:.2f} to {high:.2f})"
    yield "Score", f"{macro_f1}, accuracy {validation['accuracy']:.3f}, kappa {validation['kappa']:.3f}"
    yield "Scored on", f"{validation['scored_windows']:,} windows: {validation['split_description']}"
