"""Each command as a whole process, and its Python call: on a minute and a week of each usual kind of log.

python benchmarks/commands.py [COMMAND...]
"""

import logging
import shutil
import sys
import tempfile
from pathlib import Path

from inputs import COMMON_LOG_WRITERS, MINUTE_S, WEEK_S, train_herd_model, write_labelled_study
from timing import ETHOTAG, format_cost, measure_minimum_times_s, print_rows, run_process

from ethotag import firmware_sim, host, models

RECIPE = {"window_s": 2, "model_rate_hz": 25}
RECIPE_OPTIONS = ("--window", 2, "--rate", 25)


def build_log_jobs(log, study, model, output_directory):
    """Return each command's remaining arguments and Python call. All write to `output_directory`."""

    def export_windows(**options):
        with models.Labelling(study, **options) as labelling:
            models.export_batch(labelling, output_directory / "a.csv")

    return {
        "info": ([log], lambda: host.info(log)),
        "check": ([study], lambda: host.check_study(host.load_study(study))),
        "plot": (
            [study, "-o", output_directory / "a.png"],
            lambda: host.plot_study(host.load_study(study), output_directory / "a.png"),
        ),
        "sync": ([study], lambda: host.sync_study(host.load_study(study))),
        "convert": (
            [log, "-o", output_directory / "a.parquet"],
            lambda: host.convert(log, output_directory / "a.parquet"),
        ),
        "features": (
            [log, "--window", 10, "-o", output_directory / "a.csv"],
            lambda: host.FeatureTable(log, 10).write(output_directory / "a.csv"),
        ),
        "features --set field": (
            [log, "--window", 10, "-o", output_directory / "a.csv"],
            lambda: host.FeatureTable(log, 10, "field").write(output_directory / "a.csv"),
        ),
        "train": (
            [study, *RECIPE_OPTIONS, "-o", output_directory / "a.onnx"],
            lambda: models.train(study, output_directory / "a.onnx", **RECIPE),
        ),
        "evaluate": ([study, *RECIPE_OPTIONS], lambda: models.evaluate(study, **RECIPE)),
        "orient": ([model, log], lambda: host.orient(model, log)),
        "predict": (
            [model, log, "-o", output_directory / "a.csv"],
            lambda: host.write_predictions(model, log, output_directory / "a.csv"),
        ),
        "report": (
            [model, study, "-o", output_directory / "a"],
            lambda: host.write_report(model, study, output_directory / "a"),
        ),
        "replay": ([model, log], lambda: firmware_sim.replay(model, log)),
        "label --fresh": (
            [study, "--window", 10, "--export", output_directory / "a.csv"],
            lambda: export_windows(fresh=True, window_s=10),
        ),
        "label --audit": (
            [model, study, "--export", output_directory / "a.csv"],
            lambda: export_windows(audit=model),
        ),
    }


def build_herd_jobs(herd, model, output_directory):
    """The commands whose work does not grow with a log's length."""
    shutil.copytree(
        herd.parent,
        draft_directory := output_directory.with_name("drafted"),
        ignore=shutil.ignore_patterns("*.toml"),
    )
    gateway = host.Gateway.create(output_directory.with_name("barn")).folder
    return {
        "init": (
            [draft_directory, "-o", output_directory / "a.toml"],
            lambda: host.draft_study(draft_directory, output_directory / "a.toml"),
        ),
        "compare": (
            [herd, "--window", 10, "-o", output_directory / "a"],
            lambda: models.compare(herd, output_directory / "a", window_s=10),
        ),
        "active": (
            [herd, "--window", 10, "-o", output_directory / "a"],
            lambda: models.simulate_labelling(herd, output_directory / "a", window_s=10),
        ),
        "export": (
            [model, "-o", output_directory / "a"],
            lambda: models.export_c(model, output_directory / "a"),
        ),
        "export --sensor-rate 100": (
            [model, "--counts-per-g", 256, "-o", output_directory / "a"],
            lambda: models.export_c(model, output_directory / "a", sensor_rate_hz=100, counts_per_g=256),
        ),
        "flash": ([model, "--to", gateway], lambda: host.flash(model, gateway)),
    }


def clear_directory(directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()


def measure_cli_and_call(name, arguments, call, output_directory, runs):
    """Format the process time, call time and peak memory. Each run starts with an empty output directory."""
    processes, calls_s = [], []
    for _ in range(runs):
        clear_directory(output_directory)
        processes.append(run_process(*ETHOTAG, *name.split(), *arguments))
        clear_directory(output_directory)
        calls_s += measure_minimum_times_s(call, repeats=1)
    peak_mb, call_s = max(peak_mb for _, peak_mb in processes), min(calls_s)
    return f"{min(processes)[0]:.2f} / {call_s:.{2 if call_s >= 0.1 else 3}f} s, {peak_mb:.0f} MB"


def main(directory, selected_commands):
    def is_selected(name):
        return not selected_commands or name.split()[0] in selected_commands

    logging.disable(logging.WARNING)
    model, output_directory = train_herd_model(directory, "model"), directory / "out"
    for title, duration_s, runs in (("One minute", MINUTE_S, 2), ("One week", WEEK_S, 1)):
        rows = {}
        for create_log in COMMON_LOG_WRITERS.values():
            clear_directory(logs := directory / "logs")
            log = create_log(logs / "cow", duration_s)
            for name, job in build_log_jobs(
                log, write_labelled_study(log, duration_s), model, output_directory
            ).items():
                if is_selected(name):
                    rows.setdefault(name, [f"`{name}`"]).append(
                        measure_cli_and_call(name, *job, output_directory, runs)
                    )
        print_rows((title, *COMMON_LOG_WRITERS), rows.values())

    rows = [
        (f"`{name}`", measure_cli_and_call(name, *job, output_directory, 1))
        for name, job in build_herd_jobs(directory / "herd" / "study.toml", model, output_directory).items()
        if is_selected(name)
    ]
    for name, arguments in (("demo", [directory / "demo"]), ("--help", [])):
        rows.append((f"`{name}`", format_cost(*run_process(*ETHOTAG, name, *arguments))))
    print_rows(("Other commands", "On 6 cows of 3 hours"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
