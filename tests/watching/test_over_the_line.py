"""A device that watches while it serves, and a peer that polls for its events."""

import json
import threading

import pytest

from pelm import DeviceCamera, InputError
from pelm.cameras import CameraError
from pelm.watching import WatchOptions
from pelm_bridge.server import events as device_events
from tests.bridge.rig import ServerProcess, connected, error, peer_of, served, virtual_cable
from tests.host.running import run
from tests.watching.rig import HOSTILE_LABEL, Stream, free_port, scene, wait_for

EVENTS = 18
SEEN = ["empty", "red", "empty", "red", HOSTILE_LABEL, "empty"]


def test_a_class_enrolled_over_the_line_is_in_the_next_event(store):
    with (
        Stream(scene("yellow")) as stream,
        connected(store, cameras=[f"0={stream.url}"], watch=WatchOptions()) as client,
    ):
        cancel = threading.Event()
        events = client.watch(cancel=cancel)
        before = next(events)
        client.enroll("lemon", DeviceCamera(0, 5))
        after = next(events)
        assert before.label != "lemon" and (after.label, after.number) == ("lemon", before.number + 1)
        assert client.events(since=before.number) == [after] and next(client.watch()) == after
        cancel.set()
        assert list(events) == [] and stream.connections == 1
        with pytest.raises(InputError, match="in its own way"):
            next(client.watch(views=5))


def test_the_command_gives_on_a_port_what_it_gives_on_a_folder(store, clip):
    flags = ["camera:0", "--json", "--settle=0.5", "--views=2", "--crop=0,0,1,1"]
    local = run("watch", store, *flags, f"--camera=0={clip}").stdout
    assert [event["label"] or event["state"] for event in map(json.loads, local.splitlines())] == SEEN
    with served(store, cameras=[f"0={clip}"], read_only=True) as port:
        assert [run("watch", port, *flags).stdout for _ in range(2)] == [local, local]
        assert "no camera:1" in run("watch", port, "camera:1", status=1).stderr


def test_polls_are_paged_and_can_be_repeated(store, clip, monkeypatch):
    monkeypatch.setattr(device_events, "KEPT_EVENTS", 5)

    def numbers(**fields):
        return [event["number"] for event in peer.ask(EVENTS, **fields)["events"]]

    with peer_of(store, cameras=[f"0={clip}"], watch=WatchOptions()) as peer:
        wait_for(lambda: peer.ask(EVENTS, since=5)["ended"])
        assert numbers(since=0) == [2, 3, 4, 5, 6] and numbers(since=3) == numbers(since=3) == [4, 5, 6]
        reply = peer.ask(EVENTS, since=2, page=230)
        assert (len(reply["events"]), reply["next"], reply["ended"]) == (2, 4, False) and len(peer.last.body) < 222
        assert numbers(since=2, most=1, watch=reply["watch"]) == [3]
        # A peer that has outlived the device's restart.
        assert numbers(since=4, watch=reply["watch"] ^ 1) == numbers(since=900) == [2, 3, 4, 5, 6]
        assert peer.ask(EVENTS, since=4, page=128) == error(4)
        assert peer.ask(EVENTS, since="4") == peer.ask(EVENTS, colour=1) == error(2)


def test_a_peer_hears_of_a_failed_camera(store):
    with connected(store, cameras=[f"0=http://127.0.0.1:{free_port()}/"]) as client:
        with pytest.raises(CameraError, match="its stream does not open"):
            next(client.watch())
        assert "red" in client.classes()


def test_a_watch_that_a_peer_started_ends_when_the_polls_do(store, monkeypatch):
    monkeypatch.setattr(device_events, "UNPOLLED_S", 0.2)
    with Stream(scene()) as stream, peer_of(store, cameras=[f"0={stream.url}"]) as peer:
        first = peer.ask(EVENTS)["watch"]
        wait_for(lambda: not any(thread.name == "pelm-watcher" for thread in threading.enumerate()))
        assert peer.ask(EVENTS, watch=first, since=0)["watch"] != first


def test_serve_takes_the_flags_and_logs_each_event(store, clip, tmp_path):
    flags = [f"--camera=0={clip}", "--watch=camera:0", f"--log={tmp_path / 'events'}", "--threads=1"]
    with virtual_cable() as (device, _), ServerProcess(store, device, *flags) as server:
        wait_for(lambda: "Event 6: empty" in server.said() and len((tmp_path / "events").read_text().splitlines()) == 6)
    assert "--camera 1=" in run("serve", store, "--watch=camera:1", status=1).stderr
