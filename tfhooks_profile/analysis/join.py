"""The one join of a step's graph, counts and times."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from tfhooks_profile import flops, names
from tfhooks_profile.analysis.counts import Fields, NodeCount, count_node
from tfhooks_profile.analysis.layers import attribute
from tfhooks_profile.analysis.matching import Matcher
from tfhooks_profile.analysis.result import Capture
from tfhooks_profile.analysis.times import Times, share_out
from tfhooks_profile.observation import Node, Observation, Work
from tfhooks_profile.profile import Layer, Loop, Op, Profile

_WORKS_KEPT = 4


@dataclass(frozen=True)
class _Counted:
    """All that follows from the graph and its shapes, and so holds for every equal step."""

    work: Work
    counts: list[NodeCount]
    layers: tuple[Layer, ...]
    loops: tuple[Loop, ...]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.work)


class Analyser:
    def __init__(self, tell: Callable[[str], None], *, raise_errors: bool = False) -> None:
        """`tell` gets warnings, and must itself leave out repeats."""
        self._tell = tell
        self._raise_errors = raise_errors
        self._counted: dict[tuple[Work, int], _Counted] = {}

    def analyse(self, observation: Observation) -> Capture:
        work, trace = observation.work, observation.trace
        counted = self._count(observation)
        times = share_out(observation, trace, counted.matcher, counted.counts) if trace else Times()
        profile = Profile(
            step=observation.step,
            ops=_ops(counted, times),
            loops=counted.loops,
            uncounted=(*work.gaps, *(each.uncounted for each in counted.counts if each.uncounted)),
            layers=counted.layers,
            traced_seconds=trace.step_ns / 1e9 / observation.steps if trace else None,
            peak_bytes=observation.peak_bytes,
            compiled=work.compiled,
            eager=work.eager,
            steps_per_execution=observation.steps,
            retraces=observation.retraces,
            notes=observation.notes,
        )
        return Capture(
            profile=profile,
            work=work,
            trace=trace,
            label_names=tuple(times.label_names),
            label_flops=tuple(times.label_flops),
        )

    def _count(self, observation: Observation) -> _Counted:
        work = observation.work
        key = (work, flops.revision())
        if key not in self._counted:
            if len(self._counted) == _WORKS_KEPT:
                del self._counted[next(iter(self._counted))]
            self._counted[key] = self._count_afresh(observation)
        return self._counted[key]

    def _count_afresh(self, observation: Observation) -> _Counted:
        work, attribution = observation.work, attribute(observation)
        short: dict[str | None, str] = {}
        for loop in work.loops:
            short[loop.name] = names.unique(names.short_loop(loop.name), short.values())
        counts = [count_node(node, self._on_failure) for node in work.nodes]
        for node, count in zip(work.nodes, counts, strict=True):
            layer, phase = attribution.layer[node.name], attribution.phase[node.name]
            for row in count.rows:
                row.update(layer=layer, phase=phase, loop=short.get(node.loop, node.loop))
        for gap in {gap.reason: gap for gap in work.gaps}.values():
            self._tell(f"FLOPs are a lower bound: {gap.name} is not counted ({gap.reason}).")
        loops = tuple(
            replace(loop, name=short[loop.name], parent=short.get(loop.parent))
            for loop in work.loops
        )
        return _Counted(work, counts, attribution.layers, loops)

    def _on_failure(self, node: Node, failure: flops.NoCount) -> None:
        if self._raise_errors and isinstance(failure, flops.FormulaError):
            raise failure
        message = f"FLOPs are a lower bound: {node.op_type} is not counted ({failure.reason})."
        if node.op_type == "ReduceDataset":
            message += " Loop over the dataset outside the tf.function, and wrap one step."
        elif isinstance(failure, flops.NoFormula):
            message += f" To count it:\n{flops.suggestion(node.op_type)}"
        self._tell(message)


def _ops(counted: _Counted, times: Times) -> tuple[Op, ...]:
    devices = Counter(row["device"] for row in times.measured.values() if "device" in row)
    usual_device = devices.most_common(1)[0][0] if devices else ""
    ops = []
    for index, (node, count) in enumerate(zip(counted.work.nodes, counted.counts, strict=True)):
        measured: Fields = {"device": node.device or usual_device} | times.measured.get(index, {})
        # The profiler shows all logical CPUs as one.
        if measured["device"] == "CPU:0" and node.device.startswith("CPU"):
            measured["device"] = node.device
        first, *others = count.rows
        ops.append(Op(**first, **measured))
        ops.extend(Op(**row, device=measured["device"]) for row in others)
    ops.extend(Op(**row) for row in times.unmatched.values())
    return tuple(ops)
