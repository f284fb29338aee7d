"""The mounting check on held-out real animals, under each of the 23 rotations other than the identity.

Each fold trains the default model without one animal. That animal's recordings are then rotated, classified
as deployed, and assessed by the code that `predict` and `orient` use.
"""

import argparse
from collections import Counter

import numpy as np
from timing import DATA, print_rows

from ethotag.edge import EthotagError
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.mounting.assessment import find_orientation
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.axes import IDENTITY_AXES, ROTATIONS
from ethotag.edge.signals.windowing import Windower
from ethotag.host import load_study
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.mounting.check import MountingCheck
from ethotag.models import train

STUDIES = {
    "cows": ("cows/study.toml", {"window_s": 10}),
    "seals": ("seals/coarse.toml", {"window_s": 2}),
    "gulls": ("gulls/study.toml", {}),
}
MAX_CHANGED_FRACTION = 0.1


def assess_rotation(model, chunks_by_track, rotation):
    """Return the deployed labels, whether `predict` refuses, and the rotation that `orient` finds."""
    check, pooled_sample, labels = MountingCheck(model), WindowSample.from_spec(model.spec), []
    for track, chunks in chunks_by_track.items():
        classifier, sample = SequenceClassifier(model), WindowSample.from_spec(model.spec)
        batches = Windower(model.spec).iter_batches(map(rotation.remap_chunk, chunks))
        labels += [classifier.push(batch).labels for batch in sample.collect_batches(batches)]
        check.add_track(track, sample)
        pooled_sample.add_sample(sample)
    try:
        check.raise_if_mismatched()
    except EthotagError:
        return np.concatenate(labels), True, find_orientation(model, pooled_sample).rotation
    return np.concatenate(labels), False, None


def count_outcomes(study_path, options, seed):
    study, counts = load_study(study_path), Counter()
    animals = sorted({track.animal for track in study.tracks})
    for animal in animals:
        other_animals = [name for name in animals if name != animal]
        model = train(study_path, animal=other_animals, validate=False, seed=seed, **options)
        chunks_by_track = {track: list(track.chunks()) for track in study.tracks if track.animal == animal}
        expected_labels, is_refused, _ = assess_rotation(model, chunks_by_track, IDENTITY_AXES)
        counts.update(animals=1, false_refusals=is_refused)
        for rotation in ROTATIONS[1:]:
            labels, is_refused, detected = assess_rotation(model, chunks_by_track, rotation)
            is_harmless = np.mean(labels != expected_labels) <= MAX_CHANGED_FRACTION
            counts.update(
                cases=1,
                refused=int(is_refused),
                safe=int(is_refused or is_harmless),
                recovered=int(detected == rotation.compute_inverse()),
            )
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=STUDIES)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for name in arguments.names or STUDIES:
        path, options = STUDIES[name]
        with collect_diagnostics():
            counts = count_outcomes(DATA / path, options, arguments.seed)
        rows.append(
            (
                name,
                f"{counts['safe']} of {counts['cases']} ({counts['safe'] / counts['cases']:.1%})",
                str(counts["refused"]),
                str(counts["recovered"]),
                f"{counts['false_refusals']:d} of {counts['animals']}",
            )
        )
    print_rows(
        ("Animals", "Refused, or at most 10% changed", "Refused", "Recovered", "Unrotated refused"), rows
    )


if __name__ == "__main__":
    main()
