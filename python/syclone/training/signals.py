"""Holding back the signals that end a program, until its work is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def _would_end(number: signal.Signals) -> bool:
    """`nohup` ignores SIGHUP, and a program's own handler for it may mean anything."""
    handler = signal.getsignal(number)
    if number == signal.SIGTERM and callable(handler):
        return True
    return handler in (signal.SIG_DFL, signal.default_int_handler)


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Lists the signals that arrive, and passes the first on at the end.

    Only the main thread can. A caller may add one that another rank has received.
    """
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ENDING
        if is_main and _would_end(number)
    }
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])
