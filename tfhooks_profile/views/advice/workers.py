"""The worker of a job that is slower than the others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from tfhooks_profile.model.profile import Profile
from tfhooks_profile.model.run import Run
from tfhooks_profile.views import units
from tfhooks_profile.views.advice.finding import NOTABLE_SECONDS, NOTABLE_SHARE, Finding
from tfhooks_profile.views.advice.step import MOST, Step, seconds_of

_SLOW_RATIO = 1.5


class _Straggler(NamedTuple):
    worker: str
    seconds: float
    """Of its own work in each step."""
    usual: float
    """The same, on the other workers."""
    step_seconds: float
    in_lockstep: bool
    is_inferred: bool
    """The ops of some worker were not timed."""


def waited_for(runs: Sequence[Run]) -> Run | None:
    """The run that holds up the others of its job. Their last profiles help to tell."""
    found = _straggler([run.profiles[-1] for run in runs if run.profiles], runs)
    if found is None or not found.in_lockstep:
        return None
    return next(run for run in runs if run.worker == found.worker)


def slow_worker(
    step: Step, peers: Sequence[Profile], run: Run | None, peer_runs: Sequence[Run]
) -> Finding | None:
    profiles = [profile for profile in (*peers, step.profile) if profile.ops]
    found = _straggler(profiles, [run, *peer_runs] if run else ())
    if found is None:
        return None
    share = (found.seconds - found.usual) / found.step_seconds
    held_up = found.in_lockstep or found.worker == (run or step.profile).worker
    evidence = (
        f"{'Outside collectives it needs' if found.in_lockstep else 'It needs'} "
        f"{units.seconds(found.seconds)} for a step, against {units.seconds(found.usual)} on the "
        f"others{', which wait for it' if found.in_lockstep else ''}."
    )
    if found.is_inferred:
        evidence += " Where a worker's ops were not timed, that is estimated from their FLOPs."
    return Finding(
        kind="slow_worker",
        title=f"{found.worker or 'One worker'} is slower than the other workers",
        evidence=evidence,
        change="Read that worker's own profile. Give every worker batches of equal size and "
        "length, and check its input files and what else runs on its machine.",
        saving_seconds=share * found.step_seconds if held_up else None,
        saving_share=share if held_up else None,
    )


def mostly_waits(step: Step) -> bool:
    """By what its other ops leave of a plain step: a capture makes a worker late for its peers."""
    is_in_lockstep = any(op.category == "collective" and op.seconds for op in step.profile.ops)
    own = _outside_collectives(step.profile, with_input=True)
    return is_in_lockstep and own < MOST * step.seconds


def wait_for_peers(run: Run, runs: Sequence[Run]) -> float:
    """Of a step's wait for input. In a loop, a distributed iterator waits for the last worker."""
    latest = max((_mean(each, "between_steps") for each in runs), default=0)
    ahead = max(latest - _mean(run, "between_steps"), 0)
    return min(_mean(run, "input"), ahead) if run.function else 0


def with_shared_wait(found: Finding, run: Run, peer_runs: Sequence[Run]) -> Finding:
    """Where all of a loop's workers wait alike, their accounts do not tell whose input is slow."""
    is_shared = any(2 * _mean(each, "input") > _mean(run, "input") for each in peer_runs)
    if found.kind != "input" or not (run.function and is_shared):
        return found
    doubt = (
        " Other workers wait too. A distributed iterator waits for the slowest worker, and asks "
        "all for each batch, so the cause may lie outside this pipeline."
    )
    return replace(found, evidence=found.evidence + doubt)


def _straggler(profiles: Sequence[Profile], runs: Sequence[Run]) -> _Straggler | None:
    in_lockstep = any(op.category == "collective" for each in profiles for op in each.ops)
    own, whole = _seconds_a_step(profiles, runs, in_lockstep)
    if len(own) < 2:
        return None
    slow = max(own, key=own.__getitem__)
    usual = median(seconds for worker, seconds in own.items() if worker != slow)
    gap, step_seconds = own[slow] - usual, whole[slow] or own[slow]
    share = gap / max(own[slow], step_seconds)
    if own[slow] < _SLOW_RATIO * usual or share < NOTABLE_SHARE or gap < NOTABLE_SECONDS:
        return None
    is_inferred = in_lockstep and not all(seconds_of(each.ops) for each in profiles)
    # Ops that run side by side add up to more than the step.
    scale = min(step_seconds / own[slow], 1)
    return _Straggler(
        slow, scale * own[slow], scale * usual, step_seconds, in_lockstep, is_inferred
    )


def _seconds_a_step(
    profiles: Sequence[Profile], runs: Sequence[Run], in_lockstep: bool
) -> tuple[Mapping[str, float], Mapping[str, float]]:
    """By worker: without its waits for the others, and with them."""
    whole = {each.worker: Step.of(each).seconds for each in profiles}
    accounts = {run.worker: run for run in runs if run.steps and run.time}
    if not accounts.keys() >= whole.keys():
        accounts = {}
    whole |= {name: _mean(run, "input", "steps", "between_steps") for name, run in accounts.items()}
    if not in_lockstep:
        return {name: seconds for name, seconds in whole.items() if seconds}, whole
    # Collectives make every worker's step equally long, so compare what lies between them.
    timed = next((each for each in profiles if seconds_of(each.ops)), None)
    own = {}
    for profile in profiles:
        run = accounts.get(profile.worker)
        seconds = _outside_collectives(profile, with_input=run is None)
        if timed and timed.flops and not seconds_of(profile.ops):
            # At the pace of the timed worker, and no longer than that one worked and waited.
            pace = _outside_collectives(timed, with_input=run is None) / timed.flops
            seconds = min(pace * profile.flops, seconds_of(timed.ops))
        outside = _mean(run, "input", "between_steps") - wait_for_peers(run, runs) if run else 0
        if seconds:
            own[profile.worker] = seconds + outside
    return own, whole


def _outside_collectives(profile: Profile, *, with_input: bool) -> float:
    step = Step.of(profile)
    return seconds_of((*step.tiny, *step.kernels, *(step.waits if with_input else ())))


def _mean(run: Run, *parts: str) -> float:
    return sum(run.time.get(part, 0) for part in parts) / (run.steps or 1)
