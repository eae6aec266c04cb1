"""The commands that need the store. A handler checks its request at once, and returns the work for a job to do."""

from collections.abc import Callable

from pelm_bridge.server.access import Request
from pelm_bridge.server.commands import asking, correcting, sharing, teaching
from pelm_bridge.server.jobs import Work
from pelm_bridge.server.service import Service
from pelm_bridge.wire.numbers import Command

HANDLERS: dict[int, Callable[[Service, Request], Work]] = {
    Command.ENROLL: teaching.enroll,
    Command.STAGE: teaching.stage,
    Command.KNOWN: teaching.known,
    Command.PREDICT: asking.predict,
    Command.CLASSES: asking.classes,
    Command.SUMMARY: asking.summary,
    Command.INFO: asking.info,
    Command.SOLVE: asking.solve,
    Command.HISTORY: asking.history,
    Command.REVIEW: asking.review,
    Command.STANDINGS: asking.standings,
    Command.UNDO: correcting.undo,
    Command.FORGET: correcting.forget,
    Command.REMOVE: correcting.remove,
    Command.RELABEL: correcting.relabel,
    Command.RENAME: correcting.rename,
    Command.CONFIG: correcting.config,
    Command.TUNE: correcting.tune,
    Command.CHECK: correcting.check,
    Command.SNAPSHOT: sharing.snapshot,
    Command.PREVIEW: sharing.preview,
    Command.PICTURE: sharing.picture,
    Command.EXCHANGE: sharing.exchange,
    Command.BACKUP: sharing.backup,
    Command.RESTORE: sharing.restore,
}
