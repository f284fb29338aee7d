"""The C that `export` writes: on this computer under sanitizers, and on both emulated cores."""

import subprocess

import numpy as np
import pytest

from ethotag.edge import Chunk, Clock, ErrorCode, Model, Signal, WindowSpec, load_model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.edge.signals.windowing import Windower
from ethotag.firmware_sim import replay
from ethotag.firmware_sim.cortex_m.emulator import Emulator
from ethotag.firmware_sim.cortex_m.tag import EmulatedTag, build_firmware
from ethotag.firmware_sim.cortex_m.toolchain import CORES
from ethotag.host.study.load import load_study
from ethotag.host.study.windows import iter_recording_windows
from ethotag.models import train
from ethotag.models.c_export.layout import TreeLayout
from ethotag.models.c_export.sizes import flash_bound
from ethotag.models.c_export.sources import render_c_sources

from ...errors import expect_error

XYZ = ("ax", "ay", "az")
SPECIAL_CLASS_NAMES = [
    'say "moo"',
    "Wiederkäuen",
    "歩く",
    "back\\slash",
    "*/ ??/",
    "a\nb %s {{ 1 }}",
    "Lie down",
    "lie-down",
]
SHARED_LEAVES = np.random.default_rng(0).integers(0, 32768, (5, 8)) * np.tri(5, 8, -1, int)
# For each leaf encoding: the window spec, the feature set, the classes and a generator of leaf scores.
CASES = {
    "run": (
        WindowSpec(XYZ, 25.0, 100, 30),
        "motion",
        list("abc"),
        lambda rng, tree: np.eye(3, dtype=int)[tree % 3] * rng.integers(-32767, 32768),
    ),
    "pairs": (
        WindowSpec(XYZ[1:2], 25.0, 16, 16),
        "hen",
        list("abcdefghijklmnopqrst"),
        lambda rng, tree: rng.permutation([rng.integers(-2, 3), 1, *[0] * 18]),
    ),
    "shared": (
        WindowSpec(XYZ, 25.0, 40, 40),
        "cattle",
        SPECIAL_CLASS_NAMES,
        lambda rng, tree: rng.choice(SHARED_LEAVES),
    ),
}
# Prints the features, scores and label of each window as int32.
MAIN = """
#include <stdio.h>
#include "ethotag.h"
int main(void)
{
    static ethotag_state state;
    int16_t window[ETHOTAG_WINDOW_SAMPLES * ETHOTAG_CHANNELS];
    ethotag_result result;
    if (!ethotag_self_test(&state)) return 1;
    while (fread(window, sizeof window, 1, stdin)) {
        int32_t label;
        for (size_t row = 0; row < ETHOTAG_WINDOW_SAMPLES; row++) {
            ethotag_push(&state, window + row * ETHOTAG_CHANNELS, &result);
        }
        label = result.label;
        fwrite(state.features, sizeof state.features, 1, stdout);
        fwrite(result.scores, sizeof result.scores, 1, stdout);
        fwrite(&label, sizeof label, 1, stdout);
        ethotag_init(&state);
    }
    return 0;
}
"""


def assert_backends_identical(model, windows, compile_c, core_step=1):
    """Compare NumPy, ONNX, host C and both cores. Return the emulated tag of each core."""
    values, predictions = model.features.compute(windows), model.run_graph(windows)
    np.testing.assert_array_equal(model.classify(windows).scores, predictions.scores)
    labels = model.postprocessor.predict_sequence(
        values, predictions.scores, np.ones(len(values), bool)
    ).labels
    expected = np.column_stack([values, predictions.scores, labels])
    printed = compile_c(render_c_sources(model) | {"example.c": MAIN})(windows.tobytes())
    np.testing.assert_array_equal(np.frombuffer(printed, np.int32).reshape(expected.shape), expected)
    tags = []
    for core in CORES.values():
        image = build_firmware(model, core)
        tag = EmulatedTag(model, Emulator(image, core))
        tags.append(tag)
        assert tag.run_self_test()
        reports = map(tag.classify_window, windows[::core_step])
        actual = [[*report.features, *report.scores, report.label] for report in reports]
        np.testing.assert_array_equal(actual, expected[::core_step])
        bound = flash_bound(model)
        assert image.flash_bytes <= bound < 2 * image.flash_bytes
    return tags


def assert_windowing_matches_host(model, tag):
    rng, spec, rows = np.random.default_rng(0), model.spec, 6000
    samples = rng.integers(-3000, 3000, (rows, len(spec.channels))).astype(np.int16)
    lost = rng.choice([0, 1, 2, 3, 6, 2**16, 2**33], rows, p=[0.968, 0.02, 0.006, 0.003, 0.001, 0.001, 0.001])
    signal = Signal(spec.channels, spec.rate_hz, (1 / 2048,) * len(spec.channels))
    chunk = Chunk(
        signal, samples, Clock(np.arange(rows, dtype=float)), 0, np.flatnonzero(lost), lost[lost > 0]
    )
    (windows,) = Windower(spec).iter_batches([chunk])
    tag.reset()
    reports = tag.push_samples(samples, lost)
    assert [report.row for report in reports] == windows.last_s.tolist()
    np.testing.assert_array_equal([r.features for r in reports], model.features.compute(windows.samples))


@pytest.mark.parametrize("encoding", CASES)
def test_exported_c_each_leaf_encoding_matches_host(encoding, make_tie_model, compile_c):
    model, windows = make_tie_model(*CASES[encoding])
    assert TreeLayout(model.trees).leaves.encoding == encoding
    for tag in assert_backends_identical(model, windows, compile_c):
        assert_windowing_matches_host(model, tag)


def test_exported_c_real_windows_match_host(real_model, compile_c):
    """All of them on the host and a tenth on the cores. benchmarks/microcontroller.py emulates all."""
    study, model = real_model
    recordings = [track.recording for track in load_study(study).tracks]
    windows = [
        batch.samples for recording in recordings for batch in iter_recording_windows(recording, model.spec)
    ]
    assert_backends_identical(model, np.concatenate(windows), compile_c, core_step=10)


def test_example_built_with_cmake_prints_special_class_names(
    make_tie_model, cli, program, compile_c, tmp_path
):
    model, windows = make_tie_model(*CASES["shared"])
    (tmp_path / "model.onnx").write_bytes(model.content)
    cli("export", tmp_path / "model.onnx", "-o", tmp_path / "c")
    for arguments in (["-S", "c", "-B", "build"], ["--build", "build"]):
        subprocess.run([program("cmake"), *arguments], cwd=tmp_path, check=True, capture_output=True)
    stdin = "".join(f"{x},{y}, {z}\r\n" for x, y, z in windows.reshape(-1, 3).tolist()).encode()
    predictions = model.run_graph(windows)
    lines = [
        f"{' '.join(map(str, s))} {SPECIAL_CLASS_NAMES[label]}\n"
        for s, label in zip(predictions.scores, predictions.labels, strict=True)
    ]
    assert subprocess.check_output([tmp_path / "build/example"], input=stdin).decode() == "".join(lines)

    names = (
        "for (int i = 0; i < ETHOTAG_CLASSES; i++) puts(ethotag_class_names[i]);\n    ethotag_init(&state);"
    )
    sources = render_c_sources(model)
    run = compile_c(sources | {"example.c": sources["example.c"].replace("ethotag_init(&state);", names)})
    assert run(b"").decode() == "\n".join(SPECIAL_CLASS_NAMES) + "\n"


def test_ethotag_scale_all_counts_match_host(model_path, compile_c):
    ratios = [(8, 1), (2048, 16384), (125, 128), (2048, 1000), (1, 3), (65535, 1)]
    counts = np.arange(-32768, 32768).astype(np.int16)[:, None]
    main = """#include <stdio.h>
    #include "ethotag.h"
    int main(void) {
        uint16_t ratio[2];
        while (fread(ratio, sizeof ratio, 1, stdin)) {
            for (int32_t count = INT16_MIN; count <= INT16_MAX; count++) {
                const int16_t scaled = ethotag_scale((int16_t)count, ratio[0], ratio[1]);
                fwrite(&scaled, sizeof scaled, 1, stdout);
            }
        }
        return 0;
    }\n"""
    run = compile_c({"ethotag.h": render_c_sources(load_model(model_path))["ethotag.h"], "main.c": main})
    actual = np.frombuffer(run(np.array(ratios, np.uint16).tobytes()), np.int16).reshape(len(ratios), -1)
    for (numerator, denominator), scaled in zip(ratios, actual, strict=True):
        signal = Signal(("ax",), 25.0, (numerator / denominator / 2048,))
        expected, _ = Chunk(signal, counts, Clock.even(0, 25, len(counts))).to_kernel_counts(["ax"])
        np.testing.assert_array_equal(scaled, expected[0])


def test_export_twice_replaces_earlier_files(cli, model_path, tmp_path):
    for _ in range(2):
        assert "ethotag.h" in cli("export", model_path, "-o", tmp_path, "--json")["files"]


def test_export_over_edited_file_fails_without_overwriting(cli, model_path, tmp_path):
    cli("export", model_path, "-o", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text("project(collar)")
    assert "CMakeLists.txt" in cli("export", model_path, "-o", tmp_path, status=1).stderr
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(collar)"


def test_export_output_is_a_file_fails(cli, model_path):
    assert model_path.name in cli("export", model_path, "-o", model_path, status=1).stderr


def test_export_float_model_lists_tree_classifiers(cli, herd, tmp_path):
    model = train(herd, tmp_path / "gnb.onnx", classifier="gnb", window_s=2, validate=False)
    assert "dt, rf, et" in cli("export", model.path, "-o", tmp_path / "c", status=1).stderr
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize(
    ("attribute", "value"), [("nodes_truenodeids", 0), ("nodes_featureids", 10_000), ("target_ids", 99)]
)
def test_render_c_sources_invalid_trees_raises(model_path, attribute, value):
    model = load_model(model_path)
    node = next(node for node in model.onnx.graph.node if node.op_type == "TreeEnsembleRegressor")
    next(a for a in node.attribute if a.name == attribute).ints[0] = value
    with expect_error(ErrorCode.INVALID_MODEL, "trees"):
        render_c_sources(Model(serialize_model(model.onnx, model.metadata)))


def test_default_model_on_cortex_m4_meets_resource_limits(real_model):
    study, model = real_model
    animal = model.metadata.provenance["animals"][0]
    report = replay(model, study, target="cortex-m4", animal=animal)
    max_flash_bytes, max_ram_bytes = (48_000, 4_000) if study.parent.name == "cows" else (64_000, 8_000)
    assert not report.failures(max_flash_bytes=max_flash_bytes, max_ram_bytes=max_ram_bytes)
    assert report.device["instructions_per_window"] <= (150_000 if study.parent.name == "cows" else 300_000)
    assert flash_bound(model) <= (48 if study.parent.name == "cows" else 64) * 1024
