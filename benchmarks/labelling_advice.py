"""The labelling page's stopping advice and review order on the seals' 16 classes, with its default options.

    python benchmarks/labelling_advice.py [SEED...]

The recordings' labels answer the queries, and a window with no single class is skipped. The model is refitted
every 40 queries, whereas the page refits after each. Both rules were tuned on seeds 0 to 2.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits
from timing import DATA, print_rows

from ethotag.models import Labelling
from ethotag.models.active.learners import fit_learner
from ethotag.models.active.pool import LabelledSet
from ethotag.models.labelling.review import rank_answers

BATCH_SIZE, MAX_ANSWERS = 40, 1800


def measure_flips_found(labelling, rng):
    """Flip 5% of the answers, and return the fraction of them in the first tenth of the review order."""
    state, classes = labelling.state, labelling.ethogram.classes
    answers = [answer for answer in state.log.answers.values() if answer.label]
    flipped = [answers[index] for index in rng.permutation(len(answers))[: len(answers) // 20]]
    for answer in flipped:
        state.edit_answer(answer.id, str(rng.choice([name for name in classes if name != answer.label])))
    first_ids = set(list(rank_answers(labelling))[: len(answers) // 10])
    return f"{np.mean([answer.id in first_ids for answer in flipped]):.0%}"


def measure_session(study, true_labels, seed):
    rng, labelled_rows = np.random.default_rng(seed), np.flatnonzero(true_labels >= 0)
    study.with_suffix(".answers.jsonl").unlink(missing_ok=True)
    with Labelling(study, fresh=True, seed=seed) as labelling:
        names = dict(enumerate(labelling.ethogram.classes))
        # The test windows are never queried.
        test_rows = rng.permutation(labelled_rows)[: len(labelled_rows) // 5]
        labelling.state.open[test_rows] = False
        while True:
            rows, progress = labelling.select_batch(BATCH_SIZE), labelling.get_progress()
            if progress["stop"] or progress["answers"] >= MAX_ANSWERS:
                break
            labelling.record_answers({row: names.get(true_labels[row]) for row in rows})
        pool, scores = labelling.planner.make_pool(np.arange(len(true_labels))), []
        for rows in (labelling.state.get_snapshot().rows, np.setdiff1d(labelled_rows, test_rows)):
            labelled = LabelledSet(pool, len(names))
            labelled.add(rows, true_labels[rows])
            predicted = fit_learner("krr", labelled)(pool).argmax(axis=1)
            scores.append(f"{f1_score(true_labels[test_rows], predicted[test_rows], average='macro'):.3f}")
        flips_found = measure_flips_found(labelling, rng)
        answer_count = progress["answers"] if progress["stop"] else f"over {MAX_ANSWERS}"
        return [seed, answer_count, progress["skipped"], *scores, flips_found]


def main():
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        study = shutil.copytree(DATA / "seals", Path(scratch) / "seals") / "fine.toml"
        with Labelling(study) as labelling:
            true_labels = labelling.table.annotated
        with Labelling(study, fresh=True) as labelling:
            names, rows = labelling.ethogram.classes, np.flatnonzero(true_labels >= 0).tolist()
            labelling.record_answers({row: names[true_labels[row]] for row in rows})
            flips_found = measure_flips_found(labelling, np.random.default_rng(2021))
        print(f"With all {len(rows):,} labels, the first tenth has {flips_found} of the flips.\n", flush=True)
        rows = [measure_session(study, true_labels, int(seed)) for seed in sys.argv[1:] or (2021, 2022)]
    print_rows(["Seed", "Answers", "Skips", "Macro-F1", "With all labels", "Flips in the first tenth"], rows)


if __name__ == "__main__":
    main()
