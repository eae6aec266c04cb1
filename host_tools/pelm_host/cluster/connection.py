"""A Dask client, on a cluster of our own or the user's, and its failures in plain words."""

import logging
import os
import pkgutil
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

import pelm
from pelm import InputError, PelmError
from pelm.backbone.embedder import available_threads
from pelm.errors import require

CONNECT_TIMEOUT_S = 10.0
WORKER_TIMEOUT_S = 60.0
"""How long a scheduler may be left with no worker at all."""
_LOOPBACK = "127.0.0.1"
_GONE = "The Dask scheduler went away; start it, and run this again."
_SAME_PELM = f"install pelm {pelm.__version__} and the same Dask on the scheduler and every worker"


class Cluster:
    def __init__(self, client: Any, threads: int) -> None:
        self.client, self.threads = client, threads
        """`threads` is how many cores one task may use."""

    def slots(self) -> int:
        """Return how many tasks can run at once."""
        try:
            return int(sum(self.client.nthreads().values()))
        except OSError as error:
            raise PelmError(_GONE) from error

    def submit(self, function: Any, *arguments: Any) -> Any:
        """Start a task. The scheduler keeps the arguments, so it can run it again if a worker dies."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False)

    def result(self, future: Any) -> Any:
        """Wait for a result, but not for ever as Dask would on a scheduler that has no workers."""
        import distributed

        staffed = time.monotonic()
        try:
            while True:
                try:
                    return future.result(timeout=1)
                except distributed.TimeoutError:
                    if self.slots():
                        staffed = time.monotonic()
                    elif time.monotonic() - staffed > WORKER_TIMEOUT_S:
                        raise PelmError(
                            f"The scheduler has had no worker for {WORKER_TIMEOUT_S:g} s; start one with "
                            "`dask worker ADDRESS`, and run this again."
                        ) from None
        except distributed.KilledWorker as error:
            raise PelmError(
                "Several workers died on the same task, perhaps out of memory; see their logs, and run this again."
            ) from error
        except (ImportError, AttributeError, RuntimeError) as error:
            raise PelmError(f"The cluster cannot run pelm ({_first_line(error)}); {_SAME_PELM}.") from error


def check_version(wanted: str) -> None:
    """Refuse to work for another version of pelm. Each task calls it, since a worker may join at any time."""
    if wanted != pelm.__version__:
        raise PelmError(f"A worker has pelm {pelm.__version__}; install {wanted} on every worker.")


@contextmanager
def open_cluster(workers: int | None, scheduler: str | None, threads: int | None = None) -> Iterator[Cluster]:
    """Connects to `scheduler`, or else starts `workers` processes that listen on loopback only."""
    distributed = require("distributed", "cluster", "--scheduler" if scheduler is not None else "--workers")
    with ExitStack() as stack:
        if not os.environ.get("PELM_TRACEBACK"):
            # Dask logs a traceback for each mishap, even one that it recovers from.
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
        if scheduler is None:
            count = workers or 1
            address, threads = _start(stack, count), max((threads or available_threads()) // count, 1)
        else:
            address = scheduler
        try:
            if not address:
                raise ValueError("it is empty")
            client = stack.enter_context(distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address!r} ({_first_line(error)}); give the address that "
                "`dask scheduler` printed, such as tcp://HOST:8786."
            ) from error
        try:
            _check_workers(client)
            yield Cluster(client, threads or 1)
        except Exception as error:
            lost = isinstance(error, CancelledError | distributed.comm.CommClosedError) or client.status != "running"
            if lost and not isinstance(error, PelmError):
                raise PelmError(_GONE) from error
            raise


def _check_workers(client: Any) -> None:
    """Check versions by the standard library alone, since a worker dies on a task that it cannot import."""
    for address, found in client.run(pkgutil.resolve_name, "pelm:__version__", on_error="return").items():
        if found != pelm.__version__:
            has = f"pelm {found}" if isinstance(found, str) else "no pelm"
            raise PelmError(f"The worker at {address} has {has}; {_SAME_PELM}.")


def _start(stack: ExitStack, workers: int) -> str:
    import dask
    import distributed

    no_pages: dict[str, Any] = {f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")}
    stack.enter_context(dask.config.set(no_pages))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cluster = distributed.LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host=_LOOPBACK,
            # Dask opens an HTTP port even with no pages to serve, and unless told, on every interface.
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            worker_dashboard_address=None,
            local_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="pelm-")),
            memory_limit=0,
            silence_logs=logging.CRITICAL if logging.root.manager.disable else logging.WARNING,
        )
    return str(stack.enter_context(cluster).scheduler_address)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
