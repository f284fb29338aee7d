"""Opens a single log, and converts it to a table of times, g and deg/s."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.problems import iter_table_chunks
from ethotag.host.logs.recording import Recording
from ethotag.host.output.paths import OutputPath
from ethotag.host.output.sample_table import iter_sample_batches, write_sample_table
from ethotag.host.output.tables import to_table
from ethotag.host.parsing.names import format_list
from ethotag.host.study.config.keywords import LogKeywords, add_default_time_zone
from ethotag.host.study.load import Source, load_study
from ethotag.host.study.study import Track
from ethotag.host.study.windows import reject_auto_axes

if TYPE_CHECKING:
    import pyarrow as pa


def open_recording(source: Source, **settings: Unpack[LogKeywords]) -> Recording:
    """Open the only recording in a log.

    Args:
        source: A log in any supported format, a table in memory, or a study file.
        **settings: The keys that a study would give the log, such as `columns`, `units` or `rate_hz`.
            `animal` and `placement` select one of several recordings.

    Returns:
        The recording, whose samples are read on demand.

    Raises:
        EthotagError: If the file is not a readable log, needs a setting, or has several recordings.
    """
    return _load_single_track(source, settings).recording


def _load_single_track(source: Source, settings: LogKeywords) -> Track:
    study = load_study(source, **settings)
    reject_auto_axes(study)
    tracks = study.tracks
    if len(tracks) > 1:
        animals = format_list(sorted(track.animal for track in tracks))
        raise EthotagError(
            f"the file has {len(tracks)} recordings, of {animals}",
            "Give one log, and select a recording with `animal` or `placement`",
            study.files[0],
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    return tracks[0]


def read_samples(source: Source, **settings: Unpack[LogKeywords]) -> pa.Table:
    """Read a whole log into memory.

    Args:
        source: A log in any supported format, or a table in memory.
        **settings: As for `open_recording`.

    Returns:
        A table with the columns ``time,ax,ay,az[,gx,gy,gz]``, in g and deg/s.

    Raises:
        EthotagError: If the log cannot be opened, or its channels change within the file.
    """
    recording = open_recording(source, **settings)
    return to_table(iter_sample_batches(iter_table_chunks(recording), recording.dated))


def convert(
    source: Source,
    output: OutputPath,
    *,
    overwrite: bool = False,
    utc: bool = False,
    **settings: Unpack[LogKeywords],
) -> int:
    """Write a log as a ``time,ax,ay,az[,gx,gy,gz]`` table in g and deg/s.

    Args:
        source: A log in any supported format, or a table in memory.
        output: The .csv or .parquet file to write.
        overwrite: Whether to replace an existing `output`.
        utc: Whether to write UTC instead of logger time. The logger's zone must be known.
        **settings: As for `open_recording`.

    Returns:
        The number of samples written.

    Raises:
        EthotagError: If the log cannot be opened, its channels change, or `output` exists.
    """
    track = _load_single_track(source, add_default_time_zone(settings) if utc else settings)
    recording, zone = track.recording, track.wearer.log.require_zone() if utc else None
    chunks = iter_table_chunks(recording)
    return write_sample_table(
        output, chunks, dated=recording.dated, inputs=[recording.path], overwrite=overwrite, zone=zone
    )
