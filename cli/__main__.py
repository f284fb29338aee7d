"""The process entry point, for the `ethotag` script and `python -m ethotag.cli`."""

import signal


def run_cli() -> None:
    """Import the command line and run it. Ctrl-C during the import ends the process without a traceback."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from ethotag.cli.main import main

    main(prog_name="ethotag")


if __name__ == "__main__":
    run_cli()
