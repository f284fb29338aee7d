import csv
from collections import Counter

import pytest

from ethotag.edge.errors import ErrorCode


@pytest.mark.parametrize(("form", "payload_bytes"), [("ble", 24), ("lorawan", 11)])
def test_replay_with_uplink_loss_decodes_totals_of_predict(
    cli, herd, model_path, tmp_path, form, payload_bytes
):
    log = sorted(herd.parent.rglob("*.cwa"))[0]
    cli("predict", model_path, log, "-o", tmp_path / "labels.csv")
    with (tmp_path / "labels.csv").open() as file:
        counts = Counter(row["label"] for row in csv.DictReader(file))
    options = f"--target cortex-m4 --packet 100 --uplink-loss 0.3 --uplink-form {form} --json".split()
    uplink = cli("replay", model_path, log, *options)["uplink"]
    assert (uplink["payload_bytes"], uplink["missing_s"], uplink["mismatches"]) == (payload_bytes, 0, 0)
    assert 0.1 < uplink["lost"] / uplink["sent"] < 0.5
    decoded_s = {label: total_s for label, total_s in uplink["seconds_by_label"].items() if total_s}
    assert decoded_s == pytest.approx({label: 2 * count for label, count in counts.items()})


def test_replay_with_uplink_loss_on_gateway_is_refused(cli, herd, model_path):
    result = cli("replay", model_path, herd, "--uplink-loss", "0.3", status=2)
    assert result.error.code == ErrorCode.CONFLICTING_ARGUMENTS
