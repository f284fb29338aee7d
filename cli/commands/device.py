from pathlib import Path

import click

from ethotag.cli.options.common import make_output_option
from ethotag.cli.views.console import (
    escape_control_characters,
    json_option,
    print_fields,
    print_json,
    print_table,
)

_address_argument = click.argument("address", metavar="KIND:ADDRESS")


@click.group()
def command() -> None:
    """Identify a device, set its clock, or download its stored recordings."""


@command.command("info")
@_address_argument
@json_option
def show_info(address: str, as_json: bool) -> None:
    """Show the model, serial number, battery, and clock offset from this computer."""
    _print_device_info(address, as_json, set_clock=False)


@command.command("set-clock")
@_address_argument
@json_option
def set_clock(address: str, as_json: bool) -> None:
    """Set an idle TSND151 to this computer's local time."""
    _print_device_info(address, as_json, set_clock=True)


def _print_device_info(address: str, as_json: bool, set_clock: bool) -> None:
    import asyncio

    from ethotag.host.live.device_commands import identify_device

    device_info = asyncio.run(identify_device(address, set_clock=set_clock))
    if as_json:
        print_json(device_info)
    else:
        print_fields(device_info)


@command.command("list")
@_address_argument
@json_option
def list_recordings(address: str, as_json: bool) -> None:
    """List the recordings in a TSND151's memory."""
    import asyncio

    from ethotag.host.live.device_commands import list_stored

    recordings = asyncio.run(list_stored(address))
    if as_json:
        print_json({"recordings": recordings})
    else:
        rows = (
            (
                recording["number"],
                recording["start"],
                f"{recording['rate_hz'] or 0:.4g} Hz",
                f"{recording['most_samples']:,}",
            )
            for recording in recordings
        )
        print_table(("Number", "Start", "Rate", "Samples, at most"), rows, text_columns=2)


@command.command("download")
@_address_argument
@click.argument("number", type=int)
@make_output_option("OUT", "A new .etlog, .csv or .parquet file.")
@json_option
def download_recording(address: str, number: int, output: Path, as_json: bool) -> None:
    """Download recording NUMBER from a TSND151. The device keeps its copy."""
    import asyncio

    from ethotag.host.live.device_commands import download_stored

    result = asyncio.run(download_stored(address, number, output))
    if as_json:
        print_json(result)
    else:
        click.echo(escape_control_characters(f"Wrote {result['samples']:,} samples to {result['output']}."))
