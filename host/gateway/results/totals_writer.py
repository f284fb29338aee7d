"""Merges the totals of consecutive payloads, and stores them once a minute."""

import asyncio
import operator
import time
from dataclasses import replace
from pathlib import Path

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.results.decoding_state import DecodingState
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.live.uplink_session import UplinkContext
from ethotag.host.uplink.events import Totals, UnknownPayload
from ethotag.host.uplink.totals_table import TotalsRow, make_totals_rows, make_unknown_row
from ethotag.host.uplink.tracker import Baseline, IntervalTotals

# A crash loses only the resolution of this interval, because the counters are cumulative.
_WRITE_INTERVAL_S = 60
_MAX_MERGED_S = 1.5 * _WRITE_INTERVAL_S
_MAX_PENDING_ROWS = 200_000


class TotalsWriter:
    """Call `write_totals` from one task at a time. `restore_state` fills `context` from the store."""

    def __init__(self, directory: Path, writer: ResultWriter) -> None:
        self.context = UplinkContext(directory)
        self.alarm: str | None = None
        self._writer = writer
        self._intervals: dict[tuple[str, str], list[IntervalTotals]] = {}  # By animal and device.
        self._baselines: dict[str, Baseline] = {}
        self._rows: list[TotalsRow] = []
        self._last_period = time.time() // _WRITE_INTERVAL_S
        self._stored_schema_count = 0

    def restore_state(self) -> None:
        try:
            with self._writer.acquire_store() as store:
                state = store.read_decoding_state()
        except (EthotagError, OSError) as error:
            self.alarm = f"Totals cannot be read. {error}"
            return
        self.context.schemas |= state.schemas
        self.context.baselines |= state.baselines
        self._stored_schema_count = len(state.schemas)

    def add_event(self, event: Totals | UnknownPayload) -> None:
        if isinstance(event, UnknownPayload):
            self._rows.append(make_unknown_row(event))
            return
        self._baselines[event.address] = event.baseline
        intervals = self._intervals.setdefault((event.animal, event.device), [])
        for interval in event.intervals:
            if intervals and _can_merge(intervals[-1], interval):
                counts = tuple(
                    map(operator.add, intervals[-1].window_counts, interval.window_counts, strict=True)
                )
                intervals[-1] = replace(intervals[-1], end_s=interval.end_s, window_counts=counts)
            else:
                intervals.append(interval)

    async def write_totals(self, force: bool = False) -> None:
        """Store what is pending if a minute has ended, a model is new or `force` is set."""
        period, schemas = time.time() // _WRITE_INTERVAL_S, dict(self.context.schemas)
        has_new_schema = len(schemas) != self._stored_schema_count
        if not (force or period != self._last_period or (has_new_schema and not self.alarm)):
            return
        self._last_period = period
        rows, state = self._rows, DecodingState(schemas, self._baselines)
        for (animal, device), intervals in self._intervals.items():
            rows += (row for interval in intervals for row in make_totals_rows(animal, device, interval))
        self._rows, self._intervals, self._baselines = [], {}, {}
        if not (rows or state.baselines or has_new_schema):
            return
        try:
            await asyncio.to_thread(self._writer.write_totals, rows, state)
            self.alarm, self._stored_schema_count = None, len(schemas)
        except (EthotagError, OSError) as error:
            self.alarm = f"Totals cannot be stored. {error}"
            rows += self._rows
            overflow_count = max(len(rows) - min(_MAX_PENDING_ROWS, self._writer.max_batch_rows), 0)
            self._writer.count_dropped_rows(overflow_count)
            self._rows = rows[overflow_count:]
            self._baselines = {**state.baselines, **self._baselines}


def _can_merge(first: IntervalTotals, second: IntervalTotals) -> bool:
    return (
        not (first.missing_reason or second.missing_reason)
        and (first.schema, first.end_s) == (second.schema, second.start_s)
        and second.end_s - first.start_s <= _MAX_MERGED_S
    )
