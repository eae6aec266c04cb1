"""The store: a log in SQLite, and M and P in checkpoints. docs/store-format.md gives the bytes."""
