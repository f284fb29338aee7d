"""Writes several days of unlabelled synthetic logs, with injected collar faults."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil, cos, radians, sin
from pathlib import Path
from typing import Literal

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.atomic_write import write_bytes_atomically
from ethotag.firmware_sim.cwa_writer import check_path_is_new, set_checksums, write_cwa
from ethotag.firmware_sim.herd.motion import AnimalTraits, SignalBlock, generate_motion
from ethotag.firmware_sim.herd.study import ANNOTATION, RATE_HZ
from ethotag.host.jobs.progress import track_progress
from ethotag.host.logs.formats.cwa import layout as cwa
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.timestamps import DAY_S

START = datetime(2025, 6, 2)
GRAMS_PER_MINUTE = 4.0
_VISITS_PER_DAY = 8  # To the mineral block.
_MEAN_VISIT_S = 200
_MEAN_BOUT_S = 480
# By hour of day: the probability of eating, and the probability of lying if not eating.
_HOURS = (0, 4, 6.5, 9, 12, 15, 18, 20.5, 22, 24)
_EATING_PROBABILITIES = (0.08, 0.08, 0.9, 0.6, 0.2, 0.45, 0.9, 0.5, 0.1, 0.08)
_LYING_PROBABILITIES = (0.9, 0.9, 0.2, 0.3, 0.7, 0.4, 0.1, 0.5, 0.85, 0.9)
_COLLAR_ROTATION_DEG = 70
_SENSOR_NOISE_G = 0.009
_BATTERY_3_55_V = 94
_STUDY_TOML = """\
# A synthetic herd at pasture: no real animal wore these collars.

[[recordings]]
files = "logs/{animal}.cwa"
"""


@dataclass(frozen=True)
class InjectedFault:
    """A fault to simulate. `kind` is the report's name for it, `animal` is 1-based, and hour 0 is `START`."""

    kind: Literal["gap", "low battery", "clipping", "fallen off", "turned", "unfamiliar", "unusual day"]
    animal: int
    start_h: float
    end_h: float

    def get_row_slice(self, rate_hz: float, first_row: int = 0) -> slice:
        """Return the fault's rows within a block that starts at `first_row`."""
        start, stop = (
            max(ceil(hours * 3600 * rate_hz) - first_row, 0) for hours in (self.start_h, self.end_h)
        )
        return slice(start, stop)


@dataclass(frozen=True)
class Pasture:
    study: Path
    weighings: Path
    bouts: dict[str, list[Bout]]
    """The ground truth for each animal, in seconds from `START`."""


def make_pasture(
    folder: str | Path,
    *,
    animals: int = 4,
    days: float = 2,
    faults: Sequence[InjectedFault] = (),
    seed: int = 0,
) -> Pasture:
    """Write an unlabelled synthetic herd: a log for each animal, a study, and daily mineral block weighings.

    Args:
        folder: The output directory.
        animals: The number of animals. Each has a separate block.
        days: The duration of each log.
        faults: The faults to inject.
        seed: The random seed. The same seed gives the same files.

    Returns:
        The paths of the study and the weighings, and each animal's true bouts.

    Raises:
        EthotagError: `animals` or `days` is not positive, or an output file exists.
    """
    if animals < 1 or not days > 0:
        cause = f"`animals` and `days` must be positive, got {animals} and {days}"
        raise EthotagError(cause, code=ErrorCode.INVALID_ARGUMENT)
    pasture = Pasture(Path(folder, "study.toml"), Path(folder, "weighings.csv"), {})
    logs = [Path(folder, "logs", f"cow{number + 1}.cwa") for number in range(animals)]
    for path in (pasture.study, pasture.weighings, *logs):
        check_path_is_new(path)
    rows = ["start,end,animals,loss_g"]
    for number, log in enumerate(track_progress(logs, "Writing logs", animals), 1):
        rng = np.random.default_rng([seed, number, 1])
        animal_faults = [fault for fault in faults if fault.animal == number]
        animal = AnimalTraits.draw_random(rng)
        duration_s = days * DAY_S - 0.1  # The last sample is before midnight.
        bouts = pasture.bouts[log.stem] = _generate_daily_bouts(duration_s, animal_faults, rng)
        rate_hz = RATE_HZ * animal.rate_ratio
        blocks = _inject_signal_faults(
            generate_motion(bouts, animal, rate_hz, rng), animal_faults, rate_hz, rng
        )
        write_cwa(
            log,
            blocks,
            start=START,
            rate_hz=RATE_HZ,
            true_rate_hz=rate_hz,
            device_id=number,
            annotation=ANNOTATION,
        )
        _inject_sector_faults(log, animal_faults, rate_hz)
        for day in range(int(days)):
            licked_s = sum(
                bout.end_s - bout.start_s
                for bout in bouts
                if bout.label == "licking" and bout.start_s // DAY_S == day
            )
            loss_g = licked_s / 60 * GRAMS_PER_MINUTE * rng.lognormal(sigma=0.08)
            rows.append(f"{START + timedelta(day)},{START + timedelta(day + 1)},{log.stem},{loss_g:.0f}")
    for path, text in ((pasture.weighings, "\n".join(rows) + "\n"), (pasture.study, _STUDY_TOML)):
        write_bytes_atomically(path, text.encode())
    return pasture


def _generate_daily_bouts(
    duration_s: float, faults: Sequence[InjectedFault], rng: np.random.Generator
) -> list[Bout]:
    """Return bouts with grazing at dawn and dusk, lying at night, and visits to the block by day."""
    edges_s = np.cumsum(
        np.r_[0, _MEAN_BOUT_S * rng.uniform(0.3, 1.7, int(duration_s / _MEAN_BOUT_S * 3.4) + 2)]
    )
    edges_s = np.r_[edges_s[edges_s < duration_s], duration_s]
    visit_length_factor = rng.uniform(0.6, 1.4)
    visits_s = [
        day * DAY_S + 3600 * (6 + 14 * (visit + rng.random()) / _VISITS_PER_DAY)
        for day in range(ceil(duration_s / DAY_S))
        for visit in range(_VISITS_PER_DAY)
    ]
    visit_bout_indices = set((edges_s.searchsorted(visits_s) - 1).tolist())
    bouts = []
    for index, (start_s, end_s) in enumerate(pairwise(edges_s.tolist())):
        is_ill = any(
            fault.kind == "unusual day" and fault.start_h <= start_s / 3600 < fault.end_h for fault in faults
        )
        eating_probability = np.interp(start_s / 3600 % 24, _HOURS, _EATING_PROBABILITIES)
        lying_probability = np.interp(start_s / 3600 % 24, _HOURS, _LYING_PROBABILITIES)
        if is_ill:
            eating_probability, lying_probability = 0.15 * eating_probability, np.float64(0.9)
        is_eating, is_lying = rng.random(2) < (eating_probability, lying_probability)
        bout = Bout(start_s, end_s, "eating" if is_eating else "lying" if is_lying else "standing")
        if index in visit_bout_indices and not is_ill:
            visit_end_s = min(
                start_s + _MEAN_VISIT_S * visit_length_factor * rng.uniform(0.6, 1.4), end_s - 1
            )
            bouts.append(Bout(start_s, max(visit_end_s, start_s), "licking"))
            bout = replace(bout, start_s=bouts[-1].end_s)
        bouts.append(bout)
    return bouts


def _inject_signal_faults(
    blocks: Iterable[SignalBlock], faults: Sequence[InjectedFault], rate_hz: float, rng: np.random.Generator
) -> Iterator[SignalBlock]:
    """Yield `blocks` with the faults that change sample values. The blocks are modified in place."""
    first_row = 0
    for block in blocks:
        for fault in faults:
            samples = block[fault.get_row_slice(rate_hz, first_row)]
            if not len(samples):
                continue
            if fault.kind == "fallen off":
                samples[:] = rng.standard_normal(samples.shape, np.float32) * _SENSOR_NOISE_G + (
                    0.12,
                    0.21,
                    0.97,
                )
            elif fault.kind == "turned":
                cosine, sine = cos(radians(_COLLAR_ROTATION_DEG)), sin(radians(_COLLAR_ROTATION_DEG))
                samples[:] = samples @ np.array(
                    [[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]], np.float32
                )
            elif fault.kind == "clipping":  # A loose tag hits the buckle.
                samples[rng.random(len(samples)) < 0.002, 1] = 20
            elif fault.kind == "unfamiliar":  # Vibration, as during road transport.
                samples += rng.standard_normal(samples.shape, np.float32) * 0.5
        first_row += len(block)
        yield block


def _inject_sector_faults(log: Path, faults: Sequence[InjectedFault], rate_hz: float) -> None:
    """Rewrite `log` without the sectors of a gap, and with low battery readings."""
    faults = [fault for fault in faults if fault.kind in ("gap", "low battery")]
    if not faults:
        return
    content = np.fromfile(log, np.uint8)
    sectors = content[cwa.HEADER_BYTES :].reshape(-1, cwa.SECTOR_BYTES)
    is_kept = np.ones(len(sectors), bool)
    for fault in faults:
        rows = fault.get_row_slice(rate_hz / cwa.SAMPLES_PER_SECTOR[cwa.PACKED])
        if fault.kind == "gap":
            is_kept[rows] = False
        else:
            sectors[rows, : cwa.PAYLOAD.start].view(cwa.SECTOR_HEADER)["battery"] = _BATTERY_3_55_V
    set_checksums(sectors)
    write_bytes_atomically(log, content[: cwa.HEADER_BYTES].tobytes() + sectors[is_kept].tobytes())
