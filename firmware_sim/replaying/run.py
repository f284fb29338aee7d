"""Validates the arguments of a replay, and runs its jobs."""

from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from ethotag.edge.errors import ErrorCode, UsageError
from ethotag.edge.inference.model import Model, load_model
from ethotag.firmware_sim.replaying.baseline import check_baseline
from ethotag.firmware_sim.replaying.battery import estimate_battery_life, split_power_keywords
from ethotag.firmware_sim.replaying.excerpts import list_log_names
from ethotag.firmware_sim.replaying.jobs import (
    ReplaySetup,
    create_tasks,
    get_firmware_axes,
    group_tasks,
)
from ethotag.firmware_sim.replaying.link import Conditions
from ethotag.firmware_sim.replaying.registry import GATEWAY_TARGET
from ethotag.firmware_sim.replaying.report import ReplayReport
from ethotag.firmware_sim.replaying.summary import build_report, list_findings
from ethotag.firmware_sim.replaying.worker import replay_tasks
from ethotag.host.jobs.executor import run_in_order
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.paths import OutputPath
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.load import InputPath, InputPaths, load_study, resolve_sources
from ethotag.host.study.study import Study
from ethotag.host.study.windows import check_signals
from ethotag.models.data.class_mapping import match_ethogram
from ethotag.models.data.planned_sensor import SensorKeywords, split_sensor_keywords
from ethotag.models.evaluation.sensor_cost import (
    classify_study,
    compare_window_labels,
    degrade_study_for_model,
)


class ReplayKeywords(StudyKeywords, SensorKeywords, total=False):
    """The fields of `Conditions`, `PlannedSensor` and `PowerBudget`, and the settings of `load_study`."""

    packet_samples: int
    buffer_samples: int
    loss: float
    jitter_ms: float
    slowdown: float
    speed: float | None
    seed: int
    timed_fraction: float
    battery_mah: float | None
    active_ma: float | None
    sleep_ua: float | None
    sensor_ua: float | None
    radio_ua: float | None


def _load_study(sources: InputPaths, is_remote: bool, **settings: Unpack[StudyKeywords]) -> Study:
    """Errors name files as the caller did, but recordings that may go to workers need absolute paths."""
    items = resolve_sources(sources)
    study = load_study(items, **settings)
    if (is_remote or len(study.tracks) > 1) and not all(path.is_absolute() for path in study.files):
        return load_study([item.absolute() if isinstance(item, Path) else item for item in items], **settings)
    return study


def replay(
    model: Model | InputPath,
    sources: InputPaths,
    *,
    target: str = GATEWAY_TARGET,
    ethogram: str | None = None,
    clock_mhz: float | None = None,
    c_source: InputPath | None = None,
    uplink_loss: float | None = None,
    uplink_form: str | None = None,
    baseline: Model | InputPath | None = None,
    save_logs: OutputPath | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    **options: Unpack[ReplayKeywords],
) -> ReplayReport:
    """Send recordings to a device in packets, and compare every window with the host's bulk path.

    Args:
        model: The model, or the path of its file.
        sources: A study file, or one or more logs.
        target: ``gateway``, ``cortex-m4`` or ``cortex-m0plus``.
        ethogram: The study's ethogram to score against, by default the one that matches the model.
        clock_mhz: For a Cortex-M, the clock rate for time estimates.
        c_source: For a Cortex-M, the directory of an earlier export to build instead of a new one.
        uplink_loss: For a Cortex-M, also decode its uplink payloads, and lose this fraction of them.
        uplink_form: The payload form to simulate: ``ble`` (the default) or ``lorawan``.
        baseline: A model to compare labels and accuracy with, such as the deployed one.
        save_logs: A directory in which to save a short log that reproduces each finding.
        scheduler: The address of a Dask scheduler to replay on.
        workers: The number of local processes; by default chosen from the size of the input.
        **options: The fields of `Conditions`, `PlannedSensor` and `PowerBudget`, and the settings of
            `load_study`.

    Returns:
        The report. Call `ReplayReport.failures` to check it.

    Raises:
        EthotagError: An argument or input is invalid, a recording does not suit the model, the C does not
            build, or no window was completed.
    """
    sensor, settings = split_sensor_keywords(options)
    power_budget, settings = split_power_keywords(settings)
    if power_budget and target == GATEWAY_TARGET:
        raise UsageError(
            "`battery_mah` applies only to a Cortex-M",
            "Set `target` to cortex-m4 or cortex-m0plus",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    condition_names = settings.keys() & {field.name for field in fields(Conditions)}
    conditions = Conditions(**{name: settings.pop(name) for name in condition_names})
    model, baseline = load_model(model), None if baseline is None else load_model(baseline)
    study = _load_study(sources, bool(scheduler), **settings)
    log_directory = (
        None if save_logs is None else ResultDirectory(save_logs, "replay", list_log_names(), study.files)
    )
    check_signals(study, model.spec)
    study, tasks = create_tasks(model, baseline, study, ethogram, scheduler, workers)
    sensor_cost = None
    if sensor:
        classes = match_ethogram(model, study, ethogram)
        original_study, study = study, degrade_study_for_model(model, study, sensor)
        sensor_cost = compare_window_labels(
            classify_study(model, original_study, classes), classify_study(model, study, classes)
        )
        tasks = [replace(task, recording=study.tracks[task.index].recording) for task in tasks]
    if baseline:
        check_baseline(baseline, model, study)
    setup = ReplaySetup(
        model=model,
        baseline=baseline,
        conditions=conditions,
        target=target,
        clock_mhz=clock_mhz,
        c_source=None if c_source is None else Path(c_source).absolute(),
        uplink_loss=uplink_loss,
        uplink_form=uplink_form,
        firmware_axes=get_firmware_axes(model, tasks),
        recording_count=len(tasks),
    )
    setup.open_device()  # Raises for invalid arguments before any worker starts.
    jobs, estimated_cpu_s = group_tasks(tasks, target)
    results = [
        job_outcome.result()
        for job_outcome in run_in_order(
            partial(replay_tasks, setup),
            jobs,
            scheduler=scheduler,
            workers=workers,
            estimated_cpu_s=estimated_cpu_s,
            title="Replaying",
        )
    ]
    outcomes = [outcome for result in results for outcome in result.recordings]
    report = build_report(setup, study, results, outcomes)
    return replace(
        report,
        sensor_cost=sensor_cost,
        battery=estimate_battery_life(power_budget, report.device["duty_cycle"]) if power_budget else None,
        findings=list_findings(setup, study, tasks, outcomes, log_directory),
    )
