"""Feature definitions, and the feature sets that result from tracing them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name

import msgspec
import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.registry import (
    DEFAULT_FEATURE_SET,
    DEFAULT_FEATURES,
    DEFINITION_PATH_BY_NAME,
    FEATURE_SETS,
)
from ethotag.edge.kernel import maths, ops
from ethotag.edge.kernel.graph import Graph, StoredGraph
from ethotag.edge.kernel.numpy_backend.program import NumpyProgram
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.edge.signals.windowing import WindowSpec

# Tree operators compare float32, which represents every integer up to this value exactly.
CLASSIFIER_INPUT_MAX = 2**24 - 1


@dataclass(frozen=True)
class Window:
    """The symbolic input of a feature definition.

    ``window["ax"]`` is that channel's series, at 2048 counts per g or 16 per deg/s. Indexing by a channel
    that `spec` lacks raises `EthotagError`.

    Attributes:
        spec: The window's channels, rate and length.
    """

    spec: WindowSpec

    def __getitem__(self, name: str) -> ops.Value:
        if name not in self.spec.channels:
            raise EthotagError(
                f"these features need {name}, but the channels are {', '.join(self.spec.channels)}",
                "Change `channels`, or choose another feature set",
                code=ErrorCode.INCOMPATIBLE_SIGNAL,
            )
        return ops.channel(self.spec.channels.index(name), self.spec.window_samples)


@dataclass(frozen=True)
class Feature:
    """One integer per window.

    Attributes:
        name: A name that is unique within the feature set.
        value: The scalar kernel value.
        counts_per_unit: The divisor that converts `value` to physical units.
    """

    name: str
    value: ops.Value
    counts_per_unit: float = 1


Definition = Callable[[Window], Iterable[Feature]]


def resolve_feature_set_name(name: str) -> str:
    """Return the built-in set that `name` selects, resolving `DEFAULT_FEATURE_SET`."""
    if name not in (*FEATURE_SETS, DEFAULT_FEATURE_SET):
        raise EthotagError(
            f"unknown feature set {name}", f"Use {', '.join(FEATURE_SETS)}", code=ErrorCode.UNKNOWN_NAME
        )
    return DEFAULT_FEATURES if name == DEFAULT_FEATURE_SET else name


class StoredFeatures(msgspec.Struct, frozen=True):
    """A feature set in a model file. Field names are stored keys."""

    names: list[str]
    counts_per_unit: list[float]
    graph: StoredGraph


class FeatureSet:
    """Features traced for one window shape. `FeatureSet.trace` creates one from a definition.

    Args:
        spec: The input windows.
        features: The traced features.

    Attributes:
        names: The feature names, in column order.
        counts_per_unit: For each feature, the divisor that converts it to physical units.
        graph: The computation graph.

    Raises:
        EthotagError: There is no feature, a name is repeated, or a feature is a series.
    """

    def __init__(self, spec: WindowSpec, features: Iterable[Feature]) -> None:
        self.spec, self._features = spec, list(features)
        self.names = [feature.name for feature in self._features]
        if not self.names:
            raise EthotagError("a feature set needs at least one feature", code=ErrorCode.INVALID_ARGUMENT)
        if len(set(self.names)) < len(self.names):
            raise EthotagError("the names in a feature set must be unique", code=ErrorCode.DUPLICATE_NAME)
        for feature in self._features:
            if feature.value.length:
                raise EthotagError(
                    f"feature {feature.name} is a series",
                    "Reduce it with sum, min or max",
                    code=ErrorCode.UNSUPPORTED_OPERATION,
                )
        self.counts_per_unit = [float(feature.counts_per_unit) for feature in self._features]
        self.graph = Graph([feature.value for feature in self._features])
        self._program = NumpyProgram(self.graph)

    @classmethod
    def trace(cls, definition: str | Definition, spec: WindowSpec) -> FeatureSet:
        """Trace a feature definition.

        Args:
            definition: A function from a `Window` to features, or the name of a built-in set.
            spec: The input windows.

        Returns:
            The feature set.

        Raises:
            EthotagError: The name is unknown, a channel is missing, or an operation is invalid or could
                overflow.
        """
        if isinstance(definition, str):
            built_in: Definition = resolve_name(DEFINITION_PATH_BY_NAME[resolve_feature_set_name(definition)])
            return cls(spec, built_in(Window(spec)))
        return cls(spec, definition(Window(spec)))

    def compute(self, windows: NDArray[np.int16], threads: bool = True) -> Ints:
        """Compute the integer features.

        Args:
            windows: int16 ``[N, samples, channels]``.
            threads: Whether to process a large batch on several threads.

        Returns:
            int64 ``[N, features]``.

        Raises:
            EthotagError: `windows` has the wrong type or shape.
        """
        self.spec.check(windows)
        return self._program(windows, threads)

    def compute_physical_values(self, windows: NDArray[np.int16]) -> Floats:
        """Compute the features in physical units, such as g and degrees.

        Args:
            windows: int16 ``[N, samples, channels]``.

        Returns:
            float64 ``[N, features]``.

        Raises:
            EthotagError: `windows` has the wrong type or shape.
        """
        return np.asarray(self.compute(windows) / np.array(self.counts_per_unit))

    def select(self, columns: Sequence[int]) -> FeatureSet:
        """Select a subset of the features.

        Args:
            columns: Feature indices.

        Returns:
            A feature set with those features, in that order.
        """
        return FeatureSet(self.spec, [self._features[column] for column in columns])

    def saturate_values(self) -> FeatureSet:
        """Limit the features to a classifier's input range.

        Returns:
            A feature set whose values saturate at ``±(2**24 - 1)``.
        """
        limit = CLASSIFIER_INPUT_MAX
        return FeatureSet(
            self.spec,
            [replace(feature, value=maths.clip(feature.value, -limit, limit)) for feature in self._features],
        )

    def to_stored(self) -> StoredFeatures:
        """Convert the feature set for a model file.

        Returns:
            The names, scales and graph.
        """
        return StoredFeatures(self.names, self.counts_per_unit, self.graph.to_stored())

    @classmethod
    def load(cls, stored: StoredFeatures, spec: WindowSpec) -> FeatureSet:
        """Rebuild a feature set from a model file.

        Args:
            stored: The names, scales and graph.
            spec: The input windows.

        Returns:
            The feature set.

        Raises:
            EthotagError: The graph contains an invalid operation.
        """
        values = Graph.load(stored.graph).outputs
        return cls(
            spec, (Feature(*row) for row in zip(stored.names, values, stored.counts_per_unit, strict=True))
        )
