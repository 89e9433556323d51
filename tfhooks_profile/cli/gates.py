"""The bounds that `diff` holds a change to. A gate that cannot tell refuses, and says why."""

from fractions import Fraction

from tfhooks_profile.cli import terminal
from tfhooks_profile.cli.captures import listed
from tfhooks_profile.cli.errors import BadInput, BoundExceeded
from tfhooks_profile.report.changes import growth_text
from tfhooks_profile.views import units
from tfhooks_profile.views.alike import Pair
from tfhooks_profile.views.compare import Comparison, Diff, RunComparison

_SAME_BATCH = 0.05
"""Short last batches move the mean batch of a run a little."""


def alike_steps(diff: Diff) -> Comparison:
    if diff.steps is None:
        raise BadInput("a side has no capture, so there is no step to hold to a bound")
    if diff.steps.before.mode != diff.steps.after.mode:
        raise BadInput(f"{diff.steps.unlike}; give --mode")
    if diff.steps.unlike:
        raise BadInput(
            f"the two sides have no step alike. In their latest, {diff.steps.unlike}. "
            "Capture both on the same data, or more often (save_steps)"
        )
    return diff.steps


def hold_flops(steps: Comparison, pair: Pair, bound: Fraction, allow_uncounted: bool) -> None:
    limit, most = _percent(bound), (1 + bound) * steps.before.flops
    if steps.after.flops > most:
        if pair.after[-1].flops <= most:
            extent = " to ".join(units.count(pair.after[end].flops) for end in (-1, 0))
            raise BadInput(
                f"steps that look alike cost from {extent} FLOPs after, and only some are past "
                f"{limit}. Give one profile file for each side"
            )
        flops = steps.total.flops
        counted = "FLOPs" if flops.exact else "The counted FLOPs, which are lower bounds,"
        raise BoundExceeded(
            f"{counted} grew past the bound of {limit}: {growth_text(flops.counted)}"
        )
    # More FLOPs before would only make the growth smaller; more after could break the bound.
    if steps.after.lower_bound:
        kinds = listed(steps.uncounted[1])
        cause = f"the step after is a lower bound ({kinds} not counted), so it may be past {limit}"
        if not allow_uncounted:
            raise BadInput(f"{cause}; --allow-uncounted compares the counted FLOPs alone")
        terminal.tell(f"warning: {cause}")


def hold_run_flops(runs: RunComparison, bound: Fraction) -> None:
    """The captured steps may lack work that comes only now and then, such as an update."""
    before, after = runs.before, runs.after
    if (before.steps, before.examples) != (after.steps, after.examples):
        return
    if before.flops is None or after.flops is None or after.flops <= (1 + bound) * before.flops:
        return
    growth = growth_text(runs.totals["flops"].counted)
    if before.exact and after.exact:
        raise BoundExceeded(f"the run's FLOPs grew past the bound of {_percent(bound)}: {growth}")
    raise BadInput(
        f"the compared step is within {_percent(bound)}, but the run's inferred FLOPs changed by "
        f"{growth}. Capture both more often (save_steps), or give one profile file for each side"
    )


def hold_step_time(diff: Diff, bound: Fraction) -> None:
    """The mean over both runs, or without their accounts, the time around the two captures."""
    runs = diff.runs
    if runs and runs.totals["step_seconds"].growth is not None:
        if diff.steps:
            alike_steps(diff)
        old, new = (units.share(run.examples, run.steps) for run in (runs.before, runs.after))
        if old and new and abs(new / old - 1) > _SAME_BATCH:
            sizes = f"{units.number(old)} examples before, and {units.number(new)} after"
            raise BadInput(f"the step times are not alike, since a mean step has {sizes}")
        change = runs.totals["step_seconds"]
    else:
        change = alike_steps(diff).totals["step_seconds"]
    if change.growth is None:
        raise BadInput("a side has no step time, so --fail-slower has nothing to compare")
    if round(change.growth, 9) > float(bound):
        times = f"{units.seconds(change.before)} to {units.seconds(change.after)}"
        raise BoundExceeded(
            f"the step time grew past {_percent(bound)}: {growth_text(change)}, {times}"
        )


def _percent(bound: Fraction) -> str:
    return f"{float(bound * 100):g}%"
