"""The validation metric that decides."""

from typing import NamedTuple


class Monitor(NamedTuple):
    """It chooses the weights that a run keeps, and stops, prunes, ranks and gives verdicts."""

    name: str = "val_acc"
    higher_is_better: bool = True

    @property
    def mode(self) -> str:
        """As Lightning and torch spell the direction."""
        return "max" if self.higher_is_better else "min"

    def merit(self, value: float) -> float:
        """The value, with the sign that makes higher better."""
        return value if self.higher_is_better else -value
