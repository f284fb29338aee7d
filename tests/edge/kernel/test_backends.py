"""Random programs on every back end, against Python's own unbounded integers."""

import math
import operator
import random

import msgspec
import numpy as np
import pytest

from ethotag.edge import ErrorCode, EthotagError, Feature, FeatureSet, WindowSpec
from ethotag.edge.features.definition import StoredFeatures
from ethotag.edge.features.registry import FEATURE_SETS
from ethotag.edge.kernel import maths, ops
from ethotag.edge.kernel.numpy_backend.program import FAST_PATH_MAX_ABS, NumpyProgram
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.signals.samples import CHANNELS
from ethotag.models.onnx_export.model_builder import convert_features_to_onnx, generate_stress_windows

from ...errors import expect_error

SPEC = WindowSpec(("ax", "ay", "az"), 25.0, 8, 8)
X = ops.channel(0, 8)
UNSUPPORTED = ErrorCode.UNSUPPORTED_OPERATION


def make_ufunc(function):
    return np.frompyfunc(function, function.__code__.co_argcount, 1)


def generate_random_operation(rng, pool):
    """Return a new value and its exact result, as an object array of [windows, 1 or 8]."""
    (a, x), (b, y), (c, z) = (rng.choice(pool) for _ in range(3))
    k = rng.choice([1, 2, 3, 7, 128, 255, 256, 32767, 65536, 2**31 - 1, 2**31, 2**40 + 1])
    table = [rng.randint(-k, k) for _ in range(9)]
    matrix = np.array([[rng.randint(-k, k) for _ in range(8)] for _ in range(8)])
    binary = rng.choice([operator.add, operator.sub, operator.mul])
    operations = [
        lambda: (binary(a, b), binary(x, y)),
        lambda: (binary(a, k), binary(x, k)),
        lambda: (binary(-k, a), binary(-k, x)),
        lambda: (a * a, x * x),
        lambda: (a // k, x // k),
        lambda: (a // (abs(b) + 1), x // (abs(y) + 1)),
        lambda: (abs(a), abs(x)),
        lambda: (ops.minimum(a, b), make_ufunc(lambda p, q: min(p, q))(x, y)),
        lambda: (ops.maximum(a, b), make_ufunc(lambda p, q: max(p, q))(x, y)),
        lambda: (maths.clip(a, -k, k), make_ufunc(lambda p: max(-k, min(p, k)))(x)),
        lambda: (a < b, make_ufunc(lambda p, q: int(p < q))(x, y)),
        lambda: (ops.where(a > 0, b, c), make_ufunc(lambda p, q, r: q if p > 0 else r)(x, y, z)),
        lambda: (ops.isqrt(abs(a)), make_ufunc(lambda p: math.isqrt(abs(p)))(x)),
        lambda: (
            ops.lookup(maths.clip(a, 0, 8), table),
            make_ufunc(lambda p: table[max(0, min(p, 8))])(x),
        ),
        lambda: (a + ops.series(table[:8]), x + np.array(table[:8], object)),
        lambda: (a.sum(), x.sum(axis=1, keepdims=True)),
        lambda: (a.min(), x.min(axis=1, keepdims=True)),
        lambda: (a.max(), x.max(axis=1, keepdims=True)),
        lambda: (a[1::3].sum(), x[:, 1::3].sum(axis=1, keepdims=True)),
        lambda: (maths.diff(a, 2).max(), (x[:, 2:] - x[:, :-2]).max(axis=1, keepdims=True)),
        lambda: (ops.sort(a), np.sort(x, axis=1)),
        lambda: (ops.dot(a, matrix), x @ matrix.T.astype(object)),
    ]
    return rng.choice(operations)()


@pytest.mark.parametrize("seed", range(40))
def test_backends_random_program_matches_python_integers(seed):
    rng, windows = random.Random(seed), generate_stress_windows(SPEC)
    # Include windows at the limit of the optimized NumPy plan, and just above it.
    windows = np.concatenate(
        [windows, *(windows.clip(-limit, limit) for limit in (FAST_PATH_MAX_ABS, FAST_PATH_MAX_ABS + 1))]
    )
    pool = [(ops.channel(c, 8), windows[:, :, c].astype(object)) for c in range(3)]
    while len(pool) < 70:
        try:
            value, exact = generate_random_operation(rng, pool)
        except EthotagError:
            continue
        assert value.low <= exact.min() <= exact.max() <= value.high
        pool.append((value, np.broadcast_to(exact, (len(windows), max(value.length, 1)))))
    indices = [rng.randrange(value.length) if value.length else 0 for value, _ in pool]
    outputs = [
        value[index] if value.length else value for (value, _), index in zip(pool, indices, strict=True)
    ]
    expected = np.array(
        [exact[:, index] for (_, exact), index in zip(pool, indices, strict=True)], np.int64
    ).T

    features = FeatureSet(SPEC, [Feature(str(index), value) for index, value in enumerate(outputs)])
    stored = msgspec.json.decode(msgspec.json.encode(features.to_stored()), type=StoredFeatures)
    np.testing.assert_array_equal(features.compute(windows), expected)
    np.testing.assert_array_equal(NumpyProgram(features.graph, "optimized")(windows), expected)
    np.testing.assert_array_equal(FeatureSet.load(stored, SPEC).compute(windows), expected)
    np.testing.assert_array_equal(OnnxSession(convert_features_to_onnx(features))(windows)[0], expected)


@pytest.mark.parametrize(
    ("define", "code", "expected_values"),
    [
        (lambda: X * X * X * X * X, ErrorCode.INTEGER_OVERFLOW, ["mul"]),
        (lambda: X // X, UNSUPPORTED, ["divisor"]),
        (lambda: ops.isqrt(X), UNSUPPORTED, ["isqrt"]),
        (lambda: ops.lookup(X, [1, 2]), UNSUPPORTED, [-32768, 32767]),
        (lambda: X * 0.5, UNSUPPORTED, [0.5]),
        (lambda: max(X, X + 1), UNSUPPORTED, ["`max`"]),
        (lambda: X + X[1:], UNSUPPORTED, [[7, 8]]),
        (lambda: X.sum().sum(), UNSUPPORTED, ["series"]),
        (lambda: X[8], UNSUPPORTED, [8]),
        (lambda: FeatureSet(SPEC, [Feature("raw", X)]), UNSUPPORTED, ["raw"]),
        (
            lambda: FeatureSet.trace(lambda w: [Feature("turn", w["gz"].max())], SPEC),
            ErrorCode.INCOMPATIBLE_SIGNAL,
            ["gz"],
        ),
    ],
)
def test_trace_invalid_definition_raises(define, code, expected_values):
    with expect_error(code, *expected_values):
        define()


@pytest.mark.parametrize("length", [2, 3, 127, 128, 255, 257, 1000])
@pytest.mark.parametrize("bound", [1, 100, 127, 255, 8191, 16383, 16384, 32767])
def test_sum_at_range_limits_is_exact(length, bound):
    spec = WindowSpec(("ax",), 25.0, 1000, 1000)
    signed = maths.clip(ops.channel(0, 1000)[:length], -bound, bound)
    sums = [Feature(str(i), value.sum()) for i, value in enumerate([signed, abs(signed), signed * signed])]
    windows = np.array([-32768, 32767], np.int16).repeat(1000).reshape(2, 1000, 1)
    expected = np.array([[-bound, bound, bound**2], [bound, bound, bound**2]]) * length
    np.testing.assert_array_equal(FeatureSet(spec, sums).compute(windows), expected)


def test_compute_features_channel_eliminated_by_narrowing_detects_large_samples():
    windows = np.zeros((2**16, 8, 3), np.int16)
    windows[[5, 60_000], 3, 0] = 20_000
    detected = FeatureSet(SPEC, [Feature("impact", X.max() > 10_000)]).compute(windows)
    assert np.flatnonzero(detected).tolist() == [5, 60_000]


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_compute_features_around_fast_path_limit_matches_onnx(name):
    features = FeatureSet.trace(name, WindowSpec(CHANNELS, 25.0, 33, 33))
    full_scale = generate_stress_windows(features.spec)
    within_limit = full_scale.clip(-FAST_PATH_MAX_ABS, FAST_PATH_MAX_ABS)
    just_above_limit, rows = within_limit.copy(), np.arange(len(within_limit))
    just_above_limit[rows, -1, rows % 6] = np.where(
        rows // 6 % 2, FAST_PATH_MAX_ABS + 1, -FAST_PATH_MAX_ABS - 1
    )
    windows = np.concatenate([full_scale, within_limit, just_above_limit])
    expected = OnnxSession(convert_features_to_onnx(features))(windows)[0]
    # The first batch makes the automatic choice optimize both plans, which the later batches then use.
    for count in (2**15, 1, 0):
        rows_to_use = np.random.default_rng(0).integers(len(windows), size=count)
        np.testing.assert_array_equal(features.compute(windows[rows_to_use]), expected[rows_to_use])


def test_graph_common_subexpression_is_merged():
    features = FeatureSet(SPEC, [Feature("a", (X * X).sum()), Feature("b", (X * X).sum() + 1)])
    assert [node.op for node in features.graph.nodes].count("mul") == 1


@pytest.mark.parametrize("power", [1, 2, 4])
def test_log2_full_range_matches_numpy(power):
    windows = np.zeros((32767, 8, 3), np.int16)
    windows[:, 0, 0] = np.arange(1, 32768)
    value = math.prod([abs(X[0])] * power)
    actual = FeatureSet(SPEC, [Feature("log", maths.log2(value, 16), 2**16)]).compute_physical_values(
        windows
    )[:, 0]
    np.testing.assert_allclose(actual, power * np.log2(np.arange(1, 32768)), atol=1e-4, rtol=0)
