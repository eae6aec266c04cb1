"""The store: typed rows in and out. All SQL, files and migrations are in this package.

Store       opens a folder, and gives a `Reading` or a `Change`, each one transaction
ingest   takes in samples;  corrections: undo, remove, relabel, rename and forget
merge, facts    another store's samples; the pieces that a sync compares and carries
records     history and pictures;  backup, check: copies, damage and its repair
"""

from pelm.store.change import Change
from pelm.store.db.schema import State
from pelm.store.reader import Reading
from pelm.store.store import Store

__all__ = ["Change", "Reading", "State", "Store"]
