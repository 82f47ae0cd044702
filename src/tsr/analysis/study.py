"""All that a report is about: some sweeps and runs, and what they show together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tsr.analysis.effects import Effect, effects
from tsr.analysis.groups import Curves, Group, group_trials, rankings, usable
from tsr.analysis.interactions import Interaction, interactions
from tsr.analysis.learning_curve import Lines, learning_curves
from tsr.analysis.search import UNFINISHED, Search
from tsr.analysis.seeds import Outlook, outlooks
from tsr.analysis.settings import Settings, differing
from tsr.monitor import Monitor
from tsr.tracking.record import FINISHED, RunRecord


@dataclass(frozen=True)
class Study:
    named: Sequence[RunRecord]  # the sweeps and runs that were asked for, each once
    trials: Sequence[RunRecord]  # those runs, and the sweeps' trials
    monitor: Monitor
    curves: Curves = field(default_factory=dict)
    searches: Sequence[Search] = ()
    deleted: Mapping[str, list[int]] = field(default_factory=dict)  # the numbers of trials, by their sweep's id
    planned_seeds: Mapping[str, set[int]] = field(default_factory=dict)  # where the trials may not show them all
    named_twice: Sequence[RunRecord] = ()
    defaults: Mapping[str, str] = field(default_factory=dict)  # for the params that older runs lack

    @property
    def sweeps(self) -> list[RunRecord]:
        return [record for record in self.named if record.is_sweep]

    @cached_property
    def short_of_seeds(self) -> list[RunRecord]:
        """The finished trials of configs that a search has not scored with all its seeds. A lucky seed would win."""
        draws = [draw for search in self.searches if search.seeds > 1 for draw in search.having(UNFINISHED)]
        return [trial for draw in draws for trial in draw.trials if trial.status == FINISHED]

    @cached_property
    def counted(self) -> list[RunRecord]:
        left_out = {trial.id for trial in self.short_of_seeds}
        return [trial for trial in usable(self.trials) if trial.id not in left_out]

    @cached_property
    def settings(self) -> Settings:
        return differing(self.counted, self.defaults)

    @cached_property
    def groups(self) -> list[Group]:
        return group_trials(self.counted, self.curves, self.monitor, self.settings.by_run)

    @cached_property
    def validated(self) -> list[Group]:
        return [group for group in self.groups if group.validation]

    @cached_property
    def best(self) -> Group | None:
        """None unless all groups were validated on the same images."""
        found = rankings(self.validated)
        return found[0][0] if len(found) == 1 else None

    @cached_property
    def effects(self) -> list[Effect]:
        return effects(self.groups)

    @cached_property
    def interactions(self) -> list[Interaction]:
        return interactions(self.effects)

    @cached_property
    def learning_curves(self) -> list[Lines]:
        return learning_curves(self.validated, self.effects)

    @cached_property
    def outlooks(self) -> list[tuple[Effect, list[Outlook]]]:
        """Of a search's leading configs, only the runner-up decides which is the best."""
        asked = ((e, e.deciding if e.keys or not self.searches else e.deciding[:1]) for e in self.effects)
        return [(effect, found) for effect, comparisons in asked if (found := outlooks(effect, comparisons))]
