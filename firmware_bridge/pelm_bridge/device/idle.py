"""What the server does while nobody asks: solve, so that the next answer is quick, and let go of what is unused."""

import logging
import threading
import time

from pelm.errors import EmptyStoreError
from pelm_bridge.device.jobs import Jobs, explain
from pelm_bridge.device.service import Service

IDLE_S = 2.0
_TICK_S = 0.5
_CAMERA_S = 60.0
_BATCH_S = 600.0
log = logging.getLogger("pelm.serve")


def run_chores(service: Service, jobs: Jobs, stop: threading.Event) -> None:
    """On a thread of its own, since neither the line nor an enrolment should wait for a solve."""
    tried, complaint = None, None
    while not stop.wait(_TICK_S):
        service.drop_stale_batch(_BATCH_S)
        for camera in service.cameras.values():
            camera.rest(_CAMERA_S)
        if jobs.unfinished or time.monotonic() - service.changed_at < IDLE_S:
            continue
        try:
            # Another process may have changed the store, or even replaced it.
            with service.store.read() as transaction:
                service.settings, sums = transaction.state.settings, transaction.head.sums
            if sums != tried:
                tried = sums
                service.learner.embed([])  # Loads the backbone.
                with service.room:
                    if service.learner.solve().solved:
                        log.info("Solved.")
        except EmptyStoreError:
            pass
        except Exception as error:
            if str(error) != complaint:
                complaint = str(error)
                log.warning("warning: %s", explain(error))
