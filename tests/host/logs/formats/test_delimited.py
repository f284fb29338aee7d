"""Synthetic CSV logs in common variants: layout, corruption, animals and labels."""

import gzip

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host import open_recording
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.logs.registry import open_logs
from ethotag.host.logs.settings import LogSettings
from ethotag.host.timebase.bouts import Bout

from ....errors import expect_error
from ..helpers import HEADER, START_S, format_times, make_csv, make_samples, open_single_log, read_all


def to_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


CSV_VARIANTS = {
    "semicolons and decimal commas": to_decimal_commas,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian utf-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "cr": lambda text: text.replace("\n", "\r"),
    "gzip": lambda text: gzip.compress(text.replace("\n", "\r\n").encode()),
    "titles": lambda text: "Herd 3, barn A\r\n\r\nRate,10,20,30\r\n,,,,\r\n" + text,
    "empty rows": lambda text: text.replace("walk\n", "walk\n\n,,,,\n  \n"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "letter case": lambda text: text.replace(f"{HEADER},label", "TIME,Ax,Ay,Az,Label"),
    "a row of units": lambda text: text.replace("label\n", "label\n,[g],[g],[g],\n"),
    "omgui names": lambda text: text.replace(HEADER, "Time,Accel-X (g), Accel-Y (g), Accel-Z (g)"),
    "day first": lambda text: text.replace("2024-05-15", "15/05/2024"),
    "month first": lambda text: text.replace("2024-05-15", "5/15/24"),
    "month name": lambda text: text.replace("2024-05-15", "15 May 2024"),
    "zone": lambda text: text.replace("15 13", "15T13").replace("00000,", "+02:00,"),
    "12 hours": lambda text: text.replace("15 13", "15 1").replace("00000,", " PM,"),
    "date column": lambda text: text.replace("time,", "date,time,").replace("15 13", "15,13"),
    "excel date column": lambda text: text.replace("time,", "date,time,").replace("2024-05-15 ", "45427,"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_matches_clean_file(read, small_blocks, variant):
    labels = ["walk"] * 1500 + ["wiederkäuen"] * 500
    text = make_csv(format_times(np.arange(2000) / 10), header=f"{HEADER},label", extra=labels)
    log = read(CSV_VARIANTS[variant](text))
    assert np.array_equal(log.values, make_samples(2000))
    assert np.allclose(log.times_s - START_S, np.arange(2000) / 10, atol=1e-6)
    assert (log.recording.dated, log.recording.signal.rate_hz, log.gaps, log.recording.problems) == (
        True,
        10,
        [],
        [],
    )
    bouts = [
        (round(b.start_s - START_S, 3), round(b.end_s - START_S, 3), b.label) for b in log.recording.bouts()
    ]
    assert bouts == [(0, 150, "walk"), (150, 200, "wiederkäuen")]


@pytest.mark.parametrize("settings", [{}, {"rate_hz": 10}])
@pytest.mark.parametrize("cell", ["", "NA", "nan", "inf", "1e300", "#VALUE!", "0.1,0.2", '"0.1', "\0"])
def test_csv_invalid_cell_is_reported_gap(read, small_blocks, cell, settings):
    values = make_samples(1000).astype(object)
    values[[400, 401, 700], 1] = cell
    log = read(make_csv(format_times(np.arange(1000) / 10), values), **settings)
    assert np.array_equal(log.values, np.delete(make_samples(1000), [400, 401, 700], axis=0))
    assert log.gaps == [(400, 2), (698, 1)]
    assert log.times_s[-1] - log.times_s[0] == pytest.approx(99.9)
    assert "Row 401 " in log.recording.problems[0]


def test_csv_unclosed_quote_keeps_all_rows(read):
    labels = ["walk"] * 50 + ['"rest'] + ["rest"] * 49
    assert len(read(make_csv(np.arange(100) / 10, header=f"{HEADER},label", extra=labels)).values) == 100


def test_csv_trailing_nul_bytes_are_one_problem(read):
    log = read(make_csv(format_times(np.arange(3000) / 10)).encode() + bytes(6_000_000))
    assert (len(log.values), len(log.recording.problems)) == (3000, 1)


def test_csv_animal_column_splits_recordings(write_log, small_blocks):
    animals = ["Bläss", "Rosa"] * 1000
    path = write_log(
        make_csv(format_times(np.arange(2000) // 2 / 10), header=f"{HEADER},Animal", extra=animals)
    )
    logs = open_logs(path)
    assert [(log.animal, log.signal.rate_hz) for log in logs] == [("Bläss", 10), ("Rosa", 10)]
    assert np.array_equal(read_all(logs[1]).values, make_samples(2000)[1::2])
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "Bläss, Rosa"):
        open_recording(path)


def test_csv_animal_without_valid_rows_is_reported(write_log):
    rows = [f"{i / 25},0,0,1,{'1,2,3,a' if i < 50 else ',,,b'}" for i in range(100)]
    path = write_log("\n".join([f"{HEADER},gx,gy,gz,animal", *rows]))
    assert "no complete, readable row: b" in read_all(open_single_log(path)).recording.problems[0]
    without_gyro = LogSettings(columns={"ax": "ax", "ay": "ay", "az": "az"})
    assert [log.animal for log in open_logs(path, without_gyro)] == ["a", "b"]


@pytest.mark.parametrize("missing_name", ["", "NA"])
def test_csv_rows_without_animal_are_skipped(read, missing_name):
    log = read(
        make_csv(np.arange(90) / 25, header=f"{HEADER},animal", extra=["a"] * 60 + [missing_name] * 30)
    )
    assert (log.recording.animal, len(log.values)) == ("a", 60)
    assert "name no animal" in log.recording.problems[0]


def test_csv_na_label_is_unlabelled_with_warning(read):
    log = read(
        make_csv(np.arange(75) / 25, header=f"{HEADER},label", extra=["NA"] * 25 + ["a"] * 25 + ["NA"] * 25)
    ).recording
    with collect_diagnostics() as diagnostics:
        assert log.bouts() == [Bout(1, 2, "a", 0)]
    assert [diagnostic.code for diagnostic in diagnostics] == ["missing_value_label"]
    assert "NA" in diagnostics[0].message
