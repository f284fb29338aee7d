"""Prints a replay report."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from ethotag.cli.views.console import escape_control_characters, print_fields, print_table
from ethotag.cli.views.sensor_cost import format_sensor_cost

if TYPE_CHECKING:
    from collections.abc import Mapping

    from ethotag.firmware_sim import BaselineComparison, LabelChanges, ReplayReport
    from ethotag.firmware_sim.cortex_m.metrics import DeviceMetrics


def _format_device_fields(metrics: DeviceMetrics) -> dict[str, str]:
    assumptions = (
        f"{metrics['clock_mhz']:g} MHz and {metrics['cycles_per_instruction']:g} cycles an instruction"
    )
    return {
        "Self-test": "passed" if metrics["self_test_passed"] else "FAILED",
        "Flash": f"{metrics['flash_bytes']:,} bytes",
        "RAM": f"{metrics['ram_bytes']:,} bytes, of which {metrics['stack_bytes']:,} are stack",
        "Instructions": f"{metrics['instructions_per_window']:,} a window at most, "
        f"and {metrics['mean_instructions_per_window']:,} on average, "
        f"in {metrics['counted_windows']:,} windows counted",
        "Duty cycle": f"{metrics['duty_cycle']:.3%} (an estimate, at {assumptions})",
    }


def _format_accuracy(report: ReplayReport) -> str:
    if report.accuracy is None:
        return "no window has a label"
    text = f"{report.accuracy:.3f} on {report.labelled_windows:,} labelled windows"
    return f"{text}, from animals that the model was trained on" if report.trained_on else text


def _format_baseline_fields(comparison: BaselineComparison) -> dict[str, str]:
    changed_labels, window_count = comparison.changed_labels, comparison.compared_windows
    fields = {
        "Changed": f"{changed_labels:,} of {window_count:,} labels ({changed_labels / window_count:.1%})"
    }
    if comparison.labelled_windows:
        fields["Baseline"] = (
            f"accuracy {comparison.baseline_accuracy:.3f} against the model's {comparison.accuracy:.3f}, "
            f"on {comparison.labelled_windows:,} labelled windows"
        )
        if comparison.trained_on:
            fields["Baseline"] += ", from animals that the baseline was trained on"
    return fields


def _print_changes(
    title: str, groups: Mapping[str, LabelChanges], new_labels: Mapping[str, Mapping[str, int]] | None = None
) -> None:
    """Print a row for each group. `new_labels` has each group's new labels, the most frequent first."""
    has_labels = not new_labels and any(group.labelled_windows for group in groups.values())
    header = [title, *(["Mostly to"] if new_labels else []), "Windows", "Changed"]
    rows = []
    for name, group in groups.items():
        row = [name, *([next(iter(new_labels[name]), "")] if new_labels else [])]
        row += [f"{group.compared_windows:,}", f"{group.changed_labels:,}"]
        if has_labels:
            row += [
                "" if value is None else f"{value:.3f}" for value in (group.baseline_accuracy, group.accuracy)
            ]
        rows.append(row)
    click.echo()
    accuracy_header = ["Baseline accuracy", "Accuracy"] if has_labels else []
    print_table(header + accuracy_header, rows, text_columns=2 if new_labels else 1)


def print_replay(report: ReplayReport) -> None:
    latency = ", ".join(f"{name} {value:.2f} ms" for name, value in asdict(report.latency_ms).items())
    fields = {
        "Target": report.target,
        "Windows": f"{report.windows:,}, covering {report.coverage:.1%} of the recorded time",
        "Mismatches": report.mismatches,
        "Accuracy": _format_accuracy(report),
        "Latency": f"{latency} (an estimate)" if report.device else latency,
        "Overruns": report.overruns,
    }
    if report.timed_windows < report.windows - report.mismatches:
        fields["Timed"] = (
            f"{report.timed_windows:,} windows and {report.timed_packets:,} of {report.packets:,} packets; "
            "the other latencies are simulated from these"
        )
    if report.uplink:
        uplink = report.uplink
        fields["Uplink"] = f"{uplink.sent:,} payloads of {uplink.payload_bytes} bytes, {uplink.lost:,} lost"
        totals = [f"{label} {total_s:,.0f} s" for label, total_s in uplink.seconds_by_label.items()]
        fields["Decoded"] = f"{', '.join(totals)}; {uplink.missing_s:,.0f} s missing"
    if report.sensor_cost:
        fields["Sensor"] = format_sensor_cost(report.sensor_cost)
    if report.device:
        fields |= _format_device_fields(report.device)
    if report.battery:
        battery = report.battery
        fields["Battery"] = (
            f"{battery.life_days:,.1f} days at {battery.mean_current_ua:,.1f} µA (an estimate)"
        )
        fields["Assumptions"] = " ".join(battery.assumptions)
    if report.baseline:
        fields |= _format_baseline_fields(report.baseline)
    print_fields(fields)
    if report.baseline:
        _print_changes("Baseline label", report.baseline.by_class, report.baseline.changes)
        if report.baseline.by_annotation:
            _print_changes("Annotated class", report.baseline.by_annotation)
        _print_changes("Animal", report.baseline.by_animal)
    if report.findings:
        click.echo()
    for finding in report.findings:
        click.echo(escape_control_characters(finding))
        if finding.log:
            click.echo(escape_control_characters(f"  {finding.command or finding.log}"))
