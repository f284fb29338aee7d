"""Format detection, and rejection of invalid files and settings."""

import subprocess
import sys
from datetime import date

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.registry import is_log
from ethotag.host.logs.settings import LogSettings

from ...errors import expect_error
from .helpers import HEADER, format_times, make_csv, make_samples, open_single_log


def test_is_log_classifies_real_files(data):
    others = {"expected.json", "tsnd151_frames.hex"}
    assert {path.name for path in (data / "logs").iterdir() if not is_log(path)} == others
    assert not any(map(is_log, (data / "annotations").iterdir()))
    assert is_log(next((data / "cows/Grazing").iterdir()))
    assert not is_log(data)
    assert not is_log(data / "absent")


@pytest.mark.parametrize(
    "text",
    [
        "start,min_x,min_y,min_z\n0.0,1,2,3\n2.0,1,2,3\n",
        "start,end,animal,label,confidence\n0,2,7,walk,0.9\n2,4,7,walk,0.8\n",
        "animal,date,label,seconds,corrected_seconds\n7,2024-05-01,walk,20,21\n8,2024-05-01,walk,20,21\n",
        "0.5\t1.5\t1\n2.5\t3.5\t2\n",
    ],
)
def test_is_log_rejects_results_and_labels(write_log, text):
    assert not is_log(write_log(text))


def test_open_logs_cwa_does_not_import_pyarrow(data):
    code = "import sys; from ethotag.host.logs.registry import open_logs"
    code += "; list(open_logs(sys.argv[1])[0].chunks()); sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, data / "logs/ax3_testfile.cwa"]).returncode == 0


def test_open_logs_unsupported_setting_raises(data):
    with expect_error(ErrorCode.CONFLICTING_ARGUMENTS, "`rate_hz`", ".cwa"):
        open_single_log(data / "logs/ax3_testfile.cwa", LogSettings(rate_hz=50))


@pytest.mark.parametrize(
    ("content", "settings", "code", "detail"),
    [
        ("", {}, ErrorCode.NO_DATA, "empty"),
        (HEADER, {}, ErrorCode.NO_DATA, "header"),
        ("Notes on the herd\n", {}, ErrorCode.UNSUPPORTED_FORMAT, "TSND151"),
        (bytes(range(256)) * 9, {}, ErrorCode.UNSUPPORTED_FORMAT, ".cwa"),
        (b"PAR1" + bytes(99), {}, ErrorCode.CORRUPT_DATA, "Parquet"),
        (make_csv([0]), {}, ErrorCode.MISSING_SETTING, "`rate_hz`"),
        (make_csv(np.arange(50)[::-1] / 10), {}, ErrorCode.INVALID_TIMESTAMP, "animal=NAME"),
        (
            make_csv(np.r_[np.arange(5000) / 10, 500 + np.arange(2000) / 50]),
            {},
            ErrorCode.INCOMPATIBLE_SIGNAL,
            "higher",
        ),
        (
            make_csv(np.r_[np.arange(5000) / 25, 500 + np.arange(2000) / 32]),
            {},
            ErrorCode.INCOMPATIBLE_SIGNAL,
            "higher",
        ),
        (
            make_csv(np.r_[np.arange(5000) / 25, 500 + np.arange(2000) / 20]),
            {},
            ErrorCode.INCOMPATIBLE_SIGNAL,
            "lower",
        ),
        (make_csv(format_times(np.arange(400) // 40 * 120)), {}, ErrorCode.MISSING_SETTING, "120 s"),
        (make_csv(["soon"] * 9), {}, ErrorCode.INVALID_TIMESTAMP, "'soon'"),
        (make_csv(range(9), header="t,a,b,c"), {}, ErrorCode.MISSING_COLUMN, "t, a, b, c"),
        (make_csv(range(9), header="t,x,y,z,x", extra=[1] * 9), {}, ErrorCode.AMBIGUOUS_INPUT, "ax=2"),
        (make_csv(range(9), header=HEADER, extra=[1] * 9), {}, ErrorCode.CORRUPT_DATA, "line 2"),
        (make_csv(range(9)), {"columns": {"label": "kind"}}, ErrorCode.MISSING_COLUMN, "'kind'"),
        (make_csv(range(9)), {"columns": {"ax": 2, "ay": 2}}, ErrorCode.CONFLICTING_ARGUMENTS, "column 2"),
        (make_csv(range(9)), {"units": {"gyro": "rad/s"}}, ErrorCode.MISSING_COLUMN, "gx, gy, gz"),
        (
            make_csv(format_times(range(9))),
            {"date": date(2024, 1, 1)},
            ErrorCode.CONFLICTING_ARGUMENTS,
            "`date`",
        ),
        (
            make_csv(format_times(range(9))),
            {"units": {"time": "ms"}},
            ErrorCode.CONFLICTING_ARGUMENTS,
            "`units`",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_open_logs_invalid_file_raises(read, content, settings, code, detail):
    with expect_error(code, detail) as caught:
        read(content, **settings)
    assert caught.value.path


@pytest.mark.parametrize(
    "keys",
    [
        {"columns": {"accx": "x"}},
        {"columns": {"ax": 0}},
        {"units": {"acceleration": "volts"}},
        {"rate_hz": 0},
        {"rate_hz": float("nan")},
        {"rate_hz": 25, "columns": {"time": "t"}},
        {"date_order": "myd"},
    ],
)
def test_log_settings_invalid_value_raises(keys):
    with pytest.raises(EthotagError):
        LogSettings(**keys)


def test_open_logs_utf_16_without_bom_raises(read):
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, "UTF-8"):
        read(make_csv(format_times(np.arange(50) / 25)).encode("utf-16-le"))


def test_open_logs_unused_date_order_is_ignored(data):
    assert open_single_log(data / "logs/ax3_testfile.cwa", LogSettings(date_order="dmy")).dated


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (make_csv([0]), "--log-rate HZ"),
        (make_csv(range(0, 4000, 40)), "--units time=UNIT"),
        (make_csv(range(9), header="t,a,b,c"), "--columns ax=NAME,ay=NAME,az=NAME"),
        (make_csv([f"01/02/2024 10:00:0{second}" for second in range(9)]), "--date-order dmy"),
    ],
    ids=["rate", "units", "columns", "date order"],
)
def test_info_command_missing_setting_names_option(cli, write_log, content, option):
    assert option in cli("info", write_log(content), status=1).output


def test_open_logs_text_formats_do_not_import_pandas(write_log):
    values = make_samples(100).astype(object)
    values[50, 1] = ""
    path = write_log(make_csv(format_times(np.arange(100) / 10), values, f"{HEADER},label", ["walk"] * 100))
    code = "import sys; from ethotag.host.logs.registry import open_logs"
    code += "; list(open_logs(sys.argv[1])[0].chunks()); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 0
