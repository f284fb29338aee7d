"""Benchmarks reading and classifying a long synthetic CSV log against a plain typed `pyarrow.csv.read_csv`.

python benchmarks/csv_reading.py [DAYS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from inputs import train_herd_model
from timing import ETHOTAG, measure_minimum_times_s, print_rows, run_process

from ethotag.host import predict
from ethotag.host.logs.registry import open_logs

REPEATS = 3
RATE_HZ = 25
AXES = ("ax", "ay", "az")
PYARROW_SCRIPT = """
import sys, pyarrow as pa, pyarrow.csv
types = {"time": pa.timestamp("ms"), **dict.fromkeys(("ax", "ay", "az"), pa.float64())}
rows = len(pyarrow.csv.read_csv(sys.argv[1], convert_options=pyarrow.csv.ConvertOptions(column_types=types)))
"""
ETHOTAG_SCRIPT = """
import sys
from ethotag.host.logs.registry import open_logs
rows = sum(len(chunk) for chunk in open_logs(sys.argv[1])[0].chunks())
"""


def write_log(path, days):
    """Write one hour of random samples at the AX3's resolution, repeated with new timestamps."""
    row_count = 3600 * RATE_HZ
    values = np.rint(np.random.default_rng(0).normal([0.1, -0.3, 0.9], 0.25, (row_count, 3)) * 256) / 256
    hour_template = "".join(
        f"@:{row // RATE_HZ // 60:02}:{row / RATE_HZ % 60:06.3f},{x:.6f},{y:.6f},{z:.6f}\n"
        for row, (x, y, z) in enumerate(values)
    ).encode()
    hours = np.datetime64("2024-01-01T00") + np.arange(round(24 * days)).astype("m8[h]")
    with path.open("wb") as file:
        file.write(b"time,ax,ay,az\n")
        for start in hours:
            file.write(hour_template.replace(b"@", str(start).replace("T", " ").encode()))
    return row_count * len(hours)


def format_time_cells(times_s, row):
    return f"{times_s[row]:.2f} s", f"**{times_s[row] / times_s[0]:.2f}**"


def main(days=7.0):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "synthetic.csv")
        row_count = write_log(path, days)
        types = {"time": pa.timestamp("ms"), **dict.fromkeys(AXES, pa.float64())}

        def read_with_pyarrow():
            table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=types))
            assert len(table) == row_count

        def read_with_ethotag():
            assert sum(len(chunk) for chunk in open_logs(path)[0].chunks()) == row_count

        model, output = train_herd_model(Path(directory), "model"), Path(directory, "predictions.csv")
        commands = {
            "pyarrow's bare read": (sys.executable, "-c", PYARROW_SCRIPT, path),
            "ethotag, reading": (sys.executable, "-c", ETHOTAG_SCRIPT, path),
            "ethotag, `predict`": (*ETHOTAG, "predict", model, path, "-o", output),
        }
        rounds = [[run_process(*command) for command in commands.values()] for _ in range(REPEATS)]
        process_times_s, peaks_mb = np.min(rounds, axis=0)[:, 0], np.max(rounds, axis=0)[:, 1]
        call_times_s = measure_minimum_times_s(
            read_with_pyarrow, read_with_ethotag, lambda: predict(model, path), repeats=REPEATS
        )
        title = f"{days:g} days at {RATE_HZ} Hz as CSV, {path.stat().st_size / 1e6:.0f} MB"
    print_rows(
        (title, "Process", "Over pyarrow's", "Python call", "Over pyarrow's", "Peak memory"),
        [
            (
                name,
                *format_time_cells(process_times_s, row),
                *format_time_cells(call_times_s, row),
                f"{peaks_mb[row]:.0f} MB",
            )
            for row, name in enumerate(commands)
        ],
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
