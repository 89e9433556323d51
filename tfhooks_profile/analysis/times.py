"""Shares a trace's time and memory out among the ops, and keeps what is left over visible."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tfhooks_profile import flops, names
from tfhooks_profile.analysis.counts import Fields, NodeCount
from tfhooks_profile.analysis.matching import EARLIER_STEP, NO_OP, Matcher
from tfhooks_profile.analysis.scopes import is_gradient, scope_of
from tfhooks_profile.observation import Label, Observation, Trace
from tfhooks_profile.profile import UNMATCHED

_PLUMBING = re.compile(
    r"(Ref)?(Enter|Exit|Identity|Merge|NextIteration|Switch)|Const|ControlTrigger|LoopCond|NoOp"
    r"|_Arg|_Retval|_SwitchN"
)
"""The runtime adds hundreds of these, so each type is one row."""


@dataclass
class Times:
    measured: dict[int, Fields] = field(default_factory=lambda: defaultdict(dict))
    """By the index of the node."""
    unmatched: dict[tuple[str, str], Fields] = field(default_factory=dict)
    label_names: list[str] = field(default_factory=list)
    label_flops: list[int | None] = field(default_factory=list)


def share_out(
    observation: Observation, trace: Trace, matcher: Matcher, counts: Sequence[NodeCount]
) -> Times:
    nodes, steps, times = observation.work.nodes, observation.steps, Times()
    taken = {row["name"] for count in counts for row in count.rows}
    events = np.bincount(trace.label, minlength=len(trace.labels)).tolist()
    seconds = (np.bincount(trace.label, trace.self_ns, len(trace.labels)) / 1e9).tolist()
    by_label = np.lexsort((trace.start_ns, trace.label))
    ends = np.cumsum(events).tolist()

    def give(owner: int, label: Label, total: float, executions: int) -> Fields:
        if owner == NO_OP:
            row = _unmatched_row(times, label, taken)
            row["executions"] += max(executions // steps, 1)
        else:
            row = times.measured[owner]
        # An execution that unrolls its steps has separate ops for each.
        runtime_name = nodes[owner].runtime_name if owner != NO_OP else ""
        repeats = steps if not runtime_name or names.BOUNDARY in runtime_name else 1
        _add(row, label, total / repeats, observation)
        return row

    for index, label in enumerate(trace.labels):
        owners, covered = matcher.match(label, events[index], steps)
        name = names.display(names.canonical(label.name))
        if not isinstance(owners, int):
            own_ns = trace.self_ns[by_label[ends[index] - events[index] : ends[index]]]
            totals, runs = np.bincount(owners + 1, own_ns), np.bincount(owners + 1)
            for slot in np.flatnonzero(runs).tolist():
                give(slot - 1, label, float(totals[slot]) / 1e9, int(runs[slot]))
        elif owners != EARLIER_STEP and events[index]:
            row = give(owners, label, seconds[index], events[index])
            name = row["name"] if owners == NO_OP else nodes[owners].name
        times.label_names.append(name)
        times.label_flops.append(_mean_flops([counts[each] for each in covered]))
    return times


def _add(row: Fields, label: Label, seconds: float, observation: Observation) -> None:
    column = "launch_seconds" if label.launch else "seconds"
    row[column] = row.get(column, 0.0) + seconds
    if not label.launch:
        row["device"] = label.device
        if (allocation := observation.allocations.get(label.name)) is not None:
            row["allocated_bytes"] = row.get("allocated_bytes", 0) + allocation.allocated_bytes
            row["peak_bytes"] = max(row.get("peak_bytes", 0), allocation.peak_bytes)


def _unmatched_row(times: Times, label: Label, taken: set[str]) -> Fields:
    pooled = _PLUMBING.fullmatch(label.op_type)
    name = f"({label.op_type})" if pooled else names.display(names.canonical(label.name))
    key = (name, label.device)
    if key not in times.unmatched:
        phase = "backward" if is_gradient(scope_of(name), ()) else "other"
        taken.add(name := names.unique(name, taken))
        times.unmatched[key] = {
            "name": name,
            "op_type": label.op_type,
            "phase": "input" if flops.category(label.op_type) == "input" else phase,
            "category": UNMATCHED,
            "device": label.device,
            "executions": 0,
            "flops": 0,
        }
    return times.unmatched[key]


def _mean_flops(covered: Sequence[NodeCount]) -> int | None:
    if not covered or any(count.flops is None for count in covered):
        return None
    total = sum(count.flops or 0 for count in covered)
    return total // max(int(covered[0].rows[0]["executions"]), 1)
