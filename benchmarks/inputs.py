"""Synthetic logs of one cow in many forms, and models to run on them."""

import gzip
import shutil
from datetime import timedelta

import numpy as np
import polars as pl

from ethotag.firmware_sim import make_herd, write_cwa
from ethotag.firmware_sim.herd.motion import AnimalTraits, generate_bout_schedule, generate_motion
from ethotag.firmware_sim.herd.study import VIDEO_START
from ethotag.firmware_sim.replaying.link import PacketLossModel
from ethotag.host import convert, open_recording, read_samples
from ethotag.host.logs.formats import etlog as stream_log
from ethotag.host.logs.formats.cwa import layout as cwa_format
from ethotag.models import train

MINUTE_S, WEEK_S = 60, 7 * 86_400
LABELLED_S = 3 * 3600
FOREST_RECIPE = {"features": "cattle", "classifier": "rf"}


def train_herd_model(directory, name, **recipe):
    """A model of 10 s windows at 25 Hz, from 6 synthetic cows with 3 hours of labels each."""
    study = directory / "herd" / "study.toml"
    if not study.exists():
        make_herd(study.parent, animals=6, minutes=180)
    return train(study, directory / f"{name}.onnx", window_s=10, validate=False, **recipe).path


def generate_bouts(duration_s):
    """Long bouts, as at pasture, except in a log too short for them."""
    return generate_bout_schedule(duration_s, np.random.default_rng(0), 8 if duration_s > LABELLED_S else 0.2)


def write_cwa_log(path, duration_s, rate_hz=25, layout="packed", amplitude_factor=1, **options):
    rng = np.random.default_rng(1)
    animal = AnimalTraits(amplitude_factor=amplitude_factor, rate_ratio=0.992)
    true_hz = rate_hz * animal.rate_ratio
    blocks = generate_motion(generate_bouts(duration_s), animal, true_hz, rng, layout == "ax6")
    path = path.with_suffix(".cwa")
    return write_cwa(
        path, blocks, start=VIDEO_START, rate_hz=rate_hz, true_rate_hz=true_hz, layout=layout, **options
    )


def write_labelled_study(log, duration_s):
    """A study of `log`, with labels for its first three hours."""
    rows = [
        f"{VIDEO_START + timedelta(seconds=b.start_s)},{VIDEO_START + timedelta(seconds=b.end_s)},{b.label}\n"
        for b in generate_bouts(duration_s)
        if b.start_s < LABELLED_S
    ]
    labels, study = log.with_name(f"{log.stem}-labels.csv"), log.with_suffix(".toml")
    labels.write_text("start,end,label\n" + "".join(rows))
    study.write_text(f'[[recordings]]\nfiles = "{log.name}"\n[[annotations]]\nfiles = "{labels.name}"\n')
    return study


def _make_converter(suffix, write):
    def write_log(path, duration_s):
        write(source := write_cwa_log(path.with_name("source"), duration_s), path := path.with_suffix(suffix))
        source.unlink()
        return path

    return write_log


def _write_gzipped_csv(source, path):
    convert(source, plain := path.with_name("plain.csv"))
    with plain.open("rb") as text, gzip.open(path, "wb", compresslevel=1) as packed:
        shutil.copyfileobj(text, packed)
    plain.unlink()


def _write_spreadsheet_csv(source, path):
    options = {"separator": ";", "decimal_comma": True, "datetime_format": "%d.%m.%Y %H:%M:%S%.3f"}
    pl.from_arrow(read_samples(source)).write_csv(path, line_terminator="\r\n", float_precision=4, **options)


def _write_whole_second_csv(source, path):
    table = pl.from_arrow(read_samples(source))
    table.with_columns(pl.col("ax", "ay", "az") * 9.80665, pl.col("time").dt.epoch("s")).write_csv(
        path, float_precision=3
    )


def _write_stream_log(source, path):
    """As the recorder writes a radio link that drops one sample in a hundred."""
    with path.open("wb") as file:
        file.write(stream_log.HEADER)
        for chunk in open_recording(source).chunks():
            lossy = PacketLossModel().select_samples(
                chunk, np.random.default_rng(len(chunk)).random(len(chunk)) > 0.01
            )
            for start in range(0, len(lossy), 250):
                file.write(stream_log.encode_chunks([lossy.slice_rows(start, min(start + 250, len(lossy)))]))


def _write_damaged_cwa(path, duration_s):
    path = write_cwa_log(path, duration_s)
    sectors = np.memmap(path, np.uint8, offset=cwa_format.HEADER_BYTES).reshape(-1, cwa_format.SECTOR_BYTES)
    sectors[np.random.default_rng(0).random(len(sectors)) < 0.01] = 0
    sectors.flush()
    return path


# Each makes a log from a path without a suffix and a duration.
COMMON_LOG_WRITERS = {
    "AX3, 25 Hz": write_cwa_log,
    "AX3, 100 Hz": lambda path, duration_s: write_cwa_log(path, duration_s, 100),
    "AX6, 100 Hz": lambda path, duration_s: write_cwa_log(path, duration_s, 100, "ax6"),
    "CSV, 25 Hz": _make_converter(".csv", convert),
}
UNCOMMON_LOG_WRITERS = {
    "AX3, unpacked at 50 Hz": lambda path, duration_s: write_cwa_log(path, duration_s, 50, "unpacked"),
    "AX3, 1% of its sectors zeroed": _write_damaged_cwa,
    "AX3, half of its windows beyond 4 g": lambda path, duration_s: write_cwa_log(
        path, duration_s, amplitude_factor=30, range_g=16
    ),
    "A stream's recording, 1% lost": _make_converter(".etlog", _write_stream_log),
    "Parquet": _make_converter(".parquet", convert),
    "CSV, gzipped": _make_converter(".gz", _write_gzipped_csv),
    "CSV with `;`, decimal commas and day-first dates": _make_converter(".csv", _write_spreadsheet_csv),
    "CSV in m/s², stamped to the second": _make_converter(".csv", _write_whole_second_csv),
}
