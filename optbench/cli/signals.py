"""Stopping gracefully."""

import signal
import threading


def stop_on_signals() -> threading.Event:
    """Set by Ctrl-C, SIGTERM or a closed terminal. Ctrl-C after that ends the process at once."""
    asked = threading.Event()
    # A signal that is being ignored, as under nohup, stays ignored.
    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    signals = [each for each in signals if signal.getsignal(each) != signal.SIG_IGN]

    def stop(*_: object) -> None:
        asked.set()
        # Only a person means it twice: Slurm repeats SIGTERM while the checkpoints are written.
        if signal.SIGINT in signals:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    for each in signals:
        signal.signal(each, stop)
    return asked
