"""The metadata of a model file. Field names are stored keys: changing one changes the file format."""

from typing import Any, Literal

import msgspec

from ethotag.edge.features.definition import StoredFeatures
from ethotag.edge.model_format.postprocessing import Postprocessing
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes

FORMAT_VERSION = 2
# A model without postprocessing or default axes has this version, so that older releases can run it.
BASE_FORMAT_VERSION = 1


class LinkFunction(msgspec.Struct, frozen=True):
    """Converts scores to probabilities: divide by `scale`, then normalise (``share``) or apply softmax."""

    kind: Literal["share", "softmax"]
    scale: float


class SequenceTest(msgspec.Struct, frozen=True, kw_only=True):
    """A test of postprocessing: an initial state, indices into the test windows, and the expected outputs."""

    state: list[int]
    window_indices: list[int]
    starts_sequence: list[bool]
    labels: list[int]
    novelty_distances: list[int] | None
    next_state: list[int]


class SelfTest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Test vectors: little-endian int16 windows, with their expected per-window labels and scores."""

    windows: bytes
    labels: list[int]
    scores: list[list[int | float]]
    sequences: tuple[SequenceTest, ...] = ()


class TrainedFeatures(StoredFeatures, frozen=True):
    ranges: list[tuple[int, int]] | None = None
    """For each feature, the interval that contained 99% of its training values."""


class MountingDensity(msgspec.Struct, frozen=True, kw_only=True):
    """A Gaussian mixture over `edge.mounting.descriptor`, as little-endian float16 tables."""

    centres: bytes
    whitening: bytes
    """The upper triangle of each component's whitening matrix, row by row."""
    margin: float
    """The lead in score that a rotation needs over the identity."""


class Mounting(msgspec.Struct, frozen=True, kw_only=True):
    """How the training sensors were mounted. Their placements are in the provenance."""

    axes: str
    """The mapping for samples that have none of their own."""
    gravity_g: float | None
    density: MountingDensity | None

    def __post_init__(self) -> None:
        Axes.parse(self.axes)


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """Everything needed to use a model. docs/model-file.md describes each field."""

    format_version: int = BASE_FORMAT_VERSION
    classes: tuple[str, ...]
    channels: tuple[str, ...]
    counts_per_unit: tuple[int, ...]
    rate_hz: float
    window_samples: int
    hop_samples: int
    classifier: str
    exact: bool
    """Whether scores are integers, and therefore bit-identical on every processor."""
    link: LinkFunction
    provenance: dict[str, Any]
    validation: dict[str, Any] | None
    features: TrainedFeatures
    self_test: SelfTest
    postprocessing: Postprocessing | None = None
    mounting: Mounting | None = None

    @property
    def default_axes(self) -> Axes:
        """The mapping for samples that have none of their own."""
        return Axes.parse(self.mounting.axes) if self.mounting else IDENTITY_AXES

    def __post_init__(self) -> None:
        if self.postprocessing is None:
            return
        if self.format_version == BASE_FORMAT_VERSION or not self.exact or not self.self_test.sequences:
            raise ValueError("postprocessing requires format version 2, integer scores and sequence tests")
        missing_names = set(self.postprocessing.feature_names) - set(self.features.names)
        if missing_names:
            raise ValueError(f"postprocessing reads the missing feature {min(missing_names)}")
