"""Whole-process `replay` of a synthetic week, over `predict` of the same logs."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inputs import COMMON_LOG_WRITERS, WEEK_S, train_herd_model, write_cwa_log
from timing import ETHOTAG, format_cost, print_rows, run_process

DAY_COUNT = 7


def write_logs(directory, executor):
    """Return the logs of each row. The slowest writer starts first."""
    futures = {
        name: [executor.submit(write_log, directory / f"log{index}", WEEK_S)]
        for index, (name, write_log) in reversed(list(enumerate(COMMON_LOG_WRITERS.items())))
    }
    daily_futures = [
        executor.submit(write_cwa_log, directory / f"day{day}", WEEK_S / DAY_COUNT)
        for day in range(DAY_COUNT)
    ]
    futures = {name: futures[name] for name in COMMON_LOG_WRITERS} | {"AX3, 25 Hz, in 7 files": daily_futures}
    return {name: [future.result() for future in row] for name, row in futures.items()}


def main(directory):
    with ThreadPoolExecutor(2) as executor:
        logs = write_logs(directory, executor)
    model = train_herd_model(directory, "default")
    cases = [(name, paths, ()) for name, paths in logs.items()]
    cases.append(("AX3, 25 Hz, with `--baseline`", logs["AX3, 25 Hz"], ("--baseline", model)))
    rows = []
    for name, paths, options in cases:
        predict_command = *ETHOTAG, "predict", model, *paths, "-o", directory / "out.csv"
        # The faster of two runs, because the first may read the logs from disk.
        predict_cost = min(run_process(*predict_command) for _ in range(2))
        replay_cost = run_process(*ETHOTAG, "replay", model, *paths, *options)
        ratio = replay_cost[0] / predict_cost[0]
        rows.append((name, format_cost(*predict_cost), format_cost(*replay_cost), f"**{ratio:.1f}**"))
    print_rows(("A week", "`predict`", "`replay`", "Ratio"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
