"""Coverage and width of the report's 95% budget intervals on held-out real animals.

    python benchmarks/budget_intervals.py [STUDY_NAME ...]

The animals are split into folds. For each fold, the default model is trained and validated on the other
animals, so neither the model nor its validation errors depend on the animals that are scored.
"""

import logging
import sys

import numpy as np
from timing import DATA, print_rows

from ethotag.host import load_study
from ethotag.host.report.analysis.time_budget import ValidationErrors
from ethotag.models import evaluate, train

STUDIES = {
    "cows": ("cows/study.toml", {"ethogram": "four", "window_s": 10}),
    "cows-three": ("cows/study.toml", {"ethogram": "three", "window_s": 10}),
    "seals": ("seals/coarse.toml", {"window_s": 2}),
    "storks": ("storks/study.toml", {"window_s": 3.7}),
    "gulls": ("gulls/study.toml", {"window_s": 2}),
}
FOLD_COUNT = 3


def compute_fractions(errors, confusions):
    """Return ``[4, classes]``: true, counted, low and high fractions of the animals' summed time."""
    confusion_s = np.sum(confusions, axis=0) * errors.hop_s
    estimate = errors.estimate_budget(confusion_s.sum(axis=0)[None], len(confusions))
    rows_s = [confusion_s.sum(axis=1)[None], estimate.counted_s, *estimate.interval_s]
    return np.concatenate(rows_s) / confusion_s.sum()


def measure_study(study, options):
    """Return the fractions of each held-out animal, and of each fold as a herd."""
    animals = sorted({track.animal for track in load_study(study).tracks})
    animal_fractions, herd_fractions = [], []
    for fold_index in range(FOLD_COUNT):
        held_out = animals[fold_index::FOLD_COUNT]
        model = train(study, animal=[name for name in animals if name not in held_out], **options)
        errors = ValidationErrors.from_model(model)
        scores = evaluate(study, model=model, animal=held_out).by_animal.values()
        confusions = [score.confusion for score in scores]
        animal_fractions += [compute_fractions(errors, [confusion]) for confusion in confusions]
        herd_fractions.append(compute_fractions(errors, confusions))
    return animal_fractions, herd_fractions


def format_coverage(fractions):
    true, _, low, high = np.concatenate(fractions, axis=1)
    covered = (low <= true) & (true <= high)
    return f"{covered.sum()} of {covered.size} ({covered.mean():.0%})", f"{np.median(high - low):.0%}"


def main():
    logging.getLogger("ethotag").setLevel(logging.ERROR)
    rows = []
    for name in sys.argv[1:] or STUDIES:
        study, options = STUDIES[name]
        animals, herds = measure_study(DATA / study, options)
        error = np.mean([np.abs(counted - true).sum() / 2 for true, counted, *_ in animals])
        rows.append([name, len(animals), f"{error:.1%}", *format_coverage(animals), *format_coverage(herds)])
    header = ["Study", "Animals", "Time in a wrong class", "Animal coverage", "Median width"]
    print_rows([*header, "Herd coverage", "Median width"], rows)


if __name__ == "__main__":
    main()
