"""The SQLite database of a store: its connection, its tables with their checksums, and older formats."""
