"""Reaching a device: the wire format, the device's server, the host's client, and HTTP."""

from typing import TYPE_CHECKING, Any

from pelm_bridge.errors import LineError, OlderDeviceError

if TYPE_CHECKING:
    from pelm import DeviceCamera
    from pelm_bridge.client.client import Client

__all__ = ["Client", "DeviceCamera", "LineError", "OlderDeviceError"]


def __getattr__(name: str) -> Any:
    # Imported late, so that listing ports loads neither numpy nor Pillow.
    if name in ("Client", "DeviceCamera"):
        from pelm_bridge.client import client

        return getattr(client, name)
    raise AttributeError(f"module 'pelm_bridge' has no attribute {name!r}")
