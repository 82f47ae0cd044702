"""How many more seeds would make a difference clear, and which seeds each sweep or run then lacks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsr.analysis.effects import Comparison, Effect, value_in
from tsr.analysis.groups import Group
from tsr.analysis.intervals import student
from tsr.analysis.noise import SPLIT, Spread, combined
from tsr.analysis.pairs import Judge, Pair
from tsr.tracking.record import RunRecord, Tag

FEWEST, MOST_MORE = 3, 30  # two seeds often miss even a large difference
MOST_DOUBLED = 10
HOPE = 0.1  # the chance that a difference is larger than the seeds are taken to allow


class Outlook(NamedTuple):
    """For a difference that is not clear, if it keeps its size and its noise."""

    comparison: Comparison
    key: str  # of the seeds
    have: int
    more: int | None  # None if no number up to MOST_MORE would do
    floor: float  # the margin that would remain with countless seeds
    by_splits: bool  # whether that comes from the splits, and not from the number of images
    may_reach: float | None = None  # if `more` is only to find out whether the difference is as large as this

    @property
    def out_of_reach(self) -> bool:
        return self.may_reach is None and abs(self.comparison.pair.size) <= self.floor

    @property
    def images_needed(self) -> float | None:
        """For their margin to take only half of the squared difference, and leave the rest to the seeds."""
        pair = self.comparison.pair
        return 2 * pair.samples[0].distinct * (self.floor / pair.size) ** 2 if abs(pair.size) > 1e-12 else None


def outlooks(effect: Effect, comparisons: Sequence[Comparison]) -> list[Outlook]:
    """For those of its comparisons that are not clear. One seed shows no noise to go by, so that gets `FEWEST`."""
    found, judge = [], effect.judge
    judges: dict[tuple[str, int], Judge] = {}

    def margin(pair: Pair, key: str, more: int) -> float:
        """Towards zero."""
        if (key, more) not in judges:
            judges[key, more] = Judge([_grown(other, key, more) for other in judge.pairs], judge.risk, judge.count)
        sampling = judge.image_margins(pair)
        assert sampling
        return combined(judges[key, more].margins(_grown(pair, key, more)), sampling[pair.size < 0])

    for comparison in comparisons:
        pair = comparison.pair
        if comparison.clear or (sampling := judge.image_margins(pair)) is None:
            continue
        margins = judge.margins(pair)
        key = max((source for source in margins if source != SPLIT), key=margins.__getitem__, default="seed")
        rest, images = {s: margin for s, margin in margins.items() if s != key}, sampling[pair.size < 0]
        if key not in margins:
            found.append(Outlook(comparison, key, 1, FEWEST - 1, images, False))
            continue
        floor, size, (variance, have) = combined(rest, images), abs(pair.size), pair.spreads[key]
        tried = range(1, MOST_MORE + 1) if size > floor else ()
        more = next((more for more in tried if size > margin(pair, key, more)), None)
        outlook = Outlook(comparison, key, have, more, floor, rest.get(SPLIT, 0) > images)
        # A few seeds may have made a real difference look too small to settle.
        largest = size + student(have - 1, 2 * HOPE) * variance**0.5
        if more is None and have <= MOST_DOUBLED and largest > margin(pair, key, MOST_MORE):
            outlook = outlook._replace(more=have, may_reach=largest)
        found.append(outlook)
    return found


def seeds_to_add(
    groups: Sequence[Group],
    wanted: Sequence[tuple[Effect, Outlook]],
    sweeps: Collection[str],
    taken: Mapping[str, Collection[int]],
    key: str,
) -> dict[str, list[int]]:
    """By the id of one of these sweeps, or of a run. `taken` are the seeds that a sweep cannot be given again."""
    goals: dict[int, tuple[int, int]] = {}  # by a group's place: seeds in all, and new ones at most
    for effect, outlook in wanted:
        compared = {record.id for sample in outlook.comparison.pair.samples for record in sample.records}
        values, more = (outlook.comparison.better, outlook.comparison.worse), outlook.more or 0
        for place, group in enumerate(groups):
            if value_in(group, effect.keys) in values and any(trial.id in compared for trial in group.trials):
                total, most = goals.get(place, (0, 0))
                goals[place] = max(total, outlook.have + more), max(most, more)
    have = [{seed_of(trial, key) for trial in group.trials} for group in groups]
    holders = defaultdict(list)
    for place, group in enumerate(groups):
        homes = [trial.tags[Tag.PARENT] for trial in group.trials if trial.tags.get(Tag.PARENT) in sweeps]
        for home in dict.fromkeys(homes or [group.trials[0].id]):
            holders[home].append(place)
    # Seeds that other groups have come first, since trials with the same seed make the best pairs.
    known = [seed for seed, _ in Counter(seed for seeds in have for seed in sorted(seeds)).most_common()]
    first_new = max([*known, *(seed for seeds in taken.values() for seed in seeds)], default=-1) + 1
    added = {}
    for home, places in sorted(holders.items(), key=lambda item: -len(item[1])):
        lacking = max((min(goals[p][0] - len(have[p]), goals[p][1]) for p in places if p in goals), default=0)
        if lacking > 0:
            used = set(taken.get(home, ())).union(*(have[place] for place in places))
            added[home] = sorted(
                [*(s for s in known if s not in used), *range(first_new, first_new + lacking)][:lacking]
            )
            for place in places:
                have[place].update(added[home])
    return added


def seed_of(record: RunRecord, key: str) -> int:
    text = str(record.swept.get(key, record.params.get(key)))
    return int(text) if text.isdecimal() else 0


def _grown(pair: Pair, key: str, more: int) -> Pair:
    if (spread := pair.spreads.get(key)) is None:
        return pair
    levels = spread.levels + more
    return pair._replace(spreads=pair.spreads | {key: Spread(spread.variance * spread.levels / levels, levels)})
