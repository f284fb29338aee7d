"""Benchmarks reading a synthetic packed AX3 log against scikit-digital-health and cwa-reader-rs.

The peers return every sample in g with its time. ethotag's pipeline needs only counts and clock anchors, so
both that and the like-for-like figure are shown.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

from timing import measure_minimum_times_s, print_rows, run_process

from ethotag.host import open_recording, read_samples


def read_counts(path):
    return sum(len(chunk) for chunk in open_recording(path).chunks())


def read_values(path):
    chunks = open_recording(path).chunks()
    return sum(min(len(chunk.values()), len(chunk.times_s())) for chunk in chunks)


def read_table(path):
    return len(read_samples(path))


def read_skdh(path):
    from skdh.io import ReadCwa

    with warnings.catch_warnings(action="ignore"):
        return len(ReadCwa().predict(file=str(path))["time"])


def read_rust(path):
    from cwa_reader_rs import read_cwa_file

    extras = dict.fromkeys(
        [f"include_{name}" for name in ("magnetometer", "temperature", "light", "battery")], False
    )
    return len(read_cwa_file(str(path), **extras))


READERS = {
    "scikit-digital-health `ReadCwa`": read_skdh,
    "cwa-reader-rs": read_rust,
    "ethotag, counts and clock anchors": read_counts,
    "ethotag, every sample in g with its time, a chunk at a time": read_values,
    "ethotag, the same as one table (`read_samples`)": read_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)  # runs one reader, to measure peak memory
    args = parser.parse_args()
    if args.only:
        READERS[args.only[0]](args.only[1])
        return

    from ethotag.firmware_sim.herd.study import write_synthetic_log

    with tempfile.TemporaryDirectory() as directory:
        path = write_synthetic_log(Path(directory, "log.cwa"), days=args.days, rate_hz=100)
        sample_counts = [read(path) for read in READERS.values()]
        assert max(sample_counts) - min(sample_counts) < 120, sample_counts  # one peer pads the last sector
        times_s = measure_minimum_times_s(
            *(lambda read=read: read(path) for read in READERS.values()), repeats=args.repeats
        )
        peaks_mb = [run_process(sys.executable, __file__, "--only", name, path)[1] for name in READERS]
        title = f"{args.days:g} days at 100 Hz, {path.stat().st_size / 1e6:.0f} MB"
    print_rows(
        [title, "Time", "Speed", "Peak memory"],
        [
            [name, f"{time_s:.2f} s", f"**{times_s[0] / time_s:.1f}**", f"{peak_mb:.0f} MB"]
            for name, time_s, peak_mb in zip(READERS, times_s, peaks_mb, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
