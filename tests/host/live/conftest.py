import pytest

from .helpers import make_synthetic_recording


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return make_synthetic_recording(tmp_path_factory, 9, 100, gyro=True)


@pytest.fixture(scope="module")
def slow_source(tmp_path_factory):
    return make_synthetic_recording(tmp_path_factory, 400, 25, gyro=False)


@pytest.fixture
def ble(program):
    program("dbus-daemon")
