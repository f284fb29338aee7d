"""Benchmarks whole-process `predict` on the same synthetic samples in each binary format, by CPU time."""

import argparse
import resource
import tempfile
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
from inputs import train_herd_model, write_cwa_log
from timing import ETHOTAG, print_rows, run_process

from ethotag.firmware_sim.binary_log_writers import write_geneactiv, write_gt3x, write_omgui_wav
from ethotag.firmware_sim.cwa_writer import write_cwa
from ethotag.host import open_recording
from ethotag.host.timebase.timestamps import to_datetime

START = to_datetime(1_715_731_200)
HOUR_S = 3600


def get_child_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def write_cwa_blocks(path, blocks, start, rate_hz):
    write_cwa(path, blocks, start=start, rate_hz=rate_hz)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--rate", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model = train_herd_model(directory, "default")
        source = open_recording(write_cwa_log(directory / "source", 2 * HOUR_S, args.rate))
        hour_g = np.concatenate([chunk.values() for chunk in source.chunks()])[: HOUR_S * args.rate]
        counts = np.rint(hour_g.clip(-7.9, 7.9) * 256).astype(np.int16)
        formats = {
            ".cwa": (write_cwa_blocks, counts / 256),
            ".gt3x, 16-bit": (write_gt3x, counts),
            ".gt3x, 12-bit": (partial(write_gt3x, packed=True), counts),
            "GENEActiv .bin": (write_geneactiv, counts),
            "OmGUI WAV": (write_omgui_wav, np.pad(counts * 16, [(0, 0), (0, 1)])),
        }
        log, results = directory / "log", {}
        for format_name, (write_log, block) in formats.items():
            write_log(log, repeat(block, 24 * args.days), START, args.rate)
            start_cpu_s = get_child_cpu_s()
            _, peak_mb = run_process(*ETHOTAG, "predict", model, log, "-o", directory / "predictions.csv")
            results[format_name] = (log.stat().st_size / 1e6, get_child_cpu_s() - start_cpu_s, peak_mb)
            log.unlink()
    print_rows(
        [f"{args.days} days at {args.rate} Hz", "File", "CPU time", "Relative to .cwa", "Peak memory"],
        [
            [
                name,
                f"{size_mb:.0f} MB",
                f"{cpu_s:.1f} s",
                f"{cpu_s / results['.cwa'][1]:.1f}",
                f"{peak_mb:.0f} MB",
            ]
            for name, (size_mb, cpu_s, peak_mb) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
