"""`predict`, `report` and `orient` on synthetic cows whose samples are rotated or scaled."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from ethotag.edge import ErrorCode, Model, Runtime, load_model
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.firmware_sim import make_pasture
from ethotag.firmware_sim.herd.pasture import InjectedFault
from ethotag.host import open_recording, orient, predict, write_report
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.models import Labelling, evaluate, train

from ...errors import expect_error
from .helpers import (
    REMOUNT_AXES,
    REVERSED_AXES,
    UNITS,
    get_acceleration,
    predict_labels,
    write_log,
    write_remounted_log,
)

VERSION_1_MODEL = Path(__file__).parents[2] / "stored/version1/models/float_classifier.onnx"


@pytest.fixture(scope="module")
def remounted(samples, tmp_path_factory):
    return write_remounted_log(tmp_path_factory.mktemp("remounted") / "cow.parquet", samples)


@pytest.mark.parametrize("command", ["predict", "report"])
def test_command_on_remounted_log_prints_axes_and_writes_nothing(
    cli, model_path, remounted, tmp_path, command
):
    arguments = (command, model_path, remounted, "-o", tmp_path / "result.csv")
    result = cli(*arguments, status=1)
    assert result.error.code == ErrorCode.MODEL_MISMATCH
    assert f'--axes to "{REMOUNT_AXES}"' in result.output
    assert not list(tmp_path.iterdir())
    cli(*arguments, "--axes", "auto")


def test_audit_of_remounted_log_is_refused(model_path, remounted, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f'[[recordings]]\nfiles = "{remounted.as_posix()}"\n')
    with expect_error(ErrorCode.MODEL_MISMATCH, REMOUNT_AXES), Labelling(study, audit=model_path):
        pass
    study.write_text(f'{study.read_text()}axes = "{REMOUNT_AXES}"\n')
    with Labelling(study, audit=model_path) as labelling:
        assert len(labelling.select_batch(5)) == 5


@pytest.mark.parametrize("axes", [REMOUNT_AXES, "auto"])
def test_predict_with_axes_gives_labels_of_unrotated_log(model_path, log, remounted, axes):
    assert predict_labels(model_path, remounted, axes=axes) == predict_labels(model_path, log)


def test_predict_with_stated_identity_overrides_check(model_path, log, remounted):
    assert predict_labels(model_path, remounted, axes="x,y,z") != predict_labels(model_path, log)


def test_orient_gives_sensor_axes_or_null(cli, model_path, log, remounted, samples, tmp_path):
    short_log = write_remounted_log(tmp_path / "short.parquet", samples[:400])
    recordings = cli("orient", model_path, log, short_log, "--json")["recordings"]
    assert [(row["animal"], row["axes"]) for row in recordings] == [("cow", "x,y,z"), ("short", None)]
    assert REMOUNT_AXES in cli("orient", model_path, remounted).output
    assert orient(model_path, remounted, axes="y,-x,z")[0].axes == REMOUNT_AXES


def test_predict_of_short_logs_pools_them_by_animal(model_path, samples, tmp_path):
    logs = [
        write_remounted_log(tmp_path / f"{row}.parquet", samples[row : row + 400])
        for row in range(0, 30000, 3000)
    ]
    assert len(predict(model_path, logs)) == 80
    with expect_error(ErrorCode.MODEL_MISMATCH, REMOUNT_AXES, "10 logs"):
        predict(model_path, logs, animal="cow")


def test_predict_with_lead_below_margin_warns_without_refusal(model_path, log, remounted):
    model = load_model(model_path)
    mounting = replace(model.metadata.mounting, density=replace(model.metadata.mounting.density, margin=1e3))
    model = Model(serialize_model(model.onnx, replace(model.metadata, mounting=mounting)))
    for source, expected_codes in ((log, []), (remounted, ["mounting_unclear"])):
        with collect_diagnostics() as diagnostics:
            assert len(predict(model, source))
        assert [diagnostic.code for diagnostic in diagnostics] == expected_codes
    assert orient(model, remounted)[0].axes is None


def test_predict_of_real_cows_with_model_of_two_others_is_not_refused(data):
    """Under the density of these two cows, cow 1217 is likelier back to front than as it was worn."""
    study = data / "cows/study.toml"
    model = train(
        study, animal=["2016", "6319"], window_s=10, features="cattle", classifier="dt", validate=False
    )
    assert set(predict(model, study, animal=["1217", "4119"])["animal"].to_pylist()) == {"1217", "4119"}


@pytest.mark.parametrize("noise_g", [0, 0.02])
def test_predict_of_unworn_tag_is_not_refused(model_path, samples, tmp_path, noise_g):
    for gravity in (*np.eye(3), *-np.eye(3)):
        acceleration = gravity + np.random.default_rng(0).normal(0, noise_g, (5000, 3))
        log = write_log(tmp_path / "desk.parquet", samples[:5000], acceleration)
        assert len(predict(model_path, log, units=UNITS)) == 100
        assert orient(model_path, log, units=UNITS)[0].axes is None


@pytest.mark.parametrize(
    ("start_h", "days", "file_name", "expected_text"),
    [(26, 4, "health.csv", "cow1,turned"), (9, 2, "report.html", "only part of the time")],
)
def test_report_of_collar_rotated_for_most_of_log_reports_it_without_refusal(
    model_path, tmp_path, start_h, days, file_name, expected_text
):
    faults = [InjectedFault("turned", 1, start_h, 24 * days)]
    pasture = make_pasture(tmp_path, animals=1, days=days, faults=faults)
    write_report(model_path, pasture.study, tmp_path / "report")
    assert expected_text in (tmp_path / "report" / file_name).read_text()


@pytest.mark.parametrize("axes", [None, "x,y,z", "auto"])
def test_predict_with_implausible_gravity_is_refused(model_path, samples, tmp_path, axes):
    log = write_log(tmp_path / "cow.parquet", samples, get_acceleration(samples) * 9.5)
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "gravity measures 9.", "`units`"):
        predict(model_path, log, units=UNITS, axes=axes)


def test_predict_at_other_placement_is_refused(mapped_model, log):
    with expect_error(ErrorCode.MODEL_MISMATCH, "leg", "neck"):
        predict(mapped_model, log, placement="leg")
    assert len(predict(mapped_model, log, placement="Neck"))


def test_model_trained_through_axes_applies_them_exactly_once(mapped_model, log):
    expected_labels = predict_labels(mapped_model, log, axes=REVERSED_AXES)
    assert predict_labels(mapped_model, log, axes="x,y,z") != expected_labels
    assert predict_labels(mapped_model, log) == expected_labels
    assert orient(mapped_model, log)[0].axes == REVERSED_AXES
    for axes in (None, REVERSED_AXES):
        runtime = Runtime(mapped_model)
        results = [
            result for chunk in open_recording(log, axes=axes).chunks() for result in runtime.push(chunk)
        ]
        assert [result.label for result in results] == expected_labels


@pytest.mark.parametrize(("axes", "expected_version"), [(None, 1), (REVERSED_AXES, 2)])
def test_train_through_axes_requires_format_version_2(herd, axes, expected_version):
    study = herd.with_name("versioned.toml")
    keys = f'[[recordings]]\naxes = "{axes}"' if axes else "[[recordings]]"
    study.write_text(herd.read_text().replace("[[recordings]]", keys, 1))
    model = train(study, window_s=10, features="hen", classifier="dt", validate=False)
    assert model.metadata.format_version == expected_version
    assert model.describe()["mounting"]["axes"] == (axes or "x,y,z")


def test_auto_axes_without_mounting_density_raise(cli, log, tmp_path):
    for command, name in (("convert", "a.csv"), ("features", "b.csv")):
        extra_arguments = ("--window", 2) if command == "features" else ()
        result = cli(command, log, "--axes", "auto", "-o", tmp_path / name, *extra_arguments, status=1)
        assert result.error.code == ErrorCode.MISSING_SETTING
    with expect_error(ErrorCode.MISSING_SETTING, "auto", "orient"):
        train(log, label="eating", axes="auto", window_s=2)
    with expect_error(ErrorCode.UNSUPPORTED_OPERATION, "Train it again"):
        orient(load_model(VERSION_1_MODEL), log)


def test_evaluate_of_model_trained_through_axes_applies_them(mapped_model, herd):
    expected = evaluate(herd.with_name("mapped.toml"), model=mapped_model).as_dict()
    assert evaluate(herd, model=mapped_model).as_dict()["confusion"] == expected["confusion"]


def test_predict_with_scale_error_of_4_is_unknown_or_refused(model_path, herd, samples, tmp_path):
    log = write_log(tmp_path / "cow.parquet", samples, get_acceleration(samples) * 4)
    assert set(predict_labels(model_path, log, units=UNITS)) == {"unknown"}
    model_without_novelty = train(herd, window_s=10, features="hen", classifier="dt", validate=False)
    with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "gravity"):
        predict(model_without_novelty, log, units=UNITS)
