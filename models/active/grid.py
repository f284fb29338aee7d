"""Runs a simulation for every combination of classifier, strategy, batch size and seed."""

import hashlib
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Unpack

import msgspec
import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import Ints
from ethotag.host.jobs.executor import run_jobs
from ethotag.host.jobs.result_cache import ResultCache
from ethotag.host.output.paths import OutputPath
from ethotag.host.study.load import InputPaths, load_study
from ethotag.models.active.output import RUNS_DIRECTORY, prepare_output_directory, write_simulation
from ethotag.models.active.results import Simulation, summarize_simulation
from ethotag.models.active.simulation import SimulationInputs, SimulationJob, SimulationRun
from ethotag.models.active.strategies import DEFAULT_STRATEGY
from ethotag.models.data.dataset import Dataset, load_dataset
from ethotag.models.data.splits import TEST_FRACTION, Split, make_split
from ethotag.models.recipe import Recipe, TrainingKeywords
from ethotag.models.registry import KERNEL_RIDGE, LEARNERS, STRATEGIES

_DEFAULT_BATCH_SIZE = 30
_ROUND_CPU_S_PER_WINDOW = 5e-5  # A rough cost of one fit and query, for each window of the pool.
_LIBRARIES = ("ethotag", "numpy", "scipy", "scikit-learn")


def simulate_labelling(
    sources: InputPaths,
    output: OutputPath | None = None,
    *,
    classifiers: Sequence[str] = (),
    strategies: Sequence[str] = (),
    batches: Sequence[int] = (),
    seeds: int = 1,
    split: str = "random",
    max_labels: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[TrainingKeywords],
) -> Simulation:
    """Simulate pool-based active learning, with a study's own labels as the annotator.

    Args:
        sources: A labelled study, or logs.
        output: A directory for the page, the tables and the completed runs. Runs that it already contains are
            reused.
        classifiers: Classifier names, by default ``krr``.
        strategies: Query strategy names, by default ``default`` and ``random``.
        batches: Numbers of labels per round, by default 30.
        seeds: The number of consecutive seeds to run, starting at ``seed``.
        split: What to hold out for testing: ``random``, ``animal``, ``day`` or ``time``.
        max_labels: End each run at this many labels, by default the whole pool.
        workers: The number of worker processes.
        scheduler: The address of a Dask scheduler.
        **options: The fields of `Recipe` and the settings of `load_study`.

    Returns:
        The learning curve of every run.

    Raises:
        EthotagError: An argument or the study is invalid, a run fails, or `output` has files that must not be
            replaced.
    """
    if classifier := options.pop("classifier", None):
        classifiers = [classifier]
    recipe, settings = Recipe.split_keywords(options)
    seed_range = range(recipe.seed, recipe.seed + seeds)
    jobs = _make_jobs(
        classifiers or [KERNEL_RIDGE],
        strategies or [DEFAULT_STRATEGY, "random"],
        batches or [_DEFAULT_BATCH_SIZE],
        seed_range,
    )
    if not jobs or min(job.batch for job in jobs) < 1 or (max_labels is not None and max_labels < 1):
        raise EthotagError(
            "`batches`, `seeds` and `max_labels` must be at least 1", code=ErrorCode.INVALID_ARGUMENT
        )
    study, output_directory = load_study(sources, **settings), None if output is None else Path(output)
    result_directory = prepare_output_directory(output_directory, study.files) if output_directory else None
    data = load_dataset(study, recipe)
    values = FeatureSet.trace(recipe.features, data.spec).saturate_values().compute(data.windows.samples)
    splits = {seed: _split_pool_and_test(data, split, seed) for seed in seed_range}
    inputs = SimulationInputs(data.classes, values, data.labels, data.spans, splits, max_labels)

    cache, cache_keys = None, {}
    runs: dict[SimulationJob, SimulationRun] = {}
    if output_directory:
        decode_run = partial(msgspec.json.decode, type=SimulationRun)
        cache = ResultCache(output_directory / RUNS_DIRECTORY, ".json", msgspec.json.encode, decode_run)
        cache_keys = _compute_cache_keys(inputs, jobs)
        cached_runs = {job: cache.load(key) for job, key in cache_keys.items()}
        runs = {job: run for job, run in cached_runs.items() if run}
    pending_jobs = [job for job in jobs if job not in runs]
    label_count = min(max_labels or len(data), len(data))
    round_count = sum(label_count / job.batch + 1 for job in pending_jobs)
    errors = []
    for outcome in run_jobs(
        inputs.run,
        pending_jobs,
        scheduler=scheduler,
        workers=workers,
        title="Simulating",
        estimated_cpu_s=round_count * len(data) * _ROUND_CPU_S_PER_WINDOW,
    ):
        if outcome.error:
            errors.append(outcome.error)
            continue
        job = pending_jobs[outcome.index]
        runs[job] = outcome.result()
        if cache:
            cache.store(cache_keys[job], runs[job])
    if errors:
        raise errors[0]

    ordered_runs, resumed_count = [runs[job] for job in jobs], len(jobs) - len(pending_jobs)
    result = Simulation(
        ordered_runs, data.classes, data.spec.window_s, recipe.features_name, split, resumed_count
    )
    if result_directory:
        with result_directory.replace_files() as staging_directory:
            write_simulation(staging_directory, summarize_simulation(result), study.files)
    return result


def _make_jobs(
    classifiers: Sequence[str], strategies: Sequence[str], batches: Sequence[int], seeds: range
) -> list[SimulationJob]:
    """Validate the names, and return the distinct combinations."""
    for kind, names, valid_names in (
        ("classifier", classifiers, LEARNERS),
        ("strategy", strategies, STRATEGIES),
    ):
        unknown = [name for name in names if name not in valid_names]
        if unknown:
            raise EthotagError(
                f"unknown {kind} {unknown[0]!r}",
                f"Choose from {', '.join(valid_names)}",
                code=ErrorCode.UNKNOWN_NAME,
            )
    if "lgbm" in classifiers:
        from ethotag.models.classifiers.sklearn_estimators import make_estimator

        make_estimator("lgbm", 0)  # Fail now if LightGBM is missing, not after hours of other runs.
    return list(
        dict.fromkeys(
            SimulationJob(*combination) for combination in product(classifiers, strategies, batches, seeds)
        )
    )


def _split_pool_and_test(data: Dataset, name: str, seed: int) -> tuple[Ints, Ints]:
    """Return the pool rows and the test rows. Random folds are held out until they are closest to 30%."""
    split = make_split(data, name, seed)
    tests = [
        split.test_rows_by_fold[index]
        for index in np.random.default_rng(seed).permutation(len(split.test_rows_by_fold))
    ]
    test_fractions = np.cumsum([len(test) for test in tests])[: max(len(tests) - 1, 1)] / len(data)
    test_rows = np.sort(np.concatenate(tests[: np.abs(test_fractions - TEST_FRACTION).argmin() + 1]))
    return next(Split(split.name, split.description, [test_rows]).iter_folds(data))


def _compute_cache_keys(inputs: SimulationInputs, jobs: Sequence[SimulationJob]) -> dict[SimulationJob, str]:
    """Return each job's cache key. It ends in a digest of all other inputs, so stale runs are not reused."""
    shared_digest = hashlib.sha256(str([*map(version, _LIBRARIES), inputs.max_labels]).encode())
    for array in (inputs.values, inputs.labels, inputs.spans.clock, inputs.spans.times_s):
        shared_digest.update(array.tobytes())
    keys = {}
    for job in jobs:
        digest = shared_digest.copy()
        _, test_rows = inputs.splits[job.seed]
        digest.update(test_rows.tobytes())
        if job.classifier == "lgbm":
            digest.update(version("lightgbm").encode())
        keys[job] = f"{job.classifier}_{job.strategy}_{job.batch}_{job.seed}_{digest.hexdigest()[:12]}"
    return keys
