"""The generated conversion and resampler, under sanitizers, against the host's windower."""

import numpy as np
import pytest

from ethotag.edge import Chunk, Clock, ErrorCode, Signal, WindowSpec
from ethotag.edge.signals.axes import Axes
from ethotag.edge.signals.windowing import Windower
from ethotag.models import export_c
from ethotag.models.c_export.sources import render_c_sources

from ...errors import expect_error

CHANNELS = ("ax", "ay", "az", "gx", "gy", "gz")
# These replace the classifier, to print each window's samples and last row.
MAIN = """
#include <stdio.h>
#include "ethotag_sensor.h"
static ethotag_state state;
static ethotag_sensor sensor;
void ethotag_features(const int16_t *window, int32_t *features)
{
    (void)features;
    fwrite(window, sizeof state.window, 1, stdout);
}
void ethotag_classify(const int32_t *features, ethotag_result *result) { (void)features, (void)result; }
static void print_row(void *context, const ethotag_result *result)
{
    (void)result;
    fwrite(&sensor.sample_index, sizeof sensor.sample_index, 1, context);
}
int main(void)
{
    static int16_t block[64 * ETHOTAG_CHANNELS];
    uint32_t header[2];
    ethotag_sensor_init(&sensor, &state, print_row, stdout);
    while (fread(header, sizeof header, 1, stdin)) {
        ethotag_sensor_skip(&sensor, header[0] / 2);
        ethotag_sensor_skip(&sensor, header[0] - header[0] / 2);
        ethotag_sensor_push(&sensor, block, fread(block, 2 * ETHOTAG_CHANNELS, header[1], stdin));
    }
    ethotag_sensor_flush(&sensor);
    return 0;
}
"""
# The window length and hop, the sensor's rate, g and deg/s per count, and axes. The model is at 25 Hz.
CASES = {
    "integer_ratio": (40, 40, 100.0, 1 / 256, 1 / 16.384, "x,y,z"),
    "fractional_ratio_with_overlap": (40, 12, 104.0, 0.061e-3, 0.00875, "y,-x,z"),
    "ratio_near_one": (20, 20, 26.0, 1 / 2048, 1 / 16, "x,y,z"),
    "hop_of_one": (8, 1, 62.5, 1 / 1000, 0.07, "-x,y,z"),
    "same_rate": (40, 30, 25.5, 1 / 3001.7, 0.00875, "z,-y,x"),
}


def encode_blocks(rng, counts, lost_before):
    starts = np.union1d(np.flatnonzero(lost_before), np.arange(0, len(counts), 32))
    starts = np.union1d(starts, rng.integers(len(counts), size=50))
    blocks = np.split(counts, starts[1:])
    return b"".join(
        np.array([lost_before[start], len(block)], "<u4").tobytes() + block.tobytes()
        for start, block in zip(starts, blocks, strict=True)
    )


@pytest.mark.parametrize("case", CASES)
def test_sensor_push_with_gaps_and_saturation_matches_windower(case, make_tie_model, compile_c):
    window_samples, hop_samples, rate_hz, g_per_count, dps_per_count, axes = CASES[case]
    spec, axes = WindowSpec(CHANNELS, 25.0, window_samples, hop_samples), Axes.parse(axes)
    signal = Signal(CHANNELS, rate_hz, (g_per_count,) * 3 + (dps_per_count,) * 3)
    model, _ = make_tie_model(spec, "cattle", ["a", "b"], lambda rng, tree: rng.integers(9, size=2))
    sources = render_c_sources(model, axes, signal)
    names = "ethotag.h", "ethotag_stream.c", "ethotag_sensor.h", "ethotag_sensor.c"
    run_program = compile_c({name: sources[name] for name in names} | {"main.c": MAIN})
    rng, row_count = np.random.default_rng(0), 2**16
    for gap_probability in (0, 0.005, 0.04):
        # Without gaps, every channel takes every count.
        counts = np.column_stack([rng.permutation(row_count) - 2**15 for _ in CHANNELS]).astype(np.int16)
        if gap_probability:
            counts >>= rng.integers(6, size=row_count // 256, dtype=np.int16).repeat(256)[:, None]
        gap_sizes = rng.choice([1, 2, 3, 8, 9, 2**31], row_count, p=[0.75, 0.15, 0.04, 0.02, 0.02, 0.02])
        lost = gap_sizes * (rng.random(row_count) < gap_probability)
        clock = Clock(np.arange(row_count, dtype=float))
        chunk = axes.remap_chunk(Chunk(signal, counts, clock, 0, np.flatnonzero(lost), lost[lost > 0]))
        batches = list(Windower(spec).iter_batches([chunk]))
        record_dtype = [("samples", "<i2", (window_samples, len(CHANNELS))), ("row", "<u4")]
        actual = np.frombuffer(run_program(encode_blocks(rng, counts, lost)), record_dtype)
        assert len(actual) > 20
        np.testing.assert_array_equal(actual["row"], np.concatenate([b.last_s for b in batches]).astype(int))
        np.testing.assert_array_equal(actual["samples"], np.concatenate([b.samples for b in batches]))


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ({"counts_per_g": 256}, ErrorCode.INVALID_ARGUMENT, "sensor_rate_hz"),
        ({"sensor_rate_hz": 100}, ErrorCode.INVALID_ARGUMENT, "counts_per_g"),
        ({"sensor_rate_hz": 100, "counts_per_g": 0.004}, ErrorCode.INVALID_ARGUMENT, "counts_per_g"),
        ({"sensor_rate_hz": 12.5, "counts_per_g": 256}, ErrorCode.INCOMPATIBLE_SIGNAL, "12.5 Hz"),
    ],
)
def test_export_c_invalid_sensor_raises(model_path, tmp_path, arguments, code, text):
    with expect_error(code, text):
        export_c(model_path, tmp_path, **arguments)
