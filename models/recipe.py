"""The training configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import Definition, resolve_feature_set_name
from ethotag.edge.features.registry import DEFAULT_FEATURES
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.models.registry import (
    CATTLE_CLASSIFIERS,
    CLASSIFIER_KINDS,
    CUSTOM_ESTIMATOR_KIND,
    DEFAULT_CLASSIFIER,
    ClassifierKind,
)


class TrainingKeywords(StudyKeywords, total=False):
    """The fields of `Recipe` and the settings of `load_study`, as keywords. None selects the default."""

    window_s: float | None
    hop_s: float | None
    model_rate_hz: float | None
    channels: Sequence[str] | None
    features: str | Definition | None
    classifier: Any
    tune: bool | None
    ethogram: str | None
    seed: int | None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The training configuration: every choice that determines a model, apart from the study.

    Attributes:
        window_s: The window length. By default it is chosen from the bout lengths.
        hop_s: The time between the starts of consecutive windows. By default windows do not overlap.
        model_rate_hz: The rate to resample to. By default the lowest nominal rate in the study.
        channels: The channels to use. By default those that all the recordings have.
        features: The name of a feature set, or a feature definition.
        classifier: The name of a classifier, or a scikit-learn classifier, which is cloned for each fit.
        tune: Whether to select features and parameters as the cattle paper does, on the training windows.
        ethogram: The name of the ethogram. By default the study's first.
        seed: The seed of every random choice.

    Raises:
        EthotagError: `features` or `classifier` is unknown, or `tune` does not apply to `classifier`.
    """

    window_s: float | None = None
    hop_s: float | None = None
    model_rate_hz: float | None = None
    channels: Sequence[str] | None = None
    features: str | Definition = DEFAULT_FEATURES
    classifier: Any = DEFAULT_CLASSIFIER
    tune: bool = False
    ethogram: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.features, str):
            resolve_feature_set_name(self.features)
        if isinstance(self.classifier, str):
            if self.classifier not in CLASSIFIER_KINDS:
                raise EthotagError(
                    f"unknown classifier {self.classifier!r}",
                    f"Use one of {', '.join(CLASSIFIER_KINDS)}",
                    code=ErrorCode.UNKNOWN_NAME,
                )
        elif isinstance(self.classifier, type) or not hasattr(self.classifier, "fit"):
            raise EthotagError(
                f"{self.classifier!r} is not a classifier",
                "Set `classifier` to a name, or to an instance such as LinearSVC()",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if self.tune and self.classifier_kind.tuning is None:
            raise EthotagError(
                f"`tune` does not apply to classifier {self.classifier_name}",
                f"Set `classifier` to one of {', '.join(CATTLE_CLASSIFIERS)}",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )

    @property
    def classifier_kind(self) -> ClassifierKind:
        """The registry entry that describes how to train `classifier`."""
        if isinstance(self.classifier, str):
            return CLASSIFIER_KINDS[self.classifier]
        return CUSTOM_ESTIMATOR_KIND

    @property
    def classifier_name(self) -> str:
        """The registered name of `classifier`, or the class name of a scikit-learn classifier."""
        return self.classifier if isinstance(self.classifier, str) else type(self.classifier).__name__

    @property
    def features_name(self) -> str:
        """The name of the feature set, or ``custom`` for a feature definition."""
        return resolve_feature_set_name(self.features) if isinstance(self.features, str) else "custom"

    @property
    def uses_motion_features(self) -> bool:
        """Whether the feature set is ``motion``, which the rules for the label unknown read."""
        return self.features_name == "motion"

    @classmethod
    def split_keywords(cls, options: Mapping[str, Any]) -> tuple[Recipe, dict[str, Any]]:
        """Split keyword arguments into a recipe and the settings of `load_study`.

        Args:
            options: Keyword arguments. A recipe field that is None gets its default.

        Returns:
            The recipe, and the options that are not recipe fields.

        Raises:
            EthotagError: The recipe is invalid.
        """
        field_names = {field.name for field in fields(cls)}
        values = {name: value for name, value in options.items() if name in field_names and value is not None}
        study_settings = {name: value for name, value in options.items() if name not in field_names}
        return cls(**values), study_settings
