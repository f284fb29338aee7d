"""The options that describe a planned sensor and its battery."""

import click

from ethotag.cli.options.common import POSITIVE, FiniteFloatRange, combine_options

planned_sensor_options = combine_options(
    click.option(
        "--sensor-bits",
        type=click.IntRange(2, 16),
        metavar="N",
        help="Degrade acceleration to this many bits.",
    ),
    click.option(
        "--sensor-range-g", type=POSITIVE, metavar="G", help="Clip acceleration to this full scale."
    ),
    click.option(
        "--sensor-rate", "sensor_rate_hz", type=POSITIVE, metavar="HZ", help="Degrade to this sample rate."
    ),
    click.option(
        "--sensor-rate-error",
        type=FiniteFloatRange(-0.2, 0.2),
        metavar="FRACTION",
        help="Sample this much faster than the nominal rate, or slower if negative.",
    ),
    click.option("--gyro/--no-gyro", default=True, help="Whether the planned sensor has a gyroscope."),
)
battery_options = combine_options(
    click.option("--battery-mah", type=POSITIVE, metavar="MAH", help="Estimate the life of this battery."),
    click.option("--active-ma", type=POSITIVE, metavar="MA", help="The processor's current while it runs."),
    click.option("--sleep-ua", type=FiniteFloatRange(0), metavar="UA", help="The board's sleep current."),
    click.option("--sensor-ua", type=FiniteFloatRange(0), metavar="UA", help="The sensor's current."),
    click.option("--radio-ua", type=FiniteFloatRange(0), metavar="UA", help="The radio's mean current."),
)
