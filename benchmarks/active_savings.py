"""Labels that each strategy needs on the seals' 16 classes, and where the stopping rule stops.

    python benchmarks/active_savings.py [DIRECTORY]

DIRECTORY keeps finished runs, so the script can be resumed. The default strategy, its learner and
the stopping rule were tuned on seeds 0 to 7.
"""

import sys

import numpy as np
from threadpoolctl import threadpool_limits
from timing import DATA, print_rows

from ethotag.edge.features.definition import FeatureSet
from ethotag.host import load_study
from ethotag.models.active.default_strategy import select_by_default_strategy
from ethotag.models.active.grid import simulate_labelling
from ethotag.models.active.learners import fit_learner
from ethotag.models.active.pool import LabelledSet, Pool, QueryState
from ethotag.models.data.dataset import load_dataset
from ethotag.models.data.splits import make_split
from ethotag.models.evaluation.metrics import Scores
from ethotag.models.recipe import Recipe
from ethotag.models.registry import STRATEGIES

STUDY = DATA / "seals" / "fine.toml"
SEEDS = {"seed": 2021, "seeds": 10}


def simulate_means(strategies, max_labels):
    directory = sys.argv[1] if len(sys.argv) > 1 else None
    result = simulate_labelling(
        STUDY, directory, strategies=strategies, max_labels=max_labels, window_s=2, **SEEDS
    )
    return {mean["strategy"]: mean for mean in result.as_dict()["means"]}


def iter_default_classifier_scores(count):
    """Macro-F1 of the classifier that `train` uses, with `count` labels of our choice, of chance, and all."""
    data = load_dataset(load_study(STUDY), Recipe(window_s=2))
    values = FeatureSet.trace("default", data.spec).saturate_values().compute(data.windows.samples)
    for seed in range(SEEDS["seed"], SEEDS["seed"] + SEEDS["seeds"]):
        train, test = next(make_split(data, "random", seed).iter_folds(data))
        pool, rng = Pool(values[train], data.spans[train], seed), np.random.default_rng(seed)
        chosen, probabilities = LabelledSet(pool, len(data.classes)), None
        while len(chosen) < count:
            rows = select_by_default_strategy(
                QueryState(chosen, chosen.unlabelled_rows, probabilities, None, rng), 30
            )
            chosen.add(rows, data.labels[train[rows]])
            probabilities = fit_learner("krr", chosen)(pool)
        scores = []
        for rows in (chosen.rows, rng.permutation(len(pool))[:count], np.arange(len(pool))):
            (labelled := LabelledSet(pool, len(data.classes))).add(rows, data.labels[train[rows]])
            predicted = fit_learner("default", labelled)(Pool(values[test], data.spans[test])).argmax(axis=1)
            scores.append(Scores.from_labels(data.classes, data.labels[test], predicted).macro_f1)
        yield scores


def main():
    means_by_strategy = simulate_means(["default", "random"], None)
    # A strategy that needs over 1,200 labels is not competitive, so its runs end there.
    means_by_strategy |= simulate_means([name for name in STRATEGIES if name not in means_by_strategy], 1201)
    labels_needed = {
        name: mean["reaches_95"]["labels"] for name, mean in means_by_strategy.items() if mean["reaches_95"]
    }
    rows = []
    for name, mean in means_by_strategy.items():
        scores = {point["labels"]: f"{point['macro_f1']:.3f}" for point in mean["curve"]}
        rows.append(
            [name, labels_needed.get(name, f"over {max(scores)}"), scores[301], scores[601], scores[1201]]
        )
    print_rows(["Strategy", "Labels to 95%", "Macro-F1 at 301", "at 601", "at 1,201"], rows)

    ours, best_baseline = (
        means_by_strategy["default"],
        min(labels_needed.keys() - {"default"}, key=labels_needed.get),
    )
    stop = ours["stop"] or ours["curve"][-1]
    print_rows(
        ["Figure", "Measured", "Target"],
        [
            ["Whole pool's macro-F1", f"{ours['full_macro_f1']:.3f}", "0.60 or more"],
            [
                "Labels, against random",
                f"{labels_needed['default'] / labels_needed['random']:.2f}",
                "0.33 or less",
            ],
            [
                f"Labels, against {best_baseline}",
                f"{labels_needed['default'] / labels_needed[best_baseline]:.2f}",
                "0.75 or less",
            ],
            [
                "Stop, against the whole pool",
                f"{stop['macro_f1'] - ours['full_macro_f1']:+.3f}",
                "-0.03 or more",
            ],
            ["Stop, in labels", f"{stop['labels']} of {ours['pool_windows']}", "under half"],
        ],
    )
    count = round(stop["labels"] / 30) * 30
    with threadpool_limits(1):
        scores = np.mean(list(iter_default_classifier_scores(count)), axis=0).round(3)
    header = ["Macro-F1 with", f"{count} chosen labels", f"{count} random labels", "the whole pool"]
    print_rows(header, [["The default classifier", *scores]])


if __name__ == "__main__":
    main()
