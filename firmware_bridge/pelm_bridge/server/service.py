"""What the commands share: the learner, its cameras, and whatever a peer has left half sent."""

import time
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict

import pelm
from pelm import Learner, limits
from pelm.cameras import Camera
from pelm.settings import Settings
from pelm.watching import WatchOptions
from pelm_bridge.policy import Policy
from pelm_bridge.server.batch import Batches, max_batch
from pelm_bridge.server.events import Watches
from pelm_bridge.server.transfers import Transfers
from pelm_bridge.wire import numbers, pictures
from pelm_bridge.wire.messages import Map


class Service:
    """`cameras` are those that the learner was opened with. Closing the service leaves the learner open."""

    def __init__(
        self, learner: Learner, cameras: Mapping[int, Camera], policy: Policy, watch: WatchOptions | None = None
    ) -> None:
        self.learner = learner
        self.cameras = cameras
        self.policy = policy
        self.last_settings = learner.settings()
        """For what must be answered without waiting for the store."""
        self.taught_at = time.monotonic()
        self.batches = Batches(learner)
        self.transfers = Transfers(learner.name)
        self.watches = Watches(learner, cameras, watch)

    def settings(self) -> Settings:
        """Those of the store that is there now. Another process may have changed it, or even replaced it."""
        self.last_settings = self.learner.settings()
        return self.last_settings

    def hello(self) -> Map:
        settings, policy = self.last_settings, self.policy
        framing = settings.framing
        sees = framing is not None and bool(self.cameras)
        abilities = {
            "vector": True,
            "image": framing is not None,
            "camera": sees,
            "snapshot": sees and policy.snapshots,
            "change": not policy.read_only,
            "events": sees,
            "share": policy.share,
            "key": policy.key is not None,
            "keep": settings.keep_pictures,
        }
        return {
            "protocol": numbers.PROTOCOL,
            "software": f"pelm {pelm.__version__}",
            "abilities": [name for name, has in abilities.items() if has],
            "cameras": sorted(self.cameras),
            "input": {
                "dim": settings.recipe.dim,
                "raw": settings.recipe.raw,
                **(asdict(framing) if framing else {}),
                **({"features": zlib.crc32(repr(settings.features).encode())} if settings.features else {}),
            },
            "limits": {
                "message": numbers.MAX_MESSAGE_BYTES,
                "upload": numbers.MAX_UPLOAD_BYTES,
                "samples": numbers.MAX_SAMPLES,
                "batch": max_batch(settings),
                "frames": numbers.MAX_FRAMES,
                "pixels": pictures.max_pixels(framing) if framing else 0,
                "label": limits.MAX_LABEL_BYTES,
                "command": int(max(numbers.Command)),
            },
        }

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.transfers.close)
            stack.callback(self.batches.drop_stale, 0)
            # The pins go to their safe level first.
            self.watches.close()
