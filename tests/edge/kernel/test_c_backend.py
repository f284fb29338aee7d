"""Random graphs as C, on the host and on both cores, against the NumPy back end."""

import operator
import random

import numpy as np
import pytest

from ethotag.edge import EthotagError, Feature, FeatureSet, WindowSpec
from ethotag.edge.kernel import maths, ops
from ethotag.edge.kernel.c_backend.emitter import MATHS_HEADER, emit, read_maths_header
from ethotag.edge.kernel.c_backend.schedule import build_schedule
from ethotag.edge.kernel.graph import Graph
from ethotag.edge.kernel.op_types import OpType
from ethotag.firmware_sim.cortex_m.emulator import SHARED_START, Emulator
from ethotag.firmware_sim.cortex_m.toolchain import CORES, build_image
from ethotag.models.onnx_export.model_builder import generate_stress_windows

from .helpers import compile_with_sanitizers

SPEC = WindowSpec(("ax", "ay", "az"), 25.0, 20, 20)
WINDOWS = generate_stress_windows(SPEC)
X, Y, Z = (ops.channel(index, 20) for index in range(3))
SIZES = [1, 2, 3, 100, 128, 256, 32767, 32768, 65536, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**40 + 1, 2**52]
MAIN = """
#include <stdio.h>
int main(void)
{
    static int16_t window[60];
    static int64_t out[OUTPUTS];
    while (fread(window, sizeof window, 1, stdin)) {
        entry(window, out);
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


def generate_random_value(rng, pool):
    a, b, c = (rng.choice(pool) for _ in range(3))
    k, n = rng.choice(SIZES), a.length
    signed, lowest = rng.choice([k, -k]), rng.choice([0, -k])
    binary = rng.choice([operator.add, operator.sub, operator.mul, ops.minimum, ops.maximum, ops.less])
    start = rng.randrange(3)

    def generate_table(count):
        return [rng.choice([lowest, k, rng.randint(lowest, k)]) for _ in range(count)]

    operations = [
        *[lambda: binary(a, b), lambda: binary(a, signed), lambda: binary(signed, a)] * 2,
        lambda: binary(a, a),
        lambda: a // k,
        lambda: rng.choice([a, signed]) // (abs(b) + 1),
        lambda: abs(a),
        lambda: maths.clip(a, lowest, k),
        lambda: ops.where(rng.choice([a > 0, maths.clip(a, 0, 1)]), rng.choice([b, k]), rng.choice([c, -k])),
        lambda: ops.isqrt(abs(a)),
        lambda: ops.lookup(maths.clip(a, start, 8), generate_table(12)),
        lambda: binary(a, ops.series(generate_table(n or 20))),
        lambda: rng.choice([a.sum, a.min, a.max])(),
        lambda: a[rng.randrange(max(n, 1))],
        lambda: binary(a[start : start + 9], b[1::2][:9]),
        lambda: maths.diff(a, start + 1),
        lambda: ops.sort(a),
        lambda: ops.dot(a, [generate_table(n) for _ in range(rng.choice([1, 9, 20]))]),
    ]
    return rng.choice(operations)()


def generate_random_outputs(seed):
    rng, pool = random.Random(seed), [X, Y, Z]
    while len(pool) < 60:
        try:
            pool.append(generate_random_value(rng, pool))
        except EthotagError:
            continue
    # Values that are not outputs can be inlined into other expressions.
    selected = [value for value in pool if rng.random() < 0.6]
    series = [value for value in selected if value.length]
    outputs = [value for value in selected if not value.length] + [
        value[value.length // 2] for value in series
    ]
    outputs += [value.sum() if max(-value.low, value.high) < 2**58 else value.max() for value in series]
    return [*outputs, X.sum() << 40]


def build_c_program(output_lists):
    """Return C for several graphs, and their NumPy results as adjacent columns."""
    code, calls, expected = [f'#include "{MATHS_HEADER}"'], [], []
    for number, outputs in enumerate(output_lists):
        features = FeatureSet(SPEC, [Feature(f"*/ {index}", value) for index, value in enumerate(outputs)])
        text = emit(features.graph, f"graph_{number}", SPEC.channels, features.names)
        code.append(text.replace("table_", f"table_{number}_"))
        calls.append(f"graph_{number}(window, out + {sum(part.shape[1] for part in expected)});")
        expected.append(features.compute(WINDOWS))
    code.append(f"void entry(const int16_t *window, int64_t *out) {{ {' '.join(calls)} }}\n")
    return "\n".join(code), np.hstack(expected)


@pytest.fixture(scope="module")
def graphs():
    output_lists = [generate_random_outputs(seed) for seed in range(12)]
    assert {node.op for outputs in output_lists for node in Graph(outputs).nodes} == set(OpType)
    return build_c_program(output_lists)


def test_emit_on_host_matches_numpy(graphs, program, tmp_path):
    code, expected = graphs
    run = compile_with_sanitizers(
        program,
        tmp_path,
        {MATHS_HEADER: read_maths_header(), "main.c": code + MAIN.replace("OUTPUTS", str(expected.shape[1]))},
    )
    np.testing.assert_array_equal(np.frombuffer(run(WINDOWS.tobytes()), np.int64), expected.ravel())


@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_emit_on_emulated_core_matches_numpy(graphs, core):
    code, expected = graphs
    emulator = Emulator(
        build_image({MATHS_HEADER: read_maths_header().encode(), "main.c": code.encode()}, core), core
    )
    for window, row in zip(WINDOWS, expected, strict=True):
        emulator.write(SHARED_START, window.astype("<i2").tobytes())
        emulator.call(SHARED_START, SHARED_START + 1024)
        np.testing.assert_array_equal(
            np.frombuffer(emulator.read(SHARED_START + 1024, row.nbytes), "<i8"), row
        )


def test_emit_equal_length_reductions_share_one_loop():
    code = emit(Graph([(X * Y).sum(), (X * Y).max(), Z.min()]), "f", SPEC.channels, "abc")
    assert (code.count("for ("), code.count("ax * ay")) == (1, 1)


def test_emit_expensive_series_is_computed_once():
    size = ops.isqrt(X * X + Y * Y)
    outputs = [abs(size - maths.mean(size)).sum(), abs(maths.diff(size)).sum()]
    assert emit(Graph(outputs), "f", SPEC.channels, "ab").count("isqrt32(") == 1


def test_build_schedule_several_sorts_reuse_one_array():
    assert build_schedule(Graph([ops.sort(axis)[10] for axis in (X, Y, Z)])).array_bytes == 2 * 20
