"""Reads an exported batch whose labels have been filled in."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as replace_fields

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import load_model
from ethotag.host.jobs.diagnostics import collect_diagnostics, emit_warning
from ethotag.host.parsing import xlsx
from ethotag.host.parsing.encoding import read_head, read_text
from ethotag.host.parsing.formula_escaping import unescape_formula
from ethotag.host.parsing.tables import TableRow, normalize_column_name, parse_table
from ethotag.host.study.answer_matching import AssignmentIndex
from ethotag.host.study.answers import read_answer_log
from ethotag.host.study.audits import get_audit_id
from ethotag.host.study.load import load_study
from ethotag.models.labelling.imports.candidates import Candidate, DescriptionsByReason
from ethotag.models.labelling.session import Labelling
from ethotag.models.labelling.window_ids import WINDOW_COLUMN, decode_window_id


class ExportedOptions(NamedTuple):
    """The `Labelling` keywords with which a batch was exported."""

    window_s: float | None = None
    ethogram: str | None = None
    audit: Path | None = None


def read_exported_options(study_path: Path, source: Path) -> ExportedOptions:
    """Return the options with which the batch that `source` answers was exported."""
    for _, window_id, _ in read_batch_rows(source) or ():
        if window := decode_window_id(window_id):
            if window.audit:
                return ExportedOptions(audit=_find_audited_model(study_path, source, window.audit))
            return ExportedOptions(window.window_s, window.ethogram)
    return ExportedOptions(read_answer_log(study_path).exported_window_s)


def _find_audited_model(study_path: Path, source: Path, audit_id: str) -> Path:
    setup = read_answer_log(study_path, audit_id).audit_setup
    path = study_path.parent / setup.model if setup and setup.model else None
    if path and path.is_file() and get_audit_id(load_model(path)) == audit_id:
        return path
    raise EthotagError(
        f"the list audits the model with SHA-256 {audit_id}, which is not at {path or 'a known path'}",
        "Give that model with `audit`",
        source,
        code=ErrorCode.NOT_FOUND,
    )


def read_batch_rows(path: Path) -> list[tuple[TableRow, str, str]] | None:
    """Return each row of a batch file with its window id and label, or None if `path` has no such columns."""
    try:
        is_workbook = read_head(path, 4) == xlsx.ZIP_MAGIC
        tables = list(xlsx.read_sheets(path).values()) if is_workbook else [parse_table(read_text(path))]
    except EthotagError:
        return None  # `read_annotations` reports the cause, if it is not a BORIS project.
    rows, has_header = [], False
    for table in tables:
        header_index = table.find_header(_is_batch_header)
        if header_index is None:
            continue
        has_header, header = True, table.rows[header_index]
        names = list(map(normalize_column_name, header.cells))
        if names.count("label") != 1:
            cause = f"the batch has {names.count('label')} columns named label, expected 1"
            remedy = "Name the column of your answers label, and no other"
            raise EthotagError(cause, remedy, path, f"line {header.line}", ErrorCode.MISSING_COLUMN)
        for row in table.rows[header_index + 1 :]:
            window_id = row.get_cell(names.index(WINDOW_COLUMN))
            if normalize_column_name(window_id) != WINDOW_COLUMN:  # Concatenated batches repeat the header.
                rows.append((row, window_id, row.get_cell(names.index("label"))))
    return rows if has_header else None


def _is_batch_header(names: list[str]) -> bool:
    return WINDOW_COLUMN in names and ("label" in names or "logger time" in names)


def iter_batch_candidates(
    labelling: Labelling, path: Path, rows: list[tuple[TableRow, str, str]], skipped: DescriptionsByReason
) -> Iterator[Candidate]:
    study_path, scope = labelling.study.path, labelling.state.classes.scope
    assert study_path
    with collect_diagnostics():  # The batch may name animals that this session has not selected.
        assignments = AssignmentIndex((track.wearer for track in load_study(study_path).tracks), study_path)
    if not any(text for _, _, text in rows):
        emit_warning("events_skipped", "The label column is empty. Fill it in, and save the file.", path)
    for row, window_id, text in rows:
        if not text:
            continue
        window, description = decode_window_id(window_id), f"line {row.line}"
        if window is None:
            cause = f"the {WINDOW_COLUMN} cell is empty or was edited"
            raise EthotagError(cause, "Restore it from the export", path, description, ErrorCode.CORRUPT_DATA)
        if window.audit != labelling.state.audit_id:
            cause, remedy = "the batch is not a random sample of an audit", "Import it without `audit`"
            if window.audit:
                cause = f"the list is an audit of the model with SHA-256 {window.audit}"
                remedy = "Give that model with `audit`"
            raise EthotagError(cause, remedy, path, code=ErrorCode.CONFLICTING_ARGUMENTS)
        if window.ethogram and scope and window.ethogram != scope:
            cause = f"the batch was exported with ethogram {window.ethogram}, and this session uses {scope}"
            raise EthotagError(cause, "Use the same `ethogram`", path, code=ErrorCode.CONFLICTING_ARGUMENTS)
        if assignments.find_assignments(window):
            yield Candidate(replace_fields(window, label=unescape_formula(text), ethogram=scope), description)
        else:
            skipped["the study does not have their log"].append(window.log)
