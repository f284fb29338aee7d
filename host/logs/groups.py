"""Opens several logs together, so that files with one layout share an inferred unit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ethotag.edge.errors import EthotagError
from ethotag.host.logs.recording import Recording, UnitEvidence
from ethotag.host.logs.settings import LogSettings
from ethotag.host.parsing.gravity import is_plausible_gravity

type OpenResult = list[Recording] | EthotagError
type OpenFunction = Callable[[Path, LogSettings], list[Recording]]


def open_log_group(paths: Sequence[Path], settings: LogSettings, open_logs: OpenFunction) -> list[OpenResult]:
    """Return the recordings or the error of each file.

    A file whose own gravity determines no unit takes the unit inferred for files with the same columns.
    """
    results = [_try_open_logs(open_logs, path, settings) for path in paths]
    evidence_by_index = {
        index: evidence for index, result in enumerate(results) if (evidence := _find_evidence(result))
    }
    unit_counts: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for evidence in evidence_by_index.values():
        if evidence.unit:
            unit_counts[evidence.column_names][evidence.unit] += 1
    for index, evidence in evidence_by_index.items():
        if evidence.unit:
            continue
        for unit, _ in unit_counts[evidence.column_names].most_common():
            if is_plausible_gravity(evidence.gravity, unit):
                units = settings.units | {"acceleration": unit}
                results[index] = _try_open_logs(open_logs, paths[index], replace(settings, units=units))
                break
    return results


def _try_open_logs(open_logs: OpenFunction, path: Path, settings: LogSettings) -> OpenResult:
    try:
        return open_logs(path, settings)
    except EthotagError as error:
        return error


def _find_evidence(result: OpenResult) -> UnitEvidence | None:
    if isinstance(result, EthotagError):
        # `open_logs` raises a copy with the path. The reader's own error is its context.
        return getattr(result.__context__, "evidence", None)
    return result[0].unit_evidence
