"""Fixed-point power spectra, from a DFT with a rectangular window and without the DC bin."""

import numpy as np

from ethotag.edge.features import statistics
from ethotag.edge.kernel.maths import divide
from ethotag.edge.kernel.ops import Value, dot, series, where

_DFT_TABLE_SCALE, DFT_OUTPUT_SCALE = 1 << 14, 4


def compute_power_spectrum(values: Value, length: int) -> Value:
    """Return the mean power spectrum of the segments. It sums to the variance times (4 `length`)^2 / 2."""
    cycles = np.arange(1, length // 2 + 1)[:, None]
    # One-sided spectrum: every bin except the Nyquist bin also stands for its negative frequency.
    basis = np.exp(2j * np.pi * cycles * np.arange(length) / length) / np.sqrt(1 + (2 * cycles == length))
    tables = [
        np.rint(component * _DFT_TABLE_SCALE).astype(np.int64) for component in (basis.real, basis.imag)
    ]
    for table in tables:
        table.setflags(write=False)  # All segments then share one copy.
    centred, starts = statistics.centred(values), range(0, values.length - length + 1, length)
    coefficients = (
        divide(dot(centred[start : start + length], table), _DFT_TABLE_SCALE // DFT_OUTPUT_SCALE)
        for start in starts
        for table in tables
    )
    first, *others = (coefficient * coefficient for coefficient in coefficients)
    return sum(others, first) // len(starts)


def find_peak_bin(power: Value) -> Value:
    """Return the cycles per segment of the strongest bin: the lowest of equal bins, or 0 if all are zero."""
    peak_power = power.max()
    peak = where(power < peak_power, power.length, series(np.arange(1, power.length + 1))).min()
    return peak * (peak_power > 0)
