"""One forest on an emulated Cortex-M4, as ethotag's C and as emlearn's; then the complete default model.

The forest has 50 trees of depth 12, on the cattle features of the seals. emlearn takes int16, so the features
are shifted to fit that before the forest is fitted. Every build has the same compiler, flags and caller, and
holds the classifier alone. Labels are compared with the validated model on the windows held out of training.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import emlearn
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from timing import DATA, print_rows

from ethotag.edge import Feature, FeatureSet
from ethotag.edge.kernel.maths import clip
from ethotag.firmware_sim import replay
from ethotag.firmware_sim.cortex_m.emulator import SHARED_START, CountingEmulator, Emulator
from ethotag.firmware_sim.cortex_m.toolchain import CORES, build_image
from ethotag.host.study.load import load_study
from ethotag.models import Recipe, train
from ethotag.models.c_export.sources import render_c_sources
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.data.dataset import load_dataset
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.splits import make_split
from ethotag.models.onnx_export.model_builder import build_model

M4 = CORES["cortex-m4"]
ETHOTAG_MAIN = """#include "ethotag.h"
int entry(const int32_t *features) { ethotag_result r; ethotag_classify(features, &r); return r.label; }
"""
EMLEARN_MAIN = """#include "forest.h"
int entry(const int16_t *features) { return forest_predict(features, 20); }
"""


def make_int16_definition(features, windows):
    sizes = np.abs(features.compute(windows)).max(axis=0).tolist()
    narrowed = [
        Feature(name, clip(value >> max(size.bit_length() - 15, 0), -32767, 32767))
        for name, value, size in zip(features.names, features.graph.outputs, sizes, strict=True)
    ]
    return lambda window: narrowed


def render_emlearn_sources(forest, method, leaf_bits):
    code = emlearn.convert(forest, method=method, dtype="int16_t", leaf_bits=leaf_bits).save(name="forest")
    headers = {path.name: path.read_text() for path in Path(emlearn.includedir).glob("*.h")}
    # There is no C library here, and the classifier calls nothing in it.
    stubs = {"math.h": '#define NAN __builtin_nanf("")\n', "stdio.h": "", "stdlib.h": "#include <stddef.h>\n"}
    return headers | stubs | {"forest.h": code, "main.c": EMLEARN_MAIN}


def measure_classifier(name, sources, values, expected, core=M4, flags=()):
    image = build_image({file: text.encode() for file, text in sources.items()}, core, ["-I.", "-w", *flags])

    def iter_labels(emulator, rows):
        for row in rows:
            emulator.write(SHARED_START, row.tobytes())
            yield emulator.call(SHARED_START)

    mismatch_count = np.count_nonzero(list(iter_labels(Emulator(image, core), values)) != expected)
    counting = CountingEmulator(image, core)
    counts = [counting.pop_instruction_count() for _ in iter_labels(counting, values[::10])]
    return name, f"{image.flash_bytes:,}", f"{np.mean(counts):,.0f}", f"{mismatch_count} of {len(values):,}"


def compare_forests(study):
    data = load_dataset(load_study(study), Recipe(window_s=2))
    definition = make_int16_definition(FeatureSet.trace("cattle", data.spec), data.windows.samples)
    recipe = Recipe(features=definition, classifier=RandomForestClassifier(50, max_depth=12, random_state=0))
    features, examples = compute_feature_matrix(data, recipe)
    training, held_out = next(make_split(data, "random").iter_folds(data))
    fitted = ClassifierTrainer(examples[training], 0).fit(recipe)
    model = build_model(features, fitted, data.classes, data.windows.samples, {}, None)
    values, expected = examples.values[held_out], model.run_graph(data.windows.samples[held_out]).labels
    nodes = sum(tree.tree_.node_count for tree in fitted.estimator.estimators_)
    mismatch_count = np.count_nonzero(fitted.estimator.predict(values) != expected)
    print(f"{nodes:,} nodes. The validated model and scikit-learn differ on {mismatch_count} labels.\n")

    ethotag_sources = {
        name: text for name, text in render_c_sources(model).items() if name != "example.c"
    } | {"main.c": ETHOTAG_MAIN}
    rows = [measure_classifier("ethotag", ethotag_sources, values[:, fitted.columns].astype("<i4"), expected)]
    with_fpu = replace(M4, compiler_name="cortex_m4+vfp4d16sp"), ["-mfloat-abi=softfp"]
    for leaf_bits in (8, 0):
        for method in ("inline", "loadable"):
            name = f"emlearn {method}, {'`leaf_bits=8`' if leaf_bits else 'hard votes'}"
            case = render_emlearn_sources(fitted.estimator, method, leaf_bits), values.astype("<i2"), expected
            rows.append(measure_classifier(name, *case))
            if leaf_bits:
                rows.append(measure_classifier(f"{name}, on an M4 with an FPU", *case, *with_fpu))
    print_rows(["Generator", "Flash, bytes", "Instructions", "Labels that differ"], rows)


def measure_default_models(studies):
    rows = []
    for name, study in studies.items():
        model = train(study, validate=False)
        for target in CORES:
            start_s = time.perf_counter()
            report = replay(model, study, target=target).as_dict()
            keys = ("windows", "mismatches", "flash_bytes", "ram_bytes", "instructions_per_window")
            seconds = f"{time.perf_counter() - start_s:.1f}"
            rows.append([name, target, *(f"{report[key]:,}" for key in keys), seconds])
    header = [
        "Data",
        "Core",
        "Windows",
        "Mismatches",
        "Flash, bytes",
        "RAM, bytes",
        "Instructions",
        "Replay, s",
    ]
    print_rows(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    data_directory = parser.parse_args().data
    compare_forests(data_directory / "seals/coarse.toml")
    np.seterr(all="warn", under="ignore")  # Restore NumPy's defaults, which emlearn changes.
    measure_default_models(
        {"cows": data_directory / "cows/study.toml", "seals": data_directory / "seals/coarse.toml"}
    )
