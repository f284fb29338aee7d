import click

from ethotag.cli.options.common import FiniteFloatRange
from ethotag.cli.views.console import escape_control_characters, json_option, print_json, print_table


@click.command()
@click.option(
    "--duration",
    "duration_s",
    metavar="SECONDS",
    type=FiniteFloatRange(0, 600),
    default=4.0,
    help="How long to scan for BLE devices; 0 lists only serial ports.",
)
@click.option(
    "--bus", metavar="PATH", help="Scan a simulator's D-Bus socket instead of the Bluetooth adapter."
)
@json_option
def command(duration_s: float, bus: str | None, as_json: bool) -> None:
    """List serial ports and BLE devices, with the address to stream from."""
    import asyncio
    from dataclasses import asdict

    from ethotag.host.devices.scan import scan

    result = asyncio.run(scan(duration_s, bus=bus))
    if as_json:
        print_json(asdict(result))
        return
    if result.devices:
        rows = (
            (
                device.address,
                device.link,
                device.description,
                f"{device.rssi_dbm} dBm" if device.rssi_dbm else "",
            )
            for device in result.devices
        )
        print_table(("Address", "Link", "Description", "Signal"), rows, text_columns=3)
    else:
        click.echo("No devices found. A TSND151 shows up as a serial port once it is paired or plugged in.")
    if any(device.kind is None for device in result.devices):
        click.echo("Replace KIND with the device's kind; see `ethotag stream --help`.", err=True)
    for problem in result.problems:
        click.echo(escape_control_characters(f"Warning: {problem}"), err=True)
