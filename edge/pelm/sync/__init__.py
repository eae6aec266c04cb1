"""Sync, merge and rebuild: passing what one store holds to another, in a folder or on a device alike.

session     the host's side: compares the targets, and carries out a sync or a merge
plan        works out what each target must take in
peer        sends each step to one target;  responder: answers it there;  messages: its bytes
facts       a store as the set of facts that is compared and carried
merger      takes in a merge's samples in one transaction
rebuilder   teaches a new store from an old one's embeddings or pictures
"""

from pelm.store.history import save_pictures
from pelm.store.recovery.backup import with_backbone, without_backbone
from pelm.sync.messages import is_change
from pelm.sync.rebuilder import rebuild, setup_of
from pelm.sync.session import check_restore, merge, sync

__all__ = [
    "check_restore",
    "is_change",
    "merge",
    "rebuild",
    "save_pictures",
    "setup_of",
    "sync",
    "with_backbone",
    "without_backbone",
]
