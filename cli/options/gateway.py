"""The options with which `flash` and the `gateway` commands reach a remote gateway."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import click

from ethotag.cli.options.common import PATH, Command, FiniteFloatRange, combine_options

if TYPE_CHECKING:
    from ethotag.host.network.access import Access


class ConnectionKeywords(TypedDict):
    """The arguments that `connection_options` passes to a command."""

    access: Access
    ssh_config: Path | None
    remote_ethotag: str


class RequestKeywords(ConnectionKeywords):
    """`ConnectionKeywords`, and the arguments of `key_option` and `make_wait_option`."""

    key: Path | None
    wait_s: float


targets_argument = click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
key_option = click.option(
    "--key",
    type=PATH,
    metavar="FILE",
    help="The key that signs MQTT requests.",
    show_default="the one `gateway keygen` made",
)
_add_connection_options = combine_options(
    click.option(
        "--password-file",
        metavar="FILE",
        help="The broker's password.",
        show_default="$ETHOTAG_MQTT_PASSWORD",
    ),
    click.option("--cleartext-password", is_flag=True, help="Allow sending the password without TLS."),
    click.option(
        "--ca-file",
        metavar="PEM",
        help="The broker's CA certificates.",
        show_default="the system's authorities",
    ),
    click.option("--cert-file", metavar="PEM", help="A client certificate, followed by its key."),
    click.option("--ssh-config", type=PATH, metavar="FILE", help="An alternative ssh configuration file."),
    click.option(
        "--remote-ethotag", default="ethotag", metavar="PATH", help="The path of ethotag on an ssh target."
    ),
)


def make_wait_option(default_s: float) -> Callable[[Command], Command]:
    return click.option(
        "--wait",
        "wait_s",
        type=FiniteFloatRange(0, 1e6),
        default=default_s,
        metavar="SECONDS",
        help="The timeout for MQTT responses.",
    )


def connection_options(command: Command) -> Command:
    """Add the broker and ssh options. `command` receives `ConnectionKeywords`."""

    @wraps(command)
    def run_command(**arguments: Any) -> Any:
        from ethotag.host.network.access import Access

        access = Access(**{name: arguments.pop(name) for name in Access.__struct_fields__})
        return command(access=access, **arguments)

    return _add_connection_options(run_command)
