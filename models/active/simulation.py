"""One simulated run of the hen paper's protocol, with the study's labels as the annotator."""

from collections import deque
from dataclasses import dataclass
from time import perf_counter

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from ethotag.edge.signals.samples import Ints
from ethotag.host.jobs.progress import start_task
from ethotag.models.active import stopping
from ethotag.models.active.learners import Predictor, fit_learner
from ethotag.models.active.pool import LabelledSet, Pool, QueryState
from ethotag.models.active.strategies import DEFAULT_STRATEGY, make_strategy, select_randomly
from ethotag.models.data.dataset import WindowIntervals
from ethotag.models.evaluation.metrics import Scores

LABEL_S = 3.28
"""The time that the paper's annotators took for one label."""
INITIAL_BATCH_FRACTION = 0.01


class CurvePoint(msgspec.Struct, frozen=True):
    """One round of a learning curve. Times are cumulative. `cost_s` is labelling plus fitting, as in the
    paper.
    """

    labels: int
    accuracy: float
    macro_f1: float
    fit_s: float
    query_s: float
    cost_s: float
    agreement: float | None = None


class SimulationJob(msgspec.Struct, frozen=True):
    classifier: str
    strategy: str
    batch: int
    seed: int


class SimulationRun(SimulationJob, frozen=True):
    pool_windows: int
    test_windows: int
    full_accuracy: float
    full_macro_f1: float
    curve: list[CurvePoint]

    @property
    def stop(self) -> CurvePoint | None:
        """The first point that meets the stopping rule."""
        return next((point for point in self.curve if stopping.should_stop(point.agreement)), None)


@dataclass(frozen=True)
class SimulationInputs:
    """The data that all runs of a simulation share."""

    classes: tuple[str, ...]
    values: Ints
    labels: Ints
    spans: WindowIntervals
    splits: dict[int, tuple[Ints, Ints]]
    """The pool's rows and the test rows, for each seed."""
    max_labels: int | None = None

    def run(self, job: SimulationJob) -> SimulationRun:
        # Runs execute in parallel, and multi-threaded BLAS would change their floating-point sums.
        with threadpool_limits(1):
            return self._run_job(job)

    def _run_job(self, job: SimulationJob) -> SimulationRun:
        train, test = self.splits[job.seed]
        pool = Pool(self.values[train], self.spans[train], job.seed)
        test_pool = Pool(self.values[test], self.spans[test], kernel_source=pool)

        def score_predictor(predict: Predictor) -> Scores:
            return Scores.from_labels(self.classes, self.labels[test], predict(test_pool).argmax(axis=1))

        labelled, true_labels = LabelledSet(pool, len(self.classes)), self.labels[train]
        strategy, rng = make_strategy(job.strategy), np.random.default_rng(job.seed)
        label_limit = min(self.max_labels or len(pool), len(pool))
        curve: list[CurvePoint] = []
        history: deque[tuple[int, Ints]] = deque()
        probabilities, previous_probabilities, fit_s, query_s = np.zeros((len(pool), 0)), None, 0.0, 0.0
        with start_task(f"{job.classifier}, {job.strategy}, batches of {job.batch}", label_limit) as advance:
            while len(labelled) < label_limit:
                select_rows = strategy if curve or job.strategy == DEFAULT_STRATEGY else select_randomly
                count = job.batch if curve else max(int(len(pool) * INITIAL_BATCH_FRACTION), 2)
                state = QueryState(
                    labelled, labelled.unlabelled_rows, probabilities, previous_probabilities, rng
                )
                start_s = perf_counter()
                rows = select_rows(state, min(count, label_limit - len(labelled)))
                labelled.add(rows, true_labels[rows])
                selected_s = perf_counter()
                predict = fit_learner(job.classifier, labelled)
                fitted_s = perf_counter()
                previous_probabilities, probabilities = probabilities if curve else None, predict(pool)
                fit_s += fitted_s - selected_s
                query_s += selected_s - start_s + perf_counter() - fitted_s
                scores, agreement = (
                    score_predictor(predict),
                    _update_agreement(history, len(labelled), probabilities.argmax(axis=1)),
                )
                cost_s = len(labelled) * LABEL_S + fit_s
                curve.append(
                    CurvePoint(
                        len(labelled), scores.accuracy, scores.macro_f1, fit_s, query_s, cost_s, agreement
                    )
                )
                advance(len(rows))
        remaining_rows = labelled.unlabelled_rows
        if len(remaining_rows):
            labelled.add(remaining_rows, true_labels[remaining_rows])
            scores = score_predictor(fit_learner(job.classifier, labelled))
        return SimulationRun(
            job.classifier,
            job.strategy,
            job.batch,
            job.seed,
            len(pool),
            len(test),
            scores.accuracy,
            scores.macro_f1,
            curve,
        )


def _update_agreement(history: deque[tuple[int, Ints]], label_count: int, predicted: Ints) -> float | None:
    """Append `predicted` to `history`, and return its agreement with the predictions `LOOK_BACK_LABELS`
    earlier.
    """
    history.append((label_count, predicted))
    max_reference_count = label_count - stopping.LOOK_BACK_LABELS
    while len(history) > 1 and history[1][0] <= max_reference_count:
        history.popleft()
    return (
        stopping.compute_agreement(history[0][1], predicted) if history[0][0] <= max_reference_count else None
    )
