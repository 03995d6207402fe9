"""Stopping gracefully."""

import signal
import threading


def stop_on_signals() -> threading.Event:
    """Set by Ctrl-C, SIGTERM or a closed terminal. A second signal ends the process at once."""
    asked = threading.Event()
    # A signal that is being ignored, as under nohup, stays ignored.
    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    signals = [each for each in signals if signal.getsignal(each) != signal.SIG_IGN]

    def stop(*_: object) -> None:
        asked.set()
        for each in signals:
            signal.signal(each, signal.SIG_DFL)

    for each in signals:
        signal.signal(each, stop)
    return asked
