"""Where to start on a slow step: findings, ranked by the most that each could save."""

from collections.abc import Sequence

from tfhooks_profile.analysis.advice import kernels, waits
from tfhooks_profile.analysis.advice.step import Finding, Step
from tfhooks_profile.profile import Profile

__all__ = ["Finding", "advise"]


def advise(profile: Profile, peers: Sequence[Profile] = ()) -> list[Finding]:
    """`peers` are the other workers' profiles of the same step. Savings can overlap."""
    step = Step.of(profile)
    stalls = [waits.retracing(step), waits.slow_worker(step, peers)]
    # Time outside the ops has one cause: each rule sees what the earlier ones left unexplained.
    stalls.append(waits.input_pipeline(step, _explained(stalls)))
    findings = [
        *stalls,
        waits.tiny_ops(step, _explained(stalls)),
        kernels.host_ops(step),
        kernels.float64(step),
        kernels.memory_bound(step),
        kernels.slow_layer(step),
    ]
    return sorted(filter(None, findings), key=lambda finding: -(finding.saving_seconds or 0))


def _explained(findings: Sequence[Finding | None]) -> float:
    return sum(finding.saving_seconds or 0 for finding in findings if finding)
