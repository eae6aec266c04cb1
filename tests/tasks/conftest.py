import pytest

from pelm import Learner
from pelm_export import backbone_file


@pytest.fixture(scope="session")
def create(tmp_path_factory):
    """Makes a store for a task, on a small random network that needs no download."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PELM_CACHE", str(tmp_path_factory.mktemp("cache")))
        backbones = {task: backbone_file("random-cnn", task) for task in ("inspect", "find")}

    def create(folder, task, **options):
        return Learner.create(folder, backbones[task], task=task, threads=1, **{"hidden": 128, **options})

    return create
