"""Per-window scores of the default model by animal: unchanged, with a rotated tag, and with float features.

python benchmarks/robustness.py [--seeds 0 1 2] [--studies cows coarse fine]
"""

import argparse
import logging
from dataclasses import replace

import numpy as np
from accuracy import STUDIES
from motion_in_floats import motion_in_floats
from scipy.spatial.transform import Rotation
from timing import DATA, print_rows

from ethotag.host.study.load import load_study
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.data.augmentation import augment_windows, draw_time_shifts
from ethotag.models.data.dataset import load_dataset
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.splits import make_split
from ethotag.models.evaluation.metrics import Scores
from ethotag.models.onnx_export.model_builder import predict_exported_labels
from ethotag.models.recipe import Recipe

ROTATIONS = [Rotation.from_euler(axis, degrees, degrees=True) for axis in "xyz" for degrees in (30, -30)]


def rotate_windows(windows, rotation):
    vectors = rotation.apply(windows.reshape(-1, 3).astype(float))
    return np.rint(vectors).clip(-32768, 32767).astype(np.int16).reshape(windows.shape)


def compute_float_feature_ranks(dataset, names, seed):
    """Return the float64 features of the original and augmented windows as ranks, which is all trees use.

    The augmentation is that of a study whose tags are not mounted alike.
    """
    windows, versions = dataset.windows.samples, []
    shifts = draw_time_shifts(dataset.spec, dataset.context.positions, dataset.labels, seed)
    for version in (windows, *augment_windows(windows, dataset.spec, seed, shifts, 17)):
        values_by_name = motion_in_floats(version, dataset.spec.rate_hz)
        versions.append([values_by_name[name] for name in names])
    return np.stack(
        [np.unique(column, return_inverse=True)[1] for column in np.swapaxes(versions, 0, 1)], axis=2
    )


def score_by_animal(dataset, matrix, recipe, test_matrices):
    """Return leave-one-animal-out scores for each ``[windows, features]`` matrix in `test_matrices`."""
    predicted = np.empty((len(test_matrices), len(dataset)), int)
    for train, test in make_split(dataset, "animal").iter_folds(dataset):
        fitted = ClassifierTrainer(matrix[train], recipe.seed).fit(recipe)
        predicted[:, test] = [predict_exported_labels(fitted, values[test]) for values in test_matrices]
    return [Scores.from_labels(dataset.classes, dataset.labels, labels) for labels in predicted]


def measure_scores(dataset, seed):
    recipe = Recipe(seed=seed)
    features, matrix = compute_feature_matrix(dataset, recipe)
    rotated_values = [
        features.compute(rotate_windows(dataset.windows.samples, rotation)) for rotation in ROTATIONS
    ]
    baseline, *rotated_scores = score_by_animal(dataset, matrix, recipe, [matrix.values, *rotated_values])
    float_matrix = replace(
        matrix,
        transitions=None,
        augmentations=None,
        augmented_values=compute_float_feature_ranks(dataset, features.names, seed),
    )
    (float_scores,) = score_by_animal(dataset, float_matrix, recipe, [float_matrix.values])
    worst = min(scores.macro_f1 for scores in rotated_scores)
    return (
        baseline.accuracy,
        baseline.macro_f1,
        baseline.macro_f1 - worst,
        float_scores.macro_f1 - baseline.macro_f1,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=["cows", "coarse"])
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in args.studies:
        path, window_s = STUDIES[name]
        dataset = load_dataset(load_study(DATA / path), Recipe(window_s=window_s))
        metrics_by_seed = {seed: measure_scores(dataset, seed) for seed in args.seeds}
        metrics_by_seed["mean"] = np.mean(list(metrics_by_seed.values()), axis=0)
        print(f"{path}: {len(dataset):,} windows of {window_s} s\n")
        print_rows(
            ["Seed", "Accuracy", "Macro-F1", "Lost to the worst 30° rotation", "Lost to integers"],
            [[seed, *(f"{metric:.3f}" for metric in row)] for seed, row in metrics_by_seed.items()],
        )


if __name__ == "__main__":
    main()
