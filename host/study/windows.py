"""Splits a study's recordings into windows."""

from collections.abc import Iterator, Sequence

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import CHANNELS
from ethotag.edge.signals.windowing import Windower, WindowingStatistics, Windows, WindowSpec
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.logs.problems import emit_problem_warnings
from ethotag.host.logs.recording import Recording
from ethotag.host.study.study import Study


def build_window_spec(
    study: Study,
    window_s: float,
    hop_s: float | None = None,
    rate_hz: float | None = None,
    channels: Sequence[str] | None = None,
) -> WindowSpec:
    """Build a spec, by default at the lowest nominal rate and with the channels that all tracks have."""
    reject_auto_axes(study)
    signals = [track.recording.signal for track in study.tracks]
    if channels is None:
        channels = [name for name in CHANNELS if all(name in signal.channels for signal in signals)]
    spec = WindowSpec.from_seconds(
        channels, get_lowest_rate_hz(study) if rate_hz is None else rate_hz, window_s, hop_s
    )
    check_signals(study, spec)
    return spec


def reject_auto_axes(study: Study) -> None:
    """Raise if a track's axes are ``auto``, for an operation that has no model to detect them with."""
    for track in study.tracks:
        if track.has_auto_axes:
            raise EthotagError(
                f'the axes of {track.animal} are "auto", which requires a trained model to compare with',
                "State them instead. `ethotag orient` prints them, given a model of the other recordings",
                study.path or track.recording.path,
                code=ErrorCode.MISSING_SETTING,
            )


def get_lowest_rate_hz(study: Study) -> float:
    return min(track.recording.signal.rate_hz for track in study.tracks)


def check_signals(study: Study, spec: WindowSpec) -> None:
    """Raise, before any samples are read, if a recording lacks a channel or its rate is too low."""
    for track in study.tracks:
        try:
            spec.check_signal(track.recording.signal.channels, track.recording.signal.rate_hz)
        except EthotagError as error:
            raise error.with_path(track.recording.path) from error


def iter_recording_windows(
    recording: Recording, spec: WindowSpec, statistics: WindowingStatistics | None = None
) -> Iterator[Windows]:
    """Yield batches of windows, then warn about the recording's problems and saturated values."""
    windower = Windower(spec, statistics)
    saturated_before = windower.tally.saturated_values
    try:
        yield from windower.iter_batches(recording.chunks())
    except EthotagError as error:
        raise error.with_path(recording.path) from error
    emit_problem_warnings(recording)
    saturated_count = windower.tally.saturated_values - saturated_before
    if saturated_count:
        emit_warning(
            "saturated_values",
            f"{saturated_count} values beyond 16 g or 2048 deg/s count as those limits.",
            recording.path,
        )


def make_no_windows_error(study: Study, spec: WindowSpec) -> EthotagError:
    source = study.path or (study.files[0] if len(study.files) == 1 else None)
    cause = f"no gap-free segment is as long as one window of {spec.window_s:.4g} s"
    return EthotagError(
        cause, "Use a longer recording or a shorter window", source, code=ErrorCode.INSUFFICIENT_DATA
    )
