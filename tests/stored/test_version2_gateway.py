"""A version 2 result database, protocol version 2 messages and a version 1 collection journal.

They were captured between the commands and a gateway with five synthetic windows, three of them collected.
It also has one uncollected total, and the payload of format version 1 that gave it.
"""

import csv
import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from ethotag.edge.deployment.signing import verify_message
from ethotag.host import Gateway, collect_results
from ethotag.host.gateway.protocol.control import ControlRequest, ControlResponse
from ethotag.host.gateway.protocol.messages import InstallRequest
from ethotag.host.gateway.results.store import ResultStore

SAMPLES = Path(__file__).parent / "version2"


@pytest.mark.parametrize(
    ("file_name", "message_type"),
    [
        ("control_requests.jsonl", ControlRequest),
        ("control_responses.jsonl", ControlResponse),
        ("install_request_in_parts.json", InstallRequest),
    ],
)
def test_verify_accepts_stored_messages(file_name, message_type):
    signed_messages = (SAMPLES / "messages" / file_name).read_bytes().splitlines()
    assert signed_messages
    for signed_message in signed_messages:
        message, _ = verify_message(signed_message, message_type)
        assert json.loads(msgspec.json.encode(message)) == json.loads(json.loads(signed_message)["body"])


def test_collect_resumes_from_stored_journal(tmp_path):
    directory = shutil.copytree(SAMPLES / "gateway", tmp_path / "gateway")
    output = shutil.copytree(SAMPLES / "collection", tmp_path / "collection") / "barn.csv"
    assert Gateway(directory).status()["results"]["undelivered"] == 3
    [outcome] = collect_results(directory, output).gateways
    assert (outcome.new_windows, outcome.new_totals) == (2, 1)
    with output.open(newline="") as file:
        assert [row["start"][17:19] for row in csv.DictReader(file)] == ["00", "02", "04", "06", "08"]


def test_store_reads_stored_total_and_baseline(tmp_path):
    with closing(ResultStore(shutil.copytree(SAMPLES / "gateway", tmp_path / "gateway"))) as store:
        (row,), state = store.read_rows_after(5, 10), store.read_decoding_state()
    assert (row.end_s, row.animal, row.label, row.seconds) == (1_747_008_060, "daisy", "eating", 60)
    time_s, payload = state.baselines["beacon:E7:00:00:00:00:01"]
    assert (time_s, payload.label, payload.window_counts) == (1_747_008_060, "eating", (0, 30, 0, 0, 0))


def test_collect_version1_directory_matches_export(cli, stored, tmp_path):
    cli("gateway", "export", stored / "gateway", "-o", tmp_path / "exported.csv")
    assert collect_results(stored / "gateway", tmp_path / "collected.csv").windows > 0
    assert (tmp_path / "collected.csv").read_bytes() == (tmp_path / "exported.csv").read_bytes()
