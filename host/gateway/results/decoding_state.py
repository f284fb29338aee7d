"""The models and latest payloads with which a gateway resumes decoding uplink payloads."""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from ethotag.host.uplink.payload import UplinkSchema
from ethotag.host.uplink.tracker import Baseline

DECODING_TABLES = """
CREATE TABLE IF NOT EXISTS models (sha256 TEXT PRIMARY KEY, schema TEXT);
CREATE TABLE IF NOT EXISTS baselines (address TEXT PRIMARY KEY, time_s REAL, model TEXT, payload BLOB);
"""


class DecodingState(NamedTuple):
    """`schemas` is keyed by the model's SHA-256, and `baselines` by the collar's ``KIND:TARGET``."""

    schemas: Mapping[str, UplinkSchema]
    baselines: Mapping[str, Baseline]


def select_decoding_state(database: sqlite3.Connection) -> DecodingState:
    schemas = {
        sha256: msgspec.json.decode(text, type=UplinkSchema)
        for sha256, text in database.execute("SELECT * FROM models")
    }
    baselines = {}
    for address, time_s, sha256, content in database.execute("SELECT * FROM baselines"):
        payload = schemas[sha256].decode_payload(content)
        if payload:
            baselines[address] = Baseline(time_s, payload)
    return DecodingState(schemas, baselines)


def upsert_decoding_state(database: sqlite3.Connection, state: DecodingState) -> None:
    database.executemany(
        "INSERT OR IGNORE INTO models VALUES (?, ?)",
        [(sha256, msgspec.json.encode(schema).decode()) for sha256, schema in state.schemas.items()],
    )
    database.executemany(
        "REPLACE INTO baselines VALUES (?, ?, ?, ?)",
        [
            (address, time_s, payload.schema.sha256, payload.content)
            for address, (time_s, payload) in state.baselines.items()
        ],
    )
