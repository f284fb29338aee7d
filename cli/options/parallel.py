"""Options for parallel execution."""

import click

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers can read the same paths."
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Number of local worker processes.",
    show_default="one per core",
)


def fail_if_incomplete(failures: list[str]) -> None:
    """Exit with status 1 if any input was skipped. Each failure has already been printed as a warning."""
    if failures:
        raise click.ClickException(
            f"The result is incomplete: {len(failures)} file(s) were skipped, as listed above."
        )
