"""The classifiers, splits and strategies that users choose by name.

The command line reads this module at start-up, so implementations are given as ``module:attribute`` import
paths and are loaded on first use.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

_CLASSIFIERS_PACKAGE = "ethotag.models.classifiers"
_FIT_SKLEARN = f"{_CLASSIFIERS_PACKAGE}.sklearn_training:fit_sklearn_classifier"
# Without an L2 penalty, a very rare class makes boosting diverge until most of its windows are wrong.
_BOOSTING_L2_PENALTY = 1.0


@dataclass(frozen=True)
class TuningProtocol:
    """How the cattle paper tunes a classifier. The paper names no parameter values, so those are ours."""

    parameter_grid: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Candidate values by parameter name. The simplest model comes first, and so wins a tie."""
    top_feature_count: int | None = None
    """Keep this many features, ranked by Gini importance. None keeps all."""


@dataclass(frozen=True)
class FitCost:
    """A rough linear model of one fit's CPU time, to decide whether folds run in worker processes."""

    fixed_s: float = 0.02
    per_million_values_s: float = 1
    """The time for each million entries of the ``[windows, features]`` matrix."""

    def estimate_cpu_s(self, window_count: int, feature_count: int) -> float:
        return self.fixed_s + self.per_million_values_s * window_count * feature_count / 1e6


@dataclass(frozen=True, kw_only=True)
class ClassifierKind:
    """How to train one kind of classifier. Add an entry to `CLASSIFIER_KINDS` to offer a new one."""

    fit_function: str = _FIT_SKLEARN
    """The import path of a function ``(ClassifierTrainer, Recipe) -> FittedClassifier``."""
    estimator_factory: str | None = None
    """The import path of a scikit-learn estimator class or factory, if the kind is backed by one."""
    estimator_parameters: Mapping[str, object] = field(default_factory=dict)
    uses_augmentation: bool = False
    """Whether it trains on augmented windows. The papers' methods do not, so they stay as published."""
    uses_postprocessing: bool = False
    """Whether its models have a decoder and the label unknown."""
    exports_to_c: bool = False
    tuning: TuningProtocol | None = None
    cost: FitCost = field(default_factory=FitCost)


DEFAULT_CLASSIFIER = "default"
# The cattle paper's random forest, whose Gini importances rank the features.
RANKING_CLASSIFIER = "rf"
TUNING_FOLD_COUNT = 10

# The hen paper states no parameters, so its classifiers keep close to their library's defaults.
CLASSIFIER_KINDS = {
    DEFAULT_CLASSIFIER: ClassifierKind(
        fit_function=f"{_CLASSIFIERS_PACKAGE}.default_classifier:fit_default_classifier",
        uses_augmentation=True,
        uses_postprocessing=True,
        cost=FitCost(0.5, 5),
        exports_to_c=True,
    ),
    "dt": ClassifierKind(
        estimator_factory="sklearn.tree:DecisionTreeClassifier",
        cost=FitCost(0.02, 0.5),
        exports_to_c=True,
        tuning=TuningProtocol({"ccp_alpha": (0.03, 0.01, 0.003, 0.001, 0.0)}, top_feature_count=3),
    ),
    RANKING_CLASSIFIER: ClassifierKind(
        estimator_factory="sklearn.ensemble:RandomForestClassifier",
        estimator_parameters={"n_estimators": 500, "max_features": 5},
        cost=FitCost(0.75, 6),
        exports_to_c=True,
        tuning=TuningProtocol(),
    ),
    "et": ClassifierKind(
        estimator_factory="sklearn.ensemble:ExtraTreesClassifier", exports_to_c=True, cost=FitCost(0.15, 1)
    ),
    "bag": ClassifierKind(
        estimator_factory="sklearn.ensemble:BaggingClassifier", exports_to_c=True, cost=FitCost(0.05, 3)
    ),
    "lgbm": ClassifierKind(
        estimator_factory=f"{_CLASSIFIERS_PACKAGE}.sklearn_estimators:create_lightgbm_classifier",
        estimator_parameters={"reg_lambda": _BOOSTING_L2_PENALTY},
        cost=FitCost(0.3, 8),
        exports_to_c=True,
    ),
    "hgbc": ClassifierKind(
        estimator_factory="sklearn.ensemble:HistGradientBoostingClassifier",
        # Early stopping makes a stratified validation split, which fails for a class with one window.
        estimator_parameters={"early_stopping": False, "l2_regularization": _BOOSTING_L2_PENALTY},
        cost=FitCost(0.5, 8),
        exports_to_c=True,
    ),
    "knn": ClassifierKind(
        estimator_factory=f"{_CLASSIFIERS_PACKAGE}.sklearn_estimators:JitteredKNeighborsClassifier",
        estimator_parameters={"algorithm": "brute"},
        tuning=TuningProtocol({"n_neighbors": (15, 9, 7, 5, 3)}, top_feature_count=3),
    ),
    "svm": ClassifierKind(
        estimator_factory="sklearn.svm:SVC",
        estimator_parameters={"break_ties": True},
        tuning=TuningProtocol({"C": (1, 10, 100)}),
    ),
    "linear-svc": ClassifierKind(estimator_factory="sklearn.svm:LinearSVC"),
    "lr": ClassifierKind(
        estimator_factory="sklearn.linear_model:LogisticRegression", estimator_parameters={"max_iter": 1000}
    ),
    "gnb": ClassifierKind(estimator_factory="sklearn.naive_bayes:GaussianNB", cost=FitCost(0.02, 0.05)),
    "mlp": ClassifierKind(estimator_factory="sklearn.neural_network:MLPClassifier", cost=FitCost(0.2, 8)),
}
# The kind of a scikit-learn estimator that a user passes instead of a name.
CUSTOM_ESTIMATOR_KIND = ClassifierKind(cost=FitCost(0.2, 5))

CLASSIFIERS = tuple(CLASSIFIER_KINDS)
TREE_CLASSIFIERS = tuple(name for name, kind in CLASSIFIER_KINDS.items() if kind.exports_to_c)
CATTLE_CLASSIFIERS = tuple(name for name, kind in CLASSIFIER_KINDS.items() if kind.tuning)

SPLITS = ("animal", "day", "time", "random")

KERNEL_RIDGE = "krr"
LEARNERS = (KERNEL_RIDGE, *CLASSIFIERS)
HEN_CLASSIFIERS = ("linear-svc", "lr", "mlp", "bag", "knn", "dt", "gnb", "et", "rf", "hgbc", "lgbm")

DEFAULT_STRATEGY = "default"
HEN_STRATEGIES = ("random", "uncertainty", "entropy", "margin", "emc", "css", "dwu")
STRATEGIES = (DEFAULT_STRATEGY, *HEN_STRATEGIES, "qbc", "dwu-inverse")
HEN_BATCH_SIZES = (5, 10, 15, 20, 25, 30)

DEFAULT_C_PACKAGE = "cmake"
C_PACKAGES = (DEFAULT_C_PACKAGE, "arduino", "zephyr", "esp-idf")
