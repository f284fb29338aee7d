from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import FRACTION, PATH, FiniteFloatRange, seed_option
from ethotag.cli.options.device_kinds import DeviceKindsCommand
from ethotag.cli.options.study import add_log_options

_POSITIVE = FiniteFloatRange(0, 1e6, min_open=True)


class _SimulateCommand(DeviceKindsCommand):
    def list_kinds(self) -> tuple[list[str], list[str]]:
        from ethotag.firmware_sim.devices.simulator import DEVICES

        ble_kinds = [kind for kind, device_class in DEVICES.items() if device_class.service_uuid]
        return [kind for kind in DEVICES if kind not in ble_kinds], [*ble_kinds, "beacon"]


@click.command(cls=_SimulateCommand)
@click.argument("kind")
@click.argument("file", type=PATH)
@click.option("--model", type=PATH, metavar="MODEL", help="For a beacon, the model that its firmware runs.")
@click.option(
    "--speed",
    metavar="TIMES",
    type=_POSITIVE,
    default=1.0,
    help="Playback speed, as a multiple of real time.",
)
@click.option("--loop", is_flag=True, help="Repeat the log instead of stopping at its end.")
@click.option("--running", is_flag=True, help="Start measuring without waiting for a start command.")
@click.option("--socket", is_flag=True, help="Use a loopback socket instead of a pty, which needs Linux.")
@click.option(
    "--loss",
    metavar="FRACTION",
    type=FRACTION,
    default=0.0,
    help="Drop this fraction of samples, or of advertisements.",
)
@click.option(
    "--corruption", metavar="FRACTION", type=FRACTION, default=0.0, help="Corrupt this fraction of samples."
)
@click.option(
    "--burst", "burst_s", metavar="SECONDS", type=_POSITIVE, help="Send samples in bursts at this interval."
)
@click.option(
    "--disconnect-every",
    "disconnect_every_s",
    metavar="SECONDS",
    type=_POSITIVE,
    help="Disconnect at this interval.",
)
@click.option(
    "--disconnect-for",
    "disconnect_for_s",
    metavar="SECONDS",
    type=_POSITIVE,
    default=1.0,
    help="Duration of each disconnection.",
)
@seed_option
@add_log_options
def command(
    kind: str,
    file: Path,
    model: Path | None,
    speed: float,
    loop: bool,
    running: bool,
    socket: bool,
    loss: float,
    corruption: float,
    burst_s: float | None,
    disconnect_every_s: float | None,
    disconnect_for_s: float,
    seed: int,
    settings: dict[str, Any],
) -> None:
    """Play a log as a simulated device, until Ctrl-C.

    The first line printed is the address to give to `ethotag stream`. BLE kinds need Linux.
    A beacon runs the exported firmware in the emulator, and advertises its totals.
    """
    import asyncio

    from ethotag.cli.interrupt import handle_interrupts
    from ethotag.firmware_sim.devices.simulator import Faults, simulate
    from ethotag.host.jobs.progress import show_progress
    from ethotag.host.study.load import load_study

    if (kind.lower() == "beacon") != (model is not None):
        raise click.UsageError("the kind beacon needs --model, and other kinds take none")
    if model and (running or socket or corruption or burst_s or disconnect_every_s):
        raise click.UsageError("a beacon takes only the playback options --speed, --loop, --loss and --seed")
    recording = load_study(file, **settings).tracks[0].recording
    faults = Faults(
        loss=loss,
        corruption=corruption,
        burst_s=burst_s or 0,
        disconnect_every_s=disconnect_every_s,
        disconnect_for_s=disconnect_for_s,
        seed=seed,
    )

    async def run_simulator() -> None:
        stop_requested = asyncio.Event()
        with handle_interrupts(stop_requested.set):
            async with simulate(
                kind, recording, faults=faults, speed=speed, loop=loop, running=running, socket=socket
            ) as simulator:
                click.echo(simulator.address + ("" if speed == 1 else f",speed={speed:g}"))
                rate_hz = simulator.device.rate_hz
                message = f"Simulating at {rate_hz:.4g} Hz"
                rows_per_sample = simulator.device.source.get_rows_per_sample(rate_hz)
                if rows_per_sample != 1:
                    adjustment = "repeated" if rows_per_sample < 1 else "skipped"
                    message += f"; the log has {recording.signal.rate_hz:.4g} Hz, so samples are {adjustment}"
                click.echo(f"{message}. Ctrl-C ends it.", err=True)
                simulator.on_end = lambda: click.echo("The log has ended.", err=True)
                await stop_requested.wait()

    async def run_beacon(model: Path) -> None:
        from ethotag.firmware_sim.devices.beacon import simulate_beacon

        stop_requested = asyncio.Event()
        with handle_interrupts(stop_requested.set):
            async with simulate_beacon(
                model, recording, speed=speed, loss=loss, loop=loop, seed=seed
            ) as beacon:
                click.echo(beacon.address)
                click.echo("Advertising every 10 s of the log. Ctrl-C ends it.", err=True)
                beacon.on_end = lambda: click.echo("The log has ended.", err=True)
                await stop_requested.wait()

    # Playback is unbounded, and a background job's progress bar would overwrite the shell prompt.
    with show_progress(None):
        asyncio.run(run_beacon(model) if model else run_simulator())
