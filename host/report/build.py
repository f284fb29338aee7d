"""Builds a report: summarises the inputs, analyses each animal, and writes the tables and the page."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.edge.inference.model import Model, load_model
from ethotag.edge.signals.samples import Floats
from ethotag.host.jobs.progress import track_progress
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.html.render import write_page
from ethotag.host.output.paths import OutputPath
from ethotag.host.parsing.names import format_list, get_natural_sort_key, is_same_name
from ethotag.host.report.analysis.animal_analysis import AnimalAnalysis, analyse_animal
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.anomalous_days import add_unusual_days
from ethotag.host.report.analysis.audit.collector import AuditCollector
from ethotag.host.report.analysis.audit.result import Audit
from ethotag.host.report.analysis.budgets import (
    AnimalBudgets,
    estimate_animal_budgets,
    estimate_herd_budgets,
)
from ethotag.host.report.analysis.groups import compare_groups
from ethotag.host.report.analysis.intake import (
    Intake,
    compute_weighing_budgets,
    count_weighing_minutes,
    fit_intake_rate,
)
from ethotag.host.report.analysis.measures import compute_measures
from ethotag.host.report.analysis.time_budget import ValidationErrors
from ethotag.host.report.analysis.totals_summary import sum_weighing_totals, summarise_totals
from ethotag.host.report.calendar import Calendar
from ethotag.host.report.inputs.attributes import resolve_attributes
from ethotag.host.report.inputs.dispatch import open_inputs
from ethotag.host.report.inputs.sources import SummaryCollection
from ethotag.host.report.inputs.summary_cache import CACHE_DIRECTORY_NAME
from ethotag.host.report.inputs.weighings import Weighing, read_weighings
from ethotag.host.report.render.csv_tables import (
    ANIMAL_TABLE_COLUMNS,
    TABLE_FILE_NAMES,
    ReportTables,
    open_tables,
)
from ethotag.host.report.render.figures import FIGURE_FILE_NAMES, build_figures, write_figures
from ethotag.host.report.render.template_context import build_page_context
from ethotag.host.report.result import PAGE_FILE_NAME, Report
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.config.schema import read_animal_tables
from ethotag.host.study.load import InputPath, InputPaths


def write_report(
    model: Model | InputPath,
    sources: InputPaths,
    output: OutputPath,
    *,
    attributes: InputPath | None = None,
    weighings: InputPath | None = None,
    intake_target_g: float | None = None,
    intake_label: str | None = None,
    merge_s: float = 30,
    fallen_after_s: float = 3600,
    scheduler: str | None = None,
    workers: int | None = None,
    **settings: Unpack[StudyKeywords],
) -> Report:
    """Write an HTML page, CSV tables and SVG figures of time budgets, bouts, intake and tag health.

    An unreadable input file is skipped with a warning, and listed in `Report.failures`. If the study
    has an audit of `model` (see `Labelling`), the budgets and intake are corrected from it.

    Args:
        model: A model, or the path of a model file.
        sources: A study, logs, or prediction files or uplink totals that this model produced.
        output: The output directory. An earlier unmodified report in it is replaced.
        attributes: A TOML file whose ``[animals.NAME]`` tables replace the study's. Use it with logs or
            prediction files.
        weighings: A table of supplement block weighings, from which the intake rate is fitted.
        intake_target_g: The daily intake to compare each animal with. It requires `weighings`.
        intake_label: The class that consumes the block; by default the one that starts with "lick".
        merge_s: The longest interruption by other behaviour that does not end a bout.
        fallen_after_s: The time without movement after which a tag counts as fallen off.
        scheduler: The address of a Dask scheduler to classify on.
        workers: The number of local processes; by default chosen from the size of the input.
        **settings: The study settings of `load_study`.

    Returns:
        The report's figures and failures.

    Raises:
        EthotagError: If an argument or the weighings are invalid, no input has samples, the predictions are
            from another model, or a file in `output` must not be replaced.
    """
    model, output_path = load_model(model), Path(output)
    intake_class_index = _find_intake_class(model, intake_label, is_required=weighings is not None)
    _check_options(weighings, intake_target_g, merge_s, fallen_after_s)
    inputs = open_inputs(model, sources, settings, output_path, scheduler, workers)
    input_files = [*inputs.files, *(Path(path) for path in (model.path, weighings, attributes) if path)]
    animal_attributes = resolve_attributes(
        read_animal_tables(Path(attributes)) if attributes else inputs.animal_attributes,
        inputs,
        ANIMAL_TABLE_COLUMNS,
        Path(attributes) if attributes else inputs.files[0],
    )
    file_names = [PAGE_FILE_NAME, *TABLE_FILE_NAMES, *FIGURE_FILE_NAMES]
    output_directory = ResultDirectory(output_path, "report", file_names, input_files, [CACHE_DIRECTORY_NAME])
    weighing_rows = []
    if weighings:
        weighing_rows = read_weighings(
            Path(weighings), inputs.animals, inputs.calendar, inputs.has_all_animals
        )
    summaries = inputs.read_summaries()
    audit_collector = AuditCollector(model, inputs.study, summaries.sources)

    with (
        output_directory.replace_files() as staging_directory,
        open_tables(staging_directory, model, animal_attributes, bool(summaries.totals)) as tables,
    ):
        # Only one animal's timeline and bouts are in memory at a time.
        animals: list[AnimalSummary] = []
        weighing_budgets: dict[tuple[Weighing, str], Floats] = {}
        for animal, timeline, bouts in _analyse_animals(
            model, summaries, inputs.calendar, merge_s, fallen_after_s
        ):
            animals.append(animal)
            audit_collector.add_animal(animal, timeline)
            tables.write_bouts(animal, bouts)
            weighing_budgets |= compute_weighing_budgets(weighing_rows, animal, timeline)
        for totals in summaries.totals:
            animals.append(summarise_totals(totals, len(model.classes), inputs.calendar))
            weighing_budgets |= sum_weighing_totals(weighing_rows, animals[-1], totals)
        if not any(animal.hourly_recorded_s.any() for animal in animals):
            cause = "there are no samples to report on"
            raise EthotagError(cause, "Check the wear periods", input_files[0], code=ErrorCode.NO_DATA)
        animals = add_unusual_days(animals, model.classes)
        audit = audit_collector.build_audit()

        intake = None
        if intake_class_index is not None:
            fits = [
                count_weighing_minutes(row, weighing_budgets, intake_class_index, audit)
                for row in weighing_rows
            ]
            intake = Intake(
                intake_class_index, fit_intake_rate(fits) if fits else None, intake_target_g, fits
            )
            tables.write_weighings(intake, inputs.calendar)
        errors = ValidationErrors.from_model(model)
        budgets = [estimate_animal_budgets(animal, errors, audit) for animal in animals]
        herd_budgets = estimate_herd_budgets(animals, errors, audit)
        report = Report(output_path, model.classes, animals, errors, intake, summaries, herd_budgets, audit)
        for animal_budgets in track_progress(budgets, "Writing", len(budgets)):
            _write_animal_rows(animal_budgets, intake, audit, tables)
        measures = compute_measures(budgets, model.classes, intake)
        comparisons = compare_groups(measures, animal_attributes, [animal.name for animal in animals])
        tables.write_groups(comparisons)
        figures = build_figures(model.classes, animals, measures, comparisons, intake)
        write_figures(staging_directory, figures.values())
        context = build_page_context(
            model, inputs, summaries, budgets, herd_budgets, intake, animal_attributes
        )
        write_page(
            staging_directory / PAGE_FILE_NAME,
            "host/report/render/report.html.jinja",
            result=report.as_dict(),
            errors=errors,
            audit_notes=audit_collector.notes,
            comparisons=comparisons,
            figures=figures,
            table_file_names=tables.file_names,
            merge_s=merge_s,
            fallen_after_s=fallen_after_s,
            **context,
        )
    return report


def _find_intake_class(model: Model, intake_label: str | None, is_required: bool) -> int | None:
    """Return the index of `intake_label`, or by default of the only class that starts with "lick"."""
    if intake_label is None:
        indices = [index for index, name in enumerate(model.classes) if name.casefold().startswith("lick")]
    else:
        indices = [index for index, name in enumerate(model.classes) if is_same_name(name, intake_label)]
    if len(indices) == 1:
        return indices[0]
    if intake_label or is_required:
        raise EthotagError(
            f"the model has no class {intake_label or 'licking'!r}",
            f"Choose one of {format_list(model.classes)} with `intake_label`",
            model.path,
            code=ErrorCode.UNKNOWN_NAME,
        )
    return None


def _check_options(
    weighings: InputPath | None, intake_target_g: float | None, merge_s: float, fallen_after_s: float
) -> None:
    if intake_target_g is not None and not weighings:
        raise UsageError(
            "`intake_target_g` requires `weighings`", "Give both", code=ErrorCode.MISSING_SETTING
        )
    # The comparisons are negated so that NaN fails them.
    if not merge_s >= 0:
        cause = f"`merge_s` is {merge_s}, expected 0 or more"
    elif not fallen_after_s > 0:
        cause = f"`fallen_after_s` is {fallen_after_s}, expected a positive number"
    elif intake_target_g is not None and not 0 < intake_target_g < math.inf:
        cause = f"`intake_target_g` is {intake_target_g}, expected a positive finite number"
    else:
        return
    raise UsageError(cause, code=ErrorCode.INVALID_ARGUMENT)


def _analyse_animals(
    model: Model, summaries: SummaryCollection, calendar: Calendar, merge_s: float, fallen_after_s: float
) -> Iterator[AnimalAnalysis]:
    """Yield the analysis of each animal that has samples, in natural name order."""
    sources_by_animal = defaultdict(list)
    for source in summaries.sources:
        sources_by_animal[source.animal].append(source)
    names = sorted(sources_by_animal, key=get_natural_sort_key)
    for name in track_progress(names, "Analysing", len(names)):
        analysis = analyse_animal(
            sources_by_animal[name],
            model,
            calendar,
            merge_s=merge_s,
            fallen_after_s=fallen_after_s,
            has_signal=summaries.has_signal,
        )
        if analysis is not None:
            yield analysis


def _write_animal_rows(
    budgets: AnimalBudgets, intake: Intake | None, audit: Audit | None, tables: ReportTables
) -> None:
    """Write the animal's rows of all tables but the bouts."""
    tables.write_budgets(budgets, audit)
    tables.write_coverage(budgets.animal)
    tables.write_activity(budgets.animal)
    tables.write_findings(budgets.animal)
    if intake:
        tables.write_intake(budgets.animal, budgets.daily, intake)
