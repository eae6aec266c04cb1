"""`Learner`: a store on this machine. Each group of its methods has a file here, and hands its work on."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pelm.backbone.embedder import describe
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.inputs.sources import PathName
from pelm.learner.asking import Answers
from pelm.learner.correcting import Corrects
from pelm.learner.keeping import Keeps
from pelm.learner.opened import checked_threads
from pelm.learner.seeing import Shows
from pelm.learner.teaching import Teaches
from pelm.limits import DEFAULT_KEEP
from pelm.opening import resolved
from pelm.setup import Setup
from pelm.store import Store
from pelm.store.store import check_vacant

if TYPE_CHECKING:
    from pelm.cameras import Camera


class Learner(Teaches, Answers, Shows, Corrects, Keeps):
    """Learns classes into a store, and recognises them. Make one with `create` or `open`.

    Every change is durable when its method returns, and has not happened at all if it raises; only `learn` and
    `sync` keep their finished steps. A `request_id` makes a change safe to retry: it acts once.

    Threads may share one. Each call sees one whole state of the store that is in the folder at the time.
    """

    @classmethod
    def create(
        cls,
        store: PathName,
        backbone: PathName | None = None,
        *,
        setup: Setup | None = None,
        dim: int | None = None,
        hidden: int = DEFAULT_HIDDEN,
        dtype: str | None = None,
        readout: str = "cosine",
        seed: int = 0,
        keep: int | str = DEFAULT_KEEP,
        fit: str = "crop",
        depth: int = 1,
        activation: str = "relu",
        weights: str = "sign",
        direct_link: bool = True,
        raw: bool = False,
        divide_by: float = 1.0,
        c: float | None = None,
        threads: int | None = None,
        **others: Any,
    ) -> "Learner":
        """A new store, for pictures given a backbone file, or else for vectors of `dim` values.

        It never downloads: `pelm_export.backbone_file` turns a hub name into a file. The keywords are the fields
        of `Setup`. Those that are not at their defaults override `setup`.
        """
        keywords = Setup(
            backbone=backbone,
            dim=dim,
            hidden=hidden,
            dtype=dtype,
            readout=readout,
            seed=seed,
            keep=keep,
            fit=fit,
            depth=depth,
            activation=activation,
            weights=weights,
            direct_link=direct_link,
            raw=raw,
            divide_by=divide_by,
            c=c,
            **others,
        )
        setup, threads = keywords.over(setup), checked_threads(threads)
        file = setup.backbone_file
        Store.create(resolved(store), setup.settings(describe(file) if file else None), file).close()
        return cls(store, threads)

    @classmethod
    def open(
        cls, store: PathName, *, threads: int | None = None, cameras: "Mapping[int, Camera] | None" = None
    ) -> "Learner":
        """`store` may also be a backup, which answers but cannot be changed."""
        return cls(store, threads, cameras)

    @classmethod
    def restore(cls, store: PathName, file: PathName) -> "Learner":
        """Make `store` hold what a backup holds, in place of anything that it holds now, and open it."""
        from pelm.store.recovery import backup

        backup.restore(resolved(store), resolved(file))
        return cls.open(store)

    @staticmethod
    def check_vacant(store: PathName) -> None:
        """Refuse a place where `create` would be refused, before any slow preparation."""
        check_vacant(resolved(store))

    def __enter__(self) -> "Learner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
