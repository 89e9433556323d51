"""Rules for a run that gets slower as it goes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import median

from tfhooks_profile.model.profile import Profile
from tfhooks_profile.model.run import Run, Stretch
from tfhooks_profile.views import units
from tfhooks_profile.views.advice.finding import Change, Finding, costing, finding
from tfhooks_profile.views.advice.step import seconds_of

_SLOWDOWN_RATIO = 1.25
_SLOWDOWN_STRETCHES = 3
_SLOWDOWN_STEPS = 10
_SLOWDOWN_SECONDS = 5.0
"""A shorter slowdown is the noise of a shared machine."""
_GROWING_STRETCHES = 5


def graph_growth(run: Run, captures: Sequence[Profile]) -> Finding | None:
    """A session prunes and optimizes its graph again whenever it is asked for a new op."""
    sizes = [(each.step, each.graph_ops) for each in run.stretches if each.graph_ops]
    rises = sum(after[1] > before[1] for before, after in pairwise(sizes))
    if rises < max(_GROWING_STRETCHES, len(sizes) / _GROWING_STRETCHES):
        return None
    (first_step, first), (last_step, last) = sizes[0], sizes[-1]
    # Ops overlap and tracing slows them, so their sum can exceed a plain step.
    times = [seconds_of(each.ops) for each in captures]
    timed = _timed(run)
    # The graph was still small in the first quarter. Its quickest step would be a lucky one.
    times += [_typical_seconds(timed[: len(timed) // 4 + 1])] if timed else []
    work = min(times, default=0) * (run.steps or 0)
    spent = sum(run.time.get(part, 0) for part in ("compile", "steps", "between_steps"))
    found = finding(
        "graph_growth",
        "The session's graph grows with every step",
        f"It had {first:,} ops at step {first_step:,}, and {last:,} at step {last_step:,}.",
        Change(
            "Build every op before the loop. Finalize the graph there, and the line that adds "
            "one will raise.",
            "session.graph.finalize()",
        ),
        run.settings.get("call_line"),
    )
    return costing(found, run, max(spent - work, 0))


def slowdown(run: Run) -> Finding | None:
    timed = _timed(run)
    if (at := _break_point(timed)) is None:
        return None
    early, late = timed[:at], timed[at:]
    before, after = map(_typical_seconds, (early, late))
    # Steps that grew, as in a curriculum of lengths, are expected to take longer.
    grown = units.share(_flops_per_step([early[-1], *late]), _flops_per_step(early))
    usual = before * max(grown or 1, 1)
    lost = (after - usual) * sum(each.steps for each in late)
    lasts = all((each.step_seconds or 0) > (usual + after) / 2 for each in late[-2:])
    if after < _SLOWDOWN_RATIO * usual or lost < _SLOWDOWN_SECONDS or not lasts:
        return None
    found = finding(
        "slowdown",
        f"Steps became slower after step {early[-1].step:,}",
        f"They took {units.seconds(before)} before, and {units.seconds(after)} since. "
        "The account does not show why.",
        Change(
            "Look for what changed then: another program on the machine, a hot device, or data "
            "that no longer fits in memory."
        ),
    )
    return costing(found, run, lost)


def _timed(run: Run) -> list[Stretch]:
    return [stretch for stretch in run.stretches if stretch.step_seconds and stretch.steps]


def _break_point(timed: Sequence[Stretch]) -> int | None:
    """Where one level before and a higher one after fit the step times best."""
    sums = list(accumulate((math.log(each.step_seconds or 1) for each in timed), initial=0.0))
    steps = list(accumulate((each.steps for each in timed), initial=0))
    count = len(timed)

    def rise(at: int) -> float:
        gap = (sums[-1] - sums[at]) / (count - at) - sums[at] / at
        return gap * math.sqrt(at * (count - at))

    places = range(_SLOWDOWN_STRETCHES, count - _SLOWDOWN_STRETCHES + 1)
    ample = (at for at in places if min(steps[at], steps[-1] - steps[at]) >= _SLOWDOWN_STEPS)
    return max(ample, key=rise, default=None)


def _typical_seconds(stretches: Sequence[Stretch]) -> float:
    """The median over their steps, as stretches differ in length."""
    ordered = sorted(stretches, key=lambda each: each.step_seconds or 0)
    steps = list(accumulate(each.steps for each in ordered))
    return ordered[bisect_left(steps, steps[-1] / 2)].step_seconds or 0


def _flops_per_step(stretches: Sequence[Stretch]) -> float | None:
    """Of all but the first."""
    rates = [
        (after.flops - before.flops) / after.steps
        for before, after in pairwise(stretches)
        if before.flops is not None and after.flops is not None
    ]
    return median(rates) if rates else None
