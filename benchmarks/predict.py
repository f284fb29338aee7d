"""Time and peak memory of whole-process `predict` on synthetic logs, beside the peer pipeline."""

import sys
import tempfile
from pathlib import Path

from timing import DATA, ETHOTAG, format_cost, print_rows, run_process


def run_peer_pipeline(forest_path, log, output):
    """cwa-reader-rs, polars and scikit-learn on all cores."""
    import cwa_reader_rs
    import joblib
    from polars_peer import compute_polars_features

    data = cwa_reader_rs.read_cwa_file(log)
    sample_count = len(data) // 250 * 250
    table = compute_polars_features(*(data[f"acc_{axis}"].to_numpy()[:sample_count] for axis in "xyz"), 250)
    probabilities = joblib.load(forest_path).predict_proba(table.to_numpy())
    columns = {
        "start": data.index[:sample_count:250].to_numpy(),
        "label": probabilities.argmax(1),
        "confidence": probabilities.max(1),
    }
    type(table)(columns).write_csv(output)


def measure_commands(commands, runs=5):
    """Return each command's minimum time and peak MB. Runs are interleaved to share background load."""
    rounds = [[run_process(*command) for command in commands.values()] for _ in range(runs)]
    return {
        name: (min(seen)[0], max(peak_mb for _, peak_mb in seen))
        for name, seen in zip(commands, zip(*rounds, strict=True), strict=True)
    }


def train_peer_forest(directory):
    import joblib
    from sklearn.ensemble import RandomForestClassifier

    from ethotag.host import FeatureTable

    table = (
        FeatureTable(directory / "herd" / "study.toml", 10, "cattle").read().to_pandas().query("label != ''")
    )
    forest = RandomForestClassifier(500, max_features=5, n_jobs=-1, random_state=0)
    joblib.dump(forest.fit(table.iloc[:, 1:21].to_numpy(), table["label"]), directory / "forest.joblib")
    return directory / "forest.joblib"


def train_large_forest(directory):
    """The paper's forest on the real seals, with 2 s windows, which gives a file of 18 MB."""
    from inputs import FOREST_RECIPE

    from ethotag.models import train

    study = DATA / "seals" / "coarse.toml"
    return train(study, directory / "large.onnx", window_s=2, validate=False, **FOREST_RECIPE).path


def main(directory):
    from inputs import FOREST_RECIPE, MINUTE_S, WEEK_S, train_herd_model, write_cwa_log

    models = [train_herd_model(directory, "default"), train_herd_model(directory, "forest", **FOREST_RECIPE)]
    sizes = {
        "1 minute": (MINUTE_S, 25),
        "7 days": (WEEK_S, 25),
        "70 days": (10 * WEEK_S, 25),
        "7 days at 100 Hz": (WEEK_S, 100),
        "7 days of an AX6 at 100 Hz": (WEEK_S, 100, "ax6"),
    }
    logs = {name: write_cwa_log(directory / name, *size) for name, size in sizes.items()}
    commands = {
        (name, model): (*ETHOTAG, "predict", model, log, "-o", directory / "out.csv")
        for name, log in logs.items()
        for model in models
    }
    commands["peer"] = (
        sys.executable,
        __file__,
        train_peer_forest(directory),
        logs["7 days"],
        directory / "peer.csv",
    )
    large_forest = train_large_forest(directory)
    # The log is a cow's, so stated axes turn the mounting check off.
    large_arguments = (large_forest, logs["7 days"], "--axes", "x,y,z", "-o", directory / "out.csv")
    commands["large"] = (*ETHOTAG, "predict", *large_arguments)
    measurements = measure_commands(commands)
    large_title = f"7 days in 2 s windows, with a forest of {large_forest.stat().st_size / 1e6:.1f} MB"

    def format_ratio_row(title, key):
        return title, *(
            f"**{measurements[key(model)][0] / measurements['7 days', model][0]:.1f}**" for model in models
        )

    rows = [(name, *(format_cost(*measurements[name, model]) for model in models)) for name in logs]
    rows += [
        (large_title, "", format_cost(*measurements["large"])),
        ("7 days by the peer pipeline", "", format_cost(*measurements["peer"])),
        format_ratio_row("The peer pipeline's time, over ours", lambda model: "peer"),
        format_ratio_row("70 days' time, over 7 days'", lambda model: ("70 days", model)),
        format_ratio_row("The time at 100 Hz, over that at 25 Hz", lambda model: ("7 days at 100 Hz", model)),
        format_ratio_row("The same for the AX6", lambda model: ("7 days of an AX6 at 100 Hz", model)),
    ]
    print_rows(("Log, at 25 Hz unless stated", "Default model", "500-tree forest"), rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_peer_pipeline(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
