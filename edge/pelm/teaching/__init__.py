"""Teaching: the one path from samples to a commit. The slow work comes first, so the write lock is held briefly."""

from pelm.teaching.lesson import Lesson, Presummed

__all__ = ["Lesson", "Presummed"]
