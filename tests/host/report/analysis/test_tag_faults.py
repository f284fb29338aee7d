import re
from datetime import datetime, timedelta

import pytest

from ethotag.firmware_sim.herd.pasture import GRAMS_PER_MINUTE, START, InjectedFault, make_pasture
from ethotag.host import write_report

FAULTS = [
    InjectedFault("gap", 1, 30, 33.5),
    InjectedFault("low battery", 1, 80, 96),
    InjectedFault("fallen off", 2, 77.3, 96),
    InjectedFault("turned", 3, 50, 96),
    InjectedFault("clipping", 2, 10, 14),
    InjectedFault("unfamiliar", 2, 34, 36),
    InjectedFault("unusual day", 4, 48, 72),
]


def test_injected_faults_are_the_only_findings(validated_model, tmp_path, read_csv_rows):
    pasture = make_pasture(tmp_path, animals=4, days=4, faults=FAULTS)
    result = write_report(
        validated_model,
        pasture.study,
        tmp_path / "out",
        weighings=pasture.weighings,
        intake_target_g=10,
        workers=1,
    )
    findings = {(row["animal"], row["finding"]): row for row in read_csv_rows(tmp_path / "out/health.csv")}
    for fault in FAULTS:
        row = findings.pop((f"cow{fault.animal}", fault.kind))
        hours = [(datetime.fromisoformat(row[end]) - START) / timedelta(hours=1) for end in ("from", "until")]
        assert hours == pytest.approx(
            [fault.start_h, fault.end_h], abs=1.5 if fault.kind == "turned" else 0.3
        )
    # A turned or banging tag is unlike the training data too.
    assert findings.keys() <= {("cow3", "unfamiliar"), ("cow2", "unfamiliar")}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    tags_to_fetch = page.partition('id="tags-to-fetch"')[2].partition("</ul>")[0]
    assert re.findall(r'>(cow\d)</a>.*?class="flag[^>]*>([^<]*)', tags_to_fetch) == [
        ("cow1", "low battery"),
        ("cow2", "fallen off"),
        ("cow3", "turned"),
    ]
    # The collar of cow3 is rotated on its last two days, which are lines 12 and 13 of the weighings.
    verdicts = [row["verdict"] for row in read_csv_rows(tmp_path / "out/intake.csv", animal="cow3")]
    assert verdicts == ["above", "above", "", ""]
    fits = read_csv_rows(tmp_path / "out/weighing_fit.csv", animals="cow3")
    assert [fit["line"] for fit in fits if fit["left_out"]] == ["12", "13"]
    assert "Line 12:" in page
    assert result.as_dict()["fallen_off_s"] == pytest.approx(18.7 * 3600, abs=60)
    assert result.as_dict()["grams_per_minute"]["value"] == pytest.approx(GRAMS_PER_MINUTE, rel=0.35)
