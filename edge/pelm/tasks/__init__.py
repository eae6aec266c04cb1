"""What a store learns to do. A task turns a picture into samples, and the sums into answers."""

import importlib
from functools import cache
from typing import Any

from pelm.settings import Settings
from pelm.tasks.task import Task


@cache
def task_type(name: str) -> type[Task[Any]]:
    """Import one of `settings.TASKS`. Each is a package here, with a class of the same name."""
    task: type[Task[Any]] = getattr(importlib.import_module(f"{__name__}.{name}"), name.title())
    return task


def task_for(settings: Settings) -> Task[Any]:
    return task_type(settings.task)(settings)
