"""The first release's client with this server, and this client with the first release's server."""

import json

import pytest

from pelm import Enrolment, Removal
from pelm_bridge import Client, DeviceCamera, OlderDeviceError
from tests.bridge.rig import FAST, ServerProcess, served, virtual_cable
from tests.release.runner import the_release

ITS_CLIENT = """
import json, sys
from pelm_bridge import Client, DeviceCamera
port, photos = sys.argv[1:]
with Client(port, 4_000_000, connect_timeout_s=60) as device:
    told = device.enroll("green", [f"{photos}/green", f"{photos}/red/0.jpg"], feedback=True).added,
    told += device.learn(photos).added, device.undo().removed, device.enroll("red", DeviceCamera(0, 3)).added
    suspects = device.enroll("green", [f"{photos}/green/0.jpg", f"{photos}/red/1.jpg"], feedback=True).feedback.suspects
    told += [name[-9:] for name, _ in suspects], device.predict(f"{photos}/green/5.jpg", top=2)[0].best
    told += device.rename("red", "pink"), device.config(strictness=0.25)["strictness"], device.forget("pink").removed
    told += device.info().classes, device.check().ok, device.solve().kept, device.snapshot("camera:0").shape
print(json.dumps(told))
"""


def test_its_client_works_with_this_server(picture_store, photos, videos):
    with served(picture_store, cameras=videos, snapshots=True) as port:
        told = json.loads(the_release().python(ITS_CLIENT, port, photos).stdout)
    assert told[:6] == [7, 12, {"blue": 6, "red": 6}, 3, ["red/1.jpg"], "green"]
    assert told[6:] == [[], 0.25, {"pink": 3}, {"green": 8}, True, True, [224, 224, 3]]


def test_this_client_works_with_its_server_and_names_what_that_lacks(tiny_backbone, photos, videos, tmp_path):
    release, store = the_release(), tmp_path / "store"
    release.python("import pelm, sys; pelm.Learner.create(*sys.argv[1:], hidden=16)", store, tiny_backbone)
    with (
        virtual_cable() as (device, host),
        ServerProcess(store, device, "--camera", videos[0], environment=release.environment),
        Client(host, FAST, connect_timeout_s=60) as client,
    ):
        assert client.enroll("nothing", photos / "blue", background=True) == Enrolment(6, 0)
        assert client.learn(photos).added == 18 and sum(client.undo().removed.values()) == 18
        assert client.enroll("red", DeviceCamera(0, 4, spread=True), feedback=True).classes == {"red": 4}
        assert [answer.state for answer in client.predict(["camera:0", photos / "blue/0.jpg"])] == ["known", "unknown"]
        before = client.summary()
        assert (before.classes, before.background, before.cameras) == ({"red": 4}, {"nothing": 6}, (0,))
        for newer in [
            client.history,
            client.preview,
            client.events,
            client.tune,
            lambda: client.undo(dry_run=True),
            lambda: client.rename("red", "nothing", join=True),
            lambda: client.config(scoring=2),
            lambda: client.enroll("a", photos, mirror=True),
            lambda: client.enroll("a", photos, not_this=True),
            lambda: client.predict(photos, views=2),
            lambda: client.backup(tmp_path / "backup"),
            lambda: client.sync(store),
        ]:
            with pytest.raises(OlderDeviceError, match=r"older pelm, which lacks .*; upgrade"):
                newer()
        assert client.forget("red") == Removal({"red": 4}, 0) and client.summary().revision != before.revision
