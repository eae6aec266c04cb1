"""A learner's methods for keeping what it has learned, and passing it on."""

from typing import TYPE_CHECKING

from pelm.inputs.sources import PathName
from pelm.learner.opened import Opened
from pelm.limits import MAX_WIDTH
from pelm.opening import resolved
from pelm.results import CheckReport, Enrolment, Rebuilt, SyncReport
from pelm.setup import Setup
from pelm.target import Confirm, Progress, Target

if TYPE_CHECKING:
    from pelm.sync.responder import Responder


class Keeps(Opened):
    _responder: "Responder | None" = None

    @staticmethod
    def examine(store: PathName, *, repair: bool = False, backbone: PathName | None = None) -> CheckReport:
        """`check`, for a store that may not open. `backbone` is a sound copy with which to replace a damaged one."""
        from pelm.store.recovery.repair import inspect

        return inspect(resolved(store), repair, None if backbone is None else resolved(backbone))

    @staticmethod
    def salvage(store: PathName, new: PathName, *, backbone: PathName | None = None) -> dict[str, int]:
        """Copy what is whole in a damaged store to a new one. Returns the samples that were lost, by label."""
        from pelm.store.recovery.repair import salvage

        return salvage(resolved(store), resolved(new), None if backbone is None else resolved(backbone))

    def check(self, *, repair: bool = False) -> CheckReport:
        """Verify every checksum. `repair` mends what the rest of the store proves, and destroys nothing."""
        if self._backup is not None:
            # It was verified as it was opened.
            return CheckReport()
        with self._store.let_go(), self._answering.room(MAX_WIDTH):
            return self.examine(self._store.folder, repair=repair)

    def backup(self, file: PathName, *, backbone: bool = True, progress: Progress | None = None) -> None:
        """Without the `backbone`, it restores only to a store that has that one. `progress` is for a port."""
        from pelm.store.recovery import backup

        self._answering.drop_factor()
        backup.write_backup(self._store, resolved(file), slim=not backbone)

    def merge(self, *others: "PathName | Target") -> Enrolment:
        """Add what other stores, backups or devices have learned, from all of them or none. Each sample counts once."""
        from pelm.sync import merger

        return merger.merge_here(self._target, self._store, self._answering, others)

    def sync(
        self,
        *others: "PathName | Target",
        dry_run: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Make this store and the others agree. `confirm` is shown the plan, and may stop it."""
        from pelm import sync

        return sync.sync([self._target, *others], dry_run=dry_run, confirm=confirm, progress=progress)

    def rebuild(self, new: PathName, setup: Setup, *, progress: Progress | None = None) -> Rebuilt:
        """Make a new store from the kept embeddings or pictures. A `setup` with no backbone keeps this one's."""
        from pelm import sync

        return sync.rebuild(self._target, new, setup, progress)

    def exchange(self, request: bytes, *, share: bool = True) -> bytes:
        """One step of a sync or a merge. Without `share`, no embedding or picture is given out."""
        from pelm.sync.responder import Responder

        if self._responder is None:
            self._responder = self._resources.enter_context(Responder(self._store, self._answering))
        return self._responder.respond(request, share)
