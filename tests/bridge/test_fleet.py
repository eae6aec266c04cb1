"""Backups, merges and syncs over the line, also when it is noisy or an end is killed."""

import io
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pelm
from pelm import Learner
from pelm_bridge import Client
from pelm_bridge.client import backups
from pelm_bridge.wire.numbers import BLOCK_BYTES, Command
from tests.bridge.rig import FAST, BadLine, Killer, Meter, ServerProcess, connected, served, virtual_cable
from tests.helpers import clusters, pairs

WIDE = {"dim": 1408, "hidden": 0}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))


def digest(store):
    with Learner.open(store) as learner:
        return learner.info().digest


class Interrupted(Exception):
    pass


def stop_after(count):
    def progress(done, total):
        if done >= count:
            raise Interrupted

    return progress


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """Two stores with a common past and their own corrections, and the digest of a fresh one taught what survives."""
    folder = tmp_path_factory.mktemp("shops")
    common, ours, theirs = (pairs(count, dim=1408, seed=seed) for seed, count in enumerate((30, 300, 300)))
    with Learner.create(folder / "host", **WIDE) as host:
        host.learn(common)
    shutil.copytree(folder / "host", folder / "device")
    with Learner.open(folder / "host") as host, Learner.open(folder / "device") as device:
        host.learn(ours)
        host.rename("c0", "renamed")
        device.learn(theirs)
        device.enroll("mistake", clusters(5, dim=1408, seed=9)[0])
        device.undo()
    with Learner.create(folder / "fresh", **WIDE) as fresh:
        fresh.learn([(x, label.replace("c0", "renamed")) for x, label in common + ours + theirs])
        return folder, fresh.info().digest


@pytest.fixture
def host(shops, tmp_path):
    return shutil.copytree(shops[0] / "host", tmp_path / "host")


@pytest.fixture
def device(shops, tmp_path):
    return shutil.copytree(shops[0] / "device", tmp_path / "device")


@pytest.mark.slow
def test_a_sync_through_noise_ends_at_the_fresh_digest(shops, host, device):
    with connected(device, line := BadLine(), share=True) as client:
        report = client.sync(host)
    assert {target.digest for target in report.targets} == {digest(host), digest(device), shops[1]} == {shops[1]}
    assert line.faults["corrupted"] > 10 and line.faults["dropped"] > 10


@pytest.mark.slow
def test_a_sync_survives_its_server_being_killed_at_each_step(shops, host, device, tmp_path):
    (key := tmp_path / "key").write_text("k" * 32)
    killer = Killer([*((Command.EXCHANGE, nth) for nth in (1, 4, 7, 10)), (Command.UPLOAD, 5), (Command.JOB, 9)])
    with (
        virtual_cable(killer) as (device_end, host_end),
        ServerProcess(device, device_end, "--share", "--key-file", key) as killer.server,
        Client(host_end, FAST, key_file=key, timeout_s=120) as client,
    ):
        client.sync(host)
    assert len(killer.moments) <= 1 and digest(host) == digest(device) == shops[1]


@pytest.mark.slow
@pytest.mark.parametrize("bytes_before", [100_000, 400_000, 700_000])
def test_a_sync_whose_host_was_killed_is_completed_by_the_next(shops, host, device, bytes_before):
    meter, hosts = Meter(), []

    def kill_host(end, data):
        if meter.count > bytes_before and hosts:
            hosts.pop().kill()
        return meter(end, data)

    with served(device, kill_host, share=True) as port:
        command = [sys.executable, "-m", "pelm_host", "sync", port, host, "--baud", str(FAST)]
        hosts.append(first := subprocess.Popen(command, stdout=subprocess.DEVNULL))
        assert first.wait(300) == -9
        with Client(port, FAST) as client:
            client.sync(host)
    assert digest(host) == digest(device) == shops[1]


def test_a_sync_costs_little_more_than_the_difference(shops, host, device):
    with connected(device, meter := Meter(), share=True) as client:
        planned = client.sync(host, dry_run=True)
        assert [target.added for target in planned.targets] == [300, 300] and digest(device) != shops[1]
        meter.count = 0
        client.sync(host)
        assert 300 * 1408 < meter.count < 1.15 * 600 * 1408 + 8000
        meter.count = 0
        assert {target.digest for target in client.sync(host).targets} == {shops[1]} and meter.count < 4000


def test_without_share_nothing_leaves_but_a_merge_can_arrive(host, device, tmp_path):
    before = digest(host)
    with connected(device, meter := Meter()) as client, Learner.open(host) as learner:
        for taking in [
            lambda: learner.merge(client),
            lambda: client.backup(tmp_path / "backup"),
            lambda: client.picture("00"),
            lambda: client.rebuild(tmp_path / "new", pelm.Setup(dim=1408, hidden=8)),
        ]:
            with pytest.raises(pelm.NotSharedError, match="--share"):
                taking()
        assert digest(host) == before and meter.count < 200 * 1408
        assert client.merge(host).added >= 300
        assert "--share" in " ".join(client.sync(host).problems) and digest(host) == before


def test_a_read_only_device_gives_but_does_not_take(host, device):
    before = digest(device)
    with connected(device, share=True, read_only=True) as client, Learner.open(host) as learner:
        with pytest.raises(pelm.StoreError, match="--read-only"):
            client.merge(host)
        assert learner.merge(client).added >= 300
    assert digest(device) == before


def test_an_interrupted_backup_and_restore_go_on_from_where_they_were(device, tmp_path):
    file, empty = tmp_path / "shelf.pelm", tmp_path / "empty"
    Learner.create(empty, dim=3).close()
    for store, transfer in ((device, Client.backup), (empty, Client.restore)):
        with connected(store, share=True) as client, pytest.raises(Interrupted):
            transfer(client, file, progress=stop_after(4 * BLOCK_BYTES))
        # Both ends have restarted.
        with connected(store, meter := Meter(), share=True) as client:
            transfer(client, file)
            assert client.summary().dim == 1408
        assert meter.count < 1.05 * (file.stat().st_size - 4 * BLOCK_BYTES) + 5000
    assert digest(file) == digest(empty) == digest(device)
    assert file.stat().st_size < 2 * 330 * 1408 + 100_000, "M has crossed the line"
    assert not [*tmp_path.glob("*.part"), *(tmp_path / "tmp").iterdir()]


def test_the_backbone_crosses_only_to_an_end_that_lacks_it(
    picture_store, photos, tiny_backbone, vector_store, tmp_path
):
    def cost(transfer, file):
        meter.count = 0
        transfer(file)
        return meter.count

    files = [tmp_path / "first.pelm", tmp_path / "second.pelm"]
    with connected(picture_store, meter := Meter(), share=True) as client:
        client.learn(photos)
        first, second = (cost(client.backup, file) for file in files)
        client.forget("red")
        lighter = cost(client.restore, files[1])
        assert len(client.classes()) == 3
    with connected(vector_store, meter, share=True) as client:
        whole = cost(client.restore, files[1])
        assert client.predict(photos / "red/0.jpg")[0].best == "red"
    assert min(first - second, whole - lighter) > 0.8 * tiny_backbone.stat().st_size > max(second, lighter)
    assert files[0].read_bytes() == files[1].read_bytes()


def test_what_arrives_is_checked_like_a_backup(device, host, tmp_path):
    file, before = tmp_path / "shelf.pelm", digest(device)
    with Learner.open(host) as learner:
        learner.backup(file)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with connected(device, meter := Meter(), share=True) as client:
        with pytest.raises(pelm.StoreDamagedError):
            client.restore(file)
        assert meter.count < 2000
        # A host that does not check it first.
        sent = backups.send_file(client._calls, file, lambda *_: None)
        with pytest.raises(pelm.StoreDamagedError):
            client._calls.call(Command.RESTORE, {"file": sent, "commit": True})
        with pytest.raises(pelm.InputError):
            client.exchange(b"\xff" * 1000)
    assert digest(device) == before


def test_a_forgotten_label_leaves_the_servers_files(picture_store, photos, tmp_path):
    label = "a very private label"
    with connected(picture_store, share=True) as client:
        client.config(keep_pictures=True)
        client.enroll("blue", photos / "blue")
        client.enroll(label, photos / "red")
        with pytest.raises(Interrupted):
            client.backup(tmp_path / "shelf.pelm", progress=stop_after(0))
        client.forget(label)
        files = [path for path in (*picture_store.rglob("*"), *(tmp_path / "tmp").rglob("*")) if path.is_file()]
        assert not [path for path in files if re.search(f"{label}|red/0.jpg".encode(), path.read_bytes())]


def test_names_and_kept_pictures_arrive_as_they_would_locally(picture_store, photos, tmp_path):
    large = tmp_path / "größer.png"
    Image.open(photos / "red/0.jpg").resize((1200, 800)).save(large)
    with (
        Learner.open(shutil.copytree(picture_store, tmp_path / "twin")) as local,
        connected(picture_store, share=True) as client,
    ):
        kept = []
        for target in (local, client):
            target.config(keep_pictures=True)
            target.enroll("red", [large, photos / "red/1.jpg"], mirror=True)
            (enrolment,) = target.history(samples=True)
            kept.append({one.name: Image.open(io.BytesIO(target.picture(one.id))) for one in enrolment.samples})
        assert client.merge(local).added == 0
        assert client.save_pictures(tmp_path / "saved") == {"red": 4}
    here, there = kept
    assert list(here) == list(there) and there[str(large)].size == (384, 256)
    for name, picture in here.items():
        assert np.abs(np.asarray(picture, int) - np.asarray(there[name])).mean() < 2
