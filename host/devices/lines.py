"""Custom collars that print one sample per line, over a serial port or the Nordic UART Service (NUS)."""

import math
import re
from statistics import median, mode

from ethotag.edge.errors import ErrorCode
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS
from ethotag.host.devices.address import Address
from ethotag.host.devices.driver import CommandSequence, Driver, Gatt, Listen, Send, Stamp
from ethotag.host.devices.timing.rollover import RolloverDetector
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.units import get_unit_scale, select_time_units
from ethotag.host.sensors.rates import MAX_RATE_HZ, MIN_RATE_HZ

NUS_SERVICE, NUS_WRITE, NUS_NOTIFY = (f"6e40000{index}-b5a3-f393-e0a9-e50e24dcca9e" for index in (1, 2, 3))

_MS_PER_TIME_UNIT = {unit: 1000 * unit_s for unit, unit_s in select_time_units("s ms us").items()}
_COUNTER_COLUMN = "n"
_TIMESTAMP_COLUMNS = (_COUNTER_COLUMN, *_MS_PER_TIME_UNIT)
_FIELD_SEPARATOR = re.compile(rb"\s*[,;]\s*|\s+")
_FIELD_LABEL = re.compile(rb"\b[A-Za-z]\w*\s*[:=]\s*")  # The format of the Arduino serial plotter.
_THREE_DECIMAL_COMMA_NUMBERS = re.compile(rb"([+-]?\d+,\d+[,;\s]+){2}[+-]?\d+,\d+")
_CHANNEL_NAME = re.compile(rb"\b[ag][xyz]\b")
_FIRST_LINE_PREFIX = b"#^"
_PROBE_LINE_COUNT = 5
_MAX_RESTING_G = 4
_SAMPLE_REPLY_KEY = "sample"  # A numeric line is the only reply to the start command.


class LinesDriver(Driver):
    options = ("columns", "accel", "gyro", "rate", "wrap", "start", "stop")
    counts_dtype = "float64"

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.rate_hz = address.get_number("rate", bounds=(MIN_RATE_HZ, MAX_RATE_HZ))
        self._start_command = self._parse_command_option("start")
        self._stop_command = self._parse_command_option("stop")
        self._columns: list[str] = []
        # The first lines are buffered until their format has been validated. None after that.
        self._probe_lines: list[bytes] | None = []
        self._rollover_detector: RolloverDetector | None = None
        self._has_warned_of_wrap = False
        self._acceleration_scale = self._parse_scale_option("accel", "acceleration", "g, mg, m/s2")
        self._gyro_scale = self._parse_scale_option("gyro", "gyro", "dps, mdps, rad/s")
        if "columns" in address.options:
            self._configure_columns(address.options["columns"].lower().split(","))

    def _parse_command_option(self, option: str) -> bytes:
        return f"{self.address.options[option]}\n".encode() if option in self.address.options else b""

    def _parse_scale_option(self, option: str, quantity: str, example_units: str) -> float:
        """Return the g or deg/s per count from an option that holds a unit name or counts per unit."""
        unit = self.address.options.get(option, "1")
        if unit[:1].isdigit():
            return 1 / (self.address.get_number(option) or 1)
        scale = get_unit_scale(quantity, unit)
        if scale is None:
            raise self.address.make_error(
                ErrorCode.INVALID_ARGUMENT,
                f"{option}={unit} is not a unit",
                f"Give {example_units}, or the counts per unit",
            )
        return scale

    def _configure_columns(self, columns: list[str]) -> None:
        """Validate the column names, and derive the channels, scales and timestamp kind from them."""
        used_columns = [name for name in columns if name != "_"]
        self.channels = tuple(name for name in CHANNELS if name in used_columns)
        timestamp_columns = [name for name in used_columns if name in _TIMESTAMP_COLUMNS]
        has_unknown_or_repeated_name = len(self.channels) + len(timestamp_columns) != len(used_columns)
        if not self.channels or len(timestamp_columns) > 1 or has_unknown_or_repeated_name:
            raise self.address.make_error(
                ErrorCode.INVALID_ARGUMENT,
                f"columns={','.join(columns)} is not valid",
                f"Name each of {', '.join(CHANNELS)} at most once, at most one of "
                f"{', '.join(_TIMESTAMP_COLUMNS)}, and write _ for a column to skip",
            )
        has_gyro = self.channels[-1] not in ACCELERATION
        if has_gyro and self._acceleration_scale != 1 and "gyro" not in self.address.options:
            raise self.address.make_error(
                ErrorCode.AMBIGUOUS_UNITS,
                "the gyro unit is unknown",
                "Add a unit such as gyro=dps or gyro=rad/s",
            )
        self._columns = columns
        self._channel_indices = [columns.index(name) for name in self.channels]
        self.units_per_count = tuple(
            self._acceleration_scale if name in ACCELERATION else self._gyro_scale for name in self.channels
        )
        self._timestamp_index, self._timestamp_scale = 0, 0.0
        if timestamp_columns:
            self._configure_timestamp_column(timestamp_columns[0])

    def _configure_timestamp_column(self, name: str) -> None:
        self.stamp = Stamp.COUNTER if name == _COUNTER_COLUMN else Stamp.UPTIME_MS
        self._timestamp_index = self._columns.index(name)
        self._timestamp_scale = _MS_PER_TIME_UNIT.get(name, 1.0)
        default_modulus = 2**32 if name == "us" else 2**16
        configured_modulus = self.address.get_number("wrap")
        self.stamp_modulus = (configured_modulus or default_modulus) * self._timestamp_scale
        self._rollover_detector = None if configured_modulus else RolloverDetector(default_modulus)

    def reset(self) -> None:
        super().reset()
        self._buffer = _FIRST_LINE_PREFIX  # The first line may be truncated, so make it a comment.

    def feed(self, data: bytes, characteristic: str = "") -> None:
        for raw_line in self.split_lines(data):
            if self._probe_lines is not None:
                self._check_channel_order(raw_line)
            if raw_line.startswith(b"#"):
                continue
            line = _FIELD_LABEL.sub(b"", raw_line).strip(b" \t,;")
            try:
                fields = _parse_fields(line)
            except ValueError:
                self.damaged_frames += 1
                continue
            self.replies[_SAMPLE_REPLY_KEY] = True
            if self._probe_lines is None:
                self._add_sample(fields)
            else:
                self._probe_lines.append(line)
                if len(self._probe_lines) == _PROBE_LINE_COUNT:
                    self._finish_probe(self._probe_lines)

    def _check_channel_order(self, line: bytes) -> None:
        """Reject a header or labels that contradict the default column order."""
        if line.removeprefix(_FIRST_LINE_PREFIX).startswith(b"#"):
            return
        names = tuple(name.decode() for name in _CHANNEL_NAME.findall(line.lower()))
        if line.startswith(_FIRST_LINE_PREFIX) and names == CHANNELS[len(ACCELERATION) :]:
            return  # The end of a truncated line in the default order.
        if not self._columns and len(names) in (3, 6) and names != CHANNELS[: len(names)]:
            raise self.address.make_error(
                ErrorCode.MISSING_SETTING,
                "the channels are not in the default order",
                f"Add columns={','.join(names)}",
            )

    def _add_sample(self, fields: tuple[float, ...]) -> None:
        if len(fields) == len(self._columns) and sum(map(abs, fields)) < 1e18:  # False for NaN too.
            timestamp = fields[self._timestamp_index]
            counts = tuple([fields[index] for index in self._channel_indices])
            self.samples.append((timestamp * self._timestamp_scale, counts))
            if self._rollover_detector:
                self._update_modulus(self._rollover_detector, timestamp)
        else:
            self.damaged_frames += 1

    def _update_modulus(self, detector: RolloverDetector, timestamp: float) -> None:
        detector.add_timestamp(timestamp)
        self.stamp_modulus = detector.modulus * self._timestamp_scale
        if detector.suspected_modulus and not self._has_warned_of_wrap:
            self._has_warned_of_wrap = True
            emit_warning(
                "unknown_wrap",
                f"the {self._columns[self._timestamp_index]} column returns to 0 at about "
                f"{detector.suspected_modulus:g}, which is treated as a restart and leaves a gap. "
                "Add wrap= with the exact value.",
                str(self.address),
            )

    def _resolve_columns(self, lines: list[bytes], field_count: int) -> None:
        """Use the default columns if none are configured, and check that `field_count` matches."""
        if not self._columns and field_count in (3, 6):
            ambiguous_count = sum(1 for line in lines if _THREE_DECIMAL_COMMA_NUMBERS.fullmatch(line))
            if field_count == 6 and ambiguous_count > len(lines) / 2 and "gyro" not in self.address.options:
                raise self.address.make_error(
                    ErrorCode.AMBIGUOUS_INPUT,
                    "each line may hold three numbers with a decimal comma, or six integers",
                    f"Print a decimal point, or add columns={','.join(CHANNELS)}",
                )
            self._configure_columns(list(CHANNELS[:field_count]))
        if field_count != len(self._columns):
            raise self.address.make_error(
                ErrorCode.MISSING_SETTING,
                f"each line holds {field_count} numbers",
                "Name every column, as in columns=ms,ax,ay,az,_ and print any decimal comma as a point",
            )

    def _finish_probe(self, lines: list[bytes]) -> None:
        """Validate the columns, units and timestamps on the first `lines`, then release their samples."""
        self._probe_lines = []  # If validation fails, the next connection probes again.
        rows = [_parse_fields(line) for line in lines]
        field_count = mode(map(len, rows))
        self._resolve_columns(lines, field_count)
        complete_rows = [row for row in rows if len(row) == field_count]
        axis_indices = [self._columns.index(name) for name in self.channels if name in ACCELERATION]
        magnitude = median(math.hypot(*(row[index] for index in axis_indices)) for row in complete_rows)
        if "accel" not in self.address.options and magnitude > _MAX_RESTING_G:
            raise self.address.make_error(
                ErrorCode.AMBIGUOUS_UNITS,
                f"an acceleration of about {magnitude:.4g} is not in g",
                "Add accel=m/s2, accel=mg or accel=COUNTS_PER_G, and columns= if the order differs",
            )
        timestamps = [row[self._timestamp_index] for row in complete_rows]
        if self.stamp is not Stamp.NONE and len(timestamps) - len(set(timestamps)) > 1:
            raise self.address.make_error(
                ErrorCode.INVALID_TIMESTAMP,
                f"the {self._columns[self._timestamp_index]} column does not change with each sample",
                "Print a higher-resolution time, or write _ for that column",
            )
        self._probe_lines = None
        for row in rows:
            self._add_sample(row)

    def allows(self, send: Send) -> bool:
        return send.data in (self._start_command, self._stop_command)

    def start(self) -> CommandSequence[None]:
        if self._start_command:
            yield Listen(0.3)
            if _SAMPLE_REPLY_KEY not in self.replies:
                self._buffer = b""
                self.started = True
                # Opening the port resets an Arduino, which then misses the first attempts.
                yield Send(self._start_command, _SAMPLE_REPLY_KEY, attempts=4, optional=True)

    def stop(self) -> CommandSequence[None]:
        if self._stop_command:
            yield Send(self._stop_command)


class NusDriver(LinesDriver):
    gatt = Gatt(NUS_SERVICE, (NUS_NOTIFY,), NUS_WRITE)


def _parse_fields(line: bytes) -> tuple[float, ...]:
    return tuple(map(float, _FIELD_SEPARATOR.split(line)))
