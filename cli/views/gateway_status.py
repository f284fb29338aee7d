"""The text output of `gateway status`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from ethotag.cli.views.console import escape_control_characters, print_fields, print_table
from ethotag.cli.views.gateway_outcomes import format_line
from ethotag.host.gateway.status import CollarHealth, GatewayStatus

if TYPE_CHECKING:
    from ethotag.host.gateway.remote.fleet_status import GatewayHealth

_HISTORY_ROWS = 5
_COLLAR_HEADER = ("Collar", "State", "Behaviour", "Battery", "Loss", "Last seen", "Problem")


def _format_collar(name: str, collar: CollarHealth) -> tuple[str, ...]:
    battery = "-" if collar.battery_v is None else f"{collar.battery_v:.2f} V"
    if collar.battery_percent is not None:
        battery = f"{collar.battery_percent:g}%"
    loss = "-" if collar.loss is None else f"{collar.loss:.1%}"
    return (
        name,
        collar.state,
        collar.behaviour or "-",
        battery,
        loss,
        collar.last_seen or "-",
        collar.error or "",
    )


def _print_plain_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print left-aligned columns. `print_table` takes seconds for the thousands of collars of a fleet."""
    lines = [list(map(format_line, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("   ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines))


def print_fleet_health(entries: Sequence[GatewayHealth]) -> None:
    """Print a table of gateways and a table of their collars."""
    gateway_rows = [
        (
            entry.gateway or entry.target,
            "online" if entry.online else "offline",
            (entry.sha256 or "-")[:12],
            f"{entry.results.undelivered:,}"
            if entry.results and entry.results.undelivered is not None
            else "-",
            f"{entry.results.dropped:,}" if entry.results else "-",
            str(len(entry.alarms)),
            entry.time or "-",
        )
        for entry in entries
    ]
    _print_plain_table(
        ("Gateway", "State", "Model", "Undelivered", "Dropped", "Alarms", "Reported"), gateway_rows
    )
    collar_rows = [
        (entry.gateway or entry.target, *_format_collar(name, collar))
        for entry in entries
        for name, collar in entry.collars.items()
    ]
    if collar_rows:
        click.echo()
        _print_plain_table(("Gateway", *_COLLAR_HEADER), collar_rows)


def print_gateway_status(status: GatewayStatus, has_broker: bool) -> None:
    """Print the summary fields, alarms, collars and latest history entries."""
    service = status.service
    result_counts = msgspec.structs.asdict(status.results) if status.results else {}
    if not has_broker:
        result_counts.pop("unsent", None)
    fields = {
        "Gateway": f"{status.name}, {'running' if status.running else 'not running'}",
        "Groups": ", ".join(status.groups),
        "Model": status.sha256 or "none",
        "Previous": status.previous_sha256,
        "Results": ", ".join(f"{count:,} {name}" for name, count in result_counts.items()),
        "Broker": service.broker if service else None,
        "Last refusal": service.last_refusal if service else None,
        "Trusts": ", ".join(status.trusted_keys),
        "Identity": status.identity,
    }
    print_fields({name: value for name, value in fields.items() if value})
    for alarm in status.alarms:
        click.echo(escape_control_characters(f"Alarm: {alarm}"))
    if service and service.collars:
        click.echo()
        collar_rows = [_format_collar(name, collar) for name, collar in service.collars.items()]
        print_table(_COLLAR_HEADER, collar_rows, text_columns=len(_COLLAR_HEADER))
    if status.history:
        click.echo()
        history_rows = [
            (entry.time[:19], entry.action, (entry.sha256 or "")[:12], entry.detail)
            for entry in status.history[-_HISTORY_ROWS:]
        ]
        print_table(("Time, UTC", "What", "Model", "Detail"), history_rows, text_columns=4)
