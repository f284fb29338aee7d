"""Writes a synthetic herd as logs, a BORIS export and a study file."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.atomic_write import open_atomically, write_bytes_atomically
from ethotag.firmware_sim.cwa_writer import check_path_is_new, write_cwa
from ethotag.firmware_sim.herd.motion import AnimalTraits, generate_bout_schedule, generate_motion
from ethotag.host.jobs.progress import track_progress
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.timestamps import DAY_S

RATE_HZ = 25
ANNOTATION = {"_p": "collar", "_n": "synthetic"}  # The placement and notes fields of a log's header.
VIDEO_START = datetime(2025, 5, 12, 10, 3, 20)
_LEAD_RANGE_S = (40, 100)  # The range of times by which a logger starts before the video.
_PASTURE_BOUT_LENGTH_FACTOR = 8  # A log of several days has longer bouts than a short video.

_STUDY_TOML = f"""\
# A synthetic herd: no real animal wore these collars.

[[recordings]]
files = "logs/{{animal}}.cwa"  # the file's name says who wore it

[[annotations]]
files = "labels.csv"  # a BORIS export, timed in seconds of the video
video_start = {VIDEO_START.isoformat()}  # what the loggers' clocks showed as the video began

# Each ethogram groups labels into classes. The first is the default; choose another with --ethogram.
[ethograms.full]
licking = ["licking"]
eating = ["eating"]
standing = ["standing"]
lying = ["lying"]

[ethograms.licking]
licking = ["licking"]
other = ["eating", "standing", "lying"]
"""


def make_herd(folder: str | Path, *, animals: int = 4, minutes: float = 40, seed: int = 0) -> Path:
    """Write a labelled synthetic herd: a collar log for each animal, a BORIS export and a study file.

    Args:
        folder: The output directory.
        animals: The number of animals.
        minutes: The length of the labelled period.
        seed: The random seed. The same seed gives the same files.

    Returns:
        The path of the study file.

    Raises:
        EthotagError: `animals` or `minutes` is not positive, or an output file exists.
    """
    if animals < 1 or not minutes > 0:
        cause = f"`animals` and `minutes` must be positive, got {animals} and {minutes}"
        raise EthotagError(cause, code=ErrorCode.INVALID_ARGUMENT)
    study_path, labels_path = Path(folder, "study.toml"), Path(folder, "labels.csv")
    logs = [Path(folder, "logs", f"cow{number + 1}.cwa") for number in range(animals)]
    for path in (study_path, labels_path, *logs):
        check_path_is_new(path)
    video_s, rows = minutes * 60, []
    for number, log in enumerate(logs):
        rng = np.random.default_rng([seed, number])
        lead_s = round(rng.uniform(*_LEAD_RANGE_S), 2)
        bouts = generate_bout_schedule(lead_s + video_s + _LEAD_RANGE_S[0], rng)
        _write_log(log, bouts, VIDEO_START - timedelta(seconds=lead_s), RATE_HZ, rng, device_id=number + 1)
        for bout in bouts:
            start_s, end_s = max(bout.start_s - lead_s, 0), min(bout.end_s - lead_s, video_s)
            if end_s - start_s > 0.01:
                rows.append(_build_boris_row(log.stem, Bout(start_s, end_s, bout.label), video_s))
    rows.sort(key=lambda row: (row["Subject"], row["Behavior"]))  # BORIS sorts by these columns.
    with open_atomically(labels_path) as file:
        for cells in (list(rows[0]), *(list(row.values()) for row in rows)):
            file.write(f"{','.join(cells)}\r\n".encode())
    write_bytes_atomically(study_path, _STUDY_TOML.encode())
    return study_path


def write_synthetic_log(
    path: str | Path, *, days: float, rate_hz: float, gyro: bool = False, seed: int = 0
) -> Path:
    """Write one synthetic animal's unlabelled .cwa log.

    Args:
        path: The file to create.
        days: The duration.
        rate_hz: The nominal sample rate, which must be one that Axivity devices support.
        gyro: Write an AX6 file with a gyroscope, instead of a packed AX3 file.
        seed: The random seed.

    Returns:
        The path of the file.

    Raises:
        EthotagError: `days` is not positive, `rate_hz` is unsupported, or `path` exists.
    """
    if not days > 0:
        raise EthotagError(f"`days` must be positive, got {days}", code=ErrorCode.INVALID_ARGUMENT)
    rng = np.random.default_rng(seed)
    bouts = generate_bout_schedule(days * DAY_S, rng, _PASTURE_BOUT_LENGTH_FACTOR)
    return _write_log(Path(path), bouts, VIDEO_START, rate_hz, rng, gyro=gyro)


def _write_log(
    path: Path,
    bouts: list[Bout],
    start: datetime,
    rate_hz: float,
    rng: np.random.Generator,
    gyro: bool = False,
    device_id: int = 1,
) -> Path:
    animal = AnimalTraits.draw_random(rng)
    true_rate_hz = rate_hz * animal.rate_ratio
    return write_cwa(
        path,
        generate_motion(
            track_progress(bouts, f"Writing {path.name}", len(bouts)), animal, true_rate_hz, rng, gyro
        ),
        start=start,
        rate_hz=rate_hz,
        true_rate_hz=true_rate_hz,
        layout="ax6" if gyro else "packed",
        device_id=device_id,
        annotation=ANNOTATION,
    )


def _build_boris_row(subject: str, bout: Bout, video_s: float) -> dict[str, str]:
    """Return `bout` as a row of the aggregated export of BORIS 9."""
    return {
        "Observation id": "pen",
        "Observation date": f"{VIDEO_START + timedelta(days=3, hours=4)}",  # The time of annotation.
        "Description": "synthetic",
        "Observation type": "Media file",
        "Source": "player #1:pen.mp4",
        "Time offset (s)": "0.0",
        "Coding duration": f"{video_s:.3f}",
        "Media duration (s)": f"{video_s:.3f}",
        "FPS (frame/s)": "25.000",
        "Subject": subject,
        "Observation duration by subject by observation": f"{video_s:.3f}",
        "Behavior": bout.label,
        "Behavioral category": "Not defined",
        "Behavior type": "STATE",
        "Start (s)": f"{bout.start_s:.3f}",
        "Stop (s)": f"{bout.end_s:.3f}",
        "Duration (s)": f"{round(bout.end_s, 3) - round(bout.start_s, 3):.3f}",
        "Media file name": "pen.mp4",
        "Image index start": "NA",
        "Image index stop": "NA",
        "Image file path start": "",
        "Image file path stop": "",
        "Comment start": "",
        "Comment stop": "",
    }
