"""A watch's MQTT topics, and the messages by which Home Assistant discovers them.

Users' text is never part of a topic or a template as it stands: a name goes through `slug`, or is quoted as JSON.
"""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pelm import __version__
from pelm.watching.options import NOT_IN_NAMES

# Home Assistant takes a sensor's `unknown`, `unavailable` and `None` for the lack of a value.
_STATE = "('stranger' if value_json.state == 'unknown' else value_json.state)"
_IS_RESERVED = "value_json.label in ('unknown', 'unavailable', 'None')"
_LABEL = f"(value_json.label ~ ' (label)' if {_IS_RESERVED} else value_json.label) or {_STATE}"
_CHANGE = "dict(value_json, event_type=value_json.state) | tojson"
_EVENT_TYPES = ["known", "unknown", "empty", "defective"]


def slug(name: str) -> str:
    """Return a form of the name that a topic may hold. Different names stay different."""
    plain = NOT_IN_NAMES.sub("_", name)
    return name if plain == name else f"{plain[:48]}-{zlib.crc32(name.encode()):08x}"


@dataclass(frozen=True)
class Topics:
    name: str

    @property
    def event(self) -> str:
        return f"pelm/{self.name}/event"

    @property
    def availability(self) -> str:
        return f"pelm/{self.name}/availability"

    @property
    def regions(self) -> str:
        """The topic that retains the names of the views whose states hold now."""
        return f"pelm/{self.name}/regions"

    def state(self, view: str) -> str:
        """The topic that retains a view's last event."""
        return f"{self._of(view)}/state"

    def change(self, view: str) -> str:
        """The topic of a view's events, but for the first, which only tells how a watch found it."""
        return f"{self._of(view)}/change"

    def _of(self, view: str) -> str:
        return f"{self.regions}/{slug(view)}" if view else f"pelm/{self.name}"


def discovery(topics: Topics, view: str, counted: Iterable[str] = ()) -> dict[str, str]:
    """Return the payloads, by topic, that announce a view's entities, with a sensor for each `counted` label."""
    availability: dict[str, Any] = {"availability_topic": topics.availability}
    if view:
        is_listed = f"{{{{ 'online' if {json.dumps(slug(view))} in value_json else 'offline' }}}}"
        both = [{"topic": topics.availability}, {"topic": topics.regions, "value_template": is_listed}]
        availability = {"availability": both, "availability_mode": "all"}

    def named(what: str) -> str:
        return f"{view} {what}".strip() if view else what.capitalize() or "Label"

    def sensor(name: str, expression: str, **more: Any) -> dict[str, Any]:
        source = {"state_topic": topics.state(view), "value_template": f"{{{{ {expression} }}}}"}
        return {"name": name, **source, **availability, **more}

    entities = {
        ("sensor", "label"): sensor(named(""), _LABEL, icon="mdi:tag"),
        ("sensor", "state"): sensor(named("state"), _STATE, icon="mdi:eye"),
        ("sensor", "score"): sensor(named("score"), "value_json.score | round(2)", state_class="measurement"),
        # With no availability, since an event entity shows its last event anew whenever it becomes available.
        ("event", "change"): {
            "name": named("change"),
            "state_topic": topics.change(view),
            "value_template": f"{{{{ {_CHANGE} }}}}",
            "event_types": _EVENT_TYPES,
        },
    }
    for label in counted:
        count = f"value_json.counts.get({json.dumps(label, ensure_ascii=False)}, 0)"
        name = f"{view} {label} count".strip()
        entities["sensor", f"count-{slug(label)}"] = sensor(name, count, icon="mdi:counter", state_class="measurement")
    device_id = f"pelm_{topics.name}"
    prefix = f"{device_id}_region-{slug(view)}" if view else device_id
    shared = {
        "qos": 1,
        "device": {"identifiers": [device_id], "name": topics.name, "model": "pelm", "sw_version": __version__},
        "origin": {"name": "pelm", "sw_version": __version__},
    }
    return {
        f"homeassistant/{component}/{prefix}_{key}/config": json.dumps(
            {"unique_id": f"{prefix}_{key}", **own, **shared}
        )
        for (component, key), own in entities.items()
    }
