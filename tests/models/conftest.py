import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from ethotag.host.study.load import load_study
from ethotag.models import Recipe
from ethotag.models.data.dataset import load_dataset

RATE_HZ = 10


@pytest.fixture(scope="session")
def cow_windows(data):
    return load_dataset(load_study(data / "cows" / "study.toml"), Recipe(window_s=10))


@pytest.fixture
def one_thread():
    """On a busy machine, scikit-learn's own threads make small jobs many times slower."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def write_log(tmp_path_factory):
    """`write_log({"cow": [("walk", 30), ...]})` is a synthetic CSV with bouts of that many seconds at 10 Hz.

    Each label has its own amplitude, which `noise` varies. A bout may give its start time as a third item.
    """

    def write_csv(bouts_by_animal, noise=0.1, path=None):
        rng = np.random.default_rng(0)
        labels = sorted({bout[0] for bouts in bouts_by_animal.values() for bout in bouts})
        lines = ["time,ax,ay,az,label,animal"]
        for animal, bouts in bouts_by_animal.items():
            timestamp = np.datetime64("2025-05-01T10:00:00.000")
            for label, seconds, *start in bouts:
                timestamp = np.datetime64(start[0], "ms") if start else timestamp
                amplitudes_g = 0.02 * 3 ** (labels.index(label) + rng.normal(0, noise, seconds)).repeat(
                    RATE_HZ
                )
                for x, y, z in rng.normal(size=(len(amplitudes_g), 3)) * amplitudes_g[:, None] + [0, 0, 1]:
                    lines.append(f"{timestamp},{x:.4f},{y:.4f},{z:.4f},{label},{animal}")
                    timestamp += np.timedelta64(1000 // RATE_HZ, "ms")
        path = path or tmp_path_factory.mktemp("log") / "log.csv"
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    return write_csv


@pytest.fixture(scope="session")
def small_log(write_log):
    """Three animals and three classes that overlap a little."""
    return write_log({name: [("graze", 40), ("rest", 40), ("walk", 40)] for name in "abc"}, noise=0.4)
