"""Vendor constants that both a log format and a device driver need."""

import numpy as np

AXIVITY_RATES_HZ = 3200 / 2.0 ** (15 - np.arange(16))
"""Nominal sample rates, indexed by the low four bits of an Axivity rate code."""

# Scales of ax, ay and az in g, followed by those of gx, gy and gz in deg/s.
TSND151_UNITS_PER_COUNT = (1e-4,) * 3 + (0.01,) * 3
WITMOTION_UNITS_PER_COUNT = (16 / 32768,) * 3 + (2000 / 32768,) * 3
