"""The stored parameters of postprocessing. Field names are keys of model format 2.

Features are referenced by name, so the parameters stay valid when feature columns are selected or reordered.
The limits checked here guarantee that every back end can compute in int32.
"""

import msgspec

UNKNOWN_LABEL = "unknown"
MAX_NOVELTY_INPUT = 384
MAX_NOVELTY_INPUT_COUNT = 32
MAX_NOVELTY_WEIGHT = 255
MAX_NOVELTY_THRESHOLD = 2**29
_MAX_CENTRE_COUNT = 256
_MAX_HISTORY_WINDOWS = 32
_INT16_MAX = 2**15 - 1


def _check_range(name: str, values: list[int], low: int, high: int) -> None:
    for value in values:
        if not low <= value <= high:
            raise ValueError(f"{name} is {value}, expected {low} to {high}")


class Decoder(msgspec.Struct, frozen=True):
    """A causal decoder over the scores of the last `history_windows` windows of a sequence."""

    switch_penalty: int
    """The cost of a label change, in score counts. With 0, each label is the argmax of its window."""
    history_windows: int = 8

    def __post_init__(self) -> None:
        _check_range("switch_penalty", [self.switch_penalty], 0, _INT16_MAX)
        _check_range("history_windows", [self.history_windows], 2, _MAX_HISTORY_WINDOWS)


class NoveltyDetector(msgspec.Struct, frozen=True, kw_only=True):
    """A weighted squared distance to the nearest centre. Inputs are `log_features`, then `up_features`."""

    log_features: list[str]
    up_features: list[str]
    centres: list[list[int]]
    weights: list[list[int]]
    input_ranges: list[tuple[int, int]]
    """For each input, an inclusive range. If any input is outside, ``threshold + 1`` is added."""
    threshold: int
    """A window is unknown if its distance exceeds this."""

    def __post_init__(self) -> None:
        input_count = len(self.feature_names)
        _check_range("the input count", [input_count], 1, MAX_NOVELTY_INPUT_COUNT)
        _check_range("the centre count", [len(self.centres)], 1, _MAX_CENTRE_COUNT)
        _check_range("the row count of weights", [len(self.weights)], len(self.centres), len(self.centres))
        row_lengths = [*map(len, self.centres + self.weights), len(self.input_ranges)]
        _check_range("a row length", row_lengths, input_count, input_count)
        for row in (*self.centres, *self.input_ranges):
            _check_range("a centre or range limit", list(row), 0, MAX_NOVELTY_INPUT)
        for row in self.weights:
            _check_range("a weight", row, 0, MAX_NOVELTY_WEIGHT)
        _check_range("threshold", [self.threshold], 1, MAX_NOVELTY_THRESHOLD)

    @property
    def feature_names(self) -> list[str]:
        return [*self.log_features, *self.up_features]


class DetachmentRule(msgspec.Struct, frozen=True, kw_only=True):
    """A saturating counter of static windows. `detachment.create_detachment_rule` derives the values."""

    feature_names: tuple[str, str, str, str]
    """The standard deviation of acceleration, and the mean of each axis."""
    max_sd: int
    change_gain: int
    change_offset: int
    """A static window's means change by at most ``(sd * change_gain >> 8) + change_offset``, in L1 norm."""
    stride_windows: int
    """One window in this many is checked."""
    movement_penalty: int
    """A static check adds 1 to the counter, and any other subtracts this."""
    timeout_count: int
    """The tag is detached while the counter is at least this."""
    max_count: int
    timeout_s: float
    """The duration that `timeout_count` corresponds to, for reports."""

    def __post_init__(self) -> None:
        _check_range("max_sd or change_gain", [self.max_sd, self.change_gain], 0, _INT16_MAX)
        _check_range("change_offset", [self.change_offset], 0, 2**24)
        _check_range("stride_windows", [self.stride_windows], 1, 2**24)
        _check_range("movement_penalty", [self.movement_penalty], 1, _INT16_MAX)
        _check_range("max_count", [self.max_count], 1, 2**24)
        _check_range("timeout_count", [self.timeout_count], 1, self.max_count)


class Postprocessing(msgspec.Struct, frozen=True, kw_only=True):
    """The stages that follow an integer classifier. Each is optional."""

    decoder: Decoder | None = None
    novelty: NoveltyDetector | None = None
    detachment: DetachmentRule | None = None

    @property
    def has_unknown_label(self) -> bool:
        return self.novelty is not None or self.detachment is not None

    @property
    def feature_names(self) -> list[str]:
        """The distinct features that the stages read."""
        stages = [stage for stage in (self.novelty, self.detachment) if stage]
        return list(dict.fromkeys(name for stage in stages for name in stage.feature_names))
