"""Time and memory of `train`, and parity and latency of `replay`, on the real cow and seal studies."""

import json
import subprocess
import tempfile
from pathlib import Path

from timing import DATA, ETHOTAG, print_rows, run_process

STUDIES = {"Cows, 10 s": (DATA / "cows/study.toml", 10), "Seals, 2 s": (DATA / "seals/coarse.toml", 2)}
RECIPES = {"Default": (), "The cattle paper's forest": ("--features", "cattle", "--classifier", "rf")}


def main(model_path):
    rows = []
    for name, (study, window_s) in STUDIES.items():
        for recipe, options in RECIPES.items():
            seconds_and_megabytes = run_process(
                *ETHOTAG, "train", study, "--window", window_s, *options, "-o", model_path
            )
            report = json.loads(subprocess.check_output([*ETHOTAG, "replay", model_path, study, "--json"]))
            mismatches = f"{report['mismatches']} of {report['windows']:,}"
            latency = "{p50:.2f} / {p99:.2f} ms".format(**report["latency_ms"])
            rows.append(
                (name, recipe, "{:.0f} s, {:.0f} MB".format(*seconds_and_megabytes), mismatches, latency)
            )
    header = ("Study", "Model", "`train`, with its estimate", "`replay` mismatches", "Latency, p50 / p99")
    print_rows(header, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory, "model.onnx"))
