"""One step of a job: its workers side by side, and their total."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfhooks_profile.model.profile import Profile
from tfhooks_profile.views import units
from tfhooks_profile.views.summary import Summary
from tfhooks_profile.views.tree import full_sum


@dataclass(frozen=True, kw_only=True)
class JobStep:
    workers: Sequence[Summary]
    """One capture of each worker. Workers that pace themselves capture different steps."""
    total: Summary
    missing: Sequence[str]
    """The workers that have no capture."""

    @classmethod
    def of(cls, profiles: Sequence[Profile], missing: Sequence[str] = ()) -> "JobStep":
        workers = [Summary.of(each) for each in sorted(profiles, key=lambda p: in_order(p.worker))]
        in_step = len({worker.step for worker in workers}) == 1
        times = [worker.step_seconds for worker in workers if worker.step_seconds]
        # A sum of rates holds whether or not the workers keep in step.
        rate = full_sum(worker.flops_per_second for worker in workers)
        peak = full_sum(each.peak.flops_per_second if each.peak else None for each in profiles)
        utilization = None if missing else units.share(rate, peak)
        waits = full_sum(worker.collective_seconds for worker in workers)
        sources = [worker.memory_source for worker in workers]
        total = Summary(
            mode=workers[0].mode,
            step=workers[0].step if in_step else None,
            flops=sum(worker.flops for worker in workers),
            macs=sum(worker.macs for worker in workers),
            lower_bound=bool(missing) or any(worker.lower_bound for worker in workers),
            estimated=not in_step or any(worker.estimated for worker in workers),
            step_seconds=max(times) if len(times) == len(workers) and not missing else None,
            collective_seconds=None if missing else waits,
            flops_per_second=rate,
            utilization=utilization,
            over_peak=(utilization or 0) > 1,
            peak_bytes=None if missing else full_sum(worker.peak_bytes for worker in workers),
            memory_source="estimate" if "estimate" in sources else sources[0],
            memory_lower_bound=any(worker.memory_lower_bound for worker in workers),
        )
        return cls(workers=workers, total=total, missing=list(missing))


def in_order(worker: str) -> tuple[int, str]:
    """Sorts `worker-2` before `worker-10`."""
    return len(worker), worker
