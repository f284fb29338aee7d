from datetime import timedelta

import numpy as np

from ethotag.firmware_sim.herd.pasture import START
from ethotag.host import write_report


def test_herd_wide_change_is_not_an_unusual_day(validated_model, tmp_path, read_csv_rows, write_label_runs):
    rng, runs = np.random.default_rng(0), []
    for animal in range(6):
        for day in range(8):
            eating_h = rng.normal(3 if day == 2 or (animal, day) == (4, 6) else 9, 0.2)
            for third in range(4):
                start = START + timedelta(day, hours=6 * third)
                change, end = start + timedelta(hours=eating_h / 4), start + timedelta(hours=6)
                runs += [(start, change, animal, "eating"), (change, end, animal, "lying")]
    write_report(validated_model, write_label_runs(tmp_path / "p.csv", runs), tmp_path)
    assert [(row["animal"], row["from"][:10]) for row in read_csv_rows(tmp_path / "health.csv")] == [
        ("4", "2025-06-08")
    ]


def test_unusual_days_gap_during_usual_grazing_is_not_flagged(
    validated_model, tmp_path, read_csv_rows, write_label_runs
):
    runs = [
        (START + timedelta(day, hours=hour), START + timedelta(day, hours=hour + 4), "ada", label)
        for day in range(6)
        for hour, label in zip(range(0, 24, 4), ["lying", "eating", "standing"] * 2, strict=True)
        if (day, hour) != (3, 4)
    ]
    write_report(validated_model, write_label_runs(tmp_path / "p.csv", runs), tmp_path)
    assert [row["finding"] for row in read_csv_rows(tmp_path / "health.csv")] == ["gap"]
