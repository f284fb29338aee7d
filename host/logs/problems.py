"""Reports the problems that reading a recording found."""

from collections.abc import Iterator

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.logs.recording import Recording


def emit_problem_warnings(recording: Recording) -> None:
    """Emit each of `recording.problems` as a warning."""
    for problem in recording.problems:
        emit_warning("recording_problem", problem, recording.path)


def iter_table_chunks(recording: Recording) -> Iterator[Chunk]:
    """Yield the chunks, reject a change of channels, and finally warn of the recording's problems."""
    for chunk in recording.chunks():
        if chunk.signal.channels != recording.signal.channels:
            raise EthotagError(
                "the channels change within the file",
                "Convert each part separately, with `start` and `end`",
                recording.path,
                code=ErrorCode.INCOMPATIBLE_SIGNAL,
            )
        yield chunk
    emit_problem_warnings(recording)
