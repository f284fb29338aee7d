"""Benchmarks one synthetic CSV with many animals against the same rows in one file for each, in CPU time.

python benchmarks/many_animals.py [ROWS_PER_ANIMAL]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import print_rows

from ethotag.host import load_study

RATE_HZ = 25


def measure_reading_cpu_s(paths, expected_row_count):
    start_s = time.process_time()
    row_count = sum(len(chunk) for track in load_study(paths).tracks for chunk in track.recording.chunks())
    assert row_count == expected_row_count
    return time.process_time() - start_s


def measure_layouts(directory, animal_count, lines):
    """Return the CPU time for separate files, one file sorted by animal, and one file sorted by time."""
    animals = [f"cow{index}" for index in range(animal_count)]
    paths = [Path(directory, f"{animal}.csv") for animal in animals]
    text = "".join(lines)
    for path in paths:
        path.write_text("time,ax,ay,az\n" + text)
    by_animal, by_time = Path(directory, "by_animal.csv"), Path(directory, "by_time.csv")
    with by_animal.open("w") as file:
        file.write("time,ax,ay,az,animal\n")
        file.writelines(text.replace("\n", f",{animal}\n") for animal in animals)
    template = "".join(f"@,{animal}\n" for animal in animals)
    with by_time.open("w") as file:
        file.write("time,ax,ay,az,animal\n")
        file.writelines(template.replace("@", line.rstrip()) for line in lines)
    measure_reading_cpu_s(paths[0], len(lines))  # Imports the readers.
    return [
        measure_reading_cpu_s(source, animal_count * len(lines)) for source in (paths, by_animal, by_time)
    ]


def main(rows_per_animal=8000):
    values = np.random.default_rng(0).normal([0.1, -0.3, 0.9], 0.1, (rows_per_animal, 3))
    times = np.datetime64("2024-01-01T00:00:00.000") + np.arange(rows_per_animal) * np.timedelta64(
        1000 // RATE_HZ, "ms"
    )
    lines = [f"{time},{x:.3f},{y:.3f},{z:.3f}\n" for time, (x, y, z) in zip(times, values, strict=True)]
    rows = []
    for animal_count in (100, 1000):
        with tempfile.TemporaryDirectory() as directory:
            times_s = measure_layouts(directory, animal_count, lines)
        rows.append((f"{animal_count:,} animals", *(f"{time_s:.2f} s" for time_s in times_s)))
    print_rows(
        (f"{rows_per_animal:,} rows each", "Separate files", "One file by animal", "One file by time"), rows
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
