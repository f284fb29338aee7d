from pathlib import Path
from typing import Unpack

import click

from ethotag.cli.options.common import model_argument
from ethotag.cli.options.gateway import RequestKeywords, connection_options, key_option, make_wait_option
from ethotag.cli.options.parameter_names import format_for_command
from ethotag.cli.views.console import json_option, print_json
from ethotag.cli.views.gateway_outcomes import format_line, format_message, format_target


class _FlashCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read ``--to A B`` as ``--to A --to B``, which keeps the targets in the order they were typed."""
        expanded_args: list[str] = []
        for arg in args:
            is_option_or_model = arg.startswith("-") or arg.lower().endswith(".onnx")
            if not is_option_or_model and expanded_args and expanded_args[-1].startswith("--to="):
                arg = f"--to={arg}"
            elif expanded_args[-1:] == ["--to"]:
                arg = f"{expanded_args.pop()}={arg}"
            expanded_args.append(arg)
        return super().parse_args(ctx, expanded_args)


@click.command("flash", cls=_FlashCommand)
@model_argument
@click.option(
    "--to", "targets", metavar="TARGET...", multiple=True, required=True, help="Gateway directories or URLs."
)
@key_option
@make_wait_option(120)
@click.option("--allow-unknown", is_flag=True, help="Publish even if the broker has not seen the name.")
@connection_options
@json_option
def command(
    model: Path,
    targets: tuple[str, ...],
    allow_unknown: bool,
    as_json: bool,
    **options: Unpack[RequestKeywords],
) -> None:
    """Install a model on gateways, stopping at the first that refuses.

    \b
    ethotag flash cows.onnx --to /media/card/barn1 ssh://pi@barn2/home/pi/barn2
    ethotag flash cows.onnx --to mqtts://me@broker.example.org/north-barns
    """
    import msgspec

    from ethotag.host.gateway.deploy.flash import flash

    outcomes = flash(model, targets, allow_unknown=allow_unknown, **options)
    outcomes = [
        msgspec.structs.replace(outcome, reason=format_for_command(outcome.reason)) for outcome in outcomes
    ]
    refused = [outcome for outcome in outcomes if outcome.state == "refused"]
    if as_json:
        print_json({"gateways": msgspec.to_builtins(outcomes)})
    else:
        for outcome in outcomes:
            reason = "" if outcome in refused else outcome.reason
            click.echo(
                format_line(f"{format_target(outcome.target, outcome.gateway)}: {outcome.state}. {reason}")
            )
    if refused:
        lines = (
            format_line(f"{model}, to " + format_message(outcome.target, outcome.gateway, outcome.reason))
            for outcome in refused
        )
        raise click.ClickException("\n".join(lines))
