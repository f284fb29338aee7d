import sys
from pathlib import Path
from typing import Unpack

import click

from ethotag.cli.options.common import PATH, make_output_option
from ethotag.cli.options.gateway import (
    ConnectionKeywords,
    RequestKeywords,
    connection_options,
    key_option,
    make_wait_option,
    targets_argument,
)
from ethotag.cli.views.console import (
    escape_control_characters,
    json_option,
    print_json,
)
from ethotag.cli.views.gateway_outcomes import finish_command, format_message

_directory_argument = click.argument("directory", type=PATH, metavar="DIR")


def _is_single_directory(targets: tuple[str, ...]) -> bool:
    return len(targets) == 1 and "://" not in targets[0]


@click.group()
def command() -> None:
    """Set up, run and manage a gateway, which classifies collar data in the field."""


@command.command()
@_directory_argument
@click.option(
    "--name", metavar="NAME", help="Its name for `flash` and MQTT.", show_default="the directory name"
)
@click.option(
    "--group", "groups", metavar="NAME", multiple=True, help="A group whose models it installs over MQTT."
)
@click.option(
    "--collar", "collars", metavar="KIND:ADDRESS", multiple=True, help="A sensor address, as for `stream`."
)
@click.option("--broker", metavar="URL", help="The MQTT broker, as mqtt[s]://[user@]host[:port].")
@json_option
def init(
    directory: Path,
    name: str | None,
    groups: tuple[str, ...],
    collars: tuple[str, ...],
    broker: str | None,
    as_json: bool,
) -> None:
    """Create a gateway directory."""
    from ethotag.host.gateway.gateway import Gateway
    from ethotag.host.gateway.settings import FILE_NAME

    gateway = Gateway.create(directory, name=name, groups=groups, collars=collars, broker=broker)
    if as_json:
        print_json({"name": gateway.settings.name, "settings": str(directory / FILE_NAME)}, directory)
    else:
        click.echo(
            escape_control_characters(
                f"Made the gateway {gateway.settings.name}. Its settings are in {directory / FILE_NAME}"
            )
        )


@command.command()
@_directory_argument
def run(directory: Path) -> None:
    """Classify the collars, store the results and publish them, until stopped."""
    import asyncio

    from ethotag.cli.interrupt import handle_interrupts
    from ethotag.cli.views.service_log import configure_service_logging
    from ethotag.host.gateway.service.service import Service

    configure_service_logging()
    service = Service(directory)

    async def run_service() -> None:
        with handle_interrupts(service.stop):
            await service.run()

    asyncio.run(run_service())


@command.command()
@targets_argument
@click.option(
    "--check", is_flag=True, help="Use the monitoring output and exit status for one directory too."
)
@connection_options
@json_option
def status(
    targets: tuple[str, ...], check: bool, as_json: bool, **options: Unpack[ConnectionKeywords]
) -> None:
    """Show the models, results, collars and alarms.

    A TARGET is a directory, ssh://host/path, or mqtt[s]://broker/name of a gateway or group. For a URL or
    several targets, the exit status is 1 if any gateway is unreachable or has an alarm.
    """
    import msgspec

    from ethotag.cli.views.gateway_status import print_fleet_health, print_gateway_status
    from ethotag.host.gateway.gateway import Gateway

    if _is_single_directory(targets) and not check:
        gateway = Gateway(targets[0])
        if as_json:
            print_json(msgspec.to_builtins(gateway.read_status()))
        else:
            print_gateway_status(gateway.read_status(), has_broker=bool(gateway.settings.broker))
        return
    from ethotag.host.gateway.remote.fleet_status import read_gateway_health

    entries = read_gateway_health(targets, **options)
    if not as_json:
        print_fleet_health(entries)
    failures = [
        format_message(entry.target, entry.gateway, alarm) for entry in entries for alarm in entry.alarms
    ]
    finish_command({"gateways": entries}, failures, as_json)


@command.command()
@targets_argument
@key_option
@make_wait_option(120)
@connection_options
@json_option
def rollback(targets: tuple[str, ...], as_json: bool, **options: Unpack[RequestKeywords]) -> None:
    """Activate the previous model. A second rollback undoes the first.

    A TARGET is a directory, ssh://host/path, or mqtt[s]://broker/name of a gateway or group.
    """
    from ethotag.host.gateway.gateway import Gateway
    from ethotag.host.gateway.remote.rollback import roll_back_gateways

    if _is_single_directory(targets):
        sha256 = Gateway(targets[0]).rollback().sha256
        if as_json:
            print_json({"sha256": sha256})
        else:
            click.echo(f"The active model is now {sha256}")
        return
    outcomes, failures = roll_back_gateways(targets, **options), []
    for outcome in outcomes:
        if outcome.state == "failed":
            failures.append(format_message(outcome.target, outcome.gateway, outcome.reason))
        elif not as_json:
            message = f"the active model is now {outcome.sha256}. {outcome.reason}"
            click.echo(format_message(outcome.target, outcome.gateway, message))
    finish_command({"gateways": outcomes}, failures, as_json)


@command.command()
@targets_argument
@make_output_option("OUT", "A .csv or .parquet file. Give the same one again to add new results.")
@click.option("--new", is_flag=True, help="Start a new file after the results that were collected before.")
@click.option("--details", is_flag=True, help="Add the columns gateway, id, device and model.")
@key_option
@make_wait_option(30)
@connection_options
@json_option
def collect(
    targets: tuple[str, ...],
    output: Path,
    new: bool,
    details: bool,
    as_json: bool,
    **options: Unpack[RequestKeywords],
) -> None:
    """Fetch every result exactly once, for `report`. Collected results may be pruned.

    A TARGET is a directory, ssh://host/path, or mqtt[s]://broker/name of a gateway or group.
    """
    import msgspec

    from ethotag.host.gateway.remote.collect import collect_results

    collection, failures = collect_results(targets, output, new=new, details=details, **options), []
    for outcome in collection.gateways:
        if outcome.error:
            failures.append(format_message(outcome.target, outcome.gateway, outcome.error))
        if not as_json and (outcome.new_windows or outcome.new_totals or outcome.note or not outcome.error):
            new_counts = {"windows": outcome.new_windows, "totals": outcome.new_totals}
            counts_text = " and ".join(
                f"{new_counts[kind]:,} new {kind}" for kind in collection.files or ["windows"]
            )
            click.echo(format_message(outcome.target, outcome.gateway, f"{counts_text}. {outcome.note}"))
    result = msgspec.structs.asdict(collection)
    if not as_json:
        for kind, path in collection.files.items():
            click.echo(escape_control_characters(f"{path} has {result[kind]:,} {kind}."))
    finish_command(result, failures, as_json, output if collection.files else None)


@command.command()
@_directory_argument
@make_output_option("OUT", "A new .csv or .parquet file.")
@click.option("--new", is_flag=True, help="Write only results that were not exported before.")
@click.option("--details", is_flag=True, help="Add the columns id, device and model.")
@json_option
def export(directory: Path, output: Path, new: bool, details: bool, as_json: bool) -> None:
    """Write the results for `report`. Exported results may be pruned to free space."""
    from ethotag.host.gateway.gateway import Gateway
    from ethotag.host.gateway.result_export import write_export_files

    files = write_export_files(Gateway(directory), output, new, details)
    if as_json:
        row_counts = {"windows": 0, "totals": 0} | {kind: file.row_count for kind, file in files.items()}
        print_json({**row_counts, "files": {kind: str(file.path) for kind, file in files.items()}}, output)
    else:
        for kind, file in files.items():
            click.echo(escape_control_characters(f"Wrote {file.row_count:,} {kind} to {file.path}."))


@command.command()
@click.argument("path", type=PATH, metavar="[FILE]", required=False)
@json_option
def keygen(path: Path | None, as_json: bool) -> None:
    """Generate a key for signing models, by default at the path that `flash` uses."""
    from ethotag.edge.deployment.signing import make_key
    from ethotag.host.gateway.deploy.flash import get_default_key_path

    path = path or get_default_key_path()
    public_path = make_key(path)
    if as_json:
        print_json({"public_key": str(public_path)}, path)
    else:
        click.echo(
            escape_control_characters(
                f"Keep {path} to yourself. Give {public_path} to `ethotag gateway trust`."
            )
        )


@command.command()
@_directory_argument
@click.argument("public_key", type=PATH, metavar="[KEY.pub]", required=False)
@click.option("--remove", is_flag=True, help="Revoke the key.")
@json_option
def trust(directory: Path, public_key: Path | None, remove: bool, as_json: bool) -> None:
    """Accept models that a key signs, by default the one that `keygen` made on this computer."""
    from ethotag.host.gateway.deploy.flash import get_default_key_path
    from ethotag.host.gateway.gateway import Gateway

    fingerprint = Gateway(directory).trust(public_key or f"{get_default_key_path()}.pub", remove)
    if as_json:
        print_json({"fingerprint": fingerprint, "trusted": not remove})
    else:
        click.echo(f"The gateway {'no longer' if remove else 'now'} trusts {fingerprint}")


@command.command()
@_directory_argument
def unit(directory: Path) -> None:
    """Print a systemd unit that runs this gateway."""
    from ethotag.host.gateway.systemd import systemd_unit

    click.echo(systemd_unit(directory), nl=False)


@command.command(hidden=True)
def receive() -> None:
    """Execute a request from stdin. `flash`, `status`, `rollback` and `collect` run this over ssh."""
    from ethotag.host.gateway.deploy.ssh import receive

    click.echo(receive(sys.stdin.buffer))
