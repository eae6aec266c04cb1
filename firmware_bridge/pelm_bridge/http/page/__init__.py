"""The teaching page. `server` listens, `routes` turns requests into calls, and `session` holds the target.

The browser's half is in static/, and starts at main.js.
"""
