"""Backups, and finding and repairing damage."""
