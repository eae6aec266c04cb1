"""What the server does while nobody asks: solve, so that the next answer is quick, and let go of what is unused."""

import logging
import threading
import time
from contextlib import suppress

import numpy as np

from pelm.errors import EmptyStoreError
from pelm_bridge.server.jobs import Jobs, explain
from pelm_bridge.server.service import Service

IDLE_S = 2.0
_WRITE_AFTER = 15
"""Times IDLE_S. A person pauses between enrolments, and a solution written after each would wear the card."""
_TICK_S = 0.5
_CAMERA_S = 60.0
_BATCH_S = 600.0
_TRANSFER_S = 3600.0
log = logging.getLogger("pelm.serve")


def run_chores(service: Service, jobs: Jobs, stop: threading.Event) -> None:
    """On a thread of its own, since neither the line nor an enrolment should wait for a solve."""
    solved_revision = written_revision = complaint = ""
    while not stop.wait(_TICK_S):
        service.batches.drop_stale(_BATCH_S)
        service.transfers.drop_stale(_TRANSFER_S)
        for camera in service.cameras.values():
            camera.rest(_CAMERA_S)
        quiet_s = time.monotonic() - service.taught_at
        if jobs.unfinished or quiet_s < IDLE_S:
            continue
        try:
            # Another process may have changed the store, or even replaced it.
            revision = service.learner.summary().revision
            if revision != solved_revision:
                is_first, solved_revision = not solved_revision, revision
                if is_first:
                    # Its very first start takes the most memory, and so comes before there is a factor.
                    _load_backbone(service)
                with suppress(EmptyStoreError):
                    service.learner.classifier()
                # A solve may have unloaded it.
                _load_backbone(service)
            if revision != written_revision and quiet_s >= _WRITE_AFTER * IDLE_S:
                written_revision = revision
                service.learner.solve()
        except EmptyStoreError:
            pass
        except Exception as error:
            if str(error) != complaint:
                complaint = str(error)
                log.warning("warning: %s", explain(error))


def _load_backbone(service: Service) -> None:
    if (backbone := service.settings().backbone) is not None:
        service.learner.embed([np.full((backbone.height, backbone.width, 3), 128, np.uint8)])
