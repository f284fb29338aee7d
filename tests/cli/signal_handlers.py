import signal


def reset_signal_handlers():
    """A test run in the background or under nohup inherits ignored signals."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
