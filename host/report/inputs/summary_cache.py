"""The disk cache of recording summaries, which makes a rerun read only new and changed files."""

import hashlib
import io
import pickle
import zipfile
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ethotag.edge.inference.model import Model
from ethotag.edge.mounting.sample import WindowSample
from ethotag.host.jobs.diagnostics import Diagnostic
from ethotag.host.jobs.result_cache import ResultCache
from ethotag.host.logs.recording import MEMORY_BYTES_KEY, Recording
from ethotag.host.report.inputs.recording_summary import RecordingSummary

CACHE_DIRECTORY_NAME = ".scans"
_FORMAT_VERSION = 9
_DIAGNOSTICS_MEMBER = "diagnostics"


class CachedSummary(NamedTuple):
    summary: RecordingSummary
    diagnostics: list[Diagnostic]
    sample: WindowSample


SummaryCache = ResultCache[CachedSummary]


def open_summary_cache(output_directory: Path) -> SummaryCache:
    return ResultCache(output_directory / CACHE_DIRECTORY_NAME, ".scan", _encode_entry, _decode_entry)


def compute_cache_key(model: Model, recording: Recording, relative_name: str) -> str:
    """Return ``PATH-INPUTS``: a digest of the path, and one of the file, settings, model and release."""
    file_version: tuple[int, ...] = ()  # The pickle of a table in memory contains its samples.
    if MEMORY_BYTES_KEY not in recording.metadata:
        file_status = recording.path.stat()
        file_version = file_status.st_size, file_status.st_mtime_ns, file_status.st_ctime_ns
    dependencies = (
        _FORMAT_VERSION,
        version("ethotag"),
        model.sha256,
        relative_name,  # Cached diagnostics contain it.
        *file_version,
    )
    # The pickle is only hashed, never loaded. Unlike a list of settings, it cannot omit one.
    contents = bytes(recording.path), pickle.dumps((dependencies, recording))
    return "-".join(hashlib.sha256(content).hexdigest()[:20] for content in contents)


def remove_stale_entries(cache: SummaryCache, current_keys: Collection[str]) -> None:
    """Remove other entries for the files of `current_keys`. Files that this run excludes keep theirs."""
    path_digests = set(map(_get_path_digest, current_keys))
    other_keys = set(cache.list_keys()).difference(current_keys)
    cache.remove_keys(key for key in other_keys if _get_path_digest(key) in path_digests)


def _get_path_digest(key: str) -> str:
    return key.partition("-")[0]


def _encode_entry(entry: CachedSummary) -> bytes:
    diagnostics_json = np.frombuffer(msgspec.json.encode(entry.diagnostics), np.uint8)
    arrays = entry.summary.get_arrays() | {_DIAGNOSTICS_MEMBER: diagnostics_json}
    sample = entry.sample
    arrays |= {"sample": sample.windows, "sample_counts": np.array([sample.stride, sample.source_count])}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def _decode_entry(content: bytes) -> CachedSummary:
    """Parse an .npz archive, whose checksums are verified as its members are read."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as archive:
            summary = RecordingSummary(**{name: archive[name] for name in RecordingSummary().get_arrays()})
            diagnostics_json = archive[_DIAGNOSTICS_MEMBER].tobytes()
            sample = WindowSample(archive["sample"], *archive["sample_counts"].tolist())
    except (KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError("corrupt cache entry") from error
    return CachedSummary(summary, msgspec.json.decode(diagnostics_json, type=list[Diagnostic]), sample)
