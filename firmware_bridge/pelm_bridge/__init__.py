"""The serial line: its wire format, the device's server and the host's client.

The names in `__all__` are the public interface, with the protocol itself. Modules inside the package are not.
"""

from typing import TYPE_CHECKING, Any

from pelm_bridge.errors import LineError, OlderDeviceError

if TYPE_CHECKING:
    from pelm import DeviceCamera
    from pelm_bridge.client.client import Client

__all__ = ["Client", "DeviceCamera", "LineError", "OlderDeviceError"]


def __getattr__(name: str) -> Any:
    # Late, so that listing ports loads neither numpy nor Pillow.
    if name in ("Client", "DeviceCamera"):
        from pelm_bridge.client import client

        return getattr(client, name)
    raise AttributeError(f"module 'pelm_bridge' has no attribute {name!r}")
