"""Home Assistant's own MQTT integration, on a broker that the test starts."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from pelm import Event
from tests.helpers import ROOT, need
from tests.watching.broker import publisher
from tests.watching.rig import HOSTILE_LABEL, wait_for

PYTHON = ROOT / ".ci-cache" / "home-assistant" / "bin" / "python"
FOUND = [
    Event(1, "known", "closed", 0.9, region="door"),
    Event(1, "known", "None", 0.8, region="wheelie bin/#"),
    Event(1, "unknown", None, 0.1, region="car"),
    Event(1, "known", "nut", 0.7, region="tray", counts={"nut": 2, HOSTILE_LABEL: 5}),
]
OPENED = Event(2, "known", "open", 0.9, region="door")


class Home:
    def __init__(self, lines):
        self.lines = lines

    @property
    def states(self):
        return {line["entity"]: line["state"] for line in self.lines if "entity" in line}

    @property
    def fired(self):
        return [line["fired"]["by"] for line in self.lines if "fired" in line]

    def wait_until_door_is(self, state):
        wait_for(lambda: self.states.get("sensor.garage_door") == state, 120)


@contextmanager
def home_assistant(folder, port):
    command = [PYTHON, "-I", Path(__file__).with_name("home_assistant_core.py"), folder, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        lines = []
        reader = threading.Thread(target=lambda: [lines.append(json.loads(line)) for line in process.stdout])
        reader.start()
        try:
            wait_for(lambda: {"started": True} in lines or process.poll() is not None, 300)
            assert process.poll() is None
            yield Home(lines)
            process.stdin.close()
            process.wait(120)
        finally:
            process.kill()
            reader.join()


def automations():
    """The garage recipe's automation, and one that fires on any change of the door's event entity."""
    recipe = yaml.safe_load(re.search(r"```yaml\n(.+?)```", (ROOT / "docs/recipes/garage.md").read_text(), re.S)[1])
    naive = {"triggers": [{"trigger": "state", "entity_id": "event.garage_door_change", "not_from": "unavailable"}]}
    naive["conditions"] = "{{ trigger.from_state is not none and trigger.to_state.state != 'unavailable' }}"
    return [
        {**automation, "actions": [{"event": "pelm_test", "event_data": {"by": name}}]}
        for name, automation in (("recipe", recipe), ("state", naive))
    ]


@pytest.mark.slow
def test_it_shows_each_region_and_fires_nothing_at_a_restart(broker, tmp_path):
    need(PYTHON.exists(), "needs Home Assistant; run .ci/setup.d/home-assistant.sh")
    (tmp_path / "automations.json").write_text(json.dumps(automations()))
    (tmp_path / "configuration.yaml").touch()
    options = replace(broker.options, mqtt_name="garage")
    broker.start()

    with home_assistant(tmp_path, broker.port) as home:
        with publisher(options) as watch:
            watch.send(Event(0, "empty", None, 0))
            wait_for(lambda: home.states.get("sensor.garage_label") == "empty")
        with publisher(options) as watch:
            for event in FOUND:
                watch.send(event)
            wait_for(lambda: home.states.get("sensor.garage_tray_nut_count") == "2")
            # The entities of the whole view have gone, since there are regions now.
            wait_for(lambda: home.states["sensor.garage_label"] is None)
            wait_for(lambda: {"closed", "None (label)", "stranger", "5"} <= set(home.states.values()))
            assert home.states["sensor.garage_car"] == home.states["sensor.garage_car_state"] == "stranger"
            watch.send(OPENED)
            wait_for(lambda: sorted(home.fired) == ["recipe", "state"])

            # A camera fails, and comes back to the same scene.
            watch.restore(FOUND[1:])
            home.wait_until_door_is("unavailable")
            assert home.states["sensor.garage_car"] == "stranger"
            watch.restore([OPENED, *FOUND[1:]])
            home.wait_until_door_is("open")
        home.wait_until_door_is("unavailable")
        shown = [line["state"] for line in home.lines if line.get("entity") == "event.garage_door_change"]

        with publisher(options) as watch:
            # pelm restarts, and then the broker.
            watch.send(OPENED)
            home.wait_until_door_is("open")
            assert [line["state"] for line in home.lines if line.get("entity") == "event.garage_door_change"] == shown
            broker.close()
            home.wait_until_door_is("unavailable")
            broker.start()
            home.wait_until_door_is("open")
    assert len(home.fired) == 2

    with publisher(options) as watch, home_assistant(tmp_path, broker.port) as home:
        watch.send(OPENED)
        home.wait_until_door_is("open")
        watch.send(FOUND[0])
        wait_for(lambda: home.fired)
    assert home.fired == ["state"]
