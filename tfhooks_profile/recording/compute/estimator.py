"""The one estimator of FLOPs that are not known, from a sample of the steps whose count is.

It gives an interval only where its assumptions hold: the sample is random, it is large enough, and
its steps differ. Steps that agree say nothing of how different one that was missed can be.
"""

import math
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfhooks_profile.model.steps import StepInput

_MOST_SAMPLES = 1024
_LEAST_FOR_AN_INTERVAL = 8
_AGREEMENT = 0.05
"""Samples agree if they all lie within this share of their mean."""
_Z = 2.58
_MISSED = math.log(200)
"""Divided by n: a kind of step that is more common is in 199 of 200 samples of n steps."""
_CLASSES_AN_OCTAVE = 4
_NOISE = 1.5
"""A step may take this much longer than another that does the same work."""


class Sample(NamedTuple):
    step: StepInput
    flops: float
    weight: float = 1
    """How many steps it stands for."""
    seconds: float = 0
    """Of such a step without the profiler; 0 if that is unknown."""


class Samples:
    """Thinned at random as they grow, so that they stay few and fair."""

    def __init__(self) -> None:
        self.kept: list[Sample] = []
        self._random = random.Random()
        self._one_in = 1

    def add(self, sample: Sample) -> None:
        if self._random.randrange(self._one_in) == 0:
            self.kept.append(sample)
        if len(self.kept) > _MOST_SAMPLES:
            chosen = self._random.sample(range(len(self.kept)), _MOST_SAMPLES // 2)
            self.kept = [self.kept[at] for at in sorted(chosen)]
            self._one_in *= 2

    def standing_also_for(self, steps: float) -> list[Sample]:
        """The last one stands for the steps after it, where none was sampled."""
        last = (each._replace(weight=each.weight + steps / self._one_in) for each in self.kept[-1:])
        return [*self.kept[:-1], *last]


class Rate(NamedTuple):
    """FLOPs for each unit of one measure of a step's size, with the bounds of its 99% interval."""

    measure: int = 0
    mean: float = 0
    bounds: tuple[float, float] | None = None

    def size(self, step: StepInput) -> float:
        return measures(step)[self.measure]


def measures(step: StepInput) -> tuple[float, float, float]:
    """Work may follow the elements of the largest input, or its first axis, or neither."""
    largest = max(step.shapes, key=math.prod, default=())
    return max(math.prod(largest), 1), max(largest[0], 1) if largest else 1, 1


def estimate(samples: Sequence[Sample], steps: int, *, is_random: bool) -> Rate:
    """By the measure that explains the samples best. They were taken from `steps` steps."""
    if not samples:
        return Rate()
    flops = np.array([each.flops for each in samples], float)
    weights = np.array([each.weight for each in samples], float)
    sizes = np.array([measures(each.step) for each in samples], float)
    rates = weights @ flops / (weights @ sizes)
    misses = weights @ (flops[:, None] - sizes * rates) ** 2
    measure = int(np.argmax(misses <= misses.min() * 1.001 + 1e-6))
    mean, size = float(rates[measure]), sizes[:, measure]
    each_rate = flops / size
    differ = np.ptp(each_rate) > _AGREEMENT * abs(mean)
    count = weights.sum() ** 2 / (weights**2).sum()
    if not (is_random and differ and count >= _LEAST_FOR_AN_INTERVAL):
        return Rate(measure, mean)
    # By the effective count: a step that stands for others adds its own deviation to theirs.
    unseen = max(1 - count / steps, 1 / steps)
    errors = (flops - size * mean) / np.average(size, weights=weights)
    spread = _Z * math.sqrt(np.average(errors**2, weights=weights) / (count - 3) * unseen)
    # A kind of step that the sample missed may do nothing, or twice as much as its heaviest.
    missed = _MISSED / count * unseen
    below = math.hypot(spread, missed * mean)
    above = math.hypot(spread, missed * (2 * float(each_rate.max()) - mean))
    return Rate(measure, mean, (max(mean - below, min(mean, 0)), mean + above))


def time_class(seconds: float) -> int:
    """Steps of about the same time share one, so that all steps' times take little room."""
    return math.ceil(_CLASSES_AN_OCTAVE * math.log2(seconds + 1e-6))


def unexplained_seconds(times: Mapping[int, int], samples: Sequence[Sample]) -> float:
    """The time by which steps were clearly slower than any that was sampled.

    Rare heavy work escapes a sample, but not the clock. `times` counts steps by `time_class`.
    """
    slowest = max(each.seconds for each in samples)
    limits = ((2 ** (each / _CLASSES_AN_OCTAVE), steps) for each, steps in times.items())
    return sum(limit * steps for limit, steps in limits if limit > _NOISE * slowest)
