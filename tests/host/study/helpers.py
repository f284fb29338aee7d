"""Builds synthetic studies, and lists their labelled time."""

from datetime import datetime, timedelta

import numpy as np

from ethotag.host.study.load import load_study


class StudyDirectory:
    """Small synthetic logs and labels, and a study of them."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def write_log(
        self, name, start="2024-05-31 10:00:00", duration_s=100, rate_hz=5, values=None, extra_columns=None
    ):
        """`start` may be a list, for a clock that restarts, or None, for plain seconds."""
        starts = start if isinstance(start, list) else [start]
        times = [
            str(row / rate_hz)
            if first is None
            else (datetime.fromisoformat(first) + timedelta(seconds=row / rate_hz)).isoformat(
                " ", "milliseconds"
            )
            for first in starts
            for row in range(round(duration_s * rate_hz))
        ]
        if values is None:
            values = np.random.default_rng(list(name.encode())).normal((0, 0, 1), 0.05, (len(times), 3))
        header = ["time", "ax (g)", "ay (g)", "az (g)", "gx (deg/s)", "gy (deg/s)", "gz (deg/s)"]
        rows = [[time, *(f"{value:.3f}" for value in row)] for time, row in zip(times, values, strict=True)]
        rows.insert(0, header[: len(rows[0])])
        for column, cells in (extra_columns or {}).items():
            for row, cell in zip(rows, [column, *cells], strict=True):
                row.append(cell)
        return self.write(name, "".join(",".join(row) + "\n" for row in rows))

    def write_labels(self, name, *rows):
        header = ["start", "end", "label", "animal", "observation"][: len(rows[0])]
        return self.write(name, "".join(",".join(map(str, row)) + "\n" for row in (header, *rows)))

    def load_study(self, text, **settings):
        return load_study(self.write("study.toml", text), **settings)


def list_runs(study):
    """Return (animal, class, start, end) for each labelled interval, in seconds from its epoch's start."""
    ethogram = study.ethogram()
    rows = []
    for track in study.tracks:
        for epoch, runs in track.timeline(ethogram).runs.items():
            origin_s = track.extents_s[epoch][0]
            for code, start_s, end_s in zip(runs.codes, runs.starts_s, runs.ends_s, strict=True):
                interval_s = round(start_s - origin_s, 2), round(end_s - origin_s, 2)
                rows.append((track.animal, ethogram.classes[code], *interval_s))
    return rows
