"""Error and interval coverage of audited time budgets, over many simulated audits.

    python benchmarks/audit.py [SEED_COUNT]

Real predictions come from one cross-validation by animal. Each seed draws an audit with the product's
sampler, answers it from the annotations, and applies the product's estimator. The real data sets are so short
that an audit reads much of them, so each is also run with every window repeated 30 times.
"""

import logging
import sys
from pathlib import Path

import numpy as np
from timing import DATA, print_rows

sys.path.append(str(Path(__file__).parents[1] / "tests/host/report/analysis/audit"))
from helpers import simulate_audits

STUDIES = {
    "Cows": ("cows/study.toml", {"ethogram": "four", "window_s": 10}),
    "Seals": ("seals/coarse.toml", {"window_s": 2}),
}
# The cattle paper's Table 7. Rows are predictions and columns are observations, with licking first.
TABLE_7 = {"collar": [[175, 7], [9, 515]], "ear": [[160, 11], [18, 491]]}


def compute_coverage(intervals, expected):
    _, low, high = np.moveaxis(intervals, -2, 0)
    return np.mean(((low <= expected) & (expected <= high))[..., :-1])


def measure_population(population, answers_per_animal, seed_count):
    predicted, true = population.sum(axis=2).astype(float), population.sum(axis=1)
    totals = true.sum(axis=1)
    accuracy = np.trace(population.sum(axis=0)[:-1, :-1]) / totals.sum()
    animals, herds, accuracy_hits, sampled = [], [], [], []
    for estimator in simulate_audits(population, answers_per_animal * len(population), seed_count):
        animals.append(
            [np.vstack(estimator.estimate_animal(i, row[None])) for i, row in enumerate(predicted)]
        )
        herds.append(np.vstack(estimator.estimate_herd(predicted)))
        _, low, high = estimator.estimate_accuracy()
        accuracy_hits.append(low <= accuracy <= high)
        sampled.append(estimator.sample.answer_counts.sum() / totals.sum())
    animals = np.array(animals)
    fractions = [
        np.mean(sampled),
        *(np.mean(np.abs(time - true).sum(axis=-1) / 2 / totals) for time in (predicted, animals[:, :, 0])),
        compute_coverage(animals, true),
        compute_coverage(np.array(herds), true.sum(axis=0)),
        np.mean(accuracy_hits),
    ]
    return [f"{fraction:.1%}" for fraction in fractions]


def measure_licking(table, animal_count, seed_count):
    confusion = np.array(table) / np.sum(table, axis=0) * [0.02, 0.98] * 60_000 / animal_count
    population = np.tile(np.pad(confusion.round().astype(int), (0, 1)), (animal_count, 1, 1))
    predicted, true = population.sum(axis=2).astype(float), population[..., 0].sum()
    estimators = simulate_audits(population, 300, seed_count)
    value, low, high = np.array([np.vstack(item.estimate_herd(predicted))[:, 0] for item in estimators]).T
    bias = f"{value.mean() / true - 1:+.1%} ± {value.std() / true / seed_count**0.5:.1%}"
    return [
        f"{predicted[:, 0].sum() / true - 1:+.0%}",
        bias,
        f"{np.mean((low <= true) & (true <= high)):.1%}",
    ]


def cross_validate(study, options):
    from ethotag.models import evaluate

    return evaluate(DATA / study, **options).by_animal


def main(seed_count=200):
    logging.getLogger("ethotag").setLevel(logging.ERROR)
    rows = []
    for name, (study, options) in STUDIES.items():
        confusions = [
            np.column_stack([scores.confusion, scores.true_counts - scores.confusion.sum(axis=1)]).T
            for scores in cross_validate(study, options).values()
        ]
        population = np.pad(confusions, ((0, 0), (0, 0), (0, 1)))
        for repeat_count, answer_count in ((1, 100), (30, 100), (30, 20)):
            figures = measure_population(population * repeat_count, answer_count, seed_count)
            rows.append([name, repeat_count, answer_count, *figures])
    header = ["Study", "Repeats", "Answers per animal", "Sampled", "Counted error", "Audited error"]
    print_rows([*header, "Animal coverage", "Herd coverage", "Accuracy coverage"], rows)
    rows = [
        [placement, animal_count, *measure_licking(table, animal_count, seed_count)]
        for placement, table in TABLE_7.items()
        for animal_count in (4, 40)
    ]
    print_rows(["Licking at 2%", "Animals", "Counted bias", "Audited bias ± SE", "Coverage"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
