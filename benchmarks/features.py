"""The cattle paper's 20 features on a synthetic week at 25 Hz, compared with polars. Inputs are in RAM."""

import tempfile
from pathlib import Path

import numpy as np
from polars_peer import compute_polars_features
from timing import measure_minimum_times_s, print_rows

from ethotag.edge import FeatureSet, Windower, WindowSpec
from ethotag.edge.signals.windowing import Windows
from ethotag.firmware_sim import write_synthetic_log
from ethotag.host import open_recording

SPEC = WindowSpec.from_seconds(("ax", "ay", "az"), 25, 10)


def main():
    with tempfile.TemporaryDirectory() as directory:
        log = write_synthetic_log(Path(directory, "week.cwa"), days=7, rate_hz=25)
        windows = Windows.concatenate_batches(
            list(Windower(SPEC).iter_batches(open_recording(log).chunks()))
        ).samples
    rows = []
    for name, batch in (("7 days", windows), ("1 hour", windows[:360])):
        columns = [(batch[:, :, axis] / 2048).ravel() for axis in range(3)]
        features = FeatureSet.trace("cattle", SPEC)
        polars_values = compute_polars_features(*columns, SPEC.window_samples).to_numpy()
        np.testing.assert_allclose(
            features.compute_physical_values(batch), polars_values, atol=0.05, rtol=0.005
        )
        ethotag_s, polars_s = measure_minimum_times_s(
            lambda features=features, batch=batch: features.compute_physical_values(batch),
            lambda columns=columns: compute_polars_features(*columns, SPEC.window_samples),
        )
        times = (f"{1000 * time_s:.1f} ms" for time_s in (ethotag_s, polars_s))
        rows.append((f"{name}, {len(batch):,} windows", *times, f"**{polars_s / ethotag_s:.1f}**"))
    print_rows(("20 cattle features", "ethotag", "polars", "Speed"), rows)


if __name__ == "__main__":
    main()
