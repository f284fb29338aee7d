"""Validates the options of a labelling session, and chooses their defaults."""

from ethotag.edge.errors import ErrorCode, UsageError
from ethotag.edge.inference.model import Model
from ethotag.host.study.config.schema import parse_keys, read_keys
from ethotag.host.study.labels import Ethogram
from ethotag.host.study.study import Study
from ethotag.host.study.windows import get_lowest_rate_hz
from ethotag.models.data.dataset import MIN_DEFAULT_WINDOW_SAMPLES, choose_window_s

_FALLBACK_WINDOW_S = 2


def check_audit_options(model: Model | None, precision: float | None, **model_options: object) -> None:
    if precision is not None and not model:
        raise UsageError("`precision` requires `audit`", "Give both", code=ErrorCode.MISSING_SETTING)
    if precision is not None and not 0 < precision < 0.5:
        cause = f"`precision` is {precision}, expected a fraction between 0 and 0.5, such as 0.02"
        raise UsageError(cause, code=ErrorCode.INVALID_ARGUMENT)
    for name, value in model_options.items():
        if model and value is not None:
            cause = f"`{name}` cannot be combined with `audit`, which uses the model's settings"
            raise UsageError(cause, code=ErrorCode.CONFLICTING_ARGUMENTS)


def select_ethogram(study: Study, name: str | None) -> Ethogram:
    """Return the study's ethogram, or one class per annotated label. `LabelState` adds answered classes."""
    if name or study.ethograms:
        assert study.path
        # `Study.ethograms` includes the classes that answers added, which can be renamed and deleted.
        name = study.ethogram(name).name
        labels = parse_keys(read_keys(study.path), study.path).ethograms[name]
        return Ethogram(name, {key: tuple(map(str, values)) for key, values in labels.items()})
    return Ethogram.from_labels({bout.label for track in study.tracks for bout in track.annotated})


def choose_default_window_s(study: Study, ethogram: Ethogram) -> float:
    """Return the window length of earlier answers, else that of `train`, else a fallback of about 2 s."""
    if study.answered_window_s:
        return study.answered_window_s
    timelines, rate_hz = [track.timeline(ethogram) for track in study.tracks], get_lowest_rate_hz(study)
    if any(timeline.runs for timeline in timelines):
        return choose_window_s(study.tracks, timelines, rate_hz)
    return max(_FALLBACK_WINDOW_S, MIN_DEFAULT_WINDOW_SAMPLES / rate_hz)
