"""What a search draws from: an override's values as a distribution of Optuna's."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import RangeSweep
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tsr.config.overrides import parse
from tsr.config.space import MAX_TRIALS
from tsr.errors import InputError


def distribution_of(line: str) -> BaseDistribution:
    override = parse(line)
    sweep: Any = override.value()
    try:
        if override.is_interval_sweep():
            if isinstance(sweep.start, int) and isinstance(sweep.end, int):
                return IntDistribution(sweep.start, sweep.end, log="log" in sweep.tags)
            return FloatDistribution(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and isinstance(steps := sweep.range(), range):
            return IntDistribution(min(steps[0], steps[-1]), max(steps[0], steps[-1]), step=abs(steps.step))
        if isinstance(sweep, RangeSweep):
            sweep.shuffle = False  # which would list all of it first
        if not override.is_sweep_override():
            raise ValueError("it has only one value.")
        if len(choices := list(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))) > MAX_TRIALS:
            raise ValueError(f"it has more than {MAX_TRIALS:,} values. Use interval().")
        return CategoricalDistribution(choices)
    except (ValueError, IndexError) as error:
        raise InputError(f"cannot search '{line}': {error}") from error


def bounds(distribution: Any) -> Sequence[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    if isinstance(distribution, FloatDistribution):  # the upper bound itself is never drawn
        return distribution.low, math.nextafter(distribution.high, distribution.low)
    return distribution.low, distribution.high


def combinations(space: Mapping[str, Any], drawn: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Of all its choices and whole numbers. Each real number is the one that was `drawn`."""
    axes: list[Sequence[Any]] = []
    for key, distribution in space.items():
        if isinstance(distribution, IntDistribution):
            axes.append(range(distribution.low, distribution.high + 1, distribution.step)[:MAX_TRIALS])
        else:
            axes.append([drawn[key]] if isinstance(distribution, FloatDistribution) else distribution.choices)
    return (dict(zip(space, values, strict=True)) for values in itertools.product(*axes))
