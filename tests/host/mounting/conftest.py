import pytest

from ethotag.firmware_sim.herd.study import write_synthetic_log
from ethotag.host import read_samples
from ethotag.models import train

from .helpers import REVERSED_AXES


@pytest.fixture(scope="package")
def log(tmp_path_factory):
    """A synthetic cow that is not in the herd, mounted as the herd is."""
    return write_synthetic_log(tmp_path_factory.mktemp("mounting") / "cow.cwa", days=1 / 72, rate_hz=25)


@pytest.fixture(scope="package")
def samples(log):
    return read_samples(log)


@pytest.fixture(scope="package")
def mapped_model(herd):
    """A model that was trained through `REVERSED_AXES`, on the placement "neck"."""
    study = herd.with_name("mapped.toml")
    keys = f'[[recordings]]\naxes = "{REVERSED_AXES}"\nplacement = "neck"'
    study.write_text(herd.read_text().replace("[[recordings]]", keys, 1))
    return train(study, window_s=2, validate=False)
