import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from ethotag.edge.errors import ErrorCode
from ethotag.host import load_study, plot_study
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.output.palette import assign_class_colours

from ...errors import expect_error


def test_plot_label_strip_areas_match_durations(directory, cli):
    labels = directory.write_labels("labels.csv", (0, 20, "_a$"), (20, 100, "b$"))
    options = ("--annotations", labels, "--offset", 0, "--until", "2024-05-31 10:01:20")
    cli("plot", directory.write_log("a.csv"), *options, "-o", directory.path / "a.png")
    top = imread(directory.path / "a.png")[:120, :, :3]
    first, second = (
        (abs(top - to_rgb(c)).max(axis=2) < 0.01).sum() for c in assign_class_colours(["_a$", "b$"]).values()
    )
    assert second / first == pytest.approx(3, rel=0.02)


def plot_predictions(directory, rows, **settings):
    """Plot a 100 s log with the prediction `rows`. Return the SVG text and the codes of the warnings."""
    study, output = load_study(directory.write_log("a.csv"), **settings), directory.path / "a.svg"
    with collect_diagnostics() as diagnostics:
        plot_study(study, output, predictions=directory.write_labels("p.csv", *rows))
    return output.read_text("utf-8"), [diagnostic.code for diagnostic in diagnostics]


def test_plot_unaligned_labels_still_draws_predictions(directory):
    labels = directory.write_labels("labels.csv", (0, 20, "lying"))
    rows = [("2024-05-31 10:00:00", "2024-05-31 10:00:10", "grazing", "a")]
    svg, codes = plot_predictions(directory, rows, annotations=labels)
    assert ("grazing" in svg, codes) == (True, ["labels_not_drawn"])


def test_plot_subset_of_classes_uses_report_colours(directory):
    rows = [
        (f"2024-05-31 10:00:{start_s}", f"2024-05-31 10:00:{start_s + 10}", label, "a")
        for start_s, label in [(10, "lying"), (20, "unknown"), (30, "scratching")]
    ]
    svg, _ = plot_predictions(directory, rows)
    colours = assign_class_colours(["licking", "eating", "scratching", "lying", "unknown"])
    assert {name for name, colour in colours.items() if colour in svg} == {"lying", "scratching", "unknown"}


def test_plot_time_zone_uses_local_times(cli, directory):
    # The logger is in UTC and starts at 10:00, which is 11:00 in London.
    options = "--time-zone", "Europe/London", "--logger-zone", "UTC", "--since", "2024-05-31 11:00:30"
    cli("plot", directory.write_log("a.csv"), *options, "-o", directory.path / "a.svg")
    svg = (directory.path / "a.svg").read_text("utf-8")
    assert ("11:01" in svg, "10:01" in svg, "70 s" in svg) == (True, False, True)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (("-o", "a.csv"), ErrorCode.INVALID_OUTPUT_PATH),
        (("-o", "a.png", "--since", "2030-01-01"), ErrorCode.NO_DATA),
        (("-o", "a.png", "--predictions", "a.csv"), ErrorCode.MISSING_COLUMN),
    ],
)
def test_plot_invalid_option_writes_no_file(cli, directory, monkeypatch, options, code):
    monkeypatch.chdir(directory.path)
    log = directory.write_log("a.csv")
    assert cli("plot", log, *options, status=1).error.code == code
    assert list(directory.path.iterdir()) == [log]


@pytest.mark.parametrize("time", ["2024-05-31 10:00", "31/05/2024 10:00"])
def test_plot_times_rounded_to_minutes_are_rejected(directory, time):
    with expect_error(ErrorCode.INVALID_TIMESTAMP, "p.csv"):
        plot_predictions(directory, [(time, time, "lying", "a")])


def test_plot_times_without_date_and_hour_warn(directory):
    _, codes = plot_predictions(directory, [("00:02.0", "00:04.0", "lying", "a")])
    assert codes == ["no_visible_predictions"]
