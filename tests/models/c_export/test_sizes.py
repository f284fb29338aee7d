"""The flash bound against real builds, on the code where its margin is smallest."""

import pytest

from ethotag.edge import Feature, WindowSpec
from ethotag.firmware_sim.cortex_m.tag import build_firmware
from ethotag.firmware_sim.cortex_m.toolchain import CORES
from ethotag.models import flash_bound
from ethotag.models.c_export.sensor import create_sensor_signal

CHANNELS = ("ax", "ay", "az", "gx", "gy", "gz")


def define_spilling_features(window):
    """One loop with many more live values than the core has registers."""
    channels = [window[name] for name in CHANNELS]
    for first in range(6):
        for second in range(first):
            difference = abs(channels[first] - channels[second])
            for third in range(6):
                yield Feature(f"sum_{first}{second}{third}", (difference + channels[third]).sum())


def define_one_feature(window):
    yield Feature("sum", window["ax"].sum())


@pytest.mark.parametrize(
    ("definition", "sensor"),
    [
        (define_spilling_features, (None, None, None)),
        (define_one_feature, (None, None, None)),
        (define_one_feature, (25, 1000, 16.4)),
        (define_one_feature, (104, 3001.7, 1 / 0.00875)),
    ],
)
def test_flash_bound_covers_cortex_m0plus_build(make_tie_model, definition, sensor):
    spec = WindowSpec(CHANNELS, 25.0, 300, 100)
    model, _ = make_tie_model(spec, definition, ["a", "b"], lambda rng, tree: rng.integers(9, size=2))
    image = build_firmware(model, CORES["cortex-m0plus"], signal=create_sensor_signal(spec, *sensor))
    arguments = dict(zip(("sensor_rate_hz", "counts_per_g", "counts_per_dps"), sensor, strict=True))
    assert image.flash_bytes <= flash_bound(model, **arguments) < 2 * image.flash_bytes
