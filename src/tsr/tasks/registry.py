"""Which task a config trains."""

from tsr.config.schema import RunConfig
from tsr.errors import InputError
from tsr.tasks.classification.task import Classification
from tsr.tasks.task import Task


def task_of(config: RunConfig) -> Task:
    if config.data.scenes != bool(config.detection):
        wanted = "data.scenes=true" if config.detection else "detection=scenes"
        raise InputError(
            f"detection needs both 'detection' and 'data.scenes'. Use experiment=detection, or add {wanted}."
        )
    if config.detection:
        from tsr.tasks.detection.task import Detection  # its library for mAP would slow the start of every other run

        return Detection(config)
    return Classification(config)
