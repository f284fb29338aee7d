import csv

import pytest

from ethotag.firmware_sim.herd.pasture import make_pasture
from ethotag.models import train


@pytest.fixture(scope="session")
def validated_model(herd, tmp_path_factory):
    """A model of the synthetic herd with 10 s windows, tested on each animal in turn."""
    return train(herd, tmp_path_factory.mktemp("validated") / "model.onnx", window_s=10)


@pytest.fixture(scope="session")
def short_pasture(tmp_path_factory):
    """Three animals for 72 minutes."""
    return make_pasture(tmp_path_factory.mktemp("short"), animals=3, days=0.05)


@pytest.fixture(scope="session")
def read_csv_rows():
    def read_rows(path, **filters):
        with path.open(newline="", encoding="utf-8") as file:
            return [row for row in csv.DictReader(file) if filters.items() <= row.items()]

    return read_rows


@pytest.fixture(scope="session")
def write_label_runs():
    """Write predictions from (start, end, animal, label)."""

    def write_runs(path, runs):
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["start", "end", "animal", "label", "confidence"])
            writer.writerows([*run, 0.9] for run in runs)
        return path

    return write_runs
