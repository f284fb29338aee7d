import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.logs.registry import open_logs

from ....errors import expect_error
from ..helpers import HEADER, format_times, make_csv, make_samples


@pytest.mark.parametrize(
    ("header", "per_g", "settings"),
    [
        (HEADER, 9.80665, {}),
        (HEADER, 1000, {}),
        ("t,acc_x_mg,acc_y_mg,acc_z_mg", 1000, {}),
        ("Time,X [m/s²],Y [m/s²],Z [m/s²]", 9.80665, {}),
        ("Time,Ax*256,Ay*256,Az*256", 256, {}),
        ("t,x,y,z", 4096, {"units": {"acceleration": "1/4096 g"}}),
    ],
)
def test_acceleration_unit_is_converted_to_g(read, header, per_g, settings):
    log = read(make_csv(np.arange(100) / 10, make_samples(100) * per_g, header), **settings)
    assert np.allclose(log.values, make_samples(100))


def test_omgui_integer_counts_are_scaled(read):
    counts = np.rint(make_samples(100) * 256).astype(int)
    assert np.array_equal(
        read(make_csv(format_times(np.arange(100) / 10), counts, None)).values, counts / 256
    )


def test_point_as_thousands_separator_is_detected(read):
    rows = [f"{i / 10:.1f};".replace(".", ",") + f"12;-40;{'1.010' if i % 2 else '990'}" for i in range(50)]
    assert read("\n".join(["t;x (mg);y (mg);z (mg)", *rows])).values[:2, 2] == pytest.approx([0.99, 1.01])


@pytest.mark.parametrize("gain", [0, 0.1, 4])
def test_convert_header_implies_g_and_deg_s(read, gain):
    values = np.hstack([make_samples(50) * gain, make_samples(50) * 100])
    log = read(make_csv([f"{i * 10:.6f}" for i in range(50)], values, f"{HEADER},gx,gy,gz"))
    assert np.array_equal(log.values, values)
    assert log.recording.signal.rate_hz == 0.1


@pytest.mark.parametrize(
    ("values", "header", "quantity"),
    [
        (np.rint(make_samples(99) * 1024 / 0.977), HEADER, "acceleration"),
        (np.random.default_rng(0).normal(0, 0.6, (99, 3)), "t,x,y,z", "acceleration"),
        (make_samples(99) * 7, HEADER, "acceleration"),
        (make_samples(99), "t,x (V),y (V),z (V)", "acceleration"),
        (np.tile(make_samples(99), 2), "t,accX,accY,accZ,gyroX,gyroY,gyroZ", "gyro"),
        (np.tile(make_samples(99), 2) * 9.8, f"{HEADER},gx,gy,gz", "gyro"),
    ],
)
def test_ambiguous_unit_raises(read, values, header, quantity):
    with expect_error(ErrorCode.AMBIGUOUS_UNITS, f"`units` {quantity}=UNIT"):
        read(make_csv(np.arange(99) / 10, values, header))


def test_animals_with_different_units_raise(write_log):
    values = np.concatenate([make_samples(60), make_samples(40) * 9.81])
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "g, m/s2"):
        open_logs(
            write_log(make_csv(np.arange(100) / 25, values, f"{HEADER},animal", ["a"] * 60 + ["b"] * 40))
        )
