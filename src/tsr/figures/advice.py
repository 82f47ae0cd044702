"""What to run next: the seeds that would settle a verdict, more of a search, and the best trial again."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tsr.analysis.effects import Effect
from tsr.analysis.intervals import Estimate
from tsr.analysis.search import ENOUGH_CONFIGS, Search
from tsr.analysis.seeds import FEWEST, MOST_MORE, Outlook, seed_of, seeds_to_add
from tsr.analysis.settings import FOLD
from tsr.analysis.study import Study
from tsr.errors import counted, listed
from tsr.figures.scales import Scale
from tsr.tracking.record import FINISHED, RunRecord, Tag, ranked
from tsr.trust import ALWAYS, within

MOST_NAMED = 3
SPLIT_KEYS = {"data.val_share": "null", FOLD: "null", "data.folds": "5"}  # with their defaults
TYPED_TARGETS = re.compile(r"""_target_\s*[=:]\s*['"]?([\w.,]+)""")


class Advice(NamedTuple):
    sentences: list[str]
    commands: list[str]


def advice(study: Study) -> list[Advice]:
    found = [_on_seeds(study), _beyond_seeds(study), *map(_on_search, study.searches)]
    return [each for each in found if each.sentences]


def training_again(study: Study) -> Advice | None:
    if (best := study.best) is None:
        return None
    trial = ranked(best.trials, best.monitor)[0]
    which = "one of the best group's trials" if len(best.validation) > 1 else "the best group's best trial"
    commands = [_command("reproduce", trial, trial.id), trial.tags.get(Tag.COMMAND, "")]
    if not commands[1].startswith("tsr train"):
        del commands[1]  # tsr reproduce or extend, whose source may be gone
    lead = "Either of these trains" if len(commands) > 1 else "This trains"
    return Advice([f"{lead} {which if len(best.repeats) > 1 else 'the best run'}, {trial.name}, again:"], commands)


def consent_flags(record: RunRecord) -> list[str]:
    """The arguments that give another command the trust that the record's own command had."""
    command = record.tags.get(Tag.COMMAND, "")
    try:
        words = shlex.split(command)
    except ValueError:  # MLflow has cut it short
        words = command.split()
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("-") else [word])]
    flags = {"--config-dir": "--config-dir", "-cd": "--config-dir", "--trust": "--trust"}
    pairs = [(flags[word], value) for word, value in pairwise(words) if word in flags]
    # Typing a _target_ is consent too, which a saved config needs to be given again.
    typed = [target for word in words for found in TYPED_TARGETS.findall(word) for target in found.split(",")]
    trusted = [*ALWAYS, "torchmetrics.classification", *(value for flag, value in pairs if flag == "--trust")]
    pairs += [("--trust", target) for target in typed if "." in target and not within(target, trusted)]
    return [word for pair in dict.fromkeys(pairs) for word in pair]


def _on_seeds(study: Study) -> Advice:
    sentences = []
    for effect, outlooks in study.outlooks:
        repeated = [outlook for outlook in outlooks if outlook.have > 1]
        possible = [outlook for outlook in repeated if not outlook.out_of_reach]
        sentences += [_outlook(effect, outlook) for outlook in possible[:MOST_NAMED]]
        if rest := possible[MOST_NAMED:]:
            sentences[-1] += f" Seeds may also settle {counted(len(rest), 'more comparison')}."
        if hopeless := [outlook for outlook in repeated if outlook.out_of_reach]:
            sentences.append(_out_of_reach(effect, hopeless))
    wanted = [(effect, outlook) for effect, outlooks in study.outlooks for outlook in outlooks if outlook.more]
    commands, trials = _seed_commands(study, wanted)
    if commands:
        if single := [outlook for _, outlook in wanted if outlook.have == 1]:
            sentences.append(_on_single_seed(study, single))
        if any(outlook.have > 1 for _, outlook in wanted):
            sentences.append("Adding seeds again and again until a verdict is clear makes a false one more likely.")
        lone = any(command.startswith("tsr reproduce") for command in commands)
        sentences.append(f"This adds {counted(trials, 'trial')}{'. Name the new runs in the next report too' * lone}:")
    return Advice(sentences, commands)


def _outlook(effect: Effect, outlook: Outlook) -> str:
    lead, size = _about(effect, [outlook]), _amount(effect, outlook.comparison.pair.size)
    if outlook.more is None:
        return f"{lead}: a difference of {size} would take over {MOST_MORE} more seeds to settle."
    seeds = counted(outlook.more, "more seed") + f" for {outlook.key}" * (outlook.key != "seed")
    if outlook.may_reach is None:
        return f"{lead}: about {seeds} would settle it, if the difference stays at {size}."
    return (
        f"{lead}: the difference of {size} is too small to settle. But the {outlook.have} seeds vary so much that the "
        f"true one may be {_amount(effect, outlook.may_reach)}. About {seeds} would show if it is worth going on."
    )


def _out_of_reach(effect: Effect, outlooks: Sequence[Outlook]) -> str:
    largest = max(outlooks, key=lambda outlook: abs(outlook.comparison.pair.size))
    size = _amount(effect, largest.comparison.pair.size) + " or less" * (len(outlooks) > 1)
    cause = "the spread between splits alone leaves" if largest.by_splits else "the validation images alone leave"
    return (
        f"{_about(effect, outlooks)}: no number of seeds would settle a difference of {size}, since {cause} a margin "
        f"of {_amount(effect, largest.floor)}."
    )


def _about(effect: Effect, outlooks: Sequence[Outlook]) -> str:
    """Which comparisons they are for."""
    pairs = [(outlook.comparison.better, outlook.comparison.worse) for outlook in outlooks]
    if effect.best is None:
        return f"{effect.title}, {listed([' against '.join(pair) for pair in pairs], MOST_NAMED)}"
    rivals = [worse if better == effect.best else better for better, worse in pairs]
    if effect.keys:
        return f"{effect.title}, {effect.best} against {listed(rivals)}"
    places = [f"number {list(effect.scores).index(rival) + 1}" for rival in rivals]
    return f"The best config against {listed(places)} of the ranking{effect.where}"


def _amount(effect: Effect, difference: float) -> str:
    return Scale(effect.monitor.name).amount(Estimate(abs(difference)))


def _beyond_seeds(study: Study) -> Advice:
    if not (outlooks := [o for _, found in study.outlooks for o in found if o.have > 1 and o.out_of_reach]):
        return Advice([], [])
    rest = "Until then either may be better. Choose by cost only if no difference within the interval would matter."
    if all(outlook.by_splits for outlook in outlooks):
        return Advice([f"Where seeds cannot help, more data would, or more splits of it. {rest}"], [])
    needs = [(need, o) for o in outlooks if not o.by_splits and (need := o.images_needed)]
    amount = ""
    if needs:
        need, outlook = min(needs, key=lambda found: found[0])
        have = outlook.comparison.pair.samples[0].distinct
        amount = f": about {float(f'{need:.2g}'):,.0f} in place of {have:,.0f}" + ", or more" * (len(outlooks) > 1)
    compared = [record for o in outlooks for sample in o.comparison.pair.samples for record in sample.records]
    sentences, commands = _on_folds(study, compared)
    return Advice([f"Where seeds cannot help, more validation images would{amount}. {rest}", *sentences], commands)


def _on_folds(study: Study, compared: Sequence[RunRecord]) -> Advice:
    if any(len(group.validation) > 1 for group in study.groups):
        return Advice([], [])
    lead, homes = "Folds validate on all the training images.", {record.tags.get(Tag.PARENT) for record in compared}
    sweeps = [sweep for sweep in study.sweeps if sweep.id in homes]
    members = [*compared, *(trial for trial in study.trials if trial.tags.get(Tag.PARENT, "") in homes)]
    shares, folds, counts = ({t.params.get(key, unset) for t in members} for key, unset in SPLIT_KEYS.items())
    count = min(map(int, counts))
    every = f"{FOLD}={','.join(map(str, range(count)))}"
    typed = every + " data.val_share=null" * (shares != {"null"})
    if any(search.sweep.id in homes for search in study.searches):
        return Advice(
            [f"{lead} A search cannot take them on, so sweep its leading configs as a grid, with {typed}."], []
        )
    if len(sweeps) < len(homes) or shares | folds != {"null"} or len(counts) > 1:
        return Advice([f"{lead} For that, train these configs in a new sweep, with {typed}."], [])
    return Advice(
        [f"{lead} This adds {count} trials for each that there is, and the report judges them apart from those:"],
        [_command("extend", sweep, sweep.reference, every) for sweep in sweeps],
    )


def _on_single_seed(study: Study, outlooks: Sequence[Outlook]) -> str:
    sentence = f"One seed does not show how much seeds differ. That takes {FEWEST} or more."
    if all(outlook.out_of_reach for outlook in outlooks):
        floor = Scale(study.monitor.name).amount(Estimate(min(outlook.floor for outlook in outlooks)))
        sentence += (
            f" But the validation images alone leave a margin of {floor} or more, so the differences would have to "
            "grow to become clear."
        )
    return sentence


def _seed_commands(study: Study, wanted: Sequence[tuple[Effect, Outlook]]) -> tuple[list[str], int]:
    """And the number of trials that they add. A search that drew its seeds cannot be given more."""
    fixed = {search.sweep.id for search in study.searches if "seed" in search.space}
    sweeps = {sweep.id: sweep for sweep in study.sweeps if sweep.id not in fixed}
    runs = {trial.id: trial for trial in study.trials}
    commands, trials = [], 0
    for key in dict.fromkeys(outlook.key for _, outlook in wanted):
        members = {id: [trial for trial in study.trials if trial.tags.get(Tag.PARENT) == id] for id in sweeps}
        taken = {id: {seed_of(trial, key) for trial in found} for id, found in members.items()}
        for id, planned in study.planned_seeds.items() if key == "seed" else ():
            taken.setdefault(id, set()).update(planned)
        own = [(effect, outlook) for effect, outlook in wanted if outlook.key == key]
        for id, seeds in seeds_to_add(study.groups, own, sweeps, taken, key).items():
            if id in sweeps:
                commands.append(
                    _command("extend", sweeps[id], sweeps[id].reference, f"{key}={','.join(map(str, seeds))}")
                )
                trials += len(seeds) * _trials_a_seed(study, id, members[id], key)
            else:
                commands += [_command("reproduce", runs[id], runs[id].reference, f"{key}={seed}") for seed in seeds]
                trials += len(seeds)
    return commands, trials


def _trials_a_seed(study: Study, sweep_id: str, trials: Sequence[RunRecord], key: str) -> int:
    for search in study.searches:
        if search.sweep.id == sweep_id:
            return len(search.having(FINISHED))
    return len({str([item for item in sorted(trial.swept.items()) if item[0] != key]) for trial in trials})


def _on_search(search: Search) -> Advice:
    drawn = len(search.draws)
    if search.sweep.status != FINISHED or drawn < search.size or not search.records:
        return Advice([], [])  # it is under way, or has drawn all that there is
    if drawn >= ENOUGH_CONFIGS and search.records[-1].number <= drawn * 2 // 3:
        return Advice([f"The last {drawn - search.records[-1].number:,} configs of the search brought no gain."], [])
    why = f"has drawn only {counted(drawn, 'config')}" if drawn < ENOUGH_CONFIGS else "was still improving"
    total = f"hydra.sweeper.n_trials={max(ENOUGH_CONFIGS, drawn + max(10, drawn // 2))}"
    command = _command("extend", search.sweep, search.sweep.reference, total)
    return Advice([f"The search {why}, so more may find a better one:"], [command])


def _command(name: str, record: RunRecord, reference: str, *overrides: str) -> str:
    return " ".join(["tsr", name, reference, *map(shlex.quote, [*consent_flags(record), *overrides])])
