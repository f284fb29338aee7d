"""Combines the outcomes of a replay's recordings into its report and findings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.firmware_sim.cortex_m.metrics import merge_device_metrics
from ethotag.firmware_sim.replaying.baseline import (
    BaselineComparison,
    OutcomeCounts,
    build_comparison,
)
from ethotag.firmware_sim.replaying.excerpts import ExcerptWriter, format_log_name
from ethotag.firmware_sim.replaying.findings import (
    DIFFERENCES,
    NO_LABEL,
    DifferenceRun,
    ReplayFinding,
    select_runs,
)
from ethotag.firmware_sim.replaying.jobs import (
    RecordingTask,
    ReplaySetup,
)
from ethotag.firmware_sim.replaying.report import Latency, ReplayReport
from ethotag.firmware_sim.replaying.uplink import merge_uplink_reports
from ethotag.firmware_sim.replaying.worker import JobResult, RecordingOutcome
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.host.study.study import Study
from ethotag.host.study.windows import make_no_windows_error
from ethotag.host.timebase.timestamps import format_time
from ethotag.models.data.class_mapping import find_training_animals


def _compare_with_baseline(
    baseline: Model, study: Study, outcomes: Sequence[RecordingOutcome]
) -> BaselineComparison:
    counts_by_animal: defaultdict[str, OutcomeCounts] = defaultdict(Counter)
    for track, outcome in zip(study.tracks, outcomes, strict=True):
        counts_by_animal[track.animal] += outcome.baseline_counts
    if not any(counts_by_animal.values()):
        raise EthotagError(
            f"the baseline has no window of {baseline.spec.window_s:.4g} s to compare with",
            "Use longer recordings, or less `loss`",
            baseline.path,
            code=ErrorCode.INSUFFICIENT_DATA,
        )
    return build_comparison(baseline.label_names, counts_by_animal, find_training_animals(baseline, study))


def _describe_run(
    setup: ReplaySetup, study: Study, paths: RelativePaths, run: DifferenceRun
) -> ReplayFinding:
    track, expected, actual = study.tracks[run.track_index], run.first["expected"], run.first["actual"]
    reference = setup.baseline if setup.baseline and run.kind != "mismatch" else setup.model
    return ReplayFinding(
        kind=run.kind,
        recording=paths.get_name(track.recording.path),
        animal=track.animal,
        start=format_time(run.first["start_s"], track.recording.dated),
        end=format_time(run.end_s, track.recording.dated),
        windows=run.window_count,
        expected=None if expected == NO_LABEL else reference.label_names[expected],
        actual=None if actual == NO_LABEL else setup.model.label_names[actual],
        difference=DIFFERENCES[run.first["difference"]],
    )


def list_findings(
    setup: ReplaySetup,
    study: Study,
    tasks: Sequence[RecordingTask],
    outcomes: Sequence[RecordingOutcome],
    log_directory: ResultDirectory | None,
) -> list[ReplayFinding]:
    """Describe the selected runs, and save an excerpt of each in `log_directory`."""
    runs = select_runs([run for outcome in outcomes for run in outcome.runs])
    paths = RelativePaths(study.files, study.path)
    findings = [_describe_run(setup, study, paths, run) for run in runs]
    if log_directory is None:
        return findings

    @cache
    def get_writer(index: int) -> ExcerptWriter:
        return ExcerptWriter(setup, tasks[index], study.tracks[index].animal, outcomes[index].overrun_indices)

    counts_by_kind: Counter[str] = Counter()
    with log_directory.replace_files() as staging_directory:
        for index, run in enumerate(runs):
            counts_by_kind[run.kind] += 1
            path = log_directory.path / format_log_name(run.kind, counts_by_kind[run.kind])
            writer, command = get_writer(run.track_index), None
            if writer.save_run(run, staging_directory / path.name):
                command = writer.format_command(run, path)
            else:
                emit_warning(
                    "finding_not_reproduced", f"A replay of this excerpt gave no such {run.kind}.", path
                )
            findings[index] = replace(findings[index], log=str(path), command=command)
    return findings


def build_report(
    setup: ReplaySetup, study: Study, results: Sequence[JobResult], outcomes: Sequence[RecordingOutcome]
) -> ReplayReport:
    window_count = sum(outcome.window_count for outcome in outcomes)
    overrun_count = sum(len(outcome.overrun_indices) for outcome in outcomes)
    if not window_count and not overrun_count and not setup.conditions.loss:
        raise make_no_windows_error(study, setup.model.spec)
    if not window_count:
        raise EthotagError(
            "so many samples were lost that no window was completed",
            "Reduce `loss` or `slowdown`, or increase `buffer_samples`",
            code=ErrorCode.INSUFFICIENT_DATA,
        )
    labelled_count = sum(outcome.labelled_count for outcome in outcomes)
    windowed_s = sum(outcome.windowed_duration_s for outcome in outcomes)
    latencies_s = np.concatenate([outcome.latencies_s for outcome in outcomes], dtype=np.float64)
    percentiles_s = np.percentile(latencies_s if len(latencies_s) else [0.0], [50, 99, 100])
    uplink_reports = [result.uplink for result in results if result.uplink]
    return ReplayReport(
        target=setup.target,
        windows=window_count,
        mismatches=sum(outcome.mismatch_count for outcome in outcomes),
        coverage=min(windowed_s / sum(outcome.sent_duration_s for outcome in outcomes), 1.0),
        labelled_windows=labelled_count,
        accuracy=sum(outcome.correct_count for outcome in outcomes) / labelled_count
        if labelled_count
        else None,
        trained_on=find_training_animals(setup.model, study),
        latency_ms=Latency(*(percentiles_s * 1000).round(4).tolist()),
        overruns=overrun_count,
        packets=sum(outcome.packet_count for outcome in outcomes),
        timed_packets=sum(outcome.timed_packet_count for outcome in outcomes),
        timed_windows=sum(outcome.timed_window_count for outcome in outcomes),
        device=merge_device_metrics([result.device for result in results]),
        uplink=merge_uplink_reports(uplink_reports) if uplink_reports else None,
        baseline=_compare_with_baseline(setup.baseline, study, outcomes) if setup.baseline else None,
    )
