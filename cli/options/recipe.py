"""The options for the fields of `Recipe`."""

import click

from ethotag.cli.options.common import POSITIVE, combine_options, ethogram_option, seed_option
from ethotag.edge.features.registry import DEFAULT_FEATURE_SET, DEFAULT_FEATURES, FEATURE_SETS
from ethotag.models.registry import CLASSIFIERS

FEATURE_SET = click.Choice([*FEATURE_SETS, DEFAULT_FEATURE_SET], case_sensitive=False)
CLASSIFIER = click.Choice(CLASSIFIERS, case_sensitive=False)


def _parse_channels(ctx: click.Context, param: click.Parameter, text: str | None) -> list[str] | None:
    if text is None:
        return None
    from ethotag.edge.signals.samples import CHANNELS

    choice = click.Choice(CHANNELS, case_sensitive=False)
    return [choice.convert(name.strip(), param, ctx) for name in text.split(",")]


sampling_options = combine_options(
    click.option(
        "--hop",
        "hop_s",
        type=POSITIVE,
        metavar="SECONDS",
        help="The time between the starts of consecutive windows.",
        show_default="no overlap",
    ),
    click.option(
        "--rate",
        "model_rate_hz",
        type=POSITIVE,
        metavar="HZ",
        help="The sample rate to resample to.",
        show_default="the lowest recorded rate",
    ),
    click.option(
        "--channels",
        metavar="ax,ay,...",
        callback=_parse_channels,
        help="The channels to use.",
        show_default="those that all recordings have",
    ),
)
window_options = combine_options(
    click.option(
        "--window",
        "window_s",
        type=POSITIVE,
        metavar="SECONDS",
        help="The length of a window.",
        show_default="chosen from the bout lengths",
    ),
    sampling_options,
)
features_option = click.option(
    "--features", type=FEATURE_SET, help="The feature set.", show_default=DEFAULT_FEATURES
)
recipe_options = combine_options(
    window_options,
    features_option,
    click.option("--classifier", type=CLASSIFIER, metavar="NAME", help=f"One of {', '.join(CLASSIFIERS)}."),
    click.option("--tune", is_flag=True, help="Select features and tune parameters as `compare` does."),
    ethogram_option,
    seed_option,
)
