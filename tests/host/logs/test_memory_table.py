"""Tables and arrays in memory give the results of the same samples in a file. The samples are synthetic."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim import replay
from ethotag.host import FeatureTable, info, load_study, predict, read_samples, write_report
from ethotag.models import evaluate, train

from ...errors import expect_error
from .helpers import START

RECIPE = {"window_s": 2, "features": "cattle"}
CONVERTERS = {
    "pandas": lambda frame: frame,
    "pandas-named-index": lambda frame: frame.set_index("time"),
    "pandas-unnamed-index": lambda frame: frame.set_index("time").rename_axis(None),
    "pandas-integer-index": lambda frame: frame.set_axis(np.arange(len(frame)) ** 2),
    "pandas-multi-index": lambda frame: frame.set_index(["animal", "time"]),
    "pandas-categorical": lambda frame: frame.astype({"animal": "category", "label": "category"}),
    "polars": pl.from_pandas,
    "polars-categorical": lambda frame: pl.from_pandas(frame).cast({"animal": pl.Categorical}),
    "arrow-chunked": lambda frame: pa.Table.from_batches(pa.table(frame).to_batches(7)),
    "arrow-batch": pa.RecordBatch.from_pandas,
    "list": lambda frame: [group for _, group in frame.groupby("animal")],
}


@pytest.fixture(scope="module")
def frame():
    rng, row_count = np.random.default_rng(0), 3000
    is_walking = np.arange(row_count) // 500 % 2 == 1
    frames = []
    for animal in ("ewe1", "ewe2", "ewe3"):
        values = rng.normal([0, 0, 1], np.where(is_walking, 0.2, 0.02)[:, None], (row_count, 3)).round(4)
        columns = dict(zip(("ax", "ay", "az"), values.T, strict=True))
        times = pd.date_range(START, periods=row_count, freq="40ms")
        labels = np.where(is_walking, "walk", "rest")
        frames.append(pd.DataFrame({"time": times, **columns, "label": labels, "animal": animal}))
    return pd.concat(frames, ignore_index=True).drop(range(700, 760))


@pytest.fixture(scope="module")
def path(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "flock.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def model(path):
    return train(path, validate=False, **RECIPE)


@pytest.mark.parametrize("name", CONVERTERS)
def test_predict_table_matches_file(model, frame, path, name):
    table = CONVERTERS[name](frame)
    assert predict(model, table).equals(predict(model, path))
    assert FeatureTable(table, 2, "cattle").read().equals(FeatureTable(path, 2, "cattle").read())


def test_predict_table_on_workers_matches_file(model, frame, path):
    assert predict(model, frame, workers=2).equals(predict(model, path))


def test_load_study_table_track_contains_only_its_rows(frame):
    recording = load_study(frame).tracks[0].recording
    assert len(pickle.dumps(recording)) < len(pickle.dumps(pa.table(frame))) / 2


def test_train_evaluate_replay_and_report_table_match_file(model, frame, path, tmp_path):
    assert predict(train(frame, validate=False, **RECIPE), path).equals(predict(model, path))
    assert evaluate(frame, **RECIPE).as_dict()["confusion"] == evaluate(path, **RECIPE).as_dict()["confusion"]
    report = replay(model, frame)
    assert (report.windows, report.mismatches) == (len(predict(model, path)), 0)
    for name, source in (("table", frame), ("file", path)):
        write_report(model, source, tmp_path / name)
    assert (tmp_path / "table/bouts.csv").read_text() == (tmp_path / "file/bouts.csv").read_text()


def test_predict_array_with_rate_matches_file(model, frame, path):
    array = frame.query("animal == 'ewe2'")[["ax", "ay", "az"]].to_numpy()
    expected = predict(model, path, animal="ewe2").select(["label", "confidence"])
    assert predict(model, array, rate_hz=25).select(["label", "confidence"]).equals(expected)
    animals = predict(model, [array, array.copy(), array], rate_hz=25)["animal"]
    assert animals.unique().to_pylist() == ["table1", "table2"]


def test_info_masked_array_rows_are_gaps():
    array = np.ma.masked_array(np.tile([0.0, 0, 1], (100, 1)))
    array[40:50] = np.ma.masked
    assert info(array, rate_hz=25)["missing_samples"] == 10


@pytest.mark.parametrize(
    ("source", "code", "expected_text"),
    [
        (np.ones((50, 3)), ErrorCode.MISSING_SETTING, "`rate_hz`"),
        (np.ones((3, 50)), ErrorCode.INVALID_ARGUMENT, "(3, 50)"),
        ({"ax": [1]}, ErrorCode.INVALID_ARGUMENT, "dict"),
        (pl.LazyFrame({"ax": [1]}), ErrorCode.INVALID_ARGUMENT, "LazyFrame"),
        (pd.Series([1.0]), ErrorCode.INVALID_ARGUMENT, "<table>"),
        (pd.DataFrame({"ax": [1.5, "a"]}), ErrorCode.INVALID_ARGUMENT, "ax"),
        (pd.DataFrame({"ax": []}), ErrorCode.NO_DATA, "<table>"),
        (pd.DataFrame({"time": [1.0], "depth": [2.0]}), ErrorCode.MISSING_COLUMN, "<table>"),
    ],
)
def test_read_samples_invalid_source_names_cause(source, code, expected_text):
    with expect_error(code, expected_text):
        read_samples(source)


def test_read_samples_array_imports_no_dataframe_library():
    program = (
        "import sys, numpy, ethotag.host as host;"
        "table = host.read_samples(numpy.tile([0, 0, 1], (99, 1)), rate_hz=25);"
        "print(len(host.read_samples(table)), {'pandas', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "99 set()"


@pytest.mark.parametrize("index_kind", ["pandas-unnamed-index", "pandas-integer-index"])
def test_read_samples_parquet_with_pandas_index_needs_no_settings(frame, tmp_path, index_kind):
    samples = frame.iloc[:500, :4].assign(gx=1.0, gy=2.0, gz=3.0)
    CONVERTERS[index_kind](samples).to_parquet(tmp_path / "ewe1.parquet")
    actual = read_samples(tmp_path / "ewe1.parquet").to_pandas()
    assert actual["time"].tolist() == samples["time"].tolist()
    np.testing.assert_allclose(actual.iloc[:, 1:7], samples.iloc[:, 1:], atol=1e-6)
