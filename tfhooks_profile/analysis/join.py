"""The one join of a step's graph, counts and times."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from cachetools import LRUCache

from tfhooks_profile import flops
from tfhooks_profile.analysis.counts import NodeCount, count_nodes
from tfhooks_profile.analysis.layers import Attribution, attribute
from tfhooks_profile.analysis.memory import StepMemory
from tfhooks_profile.analysis.times import OpTimer
from tfhooks_profile.base.failures import Failures
from tfhooks_profile.model import names
from tfhooks_profile.model.observation import Node, Observation, Work
from tfhooks_profile.model.profile import Loop, Profile, Uncounted
from tfhooks_profile.model.result import Capture

_WORKS_KEPT = 4


@dataclass(frozen=True)
class _Counted:
    """All that follows from the graph and its shapes, and so holds for every equal step."""

    work: Work
    counts: list[NodeCount]
    attribution: Attribution
    loops: tuple[Loop, ...]
    uncounted: tuple[Uncounted, ...]

    @cached_property
    def timer(self) -> OpTimer:
        return OpTimer(self.work, self.counts)


class Analyser:
    def __init__(self, tell: Callable[[str], None], *, raise_errors: bool = False) -> None:
        """`tell` gets warnings, and must itself leave out repeats."""
        self._tell = tell
        self._raise_errors = raise_errors
        self._failures = Failures(raise_errors)
        self._counted: LRUCache[object, _Counted] = LRUCache(_WORKS_KEPT)
        self._memories: LRUCache[object, StepMemory] = LRUCache(_WORKS_KEPT)

    def analyse(self, observation: Observation) -> Capture:
        work, trace, counted = observation.work, observation.trace, self._once(observation)
        memory = None
        with self._failures.guard("work out the step's memory"):
            memory = self.step_memory(observation).of(observation) if work.nodes else None
        times = counted.timer.times(observation)
        profile = Profile(
            step=observation.step,
            ops=times.ops,
            loops=counted.loops,
            uncounted=counted.uncounted,
            layers=counted.attribution.layers,
            traced_seconds=trace.step_ns / 1e9 / observation.steps if trace else None,
            peak_bytes=memory.peak_bytes if memory else None,
            memory=memory,
            compiled=work.compiled,
            eager=work.eager,
            steps_per_execution=observation.steps,
            retraces=observation.retraces,
            notes=observation.notes + times.notes,
            batch_shapes=observation.batch_shapes,
            pipeline=times.pipeline,
        )
        return Capture(
            profile=profile,
            work=work,
            trace=times.trace,
            label_names=times.label_names,
            label_flops=times.label_flops,
        )

    def step_memory(self, observation: Observation) -> StepMemory:
        key = (observation.work, observation.residents, observation.eager_buffers)
        if key not in self._memories:
            counted = self._once(observation)
            self._memories[key] = StepMemory(observation, counted.counts, counted.attribution)
        return self._memories[key]

    def _once(self, observation: Observation) -> _Counted:
        if (key := (observation.work, flops.revision())) not in self._counted:
            self._counted[key] = self._count(observation)
        return self._counted[key]

    def _count(self, observation: Observation) -> _Counted:
        work, attribution = observation.work, attribute(observation)
        short: dict[str | None, str] = {}
        for loop in work.loops:
            short[loop.name] = names.unique(names.short_loop(loop.name), short.values())
        counts = count_nodes(work.nodes, self._on_failure)
        for node, count in zip(work.nodes, counts, strict=True):
            place = attribution.of(node)
            for row in count.rows:
                row.update(place, loop=short.get(node.loop, node.loop))
        for gap in {gap.reason: gap for gap in work.gaps}.values():
            self._tell(f"FLOPs are a lower bound: {gap.name} is not counted ({gap.reason}).")
        loops = tuple(
            replace(loop, name=short[loop.name], parent=short.get(loop.parent))
            for loop in work.loops
        )
        uncounted = (*work.gaps, *(each.uncounted for each in counts if each.uncounted))
        return _Counted(work, counts, attribution, loops, uncounted)

    def _on_failure(self, node: Node, failure: flops.NoCount) -> None:
        if self._raise_errors and isinstance(failure, flops.FormulaError):
            raise failure
        message = f"FLOPs are a lower bound: {node.op_type} is not counted ({failure.reason})."
        if node.op_type == "ReduceDataset":
            message += " If that loop trains, move it out of the tf.function, and wrap one step."
        elif isinstance(failure, flops.NoFormula):
            message += f" To count it:\n{flops.suggestion(node.op_type)}"
        elif isinstance(failure, flops.UnknownShape):
            # One message, since one unknown size spreads to many ops.
            message = "FLOPs are a lower bound: some shapes are unknown. The report lists the ops."
        self._tell(message)
