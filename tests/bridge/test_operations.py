"""The table of operations, and what it drives."""

import subprocess
import sys

import pytest

import pelm
from pelm import Learner
from pelm.operations import OPERATIONS, Operations
from pelm_bridge import Client, OlderDeviceError
from pelm_bridge.server.service import Service
from pelm_bridge.wire.numbers import NAMES, Command, Rc
from tests.bridge.rig import FAST, C, connected, error, peer_of, served
from tests.helpers import ROOT, clusters

NEW_OPERATION = '''
import sys
from dataclasses import dataclass
import pytest
from pelm.operations import Operations, Permission, operation

@dataclass(frozen=True)
class Tally:
    total: int
    labels: tuple[str, ...]

@operation(200, Tally, query=True)
def tally(self, *labels: str, secretly: bool = False) -> Permission:
    """Count the samples of some classes."""
    return Permission.SHARE if secretly else Permission.ASK

Operations.tally = tally

import pelm
pelm.Learner.tally = lambda self, *labels, secretly=False: Tally(sum(map(self.classes().get, labels)), labels)

from tests.bridge.rig import connected, on_the_network
from tests.bridge.test_http import Api
with connected(sys.argv[1]) as client:
    assert client.tally("c0", "c2") == Tally(6, ("c0", "c2"))
    with pytest.raises(pelm.NotSharedError):
        client.tally("c0", secretly=True)
with on_the_network(sys.argv[1]) as site:
    api = Api(site.listener.url)
    assert api.get("tally?labels=c0&labels=c2").json() == {"total": 6, "labels": ["c0", "c2"]}
    assert "/api/v1/tally" in api.get("openapi.json").json()["paths"]
'''


def test_one_row_and_one_method_make_an_operation_that_works_on_the_line_and_over_http(vector_store):
    with Learner.open(vector_store) as learner:
        learner.learn(list(zip(*clusters(9), strict=True)))
    subprocess.run([sys.executable, "-c", NEW_OPERATION, vector_store], cwd=ROOT, check=True)


def test_each_row_has_a_number_of_its_own_and_a_method_of_learner():
    assert len(NAMES) == len(Command) + len(OPERATIONS)
    assert all(getattr(Learner, name) is not getattr(Operations, name) for name in OPERATIONS)


def test_a_reply_has_only_its_documented_keys_unless_more_are_asked_for(vector_store):
    with peer_of(vector_store) as peer:
        peer.change(C.ENROLL, label="a", vector=clusters(1)[0].tobytes())
        assert peer.finish(C.UNDO, dry_run=True) == {"removed": {"a": 1}, "residue": 0}
        assert peer.finish(C.UNDO, dry_run=True, whole=True)["result"]["removed"] == {"a": 1}
        assert peer.finish(C.UNDO, dry_run=1) == peer.finish(C.UNDO, force=True) == error(Rc.MALFORMED)


@pytest.mark.parametrize("limits", [{}, {"command": 17}])
def test_an_older_device_is_refused_at_hello_with_the_way_to_upgrade(vector_store, monkeypatch, limits):
    hello = Service.hello
    monkeypatch.setattr(Service, "hello", lambda self: {**hello(self), "software": "pelm 0.1.0", "limits": limits})
    with served(vector_store) as port, pytest.raises(OlderDeviceError, match=r"pelm 0\.1\.0.*`pelm deploy`"):
        Client(port, FAST, connect_timeout_s=60)


def test_a_peer_that_may_not_back_a_store_up_may_not_replace_or_trim_it(vector_store, tmp_path):
    with Learner.open(vector_store) as learner:
        learner.backup(tmp_path / "empty.pelm")
        learner.enroll("a", clusters(9)[0])
    with connected(vector_store) as client:
        for destructive in (lambda: client.restore(tmp_path / "empty.pelm"), lambda: client.config(keep=0)):
            with pytest.raises(pelm.NotSharedError, match="--share"):
                destructive()
        assert client.config(strictness=0.3)["strictness"] == 0.3 and client.info().embeddings_kept == 9
