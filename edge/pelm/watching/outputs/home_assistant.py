"""A watch's MQTT topics, and the messages by which Home Assistant discovers them."""

import json
from dataclasses import dataclass
from typing import Any

from pelm import __version__

_EVENT_TEMPLATE = (
    "{{ {'event_type': value_json.state, 'label': value_json.label, 'score': value_json.score} | tojson }}"
)


@dataclass(frozen=True)
class Topics:
    name: str

    @property
    def event(self) -> str:
        return f"pelm/{self.name}/event"

    @property
    def state(self) -> str:
        """The topic that retains the last event."""
        return f"pelm/{self.name}/state"

    @property
    def availability(self) -> str:
        return f"pelm/{self.name}/availability"


def discovery(topics: Topics) -> dict[str, str]:
    """Return the payloads, by topic, that announce one device with three sensors and an event."""

    def sensor(template: str, **more: Any) -> dict[str, Any]:
        return {"state_topic": topics.state, "value_template": f"{{{{ {template} }}}}", **more}

    change = {"state_topic": topics.event, "value_template": _EVENT_TEMPLATE}
    entities = {
        ("sensor", "label"): sensor("value_json.label or value_json.state", icon="mdi:tag"),
        ("sensor", "state"): sensor("value_json.state", icon="mdi:eye"),
        ("sensor", "score"): sensor("value_json.score | round(2)", state_class="measurement"),
        ("event", "change"): {**change, "event_types": ["known", "unknown", "empty"]},
    }
    device_id = f"pelm_{topics.name}"
    shared = {
        "availability_topic": topics.availability,
        "qos": 1,
        "device": {"identifiers": [device_id], "name": topics.name, "model": "pelm", "sw_version": __version__},
        "origin": {"name": "pelm", "sw_version": __version__},
    }
    return {
        f"homeassistant/{component}/{device_id}_{key}/config": json.dumps(
            {"name": key.capitalize(), "unique_id": f"{device_id}_{key}", **own, **shared}
        )
        for (component, key), own in entities.items()
    }
