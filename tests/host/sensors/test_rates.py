import pytest

from ethotag.host.sensors.rates import snap_to_nominal_rate_hz


@pytest.mark.parametrize(("rate_hz", "expected_hz"), [(98.5, 100), (12.4, 12.5), (96.04, 96), (0.10004, 0.1)])
def test_snap_to_nominal_rate_hz_snaps_within_3_percent_else_rounds(rate_hz, expected_hz):
    assert snap_to_nominal_rate_hz(rate_hz) == expected_hz
