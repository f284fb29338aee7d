"""The layouts of vendors' text exports, as data. `text_layout` applies them to the one table reader.

Every pattern is matched against lower-case text.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from typing import NamedTuple

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.rows.chunk_builder import EARLIEST_S, LATEST_S
from ethotag.host.logs.tabular.declarations import Declarations
from ethotag.host.parsing import dates
from ethotag.host.parsing.dates import DateOrder
from ethotag.host.parsing.tables import normalize_column_name
from ethotag.host.sensors.rates import MAX_RATE_HZ, MIN_RATE_HZ
from ethotag.host.timebase.timestamps import to_seconds

_SIGNATURE_CHARACTERS = 4000
_MAX_BANNER_LINES = 200
_MAX_LINE_CHARACTERS = 1000


class Refusal(NamedTuple):
    """A banner pattern that identifies an export that cannot be read as acceleration."""

    pattern: str
    cause: str
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Profile:
    """One vendor's layout.

    Attributes:
        name: The format name that messages show.
        signature: Patterns that must all occur near the start of the file.
        columns: For a role, patterns for its normalised column name in order of preference. Other roles
            are found by the generic names.
        units: The unit for each pattern of a column name. It may refer to the pattern's groups.
        banner: Patterns for the lines of `normalize_banner`, whose named groups are ``date``, ``time``,
            ``zone``, ``rate``, ``date_format`` and ``names`` (space-separated column names).
        start_marker: A pattern for a banner that has a start time. If that cannot be read, it is an error.
        column_names: The names of the columns if the file has none.
        unit_marker: The line before the row of units.
        data_marker: The line before the first sample.
        excluded_rows: Patterns for a column name, and for its cell in rows that are not samples.
        refusals: Variants that are rejected.
        declarations: What holds for every file with this layout.
    """

    name: str
    signature: tuple[str, ...]
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    banner: tuple[str, ...] = ()
    start_marker: str | None = None
    column_names: tuple[str, ...] = ()
    unit_marker: str | None = None
    data_marker: str | None = None
    excluded_rows: tuple[str, str] | None = None
    refusals: tuple[Refusal, ...] = ()
    declarations: Declarations = field(default_factory=Declarations)

    def find_refusal(self, banner: str) -> Refusal | None:
        return next((item for item in self.refusals if re.search(item.pattern, banner, re.MULTILINE)), None)

    def parse_banner(self, banner: str) -> dict[str, str]:
        """Return the named groups of the `banner` patterns that match."""
        matches = (re.search(pattern, banner, re.MULTILINE) for pattern in self.banner)
        fields = {key: text for match in matches if match for key, text in match.groupdict().items() if text}
        if self.start_marker and re.search(self.start_marker, banner) and not {"date", "time"} <= set(fields):
            raise EthotagError(
                f"the start time in the {self.name} banner cannot be read",
                "Use the file as it was exported",
                code=ErrorCode.INVALID_TIMESTAMP,
            )
        return fields

    def find_columns(self, names: Sequence[str]) -> dict[str, list[int]]:
        """Return, for each role, the indices of the `names` that match its first matching pattern."""
        columns: dict[str, list[int]] = {}
        for role, patterns in self.columns.items():
            for pattern in patterns:
                if indices := list(_match_names(pattern, names)):
                    columns.setdefault(role, indices)
        return columns

    def build_declarations(
        self, names: Sequence[str], fields: Mapping[str, str], date_order: DateOrder | None
    ) -> Declarations:
        """Combine the constant declarations with those of the column `names` and the banner's `fields`."""
        units = {
            index: match.expand(unit)
            for pattern, unit in self.units.items()
            for index, match in _match_names(pattern, names).items()
        }
        declarations = replace(self.declarations, columns=self.find_columns(names), units=units)
        if self.excluded_rows and (indices := list(_match_names(self.excluded_rows[0], names))):
            declarations = replace(declarations, excluded_rows=(indices[0], self.excluded_rows[1]))
        if "zone" in fields:
            declarations = replace(declarations, zone=dates.find_utc_offset(fields["zone"]))
        if "rate" in fields and MIN_RATE_HZ <= float(fields["rate"]) <= MAX_RATE_HZ:
            declarations = replace(declarations, rate_hz=float(fields["rate"]))
        if "date_format" in fields:
            letters = "".join(dict.fromkeys(re.findall("[dmy]", fields["date_format"])))
            declarations = replace(declarations, date_order=_DATE_ORDERS.get(letters))
        if "date" in fields and "time" in fields:
            text = f"{fields['date']} {fields['time']}"
            order = date_order or declarations.date_order or dates.find_date_order([text])
            try:
                start_s = to_seconds(dates.parse_datetime(text, order))
            except EthotagError as error:
                cause = f"the start time in the {self.name} banner cannot be read: {error.cause}"
                raise EthotagError(cause, error.remedy, code=error.code) from None
            if not EARLIEST_S <= start_s <= LATEST_S:
                raise EthotagError(
                    f"the start time in the {self.name} banner, {text[:40]!r}, is not between 1900 and 2200",
                    "Correct it",
                    code=ErrorCode.INVALID_TIMESTAMP,
                )
            declarations = replace(declarations, start_s=start_s)
        return declarations


_DATE_ORDERS: dict[str, DateOrder] = {"dmy": "dmy", "mdy": "mdy", "ymd": "ymd", "ydm": "ydm"}


def _match_names(pattern: str, names: Sequence[str]) -> dict[int, re.Match[str]]:
    matches = (re.fullmatch(pattern, normalize_column_name(name[:200])) for name in names)
    return {index: match for index, match in enumerate(matches) if match}


def _expand_axes(prefix: str, *patterns: str) -> dict[str, tuple[str, ...]]:
    """Return the patterns of the three roles that start with `prefix`. ``@`` stands for the axis."""
    return {prefix + axis: tuple(pattern.replace("@", axis) for pattern in patterns) for axis in "xyz"}


_XSENS = Profile(
    name="Xsens",
    signature=("sampletimefine",),
    columns={"time": ("sampletimefine",)},
    units={"(free)?acc [xyz]": "m/s2"},
    refusals=(
        Refusal(
            r"^(?!.*\bacc.x\b).*\bfreeacc.x\b",
            "the FreeAcc columns have gravity removed, and there are no Acc columns",
            "Export Acc_X, Acc_Y and Acc_Z",
        ),
    ),
    declarations=Declarations(rollover_ticks=2**32, is_start_first_row=True, filler="zeros"),
)

PROFILES = (
    Profile(
        name="ActiGraph CSV",
        signature=("created by actigraph",),
        banner=(
            r"date format (?P<date_format>[dmy][-dmy/. ]+)",
            r" at (?P<rate>\d{1,6}) ?hz",
            r"^start time:? (?P<time>.+)",
            r"^start date:? (?P<date>.+)",
        ),
        start_marker="start date",
        column_names=("Accelerometer X", "Accelerometer Y", "Accelerometer Z"),
        units={"accelerometer [xyz]": "g"},
        refusals=(
            Refusal(
                r"^(epoch|cycle) period[^\d\n]*[0:.]*[1-9]",
                "the rows are activity counts, not acceleration (Epoch Period is not 00:00:00)",
                "Export raw data from ActiLife",
            ),
        ),
        declarations=Declarations(filler="zeros_and_repeats"),
    ),
    Profile(
        name="GENEActiv CSV",
        signature=(r"device type\W{1,4}geneactiv",),
        banner=(r"^time zone (?P<zone>.+)",),
        column_names=("time", "x", "y", "z", "lux", "button", "temperature"),
        units={"[xyz]": "g"},
        refusals=(
            Refusal(
                r"^\d\S+ \d\d?:\S+( -?[\d.]+){11,}$",
                "the rows are means for each epoch, not samples",
                "Export raw data, without epoch compression",
            ),
        ),
    ),
    Profile(
        name="Gulf Coast Data Concepts",
        signature=(r"gcdataconcepts|;start_time,",),
        banner=(
            r"^start_time (?P<date>.+?)[ t](?P<time>\d\d?:[\d:.]+(?: [ap]m)?)",
            r"^(?:headers )?(?P<names>time(?: ?\(\w+\))? ax ay az.*)",
        ),
        start_marker="start_time",
        column_names=("time", "Ax", "Ay", "Az"),
        units={"time": "s"},
        declarations=Declarations(has_raw_counts=True, has_event_rows=True, has_comment_rows=True),
    ),
    Profile(
        name="HOBO",
        signature=("lgr s/n|plot title:|x accel, ",),
        columns={
            "time": (r"date\W{0,3}time\b.*", r"time\b.*"),
            "date": (r"date(?!\W{0,3}time)\b.*",),
            **_expand_axes("a", r"@\W?accel.*"),
        },
        units={r"[xyz]\W?accel\w*(?:[,;] ?| \()(?!lgr)([^(),]+?) ?(?:[(),].*)?": r"\1"},
        declarations=Declarations(has_event_rows=True, has_configurable_date_order=True),
    ),
    Profile(
        name="MSR",
        signature=(r'\n"?\*?channel\W*\n', r'\n"?\*?data\W*\n'),
        banner=(r"^\*?start ?time\n(?P<date>\S+) (?P<time>\d\d?:\S+(?: [ap]m)?)",),
        unit_marker=r"\*?unit",
        data_marker=r"\*?data",
        declarations=Declarations(has_event_rows=True),
    ),
    Profile(
        name="Shimmer",
        signature=(r"accel_(ln|wr)_x",),
        columns={
            "time": (r".*timestamp\w* unix cal\b.*", r".*timestamp.* cal\b.*"),
            **_expand_axes("a", r".*accel (ln|wr) @ cal\b.*", r".*accel (ln|wr) @\b.*"),
            **_expand_axes("g", r".*gyro @ cal\b.*", r".*gyro @\b.*"),
        },
    ),
    # MT Manager also writes SampleTimeFine, but in other units. Only the DOT banner implies them.
    replace(
        _XSENS,
        name="Xsens DOT",
        start_marker="start ?time",
        signature=("sampletimefine", "device ?tag ?:|starttime ?:"),
        units={**_XSENS.units, "sampletimefine": "us", "gyr [xyz]": "deg/s"},
        banner=(
            r"^start ?time ?: ?(?P<date>\S+?)[_ ](?P<time>\d\d?:\d\d:\d\d(?:\.\d+)?)"
            r" ?(?P<zone>(?:gmt|utc).*)?",
        ),
    ),
    _XSENS,
    Profile(
        name="Ornitela",
        signature=("utc_(datetime|timestamp|date)", "datatype|device_id", "acc_x"),
        columns={"time": ("utc timestamp", "utc datetime", "utc time"), "device": ("device id",)},
        units={"acc [xyz]": "mg"},
        excluded_rows=("datatype", "gps"),
        declarations=Declarations(zone=UTC, has_event_rows=True),
    ),
    Profile(
        name="Movebank",
        signature=("local.identifier|eobs.acceleration|acceleration-raw-x|tilt-x", "timestamp"),
        columns={
            "burst": (r"(eobs.)?accelerations.raw",),
            "burst_axes": (r"(eobs.)?acceleration.axes",),
            "burst_rate": (r"(eobs.)?acceleration.sampling.frequency.per.axis",),
            **_expand_axes("a", "tilt.@", "acceleration.@", "acceleration.raw.@"),
        },
        units={"tilt.[xyz]": "g", "acceleration.[xyz]": "m/s2"},
        excluded_rows=("sensor.type", "gps"),
        declarations=Declarations(zone=UTC, has_event_rows=True),
    ),
    Profile(
        name="Technosmart",
        signature=(r"tag ?id\W{1,4}(timestamp|date)", r"\W(acc)?x\W{1,4}(acc)?y\W"),
        units={"gyro[xyz]": "deg/s"},
        declarations=Declarations(has_event_rows=True, has_configurable_date_order=True),
    ),
    Profile(
        name="Daily Diary",
        signature=(r"time.hh.mm.ss",),
        columns={"time": (r"time.hh.mm.ss.*",)},
        declarations=Declarations(has_configurable_date_order=True),
    ),
)


def find_profile(head: str) -> Profile | None:
    """Return the first profile whose signature is in the start of the text `head`."""
    text = head[:_SIGNATURE_CHARACTERS].lower().replace("\r", "\n")
    return next(
        (profile for profile in PROFILES if all(re.search(pattern, text) for pattern in profile.signature)),
        None,
    )


def normalize_banner(head: str) -> str:
    """Return the first lines of `head` in lower case, with a space for each run of separators or quotes."""
    lines = (line[:_MAX_LINE_CHARACTERS].lower() for line in head.splitlines()[:_MAX_BANNER_LINES])
    # A comma between digits is kept only where it cannot be a separator: in a time, or in a semicolon file.
    lines = (
        re.sub(r"(?<=\d),(?=\d)" if re.search(r"\d[;\t]", line) else r"(?<=:\d\d)[,_](?=\d{3}\b)", ".", line)
        for line in lines
    )
    return "\n".join(re.sub(r'[\s\0",;|]+', " ", line).strip() for line in lines)


def make_refusal_error(refusal: Refusal) -> EthotagError:
    return EthotagError(refusal.cause, refusal.remedy, code=ErrorCode.UNSUPPORTED_FORMAT)
