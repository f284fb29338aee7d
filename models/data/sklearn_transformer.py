"""The integer features as a step of a scikit-learn pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import Definition, FeatureSet
from ethotag.edge.features.registry import DEFAULT_FEATURES
from ethotag.edge.signals.samples import CHANNELS, INT16_MAX, INT16_MIN, Floats, get_kernel_counts_per_unit
from ethotag.edge.signals.windowing import WindowSpec


class WindowFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer from ``[N, samples, channels]`` windows to ``[N, features]``.

    Args:
        features: The name of a feature set, or a feature definition.
        rate_hz: The sample rate of the windows.
        channels: The channel names. By default three channels are ``ax ay az``, and six add ``gx gy gz``.
    """

    def __init__(
        self,
        features: str | Definition = DEFAULT_FEATURES,
        *,
        rate_hz: float,
        channels: Sequence[str] | None = None,
    ) -> None:
        self.features, self.rate_hz, self.channels = features, rate_hz, channels

    def fit(self, windows: ArrayLike, labels: Any = None) -> WindowFeatures:
        """Record the shape of a window. Nothing else is learnt.

        Args:
            windows: An array of shape ``[N, samples, channels]``.
            labels: Ignored.

        Returns:
            This transformer.

        Raises:
            EthotagError: The shape does not match `channels`, or the feature set does not support it.
        """
        shape = np.shape(windows)
        channel_counts = (3, 6) if self.channels is None else (len(self.channels),)
        if len(shape) != 3 or shape[2] not in channel_counts:
            raise EthotagError(
                f"the windows have shape {list(shape)}",
                "Pass [N, samples, channels], and set `channels` unless there are 3 or 6",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        channels = CHANNELS[: shape[2]] if self.channels is None else tuple(self.channels)
        self.spec_ = WindowSpec(channels, float(self.rate_hz), shape[1], shape[1])
        self._cached_feature_set: FeatureSet | None = FeatureSet.trace(self.features, self.spec_)
        return self

    def transform(self, windows: ArrayLike) -> Floats:
        """Compute the features.

        Args:
            windows: Floats in g and deg/s, or int16 counts as `Dataset` holds them.

        Returns:
            ``[N, features]`` values in physical units.

        Raises:
            EthotagError: `windows` has another shape or type, or a value that is not finite.
        """
        return self._get_feature_set().compute_physical_values(self._convert_to_counts(np.asarray(windows)))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """List the features.

        Args:
            input_features: Ignored.

        Returns:
            The name of each output column.
        """
        return np.array(self._get_feature_set().names, object)

    def __getstate__(self) -> dict[str, Any]:
        """Drop the traced feature set, which cannot be pickled when joblib sends a step to a worker."""
        return {**super().__getstate__(), "_cached_feature_set": None}

    def _get_feature_set(self) -> FeatureSet:
        check_is_fitted(self)
        self._cached_feature_set = self._cached_feature_set or FeatureSet.trace(self.features, self.spec_)
        return self._cached_feature_set

    def _convert_to_counts(self, windows: NDArray[Any]) -> NDArray[np.int16]:
        if windows.dtype.kind != "f" or windows.shape[2:] != (len(self.spec_.channels),):
            return windows  # The feature set rejects anything but int16 of the fitted shape.
        if not np.isfinite(windows).all():
            raise EthotagError(
                "`windows` has values that are not finite",
                "Remove those windows",
                code=ErrorCode.INVALID_VALUE,
            )
        counts_per_unit = [get_kernel_counts_per_unit(name) for name in self.spec_.channels]
        return np.asarray(np.rint(windows * counts_per_unit).clip(INT16_MIN, INT16_MAX), np.int16)
