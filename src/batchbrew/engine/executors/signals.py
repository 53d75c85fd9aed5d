"""SIGTERM ends a job as Ctrl-C does: the lock is released and finished tasks are kept."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("batchbrew")
_STATUS = 128 + signal.SIGTERM


@contextmanager
def sigterm_restored() -> Iterator[bool]:
    """Puts the SIGTERM handler back after the block. Yields whether this thread may set one."""
    handler = signal.getsignal(signal.SIGTERM)
    can_set = handler is not None and threading.current_thread() is threading.main_thread()
    try:
        yield can_set
    finally:
        if can_set:
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Raises SystemExit on SIGTERM, unless the calling program has a handler of its own."""
    received = []

    def stop(*_: object) -> None:
        received.append(True)
        raise SystemExit(_STATUS)

    with sigterm_restored() as can_set:
        if can_set and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, stop)
        try:
            yield
        finally:
            if received:  # raised again, since Ray replaces the status if it was waiting
                logger.warning("Stopped by SIGTERM. Run the job again to finish it.")
                raise SystemExit(_STATUS)
