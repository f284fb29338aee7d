"""The message of the live `results` topic."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from ethotag.host.gateway.results.schema import ResultRow
from ethotag.host.timebase.timestamps import format_time

_WINDOW_FIELDS = ("animal", "label", "confidence", "device", "model", "novelty")
_TOTAL_FIELDS = ("animal", "label", "seconds", "missing", "payload", "device", "model")


def encode_results_message(gateway_name: str, rows: Sequence[ResultRow]) -> bytes:
    """Encode the windows in `rows` under ``results``, and the totals, if there are any, under ``totals``."""
    windows = [_serialize_row(row) for row in rows if row.seconds is None]
    totals = [_serialize_row(row) for row in rows if row.seconds is not None]
    return msgspec.json.encode(
        {"gateway": gateway_name, "results": windows, **({"totals": totals} if totals else {})}
    )


def _serialize_row(row: ResultRow) -> dict[str, object]:
    is_window = row.seconds is None
    start, end = (
        format_time(time_s, dated=True) if is_window else datetime.fromtimestamp(time_s, UTC)
        for time_s in (row.start_s, row.end_s)
    )
    values = {name: getattr(row, name) for name in (_WINDOW_FIELDS if is_window else _TOTAL_FIELDS)}
    return {"id": row.id, "start": start, "end": end, **values}
