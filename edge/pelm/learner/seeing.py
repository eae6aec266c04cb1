"""A learner's methods for seeing into its store."""

from pathlib import Path

from pelm.answering import describing, judging
from pelm.inputs.sources import PathName
from pelm.learner.opened import Opened
from pelm.results import EnrolmentRecord, Info, Standing, Summary, Suspect
from pelm.store import history
from pelm.target import Progress


class Shows(Opened):
    def summary(self) -> Summary:
        return describing.summary(self._store.state(), self._cameras.numbers)

    def classes(self) -> dict[str, int]:
        """Each label with its count of samples. Backgrounds and "not this" classes are left out."""
        return describing.counts(self._store.state(), "thing")

    def info(self) -> Info:
        return describing.info(self._store, self._answering, self._encoder)

    def backbone_path(self) -> Path | None:
        """The store's own copy, once its checksum is verified."""
        embedder = self._encoder.embedder(self.settings())
        return embedder.path if embedder else None

    def history(self, *, label: str | None = None, samples: bool = False) -> list[EnrolmentRecord]:
        """The enrolments, newest first."""
        with self._store.read() as store:
            return history.history(store, label, samples)

    def review(self) -> list[Suspect]:
        """The samples that look wrong, worst first."""
        return judging.suspects(self._store)

    def standings(self) -> list[Standing]:
        """How well each class stands apart, in the order of the labels."""
        return judging.standings(self._store)

    def picture(self, id: str) -> bytes | None:
        """A sample's kept JPEG, if it has one."""
        with self._store.read() as store:
            return history.picture(store, id)

    def save_pictures(self, folder: PathName, *, progress: Progress | None = None) -> dict[str, int]:
        """Write the kept pictures as class folders. Returns how many of each label."""
        from pelm import sync

        return sync.save_pictures(self._target, folder, progress)
