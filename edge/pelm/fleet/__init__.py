"""Keeping stores in step, and passing on what they hold. It is written against `Target`, for folders and ports alike.

syncing     compares the targets, plans, and carries out the plan
merging     brings one side's samples to the other
peer        the host's side of each step;  responder: the store's side;  messages: their bytes
sketch      finds the few keys by which two large sets differ
"""

from pelm.fleet.backups import with_backbone, without_backbone
from pelm.fleet.merging import merge
from pelm.fleet.messages import is_change
from pelm.fleet.pictures import save_pictures
from pelm.fleet.rebuilding import rebuild, setup_of
from pelm.fleet.syncing import sync

__all__ = ["is_change", "merge", "rebuild", "save_pictures", "setup_of", "sync", "with_backbone", "without_backbone"]
