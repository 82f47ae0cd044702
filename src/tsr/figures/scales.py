"""How a metric is named and written: a share in percent, and anything else as a plain number."""

from typing import NamedTuple

from tsr.analysis.intervals import Estimate
from tsr.tracking.record import is_share, score_text

WORDS = {"val_acc": "validation accuracy", "val_f1": "validation macro-F1", "val_loss": "validation loss"}
WORDS |= {"val_map50": "validation mAP50", "val_map": "validation mAP"}
SHORT = {"acc": "", "f1": " F1", "map50": " mAP50", "map": " mAP"}


class Scale(NamedTuple):
    metric: str

    @property
    def words(self) -> str:
        return WORDS.get(self.metric, self.metric)

    @property
    def title(self) -> str:
        """To begin a sentence. The name of a user's metric stays as it is."""
        return self.words[0].upper() + self.words[1:] if self.metric in WORDS else self.words

    @property
    def factor(self) -> int:
        return 100 if is_share(self.metric) else 1

    @property
    def axis(self) -> str:
        return self.words + ", %" * is_share(self.metric)

    @property
    def suffix(self) -> str:
        """What follows a percentage to say what it is of. Accuracy goes without saying."""
        return SHORT.get(self.metric.partition("_")[2], "")

    @property
    def column(self) -> str:
        split, _, name = self.metric.partition("_")
        return f"{split}{SHORT[name]} %" if is_share(self.metric) else self.metric

    @property
    def difference_column(self) -> str:
        if is_share(self.metric):
            return f"{SHORT[self.metric.partition('_')[2]]} difference, points".strip()
        return f"{self.metric} difference"

    def amount(self, difference: Estimate) -> str:
        """A difference, in a sentence."""
        value, _, interval = self.text(difference).partition(" ")
        return " ".join(filter(None, [value, "points" * is_share(self.metric), interval]))

    def level(self, score: Estimate) -> str:
        """A score, in a sentence."""
        value, _, interval = self.text(score).partition(" ")
        return f"{value}{'%' * is_share(self.metric)} {interval}".strip()

    def text(self, estimate: Estimate, sign: str = "") -> str:
        if is_share(self.metric):
            return estimate.percent(sign)
        if estimate.low is None or estimate.high is None:
            return score_text(estimate.value, sign)
        value, low, high = (score_text(number, sign) for number in (estimate.value, estimate.low, estimate.high))
        return f"{value} ({low} to {high})"
