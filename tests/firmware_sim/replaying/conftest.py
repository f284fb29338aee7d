import pytest

from ethotag.firmware_sim import write_synthetic_log
from ethotag.firmware_sim.replaying import timing
from ethotag.models import train


@pytest.fixture(scope="package")
def long_log(tmp_path_factory):
    """About 600 windows of 2 s, at the model's rate."""
    return write_synthetic_log(tmp_path_factory.mktemp("replay") / "long.cwa", days=20 / 1440, rate_hz=25)


@pytest.fixture
def _short_timed_start(monkeypatch):
    """Make short logs go through the batched path, as long ones do."""
    monkeypatch.setattr(timing, "INITIAL_TIMED_WINDOWS", 1)


@pytest.fixture(scope="package")
def labelled_logs(herd):
    """The herd as keywords instead of a study file, so that a test can add settings."""
    logs, labels = sorted(herd.parent.glob("logs/*.cwa")), herd.parent / "labels.csv"
    return {"sources": logs, "annotations": labels, "video_start": "2025-05-12 10:03:20"}


@pytest.fixture(scope="package")
def worse_model_path(labelled_logs, tmp_path_factory):
    """A model with the same windows and classes, trained on labels that are one minute late."""
    recipe = {"features": "cattle", "classifier": "gnb", "window_s": 2, "validate": False}
    path = tmp_path_factory.mktemp("replay") / "worse.onnx"
    return train(**labelled_logs | {"video_start": "2025-05-12 10:04:20"}, output=path, **recipe).path
