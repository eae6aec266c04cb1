import tempfile

import pytest

from pelm import Learner
from pelm_export import backbone_file
from tests.bridge.rig import KEY, connected, connected_by_http, write_video


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    """A server leaves a half-sent restore there for its next start."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.fixture(params=["line", "http"])
def connect(request):
    """Serves a store, and gives a `Client` of it: once over a serial line, and once over HTTP."""
    return connected if request.param == "line" else connected_by_http


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "pelm.key").write_bytes(KEY + b"\n")
    return tmp_path / "pelm.key"


@pytest.fixture
def vector_store(tmp_path):
    Learner.create(tmp_path / "vectors", dim=24, hidden=16).close()
    return tmp_path / "vectors"


@pytest.fixture
def picture_store(tmp_path, tiny_backbone):
    Learner.create(tmp_path / "pictures", tiny_backbone, hidden=16).close()
    return tmp_path / "pictures"


@pytest.fixture
def grid_store(tmp_path, monkeypatch):
    """Makes a store for the inspect or the find task, on a small random network, and teaches it some pairs."""
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))

    def make(task, pairs=()):
        with Learner.create(tmp_path / task, backbone_file("random-cnn", task), task=task, hidden=128) as learner:
            if pairs:
                learner.learn(pairs)
        return tmp_path / task

    return make


@pytest.fixture(scope="session")
def videos(photos, tmp_path_factory):
    """`--camera` values: camera 0 shows the six red photos in turn, and camera 1 the green."""
    folder = tmp_path_factory.mktemp("videos")
    files = [write_video(folder / f"{name}.avi", sorted((photos / name).iterdir())) for name in ("red", "green")]
    return [f"{number}={file}" for number, file in enumerate(files)]
