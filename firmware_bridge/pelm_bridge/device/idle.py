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
_TRANSFER_S = 3600.0
log = logging.getLogger("pelm.serve")


def run_chores(service: Service, jobs: Jobs, stop: threading.Event) -> None:
    """On a thread of its own, since neither the line nor an enrolment should wait for a solve."""
    tried_revision, complaint = "", ""
    while not stop.wait(_TICK_S):
        service.batches.drop_stale(_BATCH_S)
        service.transfers.drop_stale(_TRANSFER_S)
        for camera in service.cameras.values():
            camera.rest(_CAMERA_S)
        if jobs.unfinished or time.monotonic() - service.taught_at < IDLE_S:
            continue
        try:
            # Another process may have changed the store, or even replaced it.
            if (revision := service.learner.summary().revision) != tried_revision:
                tried_revision = revision
                service.settings()
                service.learner.embed([])  # Loads the backbone.
                if service.learner.solve().solved:
                    log.info("Solved.")
        except EmptyStoreError:
            pass
        except Exception as error:
            if str(error) != complaint:
                complaint = str(error)
                log.warning("warning: %s", explain(error))
