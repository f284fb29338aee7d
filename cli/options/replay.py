"""The options of `replay`: its limits, the simulated link, and those for a Cortex-M."""

from collections.abc import Callable

import click

from ethotag.cli.options.common import (
    FRACTION,
    PATH,
    POSITIVE,
    Command,
    FiniteFloatRange,
    combine_options,
    make_size_option,
)
from ethotag.firmware_sim.replaying.registry import (
    DEFAULT_MAX_ACCURACY_DROP,
    DEFAULT_MAX_CHANGED,
    DEFAULT_MAX_GROUP_DROP,
)

_LOSS_FRACTION = FiniteFloatRange(0, 1, max_open=True)
_NON_NEGATIVE = FiniteFloatRange(0)


def _make_number_option(
    flag: str, kind: FiniteFloatRange, metavar: str, text: str, default_text: str | None = None
) -> Callable[[Command], Command]:
    return click.option(flag, type=kind, metavar=metavar, help=text, show_default=default_text)


def _make_samples_option(flag: str, default: int, text: str) -> Callable[[Command], Command]:
    name = f"{flag.removeprefix('--')}_samples"
    return click.option(flag, name, type=click.IntRange(1), metavar="SAMPLES", default=default, help=text)


limit_options = combine_options(
    _make_number_option("--max-latency-ms", _NON_NEGATIVE, "MS", "Fail if the p99 latency is above this."),
    _make_number_option("--min-accuracy", FRACTION, "FRACTION", "Fail if accuracy is below this."),
    _make_number_option(
        "--max-accuracy-drop",
        FRACTION,
        "FRACTION",
        "Fail if accuracy is more than this below the baseline's.",
        f"{DEFAULT_MAX_ACCURACY_DROP}",
    ),
    _make_number_option(
        "--max-group-drop",
        FRACTION,
        "FRACTION",
        "The same limit for each class's F1 score and each animal's accuracy.",
        f"{DEFAULT_MAX_GROUP_DROP}",
    ),
    _make_number_option(
        "--max-changed",
        FRACTION,
        "FRACTION",
        "Fail if more labels than this differ from the baseline's.",
        f"{DEFAULT_MAX_CHANGED} if no window is labelled",
    ),
    make_size_option(
        "--max-flash", "max_flash_bytes", "Fail if a Cortex-M needs more flash than this, such as 64K."
    ),
    make_size_option(
        "--max-ram", "max_ram_bytes", "Fail if a Cortex-M needs more RAM than this, stack included."
    ),
)
link_options = combine_options(
    _make_number_option(
        "--speed", POSITIVE, "TIMES", "Pace packets at this multiple of real time.", "no pacing"
    ),
    _make_number_option("--loss", _LOSS_FRACTION, "FRACTION", "Drop this fraction of samples at random."),
    _make_number_option("--jitter-ms", _NON_NEGATIVE, "MS", "Delay each packet by a random time up to this."),
    _make_number_option(
        "--slowdown", POSITIVE, "TIMES", "How many times slower the device is than this computer."
    ),
    _make_samples_option("--packet", 10, "Samples per packet."),
    _make_samples_option("--buffer", 1024, "Receive buffer capacity."),
    click.option(
        "--timed-fraction",
        type=FiniteFloatRange(0, 1, min_open=True),
        metavar="FRACTION",
        default=0.004,
        help="Time this fraction of a long recording packet by packet, and run the rest in batches.",
    ),
)
cortex_m_options = combine_options(
    _make_number_option(
        "--clock-mhz",
        POSITIVE,
        "MHZ",
        "Clock rate for a Cortex-M's time estimates.",
        "64 for an M4, 48 for an M0+",
    ),
    click.option(
        "--c-source", type=PATH, metavar="DIR", help="Build this earlier export instead of a new one."
    ),
    _make_number_option(
        "--uplink-loss",
        _LOSS_FRACTION,
        "FRACTION",
        "Also decode a Cortex-M's uplink payloads, and lose this fraction of them.",
    ),
    click.option(
        "--uplink-form",
        type=click.Choice(("ble", "lorawan"), case_sensitive=False),
        help="The uplink payload to simulate.",
        show_default="ble",
    ),
)
