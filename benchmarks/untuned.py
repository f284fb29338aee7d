"""Whole commands on logs in less usual forms, beside the usual one.

python benchmarks/untuned.py [DAYS]

DAYS must be at least 1, or the day-first dates are ambiguous.
"""

import sys
import tempfile
from pathlib import Path

from inputs import COMMON_LOG_WRITERS, UNCOMMON_LOG_WRITERS, train_herd_model
from timing import ETHOTAG, format_cost, print_rows, run_process

from ethotag.host.timebase.timestamps import DAY_S


def main(directory, days=7.0):
    model, rows = train_herd_model(directory, "model"), []
    for name, create_log in ({"AX3, 25 Hz": COMMON_LOG_WRITERS["AX3, 25 Hz"]} | UNCOMMON_LOG_WRITERS).items():
        log = create_log(directory / "cow", days * DAY_S)
        commands = [
            ("info", log),
            ("predict", model, log, "-o", directory / "predictions.csv"),
            ("convert", log, "-o", directory / "converted.csv", "--overwrite"),
        ]
        cells = (format_cost(*run_process(*ETHOTAG, *command)) for command in commands)
        rows.append((name, f"{log.stat().st_size / 1e6:.0f} MB", *cells))
        log.unlink()
    print_rows(
        (f"{days:g} days, at 25 Hz unless stated", "File", "`info`", "`predict`", "`convert` to CSV"), rows
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(float, sys.argv[1:]))
