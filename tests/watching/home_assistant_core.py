"""Runs Home Assistant's core and MQTT integration, in its own environment: FOLDER PORT.

It prints a line of JSON for each change of state and each `pelm_test` event, and stops when stdin ends. It can reach
only the broker at 127.0.0.1:PORT, and listens nowhere.
"""

import asyncio
import json
import sys
from pathlib import Path

FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])


def allow_only_the_broker(event, arguments):
    place = {"socket.connect": arguments[1:], "socket.sendto": arguments[1:], "socket.getaddrinfo": [arguments]}
    for address in place.get(event, ()):
        # paho wakes its own loop through a pair of loopback sockets, so the port may be another.
        if address[0] != "127.0.0.1":
            raise PermissionError(f"The test allows no traffic to {address}.")


def tell(**news):
    print(json.dumps(news, default=str), flush=True)


async def main():
    from homeassistant import bootstrap, config_entries, core, loader, setup

    hass = core.HomeAssistant(str(FOLDER))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # Taken as set up, so that no web server starts.
    for component in ("http", "file_upload", "websocket_api"):
        hass.config.components.add(component)

    @core.callback
    def on_state(event):
        state = event.data["new_state"]
        tell(entity=event.data["entity_id"], state=state and state.state, attributes=state and dict(state.attributes))

    hass.bus.async_listen("state_changed", on_state)
    hass.bus.async_listen("pelm_test", core.callback(lambda event: tell(fired=dict(event.data))))
    await setup.async_setup_component(hass, "homeassistant", {})
    if hass.config_entries.async_entries("mqtt"):
        await setup.async_setup_component(hass, "mqtt", {})
    else:
        entry = config_entries.ConfigEntry(
            domain="mqtt",
            title="test",
            data={"broker": "127.0.0.1", "port": PORT, "protocol": "5"},
            options={},
            source="user",
            version=2,
            minor_version=1,
            unique_id=None,
            discovery_keys={},
            subentries_data=(),
        )
        await hass.config_entries.async_add(entry)
    automations = json.loads((FOLDER / "automations.json").read_text())
    await setup.async_setup_component(hass, "automation", {"automation": automations})
    await hass.async_start()
    tell(started=True)
    await hass.async_add_executor_job(sys.stdin.read)
    await hass.async_stop()


sys.addaudithook(allow_only_the_broker)
asyncio.run(main())
