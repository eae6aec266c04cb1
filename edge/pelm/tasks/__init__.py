"""What a store learns to do. A task turns a picture into samples, and the sums into answers."""

from pelm.settings import Settings
from pelm.tasks.task import Task


def task_for(settings: Settings) -> Task:
    from pelm.tasks.classify import Classify

    return Classify(settings)
