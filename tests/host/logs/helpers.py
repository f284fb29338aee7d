"""Builds synthetic sample tables, and reads recordings into memory."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np

from ethotag.host.logs.registry import open_logs
from ethotag.host.logs.settings import NO_SETTINGS

START = datetime(2024, 5, 15, 13, 30, 48)
START_S = 1_715_779_848
HEADER = "time,ax,ay,az"


def make_samples(row_count):
    """Return the acceleration in g of a noisy stationary sensor."""
    return np.random.default_rng(0).normal([0.1, -0.2, 0.95], 0.05, (row_count, 3)).round(4)


def format_times(offsets_s, time_format="%Y-%m-%d %H:%M:%S.%f", start=START):
    return [(start + timedelta(seconds=float(offset_s))).strftime(time_format) for offset_s in offsets_s]


def make_csv(times, values=None, header=HEADER, extra=None):
    """Return CSV text. `extra` is an additional last column."""
    values = make_samples(len(times)) if values is None else values
    rows = [[time, *row] for time, row in zip(times, np.asarray(values).tolist(), strict=True)]
    lines = [",".join(map(str, row + ([extra[index]] if extra else []))) for index, row in enumerate(rows)]
    return "\n".join([header, *lines, ""] if header else [*lines, ""])


def open_single_log(path, settings=NO_SETTINGS):
    (recording,) = open_logs(path, settings)
    return recording


def read_all(recording):
    """Concatenate all chunks. `gaps` lists (row, missing sample count) pairs."""
    chunks = list(recording.chunks())
    starts = np.cumsum([0, *map(len, chunks)])
    return SimpleNamespace(
        recording=recording,
        values=np.concatenate([chunk.values() for chunk in chunks]),
        times_s=np.concatenate([chunk.times_s() for chunk in chunks]),
        epochs=np.concatenate([[chunk.epoch] * len(chunk) for chunk in chunks]),
        gaps=[
            (start + row, missing)
            for start, chunk in zip(starts, chunks, strict=False)
            for row, missing in zip(chunk.gap_rows, chunk.gap_samples, strict=True)
        ],
    )
