"""A report's findings, as sentences."""

import math
from collections.abc import Sequence

from tsr.analysis.effects import Comparison, Effect, others_in, value_in
from tsr.analysis.interactions import Interaction
from tsr.analysis.intervals import Estimate
from tsr.analysis.search import ENOUGH_CONFIGS, FEWEST_CONFIGS, UNFINISHED, Search
from tsr.analysis.study import Study
from tsr.errors import counted, listed
from tsr.figures.scales import Scale
from tsr.monitor import Monitor
from tsr.tracking.record import FINISHED, PRUNED

MOST_SIZED, MOST_LISTED = 3, 8
NEARLY = 2 / 3  # an importance that is this share of the largest cannot be told from it
FEWEST_FOR_BOUNDS = 4  # finished configs
NEAR_BOUND = 0.05  # of a searched range


def findings(study: Study) -> list[str]:
    found = [_best(study)] if study.validated else []
    for effect in study.effects:
        scope = "" if effect.keys or study.best else f"{effect.best} is the best config on its validation images."
        found.append(" ".join(filter(None, [scope, finding(effect), _reconciled(study, effect)])))
    found += [_interaction(interaction, Scale(study.monitor.name)) for interaction in study.interactions]
    for search in study.searches:
        which = f"In search {search.sweep.reference}: " * (len(study.named) > 1)
        found += [which + sentence for sentence in (progress(search), importance(search), *_near_bounds(search))]
    return found


def finding(effect: Effect) -> str:
    if not effect.same_images:
        return f"{effect.title}: {_across_images(effect)}"
    if (best := effect.best) is None:
        return f"{effect.title}: no verdict, since no two runs differ in this alone."
    if not effect.keys:
        return _among_leaders(effect)
    lead = f"{effect.title}: {best} scored {'highest' if effect.monitor.higher_is_better else 'lowest'}"
    if effect.monitor != Monitor():
        lead += f" in {Scale(effect.monitor.name).words}"
    lead += " on average over the other settings" * effect.averaged
    if tied := [
        value for value, mean in effect.means.items() if value != best and math.isclose(mean, effect.means[best])
    ]:
        lead += f", level with {listed(tied, MOST_LISTED)}"
    unjudged = [c for c in effect.deciding if c.clear is None]
    level = {best, *tied}
    own = [c for c in effect.deciding if not (c.clear is None and _is_level(c) and {c.better, c.worse} <= level)]
    parts = {
        "clearly better than": [c for c in own if c.clear and c.better == best],
        "clearly worse, in the trials that pair up, than": [c for c in own if c.clear and c.worse == best],
        "within noise of": [c for c in own if c.clear is False],
        "ahead of": [c for c in own if c.clear is None and c.better == best and not _is_level(c)],
        "level, in the trials that pair up, with": [c for c in own if c.clear is None and _is_level(c)],
        "behind, in the trials that pair up,": [
            c for c in own if c.clear is None and c.worse == best and not _is_level(c)
        ],
    }
    sentences = [f"{lead}.", *(f"It is {words} {_sized(effect, found)}." for words, found in parts.items() if found)]
    sentences += _on_unpaired(effect, [c for found in parts.values() for c in found[:MOST_SIZED]])
    if unjudged:
        sentences.append(_why_no_verdict(unjudged))
    if len(effect.keys) > 1:
        sentences.append("These settings changed together, so the runs cannot tell which of them made the difference.")
    return " ".join(sentences)


def progress(search: Search) -> str:
    counts = {status: len(search.having(status)) for status in (FINISHED, PRUNED, UNFINISHED)}
    fates = f"{counts[FINISHED]:,} finished and {counts[PRUNED]:,} {'was' if counts[PRUNED] == 1 else 'were'} pruned"
    if lacking := counts[UNFINISHED]:
        rest = "The other one has" if lacking == 1 else f"The other {lacking:,} have"
        fates += f". {rest} no score, since a trial failed, was deleted or has yet to finish"
    drawn = f"Of {counted(len(search.draws), 'config')}, {fates}."
    if not search.records:
        return drawn
    first, best, scale = search.records[0], search.records[-1], Scale(search.monitor.name)
    if best is first:
        return f"{drawn} None did better than the first to finish."
    assert best.score is not None and first.score is not None
    gain = scale.amount(Estimate(abs(best.score - first.score)))
    return (
        f"{drawn} The best score came with draw {best.number}, {gain} better than the first to finish. "
        "Being the best of many, it is likely to be a little lucky."
    )


def importance(search: Search) -> str:
    if len(search.space) < 2:
        return (
            f"Only {listed(list(search.space)) or 'one config'} was searched, so there are no importances to compare."
        )
    if (found := search.importances) is None:
        return f"There are too few configs to say which setting matters: that takes {FEWEST_CONFIGS} whose scores vary."
    shares = listed([f"{key} {share:.0%}" for key, share in found.shares.items()], MOST_LISTED)
    if not found.beyond_chance:
        return f"No setting clearly matters most: the importances are {shares}, but chance alone could give those."
    rough = f" With fewer than {ENOUGH_CONFIGS} configs, they are rough." * (len(search.draws) < ENOUGH_CONFIGS)
    leading = [key for key, share in found.shares.items() if share > NEARLY * max(found.shares.values())]
    return f"{' and '.join(leading)} matter{'s' * (len(leading) == 1)} most. The importances are {shares}.{rough}"


def _best(study: Study) -> str:
    if (best := study.best) is None:
        return "No group is named the best, since they were not all validated on the same images."
    scale, estimate = Scale(study.monitor.name), best.estimate(study.monitor.name)
    assert estimate is not None
    level = scale.level(estimate) + f", the mean of {len(best.validated)} trials" * (len(best.validated) > 1)
    if len(study.validated) == 1:
        which = f" of {best.name}" if best.settings else ""
        return f"The {scale.words}{which} is {level}. No other config has a score, so there is no verdict."
    what = "config" if study.searches else "combination" if len(best.settings) > 1 else ""
    return " ".join(filter(None, ["The best", what, f"by {scale.words} is {best.name}, with {level}."]))


def _among_leaders(effect: Effect) -> str:
    nearest, *others = effect.deciding
    amount = Scale(effect.monitor.name).amount(nearest.difference.times(effect.monitor.merit(1)))
    rival = nearest.worse if nearest.better == effect.best else nearest.better
    words = {True: "clearly better than", False: "within noise of", None: "ahead of"}[nearest.clear]
    if _is_level(nearest) and nearest.clear is None:
        sentences = [f"The best config is level with the runner-up, {rival}."]
    elif nearest.better == effect.best:
        sentences = [f"The best config is {words} the runner-up, {rival}, with a lead of {amount}."]
    else:
        sentences = [f"In the trials that pair up, the runner-up, {rival}, is {words} the best config, by {amount}."]
    sentences += _on_unpaired(effect, [nearest])
    if judged := [c for c in others if c.clear is not None]:
        beaten = sum(bool(c.clear) and c.better == effect.best for c in judged)
        if len(judged) == 1:
            sentences.append(f"It is {'not ' * (not beaten)}clearly better than the config after the runner-up.")
        else:
            verdict = f"clearly better than {beaten}" if beaten else "not clearly better than any"
            sentences.append(f"It is {verdict} of the {len(judged)} configs after the runner-up.")
    return " ".join(sentences + [_why_no_verdict([nearest])] * (nearest.clear is None))


def _sized(effect: Effect, comparisons: Sequence[Comparison]) -> str:
    """The best value's rivals, the nearest first, each with the lead over it."""
    scale, named = Scale(effect.monitor.name), []
    for c in comparisons[:MOST_SIZED]:
        rival, amount = c.worse if c.better == effect.best else c.better, c.difference.times(effect.monitor.merit(1))
        if c.clear is False:
            named.append(f"{rival}, {'ahead' if c.better == effect.best else 'behind'} by {scale.amount(amount)}")
        else:
            named.append(rival if _is_level(c) else f"{rival}, by {scale.amount(amount)}")
    more = len(comparisons) - len(named)
    return "; ".join(named) + f"; and {more:,} more" * bool(more)


def _is_level(comparison: Comparison) -> bool:
    return math.isclose(*(sample.mean for sample in comparison.pair.samples))


def _on_unpaired(effect: Effect, comparisons: Sequence[Comparison]) -> list[str]:
    """Where a difference rests on fewer trials than the means do."""
    fewer = [
        f"{c.better} against {c.worse} rests on {counted(pairs, 'pair')} of trials"
        for c in comparisons
        if (pairs := len(c.pair.samples[0].records)) < max(len(effect.scores.get(v, ())) for v in (c.better, c.worse))
    ]
    return [f"The means also cover trials that do not pair up: {'; '.join(fewer)}."] * bool(fewer)


def _why_no_verdict(comparisons: Sequence[Comparison]) -> str:
    if any(comparison.repeats > 1 for comparison in comparisons):
        return "That is no verdict, since the trials have no standard error for it."
    return "A single repeat gives no verdict."


def _reconciled(study: Study, effect: Effect) -> str:
    """Why the best combination may lack the value that is best on average."""
    best, usual = study.best, effect.best
    if best is None or usual is None or not effect.keys or effect.keys[0] not in best.settings:
        return ""
    if (own := value_in(best, effect.keys)) == usual:
        return ""
    others, name = others_in(best, effect.keys), study.monitor.name
    company = " ".join(f"{key}={value}" for key, value in best.settings.items() if key not in effect.keys)
    rivals = [g for g in study.validated if others_in(g, effect.keys) == others and value_in(g, effect.keys) == usual]
    if not rivals:
        return f"The best combination has {own}, since {usual} was not tried with {company}."
    lead = abs((best.mean(name) or 0) - (rivals[0].mean(name) or 0))
    if math.isclose(lead, 0, abs_tol=1e-12):
        return f"The best combination has {own}: with {company}, the two are level."
    sentence = f"The best combination has {own} all the same: with {company}, it is ahead by "
    sentence += f"{Scale(name).amount(Estimate(lead))}."
    if any(effect.setting in (found.setting, found.other) for found in study.interactions):
        return f"{sentence} The settings interact, as follows."
    return f"{sentence} That may be an interaction of the settings, but it is not clear of the noise."


def _interaction(found: Interaction, scale: Scale) -> str:
    first, second = found.values
    (high, larger), (low, smaller) = (
        (value, f"{'ahead' if lead >= 0 else 'behind'} by {scale.amount(Estimate(abs(lead)))}")
        for value, lead in found.leads.items()
    )
    return (
        f"{found.setting} and {found.other} interact{found.where}: against {second}, {first} is {larger} with "
        f"{found.other}={high}, and {smaller} with {low}. That is a clear change, of {scale.amount(found.change)}."
    )


def _near_bounds(search: Search) -> list[str]:
    found = []
    for key, dimension in search.space.items() if len(search.having(FINISHED)) >= FEWEST_FOR_BOUNDS else ():
        if not dimension.choices and key != "seed":
            at = dimension.position(search.records[-1].values[key])
            if at >= 1 - NEAR_BOUND or (at <= NEAR_BOUND and dimension.low):  # there is seldom anything below zero
                end = f"upper bound, {dimension.high:g}" if at > 0.5 else f"lower bound, {dimension.low:g}"
                found.append(f"The best config has {key} at or near its {end}, so a better value may lie beyond.")
    return found


def _across_images(effect: Effect) -> str:
    if not effect.comparisons:
        return (
            "no verdict, since its values were validated on different images, and some images are easier than others. "
            "To compare the models, run tsr evaluate on the same data for each."
        )
    scale, said = Scale(effect.monitor.name), []
    words = {True: "clearly better than {}, by", False: "within noise of {}, ahead by", None: "ahead of {}, by"}
    for c in sorted(effect.comparisons, key=lambda c: not c.clear)[:MOST_SIZED]:
        amount = scale.amount(c.difference.times(effect.monitor.merit(1)))
        said.append(f"{c.better} is {words[c.clear].format(c.worse)} {amount}")
    more = f"; and {counted(len(effect.comparisons) - len(said), 'more pair')}" * (len(effect.comparisons) > len(said))
    unjudged = [c for c in effect.comparisons if c.clear is None]
    return (
        f"its values were not all validated on the same images. In the trials that were, {'; '.join(said)}{more}."
        + (f" {_why_no_verdict(unjudged)}" if unjudged else "")
    )
