"""How often `sync` finds a hidden offset in the seal data, and how often it trusts another file's labels.

python benchmarks/sync_accuracy.py [--seeds 1000 1010]
"""

import argparse
import csv
import logging
import tempfile
from pathlib import Path

import numpy as np
from timing import DATA, print_rows

from ethotag.host.study.load import load_study
from ethotag.host.sync.propose import sync_study

SEALS = DATA / "seals"
SETTINGS = {"columns": {"ax": "x", "ay": "y", "az": "z"}, "units": {"acceleration": "g"}, "rate_hz": 25}
MAX_OFFSET_S = 60


def write_labels(path, bouts, start_s, end_s, offset_s):
    """Write the labels from `start_s` to `end_s`, shifted so that `offset_s` restores them."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["start", "end", "label"])
        for bout in bouts:
            first_s, last_s = max(bout.start_s, start_s), min(bout.end_s, end_s)
            if last_s > first_s:
                writer.writerow([f"{first_s - offset_s:.3f}", f"{last_s - offset_s:.3f}", bout.label])


def run_trial(log, labelled, rng, labels_path):
    """Return the proposed offset's error, or None. Labels cover at least half of the inner interval."""
    inner_s = min(track.extents_s[0][1] for track in (log, labelled)) - 2 * MAX_OFFSET_S
    length_s = rng.uniform(0.5, 1) * inner_s
    start_s = MAX_OFFSET_S + rng.uniform(0, inner_s - length_s)
    offset_s = rng.uniform(-MAX_OFFSET_S, MAX_OFFSET_S)
    write_labels(labels_path, labelled.bouts, start_s, start_s + length_s, offset_s)
    (proposal,) = sync_study(load_study(log.recording.path, annotations=labels_path, **SETTINGS))
    return proposal.offset_s - offset_s if proposal.confident else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1000, 1010), metavar=("FIRST", "STOP"))
    seeds = range(*parser.parse_args().seeds)
    logging.disable(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        labels_path = Path(directory, "labels.csv")
        for name in ("fine", "coarse"):
            tracks = [
                track for track in load_study(SEALS / f"{name}.toml").tracks if track.extents_s[0][1] > 300
            ]
            own_errors_s, other_errors_s = [], []
            for seed in seeds:
                rng = np.random.default_rng(seed)
                for index, track in enumerate(tracks):
                    own_errors_s.append(run_trial(track, track, rng, labels_path))
                    other_track = tracks[(index + rng.integers(1, len(tracks))) % len(tracks)]
                    other_errors_s.append(run_trial(track, other_track, rng, labels_path))
            errors_s = np.abs([error_s for error_s in own_errors_s if error_s is not None])
            fractions = (
                len(errors_s) / len(own_errors_s),
                np.mean(errors_s <= 1),
                other_errors_s.count(None) / len(other_errors_s),
            )
            rows.append(
                [
                    name,
                    len(own_errors_s),
                    *(f"{fraction:.1%}" for fraction in fractions),
                    f"{np.median(errors_s):.2f} s",
                ]
            )
    header = ["Labels", "Trials", "Confident", "Of those, within 1 s", "Can't tell, given another file's"]
    print_rows([*header, "Median error"], rows)


if __name__ == "__main__":
    main()
