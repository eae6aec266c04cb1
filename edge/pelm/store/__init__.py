"""The store: a folder that holds what was taught. All SQL, files and migrations are in this package.

store        opens a folder, and gives a `Reading` or a `Change`, each of which is one transaction
ingest       takes in samples
corrections  undo, remove, relabel, rename and forget;  revision: applies them, wherever they were made
regions      named parts of a camera's view;  inbox: the frames that a watch was unsure of
sketch       a short summary of the store's facts, by which a sync finds what differs
history      lists what was taught, and saves the kept pictures
db/          the SQLite database;  files/: the files beside it;  recovery/: backups, checks and repair

docs/store-format.md has a glossary of the words that are used here.
"""

from pelm.store.change import Change
from pelm.store.db.schema import State
from pelm.store.reader import Reading
from pelm.store.store import Store

__all__ = ["Change", "Reading", "State", "Store"]
