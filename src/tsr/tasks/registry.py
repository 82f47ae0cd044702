"""Which task a config trains."""

from tsr.config.schema import RunConfig
from tsr.tasks.classification.task import Classification
from tsr.tasks.task import Task


def task_of(config: RunConfig) -> Task:
    return Classification(config)
