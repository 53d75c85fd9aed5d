"""Requests to stop, put off until a step that must not be cut short is done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Swaps the handlers, since a signal mask would let Polars' threads take the signal.

    Outside the main thread, which alone can set handlers, it does nothing.
    """
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (s for s in signal.Signals if s.name in _STOPPING):
                    if (handler := signal.getsignal(number)) is not None:
                        handlers.callback(signal.signal, number, handler)
                        signal.signal(number, lambda sent, _: received.append(sent))
            yield
    finally:
        for sent in dict.fromkeys(received):
            signal.raise_signal(sent)
