"""The result of an evaluation: predictions for labelled windows, and their metrics."""

from dataclasses import asdict, dataclass
from typing import Any

import msgspec
import numpy as np

from ethotag.edge.signals.samples import Ints
from ethotag.models.data.dataset import Dataset
from ethotag.models.data.sequences import has_label_changes
from ethotag.models.evaluation.bootstrap import bootstrap_class_intervals, bootstrap_intervals
from ethotag.models.evaluation.deployment import WindowPredictions
from ethotag.models.evaluation.metrics import Scores, get_kappa_band, get_proportion_band
from ethotag.models.evaluation.sensor_cost import SensorCost
from ethotag.models.evaluation.sequence_metrics import (
    count_bouts,
    count_spurious_transitions,
    summarize_bouts,
)
from ethotag.models.evaluation.summary import AnimalScores, EvaluationSummary, Scoring


def choose_scored_labels(
    data: Dataset, predictions: WindowPredictions, has_decoder: bool
) -> tuple[Ints, Scoring]:
    """Return the labels for the main metrics. They skip the decoder if no sequence has two true labels."""
    deployed = predictions.deployed
    if not has_decoder:
        return deployed, "per_window"
    if has_label_changes(data.context.positions, data.labels):
        return deployed, "decoded"
    return np.where(deployed == len(data.classes), deployed, predictions.per_window), "decoder_skipped"


@dataclass(frozen=True)
class Evaluation:
    """Predictions for labelled windows, and their scores.

    Attributes:
        data: The labelled windows.
        classifier: The name of the classifier.
        features: The name of the feature set.
        split: The name of the split, or ``none`` for a trained model.
        description: A phrase that says what was held out.
        rows: The rows of `data` that were scored.
        predicted: The scored label for each of `rows`: a class index, or ``len(data.classes)`` for unknown.
        scoring: Whether `predicted` is decoded. See `choose_scored_labels`.
        window_predictions: The value of `predictions`, or None if `predicted` is all there is.
        sensor_cost: For a planned sensor, the comparison with the original recordings.
    """

    data: Dataset
    classifier: str
    features: str
    split: str
    description: str
    rows: Ints
    predicted: Ints
    scoring: Scoring = "per_window"
    window_predictions: WindowPredictions | None = None
    sensor_cost: SensorCost | None = None

    @property
    def predictions(self) -> WindowPredictions:
        """The deployed and per-window labels, and the novelty, for each of `rows`."""
        return self.window_predictions or WindowPredictions.from_labels(self.predicted)

    @property
    def scores(self) -> Scores:
        """The scores of the pooled predictions."""
        return Scores.from_labels(self.data.classes, self.data.labels[self.rows], self.predicted)

    @property
    def by_animal(self) -> dict[str, Scores]:
        """The scores of each animal."""
        names, animal_indices = np.unique(self.data.animals[self.rows], return_inverse=True)
        truth = self.data.labels[self.rows]
        return {
            name: Scores.from_labels(
                self.data.classes, truth[animal_indices == index], self.predicted[animal_indices == index]
            )
            for index, name in enumerate(names.tolist())
        }

    @property
    def lone_classes(self) -> dict[str, str]:
        """The animal for each class that only one animal shows. It is empty for a study of one animal."""
        animals = self.data.animals
        if len(set(animals.tolist())) < 2:
            return {}
        animals_by_class = {
            name: set(animals[self.data.labels == label].tolist())
            for label, name in enumerate(self.data.classes)
        }
        return {name: min(names) for name, names in animals_by_class.items() if len(names) == 1}

    def summarize(self) -> EvaluationSummary:
        """Compute every reported figure.

        Returns:
            The pooled, per-class and per-animal metrics, with bootstrap intervals.
        """
        pooled, by_animal = self.scores, self.by_animal
        order = self.rows.argsort()
        rows, predictions, classes = self.rows[order], self.predictions.select_rows(order), self.data.classes
        positions, truth = self.data.context.positions[rows], self.data.labels[rows]
        per_window = Scores.from_labels(classes, truth, predictions.per_window)
        bout_counts = count_bouts(positions, truth, predictions.deployed, len(classes))
        return EvaluationSummary(
            windows=len(self.data),
            scored_windows=len(self.rows),
            window_s=float(self.data.spec.window_s),
            classifier=self.classifier,
            feature_set=self.features,
            split=self.split,
            split_description=self.description,
            accuracy=pooled.accuracy,
            accuracy_band=get_proportion_band(pooled.accuracy),
            macro_f1=pooled.macro_f1,
            kappa=pooled.kappa,
            kappa_band=get_kappa_band(pooled.kappa),
            classes=list(pooled.classes),
            per_class=pooled.summarize_classes(),
            confusion=pooled.confusion.tolist(),
            intervals=bootstrap_intervals(list(by_animal.values())),
            per_animal={
                name: AnimalScores(
                    windows=int(scores.true_counts.sum()),
                    accuracy=scores.accuracy,
                    macro_f1=scores.macro_f1,
                    confusion=scores.confusion.tolist(),
                    unknown_by_class=scores.unknown_by_class,
                    budget_error=scores.budget_error,
                    budget_errors=scores.budget_errors.tolist(),
                )
                for name, scores in by_animal.items()
            },
            lone_classes=self.lone_classes,
            scoring=self.scoring,
            per_window_accuracy=per_window.accuracy,
            per_window_macro_f1=per_window.macro_f1,
            decoded_macro_f1=Scores.from_labels(classes, truth, predictions.deployed).macro_f1,
            unknown_fraction=pooled.unknown_fraction,
            unknown_by_class=pooled.unknown_by_class,
            spurious_transitions=count_spurious_transitions(positions, truth, predictions.deployed),
            per_window_spurious_transitions=count_spurious_transitions(
                positions, truth, predictions.per_window
            ),
            bouts=summarize_bouts(bout_counts.sum(axis=0)),
            class_bouts=dict(zip(classes, map(summarize_bouts, bout_counts), strict=True)),
            class_intervals=bootstrap_class_intervals(list(by_animal.values())),
        )

    def as_dict(self) -> dict[str, Any]:
        """Convert the result of `summarize` for JSON.

        Returns:
            The mapping that ``evaluate --json`` prints.
        """
        sensor_cost = {"sensor_cost": asdict(self.sensor_cost)} if self.sensor_cost else {}
        return dict(msgspec.to_builtins(self.summarize())) | sensor_cost
