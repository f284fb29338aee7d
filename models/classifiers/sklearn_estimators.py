"""Creates, fits and runs scikit-learn estimators on integer features and class indices."""

import warnings
from contextlib import AbstractContextManager
from pkgutil import resolve_name
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import ThreadpoolController

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.classifiers.tree_quantization import is_tree_model
from ethotag.models.registry import CLASSIFIER_KINDS

_THREAD_POOLS = ThreadpoolController()
# In standard deviations: far above float64 rounding error, and far below any meaningful difference.
_JITTER_SD = 1e-4


class JitteredKNeighborsClassifier(KNeighborsClassifier):  # type: ignore[misc]
    """k nearest neighbours without distance ties, which each implementation would break differently.

    Integer features make ties common, so each training point gets a small deterministic jitter.
    """

    def fit(self, values: Floats, labels: Ints) -> JitteredKNeighborsClassifier:
        self.n_neighbors: int = min(self.n_neighbors, len(labels))
        self.points_ = values + np.random.default_rng(0).normal(0, _JITTER_SD, values.shape)
        self.labels_ = labels
        super().fit(self.points_, labels)
        return self


def limit_native_threads() -> AbstractContextManager[object]:
    """Use one BLAS and OpenMP thread: more slow down small fits, and change floating-point sums."""
    limiter: AbstractContextManager[object] = _THREAD_POOLS.limit(limits=1)
    return limiter


def create_lightgbm_classifier(**parameters: Any) -> Any:
    """Return a deterministic, single-threaded ``LGBMClassifier``. LightGBM is an optional dependency."""
    try:
        from lightgbm import LGBMClassifier
    except (ImportError, OSError) as error:
        raise EthotagError(
            f"lgbm needs LightGBM, which did not load: {error}",
            "Run `pip install lightgbm` and install the system's OpenMP, or use hgbc",
            code=ErrorCode.MISSING_DEPENDENCY,
        ) from error
    return LGBMClassifier(n_jobs=1, deterministic=True, force_col_wise=True, verbose=-1, **parameters)


def make_estimator(classifier: Any, seed: int) -> Any:
    """Return an unfitted estimator for a name or an instance, with `seed` as each unset ``random_state``."""
    if isinstance(classifier, str):
        kind = CLASSIFIER_KINDS[classifier]
        assert kind.estimator_factory is not None
        estimator = resolve_name(kind.estimator_factory)(**kind.estimator_parameters)
    else:
        estimator = clone(classifier)
    unset_names = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset_names, seed))


def fit_estimator(estimator: Any, values: Ints, labels: Ints) -> Any:
    """Fit `estimator`, after a `StandardScaler` unless it is a tree model. One class is sufficient."""
    if np.ptp(labels) == 0 or not np.ptp(values, axis=0).any():
        estimator = DecisionTreeClassifier()  # It fits one leaf, where most estimators raise an error.
    elif not is_tree_model(estimator):
        estimator = make_pipeline(StandardScaler(), estimator)
    with limit_native_threads(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        # scikit-learn's MLP catches KeyboardInterrupt, and would return a partly trained model.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            return estimator.fit(values.astype(np.float64), labels)
        except UserWarning as warning:
            raise warning.__context__ or warning from None


def predict_probabilities(estimator: Any, values: Ints, class_count: int) -> Floats:
    """Return ``[N, class_count]`` probabilities, with 0 for unseen classes. Margins get a softmax."""
    with limit_native_threads():
        if hasattr(estimator, "predict_proba"):
            seen_probabilities = estimator.predict_proba(values.astype(np.float64))
        else:
            margins = estimator.decision_function(values.astype(np.float64))
            seen_probabilities = softmax(np.outer(margins, [-1, 1]) if margins.ndim == 1 else margins, axis=1)
    probabilities = np.zeros((len(values), class_count))
    probabilities[:, estimator.classes_] = seen_probabilities
    return probabilities
