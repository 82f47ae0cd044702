"""A run's description in the MLflow UI."""

from tsr.tracking.record import RunRecord

DESCRIPTION = "mlflow.note.content"


def notes_of(record: RunRecord) -> str:
    """What the user has written there."""
    return record.tags.get(DESCRIPTION, "").strip()
