"""The default model on every real data set, beside the cattle paper's method and LightGBM.

python benchmarks/accuracy.py [--seeds 0 1 2] [--studies cows storks] [--results accuracy.jsonl]

Each measurement is appended to the results file as it finishes, and is not repeated by a later run.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from timing import DATA, print_rows

from ethotag.edge.postprocessing.novelty import compute_novelty_distances
from ethotag.host import load_study
from ethotag.models import Recipe, evaluate, load_dataset
from ethotag.models.classifiers.novelty_fitting import fit_novelty_detector
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.splits import make_split
from ethotag.models.data.transitions import compute_transition_features
from ethotag.models.evaluation.metrics import Scores

STUDIES = {
    "cows": ("cows/study.toml", 10),
    "coarse": ("seals/coarse.toml", 2),
    "fine": ("seals/fine.toml", 2),
    "storks": ("storks/study.toml", 3.7),
    "gulls": ("gulls/study.toml", 2),
    "reindeer": ("reindeer/study.toml", 2),
}
BASELINES = {
    "paper": {"features": "cattle", "classifier": "rf"},
    "lightgbm": {
        "classifier": LGBMClassifier(
            class_weight="balanced", colsample_bytree=0.3, max_bin=63, verbose=-1, n_jobs=1
        )
    },
}
FAULTS = {
    "Zeros": np.zeros_like,
    "Stuck": lambda windows: windows[:, :1].repeat(windows.shape[1], axis=1),
    "Scale x4": lambda windows: (windows.astype(int) * 4).clip(-32768, 32767).astype(np.int16),
    "Scale /4": lambda windows: windows // 4,
}
SMALL_ANIMAL_COUNTS, SMALL_STUDY_DRAWS = (2, 3, 4), 20


def prepare_folds(study_name, **options):
    path, window_s = STUDIES[study_name]
    recipe = Recipe(window_s=window_s, **options)
    dataset = load_dataset(load_study(DATA / path), recipe)
    split = make_split(dataset)
    return recipe, dataset, *compute_feature_matrix(dataset, recipe, [split]), split.iter_folds(dataset)


def measure_default(study_name, seed):
    path, window_s = STUDIES[study_name]
    summary = evaluate(DATA / path, window_s=window_s, seed=seed, workers=1).as_dict()
    return {key: value for key, value in summary.items() if key == "bouts" or np.isscalar(value)}


def measure_baseline(study_name, options):
    """Score the scikit-learn estimator itself on `evaluate`'s folds, because export only adds time."""
    recipe, dataset, _, matrix, folds = prepare_folds(study_name, **options)
    predicted = np.empty(len(dataset), int)
    for train, test in folds:
        estimator = ClassifierTrainer(matrix[train], 0).fit_estimator(recipe.classifier, slice(None), {})
        predicted[test] = estimator.predict(matrix.values[test])
    return {"macro_f1": Scores.from_labels(dataset.classes, dataset.labels, predicted).macro_f1}


def measure_novelty(study_name, seed):
    """Apply each fold's detector to test windows with synthetic faults, and refit it without each class."""
    _, dataset, features, matrix, folds = prepare_folds(study_name, seed=seed)
    fault_values = [features.compute(corrupt(dataset.windows.samples)) for corrupt in FAULTS.values()]
    fault_novelty = np.empty((len(FAULTS), len(dataset)))
    # Another seed gives transitions that no detector was fitted to.
    transitions, transition_novelty = compute_transition_features(dataset, features, seed + 1), []
    class_novelty = np.empty((len(dataset.classes), len(dataset)))

    def compute_novelty(training, values):
        detector = fit_novelty_detector(training, seed)
        return compute_novelty_distances(detector, values, features.names) / detector.threshold

    for train, test in folds:
        training = matrix[train]
        faulty = np.concatenate([values[test] for values in fault_values])
        fault_novelty[:, test] = compute_novelty(training, faulty).reshape(len(FAULTS), -1)
        test_transitions = transitions.select_source_rows(test, len(dataset))
        transition_novelty.extend(compute_novelty(training, test_transitions.values))
        for label, novelty in enumerate(class_novelty):
            novelty[test] = compute_novelty(training[training.labels != label], matrix.values[test])
    return {
        "faults": (fault_novelty > 1).mean(axis=1).tolist(),
        "transitions": float(np.mean(np.array(transition_novelty) > 1)),
        "auroc": {
            name: roc_auc_score(dataset.labels == label, class_novelty[label])
            for label, name in enumerate(dataset.classes)
        },
    }


def measure_small_studies(study_name, seed):
    """Fit detectors to random subsets of the animals, and return the unknown fractions of the others."""
    _, dataset, features, matrix, _ = prepare_folds(study_name, seed=seed)
    rng, animals = np.random.default_rng(seed), matrix.animal_indices
    fault_values = [features.compute(corrupt(dataset.windows.samples)) for corrupt in FAULTS.values()]
    fractions_by_count = {}
    for animal_count in (count for count in SMALL_ANIMAL_COUNTS if count <= animals.max()):
        fractions = []
        for _ in range(SMALL_STUDY_DRAWS):
            is_training = np.isin(animals, rng.choice(animals.max() + 1, animal_count, replace=False))
            detector = fit_novelty_detector(matrix[np.flatnonzero(is_training)], seed)
            has_trained_class = np.isin(matrix.labels, matrix.labels[is_training])
            test_values = [
                matrix.values[~is_training & has_trained_class],
                matrix.values[~is_training],
                *(values[~is_training] for values in fault_values),
            ]
            distances = (
                compute_novelty_distances(detector, values, features.names) for values in test_values
            )
            fractions.append([np.mean(row > detector.threshold) for row in distances])
        trained_classes, all_classes, *faults = np.mean(fractions, axis=0).tolist()
        fractions_by_count[str(animal_count)] = [trained_classes, all_classes, min(faults)]
    return fractions_by_count


MEASUREMENTS = {"default": measure_default, "novelty": measure_novelty, "small": measure_small_studies}


def collect_results(path, study_names, methods, seeds):
    """Return the measurements by study and method, as a list over seeds. A baseline has seed 0 only."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    stored = {tuple(key): value for key, value in map(json.loads, lines)}
    results = {}
    for study_name in study_names:
        for method in methods:
            for seed in [0] if method in BASELINES else seeds:
                key = study_name, method, seed
                if key not in stored:
                    if method in BASELINES:
                        stored[key] = measure_baseline(study_name, BASELINES[method])
                    else:
                        stored[key] = MEASUREMENTS[method](study_name, seed)
                    line = json.dumps([key, stored[key]])
                    print(line, file=sys.stderr, flush=True)
                    if path:
                        with path.open("a") as file:
                            print(line, file=file)
                results.setdefault(method, {}).setdefault(study_name, []).append(stored[key])
    return results


def compute_mean(runs, key):
    return np.mean([run[key] for run in runs], axis=0)


def print_default_tables(results):
    baselines = [name for name in BASELINES if name in results]
    scores, sequences = [], []
    for name, runs in results["default"].items():
        by_seed = ", ".join(f"{run['macro_f1']:.3f}" for run in runs)
        means = [
            compute_mean(runs, "macro_f1"),
            *(results[baseline][name][0]["macro_f1"] for baseline in baselines),
        ]
        scores.append([name, runs[0]["split"], by_seed, *(f"{mean:.3f}" for mean in means)])
        bouts = [run["bouts"] for run in runs]
        sequences.append(
            [
                name,
                *(f"{compute_mean(runs, key):.3f}" for key in ("per_window_macro_f1", "decoded_macro_f1")),
                *(
                    f"{compute_mean(runs, prefix + 'spurious_transitions'):,.0f}"
                    for prefix in ("per_window_", "")
                ),
                *(f"{compute_mean(bouts, key):.2f}" for key in ("precision", "recall")),
                f"{compute_mean(runs, 'unknown_fraction'):.2%}",
            ]
        )
    print_rows(["Study", "Split", "Macro-F1 by seed", "Mean", *baselines], scores)
    headings = ["Macro-F1 per window", "Decoded", "Spurious transitions per window", "Decoded"]
    print_rows(["Study", *headings, "Bout precision", "Bout recall", "Unknown"], sequences)


def print_novelty_table(runs_by_study):
    rows = []
    for name, runs in runs_by_study.items():
        aurocs = [run["auroc"] for run in runs]
        by_class = ", ".join(f"{label} {compute_mean(aurocs, label):.2f}" for label in aurocs[0])
        fractions = compute_mean(runs, "transitions"), *compute_mean(runs, "faults")
        rows.append([name, *(f"{fraction:.1%}" for fraction in fractions), by_class])
    print_rows(["Study", "Transitions", *FAULTS, "AUROC for a class left out of training"], rows)


def print_small_study_table(runs_by_study):
    rows = [
        [name, count, *(f"{fraction:.2%}" for fraction in compute_mean(runs, count))]
        for name, runs in runs_by_study.items()
        for count in runs[0]
    ]
    print_rows(["Study", "Training animals", "Unknown: trained classes", "All classes", "Worst fault"], rows)


def main():
    methods = [*MEASUREMENTS, *BASELINES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--results", type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    results = collect_results(args.results, args.studies, args.methods, args.seeds)
    if "default" in results:
        print_default_tables(results)
    if "novelty" in results:
        print_novelty_table(results["novelty"])
    if "small" in results:
        print_small_study_table(results["small"])


if __name__ == "__main__":
    main()
