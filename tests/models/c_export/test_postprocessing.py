"""Postprocessing in NumPy, ONNX and C, against plain Python integers. All data is synthetic."""

import re
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from ethotag.edge import Clock, Runtime
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.firmware_sim.cortex_m.emulator import Emulator
from ethotag.firmware_sim.cortex_m.tag import EmulatedTag, build_firmware
from ethotag.firmware_sim.cortex_m.target import CortexMTarget
from ethotag.firmware_sim.cortex_m.toolchain import CORES
from ethotag.models.c_export.sizes import flash_bound
from ethotag.models.c_export.sources import export_c, render_c_sources

from ...postprocessing import (
    ALL_STAGES,
    build_synthetic_model,
    extract_windows,
    generate_stream,
    make_chunk,
    predict_reference,
)

M4, M0 = CORES.values()
# Each case is a seed, a hop and the stages.
CASES = [(0, 50, ALL_STAGES), (1, 20, ALL_STAGES), *((2, 50, (stage,)) for stage in ALL_STAGES)]
# Reads a gap and a sample at a time, and prints each label and novelty distance. It reports a short gap one
# sample at a time.
MAIN = """
#include <stdio.h>
#include <string.h>
#include "ethotag.h"
int main(void)
{
    static ethotag_state state;
    uint32_t lost;
    int16_t sample[ETHOTAG_CHANNELS];
    memset(&state, 0x5A, sizeof state);
    if (!ethotag_self_test(&state)) return 1;
    while (fread(&lost, sizeof lost, 1, stdin) && fread(sample, sizeof sample, 1, stdin)) {
        ethotag_result result;
        if (lost == UINT32_MAX) ethotag_start_sequence(&state);
        else for (; lost != 0; lost--) ethotag_skip(&state, 1);
        if (!ethotag_push(&state, sample, &result)) continue;
#ifdef ETHOTAG_NOVELTY_THRESHOLD
        printf("%s %ld\\n", ethotag_class_names[result.label], (long)result.novelty_distance);
#else
        printf("%s None\\n", ethotag_class_names[result.label]);
#endif
    }
    return 0;
}
"""

get_model = cache(build_synthetic_model)


def compute_expected(model, chunk):
    """Return the label name and novelty of each window."""
    detector = model.metadata.postprocessing.novelty
    return [
        (model.label_names[label], distance / detector.threshold if detector else None)
        for label, distance in predict_reference(model, extract_windows(model.spec, chunk))
    ]


def generate_slices(rng, length, cut_count):
    """Split ``range(length)`` at random. Some slices may be empty."""
    return [slice(*pair) for pair in pairwise([0, 0, *np.sort(rng.integers(0, length, cut_count)), length])]


def split_chunk(rng, chunk):
    slices = generate_slices(rng, len(chunk), 80)
    return [chunk.slice_rows(rows.start, rows.stop) for rows in slices if rows.stop > rows.start]


@pytest.mark.parametrize("case", CASES[:2])
def test_synthetic_streams_exercise_each_stage(case):
    model = get_model(*case)
    windows = extract_windows(model.spec, make_chunk(*generate_stream(case[0])))
    labels, distances = np.array(predict_reference(model, windows)).T
    threshold, is_unknown = model.metadata.postprocessing.novelty.threshold, labels == len(model.classes)
    assert (distances > threshold).any() and (distances == threshold).any()  # noqa: PT018
    assert (is_unknown & (distances <= threshold)).any()
    assert (~is_unknown & (labels != model.classify(windows.samples).labels)).any()
    assert windows.starts_sequence.sum() > 3


@pytest.mark.parametrize("use_full_graph", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_sequence_classifier_random_batches_match_reference(case, use_full_graph):
    model, rng = get_model(*case), np.random.default_rng(0)
    classifier = SequenceClassifier(model, use_full_graph=use_full_graph)
    for seed in range(4):
        chunk = make_chunk(*generate_stream(seed))
        windows, actual = extract_windows(model.spec, chunk), []
        classifier.reset()
        for rows in generate_slices(rng, len(windows), 4**seed):
            batch = classifier.push(windows[rows])
            novelty = [None] * len(batch.labels) if batch.novelty is None else batch.novelty.tolist()
            actual += zip([model.label_names[label] for label in batch.labels], novelty, strict=True)
        assert actual == compute_expected(model, chunk)


@pytest.mark.parametrize("case", CASES)
def test_exported_c_with_gaps_matches_reference(case, compile_c):
    model = get_model(*case)
    run_program = compile_c(render_c_sources(model) | {"example.c": MAIN})
    for seed in range(4):
        samples, lost_before = generate_stream(seed)
        readings = np.zeros(len(samples), [("lost", "<u4"), ("sample", "<i2", 3)])
        readings["lost"], readings["sample"] = np.minimum(lost_before, 2**32 - 1), samples
        expected = predict_reference(model, extract_windows(model.spec, make_chunk(samples, lost_before)))
        lines = [f"{model.label_names[label]} {distance}" for label, distance in expected]
        assert run_program(readings.tobytes()).decode().splitlines() == lines


@pytest.mark.parametrize("core", [M4, M0], ids=list(CORES))
def test_runtime_and_tag_across_model_switch_match_reference(core):
    rng, stream = np.random.default_rng(0), make_chunk(*generate_stream(5, 16_000))
    for case, chunk in zip(
        CASES, [stream.slice_rows(0, 8013), stream.slice_rows(8013, 16_000)], strict=False
    ):
        model = get_model(*case)
        runtime, target, packets = (
            Runtime(model),
            CortexMTarget(model, core, None, None),
            split_chunk(rng, chunk),
        )
        for push in (runtime.push, lambda packet, target=target: target.push(packet)[0]):
            actual = [(result.label, result.novelty) for packet in packets for result in push(packet)]
            assert actual == compute_expected(model, chunk)
        metrics = target.get_metrics()
        assert metrics["self_test_passed"]
        assert metrics["flash_bytes"] <= flash_bound(model)


@pytest.mark.parametrize("rate_hz", [25, 100])
@pytest.mark.parametrize("case", CASES[:2])
def test_cortex_m_target_across_epochs_and_resampling_matches_runtime(case, rate_hz):
    model, chunk = get_model(*case), make_chunk(*generate_stream(0))
    factor = rate_hz // 25
    chunk = replace(
        chunk,
        signal=replace(chunk.signal, rate_hz=float(rate_hz)),
        counts=chunk.counts.repeat(factor, axis=0),
        clock=Clock.even(0, rate_hz, len(chunk) * factor),
        gap_rows=chunk.gap_rows * factor,
        gap_samples=chunk.gap_samples * factor,
    )
    packets = split_chunk(np.random.default_rng(0), chunk)
    packets = [replace(packet, epoch=index // 5) for index, packet in enumerate(packets)]
    runtime, target = Runtime(model), CortexMTarget(model, M4, None, None)
    expected = [result for packet in packets for result in runtime.push(packet)] + runtime.finish()
    actual = [result for packet in [*packets, None] for result in target.push(packet)[0]]
    assert [(r.label, r.novelty, r.scores) for r in actual] == [
        (r.label, r.novelty, r.scores) for r in expected
    ]
    assert any(result.label == "unknown" and result.novelty <= 1 for result in expected)


@pytest.mark.parametrize(
    ("file_name", "pattern"),
    [
        ("ethotag_trees.c", r"(#define SWITCH_PENALTY )\d+"),
        ("ethotag_trees.c", r"(#define MAX_STATIC_SD )\d+"),
        ("ethotag_trees.c", r"(novelty_centre\[\d+\] = \{\s+)\d+"),
        ("ethotag.h", r"(THRESHOLD INT32_C\()\d+"),
    ],
)
def test_c_self_test_modified_parameter_fails(tmp_path, file_name, pattern):
    model = get_model(*CASES[0])
    export_c(model, tmp_path)
    text, replacement_count = re.subn(pattern, r"\g<1>1", (tmp_path / file_name).read_text())
    assert replacement_count == 1
    (tmp_path / file_name).write_text(text)
    assert not EmulatedTag(model, Emulator(build_firmware(model, M4, tmp_path), M4)).run_self_test()
