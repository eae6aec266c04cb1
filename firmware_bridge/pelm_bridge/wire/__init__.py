"""Bytes in, messages out, and back. Nothing here does I/O."""
