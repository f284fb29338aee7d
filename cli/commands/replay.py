from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from ethotag.cli.options.common import PATH, ethogram_option, model_argument, seed_option, sources_argument
from ethotag.cli.options.parallel import scheduler_option, workers_option
from ethotag.cli.options.replay import cortex_m_options, limit_options, link_options
from ethotag.cli.options.sensor import battery_options, planned_sensor_options
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import escape_control_characters, json_option, print_json
from ethotag.cli.views.replay import print_replay
from ethotag.edge.errors import ErrorCode, UsageError
from ethotag.firmware_sim.replaying.registry import GATEWAY_TARGET, TARGETS

if TYPE_CHECKING:
    from ethotag.firmware_sim.replaying.checks import Limits
    from ethotag.firmware_sim.replaying.run import ReplayKeywords

    class _ReplayOptions(ReplayKeywords, Limits, total=False):
        baseline: Path | None
        save_logs: Path | None
        ethogram: str | None
        clock_mhz: float | None
        c_source: Path | None
        uplink_loss: float | None
        uplink_form: str | None
        scheduler: str | None
        workers: int | None


@click.command("replay")
@model_argument
@sources_argument
@click.option(
    "--target",
    type=click.Choice(TARGETS, case_sensitive=False),
    default=GATEWAY_TARGET,
    help="The processor to replay on.",
)
@click.option("--baseline", type=PATH, metavar="MODEL", help="Compare labels and accuracy with this model.")
@limit_options
@click.option("--junit", type=PATH, metavar="FILE", help="Write the checks as JUnit XML.")
@click.option("--save-logs", type=PATH, metavar="DIR", help="Save a short log that reproduces each finding.")
@link_options
@cortex_m_options
@planned_sensor_options
@battery_options
@seed_option
@ethogram_option
@workers_option
@scheduler_option
@json_option
@add_study_options
def command(
    model: Path,
    sources: tuple[Path, ...],
    target: str,
    junit: Path | None,
    as_json: bool,
    settings: dict[str, Any],
    **options: Unpack[_ReplayOptions],
) -> None:
    """Check that a device reproduces the host's results, and time it.

    With --baseline, also compare with another model. Exits with 1 on any mismatch or violated limit.
    """
    from ethotag.firmware_sim import replay
    from ethotag.firmware_sim.replaying.checks import Limits
    from ethotag.host.output.paths import check_replaceable

    keywords: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    limits = {name: keywords.pop(name) for name in Limits.__optional_keys__ & keywords.keys()}
    if "baseline" not in keywords and limits.keys() & {"max_accuracy_drop", "max_group_drop", "max_changed"}:
        raise UsageError(
            "--max-accuracy-drop, --max-group-drop and --max-changed need a model to compare with",
            "Give --baseline",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    if target == GATEWAY_TARGET and limits.keys() & {"max_flash_bytes", "max_ram_bytes"}:
        raise UsageError(
            "--max-flash and --max-ram apply only to a Cortex-M",
            "Use --target cortex-m4 or cortex-m0plus",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    if junit:
        check_replaceable(junit, kind="junit")
    report = replay(model, sources, target=target, **keywords, **settings)
    failures = report.failures(**limits)
    if junit:
        report.write_junit(junit, **limits)
    if as_json:
        print_json(report.as_dict() | {"failures": failures})
    else:
        print_replay(report)
    if failures:
        raise click.ClickException(escape_control_characters(f"The replay failed: {'; '.join(failures)}."))
