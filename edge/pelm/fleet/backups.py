"""A backup crosses a slow line without its backbone, and gets it back on the other side."""

from pathlib import Path

from pelm.inputs.sources import PathName
from pelm.store.backup import write_backup


def without_backbone(backup: PathName, out: PathName) -> None:
    write_backup(Path(backup), Path(out).absolute(), slim=True)


def with_backbone(backup: PathName, backbone: PathName, out: PathName) -> None:
    write_backup(Path(backup), Path(out).absolute(), backbone=Path(backbone))
