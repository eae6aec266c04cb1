"""Finding weights, and the cache of converted ones. The hub's client is replaced, so nothing is contacted."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

from pelm import InputError
from pelm_export import DEFAULT_BACKBONE, backbone_file, backbones
from pelm_export.hub import find_weights


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def refusal(status):
    error = OSError("refused")
    error.response = SimpleNamespace(status_code=status)
    return error


def hidden(cause):
    error = ConnectionError("no connection")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (refusal(404), r"does not offer config.json of a/b \(HTTP 404\)"),
        (hidden(refusal(403)), "HTTP 403"),
        (hidden(refusal(503)), "Cannot download a/b"),
        (TimeoutError(), "check the network, or fetch its model.safetensors"),
    ],
)
def test_a_refusal_is_told_from_a_dead_network(monkeypatch, error, cause):
    def download(name, file, revision, local_files_only=False):
        raise FileNotFoundError if local_files_only else error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=cause):
        backbone_file("a/b")


def test_the_hub_is_not_asked_for_what_is_here_and_the_default_is_pinned(tiny_weights, monkeypatch):
    asked = []

    def download(name, file, revision, local_files_only=False):
        asked.append((len(revision), local_files_only))
        return tiny_weights / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert find_weights(DEFAULT_BACKBONE).file == tiny_weights / "model.safetensors"
    assert asked == [(40, True)] * 2


@pytest.mark.parametrize("name", ["resnet18", "models/gone.onnx", "a/b/c", "../b", ""])
def test_a_name_that_is_nothing_never_reaches_the_hub(monkeypatch, tmp_path, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("asked"))
    with pytest.raises(InputError, match=r"no file, folder or hub name|has no model\.safetensors"):
        backbone_file(name)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_a_damaged_file_is_named(tiny_weights, tmp_path, file):
    folder = shutil.copytree(tiny_weights, tmp_path / "weights")
    (folder / file).write_text("{")
    with pytest.raises(InputError, match=f"Cannot read .*{file}"):
        backbone_file(folder)


def test_a_file_is_made_once_and_again_if_it_is_damaged(tiny_weights, cache, monkeypatch):
    file = backbone_file(tiny_weights)
    whole = file.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(backbones, "read_backbone", None)
        assert backbone_file(tiny_weights) == file
    file.write_bytes(whole[:-1])
    assert backbone_file(tiny_weights).read_bytes() == whole and list(cache.iterdir()) == [file]


def test_changed_settings_are_not_served_from_the_cache(tiny_weights, tmp_path):
    folder = shutil.copytree(tiny_weights, tmp_path / "weights")
    before = backbone_file(folder).read_bytes()
    (folder / "config.json").write_text('{"pretrained_cfg": {"mean": [0.5, 0.5, 0.5]}}')
    assert backbone_file(folder).read_bytes() != before


def test_a_cache_that_cannot_be_written(tiny_weights, cache):
    cache.write_text("a file in the way")
    with pytest.raises(InputError, match="set PELM_CACHE"):
        backbone_file(tiny_weights)
