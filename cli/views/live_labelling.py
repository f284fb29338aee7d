"""Live labelling in `stream`: the keys that start bouts, and the table of axes and recent labels."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ethotag.cli.views.console import escape_control_characters
from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.samples import ACCELERATION
from ethotag.host.live.events import Behaviour, Samples, StreamEvent
from ethotag.host.live.stream import Stream

if TYPE_CHECKING:
    from rich.console import RenderableType

_RECENT_LABEL_COUNT = 4
_AXIS_BAR_COUNT = 6
_AXIS_RANGE_G = 1.5
_STYLE_BY_AXIS = dict(zip(ACCELERATION, ("red", "green", "blue"), strict=True))
_STEP_BY_KEY = {"c-i": 1, "down": 1, "s-tab": -1, "up": -1}  # prompt_toolkit names Tab "c-i".


class LabellingPanel:
    """Shows each device's axes and recent labels: the user's if there are class keys, else the model's."""

    def __init__(self, stream: Stream, classes_by_key: Mapping[str, str]) -> None:
        self._stream, self._classes_by_key = stream, classes_by_key
        self._devices, self._selected_index, self._error = list(stream.status), 0, ""
        self._axes_g: dict[str, dict[str, list[float]]] = {device: {} for device in self._devices}
        self._labels: dict[str, deque[tuple[str | None, float]]] = {
            device: deque(maxlen=None if classes_by_key else _RECENT_LABEL_COUNT) for device in self._devices
        }

    def add_event(self, event: StreamEvent) -> None:
        if isinstance(event, Samples):
            last_values = event.chunk.values()[-1].tolist()
            previous = self._axes_g[event.device]
            self._axes_g[event.device] = {
                name: [*previous.get(name, ()), value][-_AXIS_BAR_COUNT:]
                for name, value in zip(event.chunk.signal.channels, last_values, strict=True)
                if name in ACCELERATION
            }
        elif isinstance(event, Behaviour) and not self._classes_by_key:
            labels = self._labels[event.device]
            if not labels or labels[-1][0] != event.result.label:
                labels.append((event.result.label, time.monotonic()))

    @contextmanager
    def listen_for_keys(self) -> Iterator[None]:
        """Read the terminal from the running event loop, if there are class keys."""
        if not self._classes_by_key:
            yield
            return
        from prompt_toolkit.input import create_input

        terminal = create_input()

        def handle_input() -> None:
            for key_press in terminal.read_keys():
                self._handle_key(key_press.key.lower())

        with terminal.raw_mode(), terminal.attach(handle_input):
            yield

    def _handle_key(self, key: str) -> None:
        device, self._error = self._devices[self._selected_index], ""
        labels = self._labels[device]
        try:
            if key == "c-c":  # Raw mode delivers Ctrl-C as a key.
                self._stream.stop()
            elif key in _STEP_BY_KEY:
                self._selected_index = (self._selected_index + _STEP_BY_KEY[key]) % len(self._devices)
            elif key == "c-h" and labels:  # Backspace
                self._stream.undo_bout(device)
                labels.pop()
            elif key == " " or key in self._classes_by_key:
                label = self._classes_by_key.get(key)
                if label != (labels[-1][0] if labels else None):  # A held key repeats.
                    self._stream.start_bout(device, label)
                    labels.append((label, time.monotonic()))
        except EthotagError as error:
            self._error = f"Not labelled: {error}"

    def build_renderable(self, bars: str) -> RenderableType:
        from rich import box
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for name in ("Device", "x (g)", "y (g)", "z (g)", "Recent labels"):
            table.add_column(name, no_wrap=name != "Recent labels")
        for index, device in enumerate(self._devices):
            is_selected = bool(self._classes_by_key) and index == self._selected_index
            axes_g = self._axes_g[device] if self._stream.status[device].state == "streaming" else {}
            table.add_row(
                Text(f"> {device}", "bold reverse") if is_selected else Text(device),
                *(
                    Text(_format_axis(axes_g.get(name), bars), style)
                    for name, style in _STYLE_BY_AXIS.items()
                ),
                Text(escape_control_characters(self._format_labels(device))),
            )
        if not self._classes_by_key:
            return Group("", table)
        class_keys = "  ".join(f"[{key}] {name}" for key, name in self._classes_by_key.items())
        return Group(
            "",
            table,
            "",
            Text(escape_control_characters(class_keys), "bold"),
            Text("[Space] end the bout  [Backspace] undo  [Tab] next device  [Ctrl-C] stop", "dim"),
            Text(escape_control_characters(self._error), "red"),
        )

    def _format_labels(self, device: str) -> str:
        """List the latest labels with their durations, newest first."""
        parts, end_s = [], time.monotonic()
        for label, start_s in reversed(list(self._labels[device])[-_RECENT_LABEL_COUNT:]):
            parts.append(f"{label or '(none)'} {end_s - start_s:.0f} s")
            end_s = start_s
        return ", ".join(parts) or "-"


def _format_axis(values_g: list[float] | None, bars: str) -> str:
    if not values_g:
        return "-"
    levels = np.interp(np.nan_to_num(values_g), [-_AXIS_RANGE_G, _AXIS_RANGE_G], [0, len(bars) - 1])
    return f"{''.join(bars[round(level)] for level in levels):<{_AXIS_BAR_COUNT}} {values_g[-1]:+.2f}"
