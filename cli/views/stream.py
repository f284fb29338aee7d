"""The output of `stream`: a live table on a terminal, and JSON lines in a pipe."""

from __future__ import annotations

import asyncio
import json
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from ethotag.cli.views.console import escape_control_characters
from ethotag.cli.views.live_labelling import LabellingPanel
from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL
from ethotag.edge.signals.samples import ACCELERATION, Chunk
from ethotag.host.live.events import Behaviour, ModelFailure, Samples, Status, StreamEvent
from ethotag.host.live.stream import Stream
from ethotag.host.timebase.timestamps import format_time
from ethotag.host.uplink.events import Totals, UnknownPayload

if TYPE_CHECKING:
    from rich.table import Table

type _JsonRecord = dict[str, object]

_STATUS_INTERVAL_S = 5.0
_UNICODE_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_BAR_DURATION_S = 0.25
_BAR_COUNT = 12
_BAR_THRESHOLDS_G = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
_STYLE_BY_STATE = {"streaming": "green", "stopped": "dim"}
_MAX_QUEUED_RECORDS = 10_000


async def print_json_lines(stream: Stream, with_samples: bool) -> None:
    """Print the events. A thread writes them, so that a stalled reader blocks no device or recording."""
    queue: asyncio.Queue[_JsonRecord | None] = asyncio.Queue(_MAX_QUEUED_RECORDS)  # None marks the end.

    async def enqueue_events() -> None:
        next_status_s = time.monotonic() + _STATUS_INTERVAL_S
        async for event in stream:
            for record in _iter_event_records(event, with_samples):
                await queue.put(record)
            if time.monotonic() > next_status_s:
                next_status_s = time.monotonic() + _STATUS_INTERVAL_S
                await enqueue_statuses()
        await enqueue_statuses()
        await queue.put(None)

    async def enqueue_statuses() -> None:
        for status in stream.status.values():
            await queue.put({"type": "status", **asdict(status), "loss": status.loss})

    async def write_records() -> None:
        while True:
            batch = [await queue.get()]
            batch += [queue.get_nowait() for _ in range(queue.qsize())]
            text = "".join(f"{json.dumps(record)}\n" for record in batch if record)
            await asyncio.to_thread(_write_stdout, text)
            if batch[-1] is None:
                return

    await asyncio.gather(enqueue_events(), write_records())


def _write_stdout(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _iter_event_records(event: StreamEvent, with_samples: bool) -> Iterator[_JsonRecord]:
    if isinstance(event, Behaviour):
        yield {
            "type": "label",
            "device": event.device,
            "start": format_time(event.result.start_s, dated=True),
            "end": format_time(event.result.end_s, dated=True),
            "animal": event.animal,
            "label": event.result.label,
            "confidence": round(event.result.confidence, 4),
            "novelty": event.rounded_novelty,
        }
    elif isinstance(event, Totals | UnknownPayload):
        yield from _iter_uplink_records(event)
    elif isinstance(event, Samples):
        if with_samples:
            yield from _iter_sample_records(event.device, event.chunk)
    else:
        yield {
            "type": "state",
            "device": event.device,
            "state": "model failed" if isinstance(event, ModelFailure) else event.state,
            "error": str(event.error) if event.error else None,
        }


def _iter_uplink_records(event: Totals | UnknownPayload) -> Iterator[_JsonRecord]:
    def format_utc(time_s: float) -> str:
        return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="microseconds")

    source = {"device": event.device, "animal": event.animal}
    if isinstance(event, UnknownPayload):
        time_text = format_utc(event.time_s)
        yield {"type": "unknown payload", **source, "time": time_text, "payload": event.content.hex()}
        return
    payload = event.baseline.payload
    for interval in event.intervals:
        yield {
            "type": "totals",
            **source,
            "start": format_utc(interval.start_s),
            "end": format_utc(interval.end_s),
            "seconds_by_label": interval.seconds_by_label,
            "missing": interval.missing_reason,
            "label": payload.label,
            "model": payload.schema.sha256,
            "boot_count": payload.boot_count,
            "battery_v": payload.battery_v,
        }


def _iter_sample_records(device: str, chunk: Chunk) -> Iterator[_JsonRecord]:
    gap_samples_by_row = dict(zip(chunk.gap_rows.tolist(), chunk.gap_samples.tolist(), strict=True))
    samples = zip(chunk.times_s().tolist(), chunk.values().round(10).tolist(), strict=True)
    for row, (time_s, values) in enumerate(samples):
        record: _JsonRecord = {
            "type": "sample",
            "device": device,
            "time": format_time(time_s, dated=True),
            "epoch": chunk.epoch,
        }
        record.update(zip(chunk.signal.channels, values, strict=True))
        if row in gap_samples_by_row:
            record["lost_before"] = gap_samples_by_row[row]
        yield record


async def show_table(stream: Stream, classes_by_key: Mapping[str, str]) -> None:
    """Show a live status table. rich redraws it from its own thread, and prints warnings above it."""
    from rich.console import Console, Group
    from rich.live import Live

    console = Console(markup=False, emoji=False, highlight=False)
    bars = _ASCII_BARS if console.options.ascii_only else _UNICODE_BARS
    sparklines = {name: _Sparkline(bars) for name in stream.status}
    panel = LabellingPanel(stream, classes_by_key)

    def build_view() -> Group:
        return Group(_build_table(stream, sparklines), panel.build_renderable(bars))

    with panel.listen_for_keys(), Live(console=console, get_renderable=build_view, refresh_per_second=4):
        async for event in stream:
            panel.add_event(event)
            if isinstance(event, Samples):
                sparklines[event.device].add_chunk(event.chunk)


class _Sparkline:
    """The standard deviation of acceleration in each recent `_BAR_DURATION_S`, on a logarithmic scale."""

    def __init__(self, bars: str) -> None:
        self.text = ""
        self._bars = bars
        self._pending_samples: deque[list[float]] = deque()

    def add_chunk(self, chunk: Chunk) -> None:
        axis_indices = [index for index, name in enumerate(chunk.signal.channels) if name in ACCELERATION]
        self._pending_samples.extend(chunk.values()[:, axis_indices].tolist())
        samples_per_bar = max(round(_BAR_DURATION_S * chunk.signal.rate_hz), 2)
        while len(self._pending_samples) >= samples_per_bar:
            samples = [self._pending_samples.popleft() for _ in range(samples_per_bar)]
            deviation_g = np.sqrt(np.var(samples, axis=0).sum())
            bar = self._bars[np.searchsorted(_BAR_THRESHOLDS_G, deviation_g)]
            self.text = (self.text + bar)[-_BAR_COUNT:]


def _build_table(stream: Stream, sparklines: dict[str, _Sparkline]) -> Table:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in ("Device", "Link", "Signal", "Rate", "Loss", "Battery", "Behaviour"):
        table.add_column(name, justify="right" if name in ("Rate", "Loss", "Battery") else "left")
    for status in stream.status.values():
        is_streaming = status.state == "streaming"
        link = f"{status.rssi_dbm} dBm" if is_streaming and status.rssi_dbm else status.state
        sparkline = sparklines[status.device].text if is_streaming else ""
        table.add_row(
            escape_control_characters(status.device),
            Text(link, _STYLE_BY_STATE.get(status.state, "yellow")),
            sparkline.ljust(_BAR_COUNT),
            f"{status.rate_hz:.1f} Hz" if status.rate_hz else "-",
            _format_loss(status),
            _format_battery(status),
            escape_control_characters(_format_behaviour(status)),
        )
    return table


def format_summary(status: Status) -> str:
    """Return the line that is printed for a device when the stream ends."""
    parts = [f"{status.samples:,} samples", f"loss {_format_loss(status)}"]
    if status.damaged_frames:
        parts.append(f"damaged frames {status.damaged_frames:,}")
    if status.reconnections:
        parts.append(f"reconnections {status.reconnections}")
    if status.coverage is not None:
        parts.append(f"{status.coverage:.0%} of the time classified")
    return f"{status.device}: {', '.join(parts)}"


def _format_behaviour(status: Status) -> str:
    if not status.behaviour:
        return "-"
    if status.confidence is None:  # An uplink payload has none.
        return status.behaviour
    if status.behaviour != UNKNOWN_LABEL or status.confidence:  # A format 1 model may have such a class.
        return f"{status.behaviour} {status.confidence:.0%}"
    is_novel = status.novelty is not None and status.novelty > 1
    return f"unknown, novelty {status.novelty:.1f}" if is_novel else "unknown, detached"


def _format_loss(status: Status) -> str:
    if status.loss is None:
        return "unknown"
    return "<0.1%" if 0 < status.loss < 0.001 else f"{status.loss:.1%}"


def _format_battery(status: Status) -> str:
    if status.battery_percent is not None:
        return f"{status.battery_percent}%"
    return f"{status.battery_v:.2f} V" if status.battery_v else "unknown"
