"""Keeping stores in step, and passing on what they hold. It is written against `Target`, for folders and ports alike.

syncing     compares the targets, plans, and carries out the plan
merging     brings one side's samples to the other
peer        the host's side of each step;  responder: the store's side;  messages: their bytes
sketch      finds the few keys by which two large sets differ
"""

from pelm.store.history import save_pictures
from pelm.store.recovery.backup import with_backbone, without_backbone
from pelm.sync.merger import merge
from pelm.sync.messages import is_change
from pelm.sync.rebuilder import rebuild, setup_of
from pelm.sync.session import sync

__all__ = ["is_change", "merge", "rebuild", "save_pictures", "setup_of", "sync", "with_backbone", "without_backbone"]
