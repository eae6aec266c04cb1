"""The teaching page: `server` listens, `guard` admits, `routes` translate, and `desk` holds the target.

The browser's half is in static/, and starts at main.js.
"""
