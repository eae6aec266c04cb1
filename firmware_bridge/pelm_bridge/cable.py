"""A null-modem cable made of two pseudo-terminals, so that both ends can run on one machine."""

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

AVAILABLE = hasattr(os, "openpty")


@contextmanager
def virtual_cable(carry: Callable[[int, bytes], bytes] = lambda _, data: data) -> Iterator[tuple[str, str]]:
    """Yield the names of its two ports. `carry` gets what end 0 or 1 has sent, and returns what arrives."""
    import tty

    with ExitStack() as stack:
        masters, slaves = zip(os.openpty(), os.openpty(), strict=True)
        stop, stopper = os.pipe()
        for descriptor in (*masters, *slaves, stop, stopper):
            stack.callback(os.close, descriptor)
        for master, slave in zip(masters, slaves, strict=True):
            tty.setraw(slave)
            os.set_blocking(master, False)

        def relay() -> None:
            while stop not in (ready := select.select([*masters, stop], [], [])[0]):
                for master in ready:
                    end = masters.index(master)
                    with suppress(BlockingIOError):
                        _deliver(masters[1 - end], carry(end, os.read(master, 65536)))

        thread = threading.Thread(target=relay, name="pelm-cable", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(os.write, stopper, b".")
        yield os.ttyname(slaves[0]), os.ttyname(slaves[1])


def _deliver(master: int, data: bytes) -> None:
    """As on a real cable, what nobody reads is lost."""
    while data and select.select([], [master], [], 0.5)[1]:
        with suppress(BlockingIOError):
            data = data[os.write(master, data) :]
