"""The engine, which takes inputs through a task to a commit or an answer."""
