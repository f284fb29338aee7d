"""Shared by `predict` and `report`: each recording is one job, and a failed job does not stop the others."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Unpack

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.logs.recording import MEMORY_BYTES_KEY, Recording
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.load import InputPaths, load_study, resolve_sources
from ethotag.host.study.study import Study

# Within a factor of four for the log formats in docs/performance.md.
_CLASSIFIED_BYTES_PER_CPU_S = 100e6


def load_study_for_jobs(sources: InputPaths, **settings: Unpack[StudyKeywords]) -> Study:
    """Load a study with absolute paths, for use on any worker. Unreadable logs are skipped unless all are.

    A directory among the logs, as a shell's ``*`` may give, counts as an unreadable log.
    """
    items = [item.absolute() if isinstance(item, Path) else item for item in resolve_sources(sources)]
    directories = [item for item in items if isinstance(item, Path) and item.is_dir()]
    files = [item for item in items if item not in directories] or items
    study = load_study(files, skip_unreadable=True, **settings)
    study.unreadable += [
        EthotagError("this is a directory", "Name the logs in it", path, code=ErrorCode.UNSUPPORTED_FORMAT)
        for path in directories
    ]
    if not study.tracks:
        raise study.unreadable[0]
    return study


def estimate_classification_cpu_s(recordings: Iterable[Recording]) -> float:
    """Estimate the CPU time to read and classify `recordings`, from their sizes."""
    # A file with several recordings is counted once.
    sizes = {
        (recording.path, id(recording) if MEMORY_BYTES_KEY in recording.metadata else 0): (
            recording.metadata.get(MEMORY_BYTES_KEY) or recording.path.stat().st_size
        )
        for recording in recordings
    }
    return float(sum(sizes.values())) / _CLASSIFIED_BYTES_PER_CPU_S


@lru_cache(maxsize=1)
def load_cached_model(model_content: bytes) -> Model:
    """Load a serialised model. A worker receives it with every job, but prepares and self-tests it once."""
    return Model(model_content)


def attribute_error_to_recording(error: EthotagError, model: Model, recording: Recording) -> EthotagError:
    """Return `error` with the recording's path. If `model` cannot run at all, raise that error instead."""
    _ = model.classify  # Preparing the classifier runs the self-test.
    return error.with_path(recording.path)


def report_failures(errors: Sequence[EthotagError], has_results: bool) -> list[EthotagError]:
    """Warn of each skipped file and return the distinct errors. Unless `has_results`, raise the first."""
    errors = list({str(error): error for error in errors}.values())
    for error in errors if has_results else errors[1:]:
        emit_warning("file_skipped", f"Left out: {error}")
    if errors and not has_results:
        raise errors[0]
    return errors
