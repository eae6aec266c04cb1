"""A device's events, by polling for them."""

import logging
import threading
from collections.abc import Callable, Iterator

from pelm.inputs.pictures.framing import parse_crop
from pelm.target import CropArgument, Progress
from pelm.watching import Event
from pelm.watching.options import check_pace
from pelm_bridge.wire.messages import Map

Ask = Callable[[Map], Map]
"""Sends one `events` request, and returns the reply."""
_BETWEEN_POLLS_S = 0.02
log = logging.getLogger("pelm.watch")


def follow(
    ask: Ask,
    camera: int,
    *,
    crop: CropArgument = None,
    settle_s: float | None = None,
    views: int | None = None,
    cancel: threading.Event | None = None,
    progress: Progress | None = None,
) -> Iterator[Event]:
    """From the state that holds now, or from the start of a video. `progress` gets the number of events so far."""
    check_pace(settle_s, views)
    pace = {"crop": parse_crop(crop), "settle_ms": None if settle_s is None else round(settle_s * 1000), "views": views}
    request: Map = {"camera": camera, **{key: value for key, value in pace.items() if value is not None}}
    cancel, count = cancel or threading.Event(), 0
    while not cancel.is_set():
        reply = ask(request)
        events = _events_of(reply)
        last_seen = request.get("since", 0) if request.get("watch") == reply["watch"] else 0
        if last_seen and events and (missed := events[0].number - last_seen - 1):
            log.warning("warning: The device no longer held %d of its events; read them sooner.", missed)
        request = {**request, "watch": reply["watch"], "since": reply["next"]}
        yield from events
        if reply["ended"]:
            return
        count += len(events)
        if progress and count:
            progress(count, None)
        if not events:
            cancel.wait(_BETWEEN_POLLS_S)


def since(ask: Ask, camera: int, number: int) -> list[Event]:
    """Those after this number that the device still holds."""
    found: list[Event] = []
    while events := _events_of(ask({"camera": camera, "since": found[-1].number if found else number})):
        found += events
    return found


def _events_of(reply: Map) -> list[Event]:
    return [Event(e["time"], e["state"], e["label"], e["score"], e["number"], reply["video"]) for e in reply["events"]]
