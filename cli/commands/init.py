from pathlib import Path

import click

from ethotag.cli.options.common import PATH, make_output_option
from ethotag.cli.views.console import (
    escape_control_characters,
    json_option,
    print_fields,
    print_json,
    quote_path_for_shell,
)


@click.command()
@click.argument("directory", type=PATH, default=".", metavar="[DIR]")
@make_output_option("STUDY.toml", "The study to write.", required=False, show_default="DIR/study.toml")
@json_option
def command(directory: Path, output: Path | None, as_json: bool) -> None:
    """Draft a study from the logs and labels in a directory."""
    from ethotag.host.parsing.names import format_list, get_natural_sort_key
    from ethotag.host.study.drafting.draft import draft_study

    draft = draft_study(directory, output)
    if as_json:
        print_json(draft.as_dict())
        return
    fields = {"wrote": draft.path, "logs": len(draft.logs), "annotations": len(draft.annotations)}
    # The user must verify these inferred names, so neither list is abbreviated.
    fields["animals"] = ", ".join(sorted(draft.animals, key=get_natural_sort_key))
    fields["labels"] = ", ".join(draft.labels) or "none"
    if draft.videos:
        fields["videos"] = len(draft.videos)
    if draft.ignored:
        fields["ignored"] = format_list(path.name for path in draft.ignored)
    print_fields(fields)
    click.echo()
    for item in draft.to_do:
        click.echo(escape_control_characters(f"To do: {item}"))
    command_name = "label" if draft.needs_labelling else "check"
    next_command = f"ethotag {command_name} {quote_path_for_shell(draft.path)}"
    click.echo(escape_control_characters(f"Make sure that the animals are right, then run `{next_command}`."))
