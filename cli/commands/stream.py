import sys
from pathlib import Path

import click

from ethotag.cli.options.common import PATH, FiniteFloatRange
from ethotag.cli.options.device_kinds import DeviceKindsCommand
from ethotag.cli.views.console import escape_control_characters


class _StreamCommand(DeviceKindsCommand):
    def list_kinds(self) -> tuple[list[str], list[str]]:
        from ethotag.host.devices.kinds import load_driver_classes

        driver_classes = load_driver_classes()
        ble_kinds = [kind for kind, driver_class in driver_classes.items() if driver_class.gatt]
        return [kind for kind in driver_classes if kind not in ble_kinds], [*ble_kinds, "beacon"]


def _parse_classes(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, str]:
    """Return the classes by key. One without a key gets the first free digit or letter."""
    items = [item.strip() for item in text.split(",")] if text is not None else []
    pairs = [(item[0].lower(), item[2:].strip()) if item[1:2] == "=" else ("", item) for item in items]
    chosen_keys = [key for key, _ in pairs if key]
    free_keys = (key for key in "1234567890qwertyuiopasdfghjklzxcvbnm" if key not in chosen_keys)
    classes_by_key = {key or next(free_keys, ""): name for key, name in pairs}
    if len(classes_by_key) < len(pairs) or "" in classes_by_key or not all(classes_by_key.values()):
        raise click.BadParameter("each class needs a name and its own key, as in 'eating,lying,w=walking'")
    return classes_by_key


@click.command(cls=_StreamCommand)
@click.argument("addresses", metavar="KIND:ADDRESS...", nargs=-1, required=True)
@click.option("--model", type=PATH, metavar="MODEL", help="Classify with this model.")
@click.option(
    "--record",
    metavar="OUT",
    help="Record to a new .etlog, .csv or .parquet file, or into a directory. Each device gets a file.",
)
@click.option(
    "--duration",
    "duration_s",
    metavar="SECONDS",
    type=FiniteFloatRange(0, 1e9, min_open=True),
    help="Stop this long after the first sample, instead of at Ctrl-C.",
)
@click.option(
    "--samples/--no-samples",
    default=None,
    help="In a pipe, print every sample.",
    show_default="if there is no model",
)
@click.option("--keep-trying", is_flag=True, help="Keep retrying even if no device can be reached at first.")
@click.option(
    "--classes",
    metavar="NAME,...",
    callback=_parse_classes,
    help="Label while recording: a key starts a bout. The keys are 1, 2 and so on, or as in w=walking.",
)
def command(
    addresses: tuple[str, ...],
    model: Path | None,
    record: str | None,
    duration_s: float | None,
    samples: bool | None,
    keep_trying: bool,
    classes: dict[str, str],
) -> None:
    """Watch, record and classify live sensors.

    Device options follow the address. The output is a live table on a terminal, and JSON lines in a pipe.

    \b
    ethotag stream tsnd151:/dev/rfcomm0,rate=50,animal=cow7 --record cow7.etlog
    ethotag stream ax3:COM5 witmotion:WT901BLE68 --model cows.onnx
    ethotag stream lorawan:0004A30B001C0530,server=chirpstack,broker=mqtt://localhost --model cows.onnx
    """
    import asyncio

    from ethotag.cli.interrupt import handle_interrupts
    from ethotag.cli.views import stream as stream_view
    from ethotag.edge.errors import EthotagError
    from ethotag.host.live.stream import Stream

    if classes and not (record and sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("--classes needs --record and a terminal")
    loaded_model = None
    if model:
        from ethotag.edge.inference.model import load_model

        loaded_model = load_model(model)
    stream = Stream(
        addresses, model=loaded_model, record=record, duration_s=duration_s, keep_trying=keep_trying
    )

    async def run_stream() -> None:
        with handle_interrupts(stream.stop):
            async with stream:
                for path in stream.paths:
                    click.echo(escape_control_characters(f"Recording to {path}"), err=True)
                if sys.stdout.isatty():
                    await stream_view.show_table(stream, classes)
                else:
                    with_samples = model is None if samples is None else samples
                    await stream_view.print_json_lines(stream, with_samples)

    asyncio.run(run_stream())
    for status in stream.status.values():
        if status.samples:
            click.echo(escape_control_characters(stream_view.format_summary(status)), err=True)
    if classes and any(path.suffix != ".etlog" for path in stream.paths):
        click.echo("The labels are in the stream log, not in a table. List that in the study.", err=True)
    if stream.failures:
        raise EthotagError("\n".join(map(str, stream.failures)), code=stream.failures[0].code)
