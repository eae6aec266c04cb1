"""The page. `routes` has what it needs beyond the API, and `session` holds the target that all its tabs share.

The browser's half is in static/, and starts at main.js.
"""
