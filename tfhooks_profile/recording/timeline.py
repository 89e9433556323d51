"""Divides a run's wall time into its parts, so that they sum to the whole."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from tfhooks_profile.model.run import TIME_PARTS, SlowStep
from tfhooks_profile.model.run_sum import slowest
from tfhooks_profile.model.steps import StepRecord
from tfhooks_profile.recording.events import THE_REST, Span

Seconds = dict[tuple[str, str], float]
"""By part, and by the name of what took them."""

_BETWEEN, _INPUT, _STEPS = ("between_steps", ""), ("input", ""), ("steps", "")
_COMPILE, _PROFILER = ("compile", ""), ("profiler", "")
_NEIGHBOURS = 32
_MOST_OPEN = 2048
_TIMES_KEPT, _SHAPES_KEPT = 25, 256
_SLOW_RATIO = 1.5
_SLOW_SECONDS = 0.005
"""A step that is late by less is within the noise of a scheduler."""
_WAIT_NOT_TIMED = (
    "The step's wait for its batch cannot be timed here. "
    "The input time is what the captured steps show, and more may hide in the steps' time."
)


Round = tuple[int, StepRecord, float, Seconds]
"""A step's number, its record, the seconds of its work, and all else from before it to the next."""


class Times(NamedTuple):
    """As the fields of a `Run`."""

    time: dict[str, float]
    between_steps: dict[str, float]
    slow_steps: tuple[SlowStep, ...]
    notes: tuple[str, ...]
    overheads: Seconds
    """What of the steps' own calls was compiling, and what was the profiler's."""


class UsualTimes:
    """The latest times of plain steps, by their input and for all inputs together."""

    def __init__(self) -> None:
        self.latest: deque[float] = deque(maxlen=_TIMES_KEPT)
        self._by_input: dict[object, deque[float]] = {}

    def add(self, record: StepRecord, seconds: float) -> None:
        if (alike := self._by_input.get(record.inputs)) is None:
            if len(self._by_input) >= _SHAPES_KEPT:
                del self._by_input[next(iter(self._by_input))]
            alike = self._by_input[record.inputs] = deque(maxlen=_TIMES_KEPT)
        alike.append(seconds := seconds / record.steps)
        self.latest.append(seconds)

    def of_equal_input(self, record: StepRecord) -> float | None:
        return median(self._by_input.get(record.inputs, ()))

    def like(self, record: StepRecord) -> float | None:
        return self.of_equal_input(record) or median(self.latest)


class Timeline:
    """Takes what happened in order. Time that nothing explains has passed between steps.

    A step that compiled or was captured also did a step's usual work. How much that is, and
    whether a step was slow, only later steps show. So the latest rounds stay open.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        """Up to the last step or pause."""
        self.last_time = float("-inf")
        """Of the last step's end, or the last pause."""
        self._running = 0
        self._spans: Seconds = defaultdict(float)
        self._spans_ahead: Seconds = defaultdict(float)
        self._latest: Seconds = {}
        """The other seconds of the last round."""
        self._open: deque[Round] = deque([(0, StepRecord(0, steps=0), 0.0, self._latest)])
        self._is_before_steps = True
        self._usual = UsualTimes()
        self._sums: Seconds = defaultdict(float)
        self._overheads: Seconds = defaultdict(float)
        self._slow: tuple[SlowStep, ...] = ()
        self._untimed_steps, self._untimed_seconds = 0, 0.0
        self._traced_work: float | None = None
        self._traced_wait: float | None = None

    def add_span(self, span: Span) -> None:
        (self._spans_ahead if span.ahead else self._spans)[span.part, span.name] += span.seconds

    def resume(self, now: float) -> None:
        if not self._running:
            self.last_time = max(self.last_time, now)
        self._running += 1

    def pause(self, now: float) -> None:
        if self._running:
            self._pass_time(now, self._latest)
            self._running -= 1

    def add_step(self, record: StepRecord, step: int) -> tuple[float, float]:
        """Returns the step's wait for input, and its work."""
        # No round comes before the first step's, which so takes all that led up to it.
        others: Seconds = self._open.pop()[3] if self._is_before_steps else {}
        self._is_before_steps = False
        self._pass_time(record.started, others)
        work, own, waited = record.ended - record.started, record.own, record.waited or 0.0
        if self.last_time > record.started or work < 0:
            # Of steps that overlap on several threads, each gets the time since the last one ended.
            whole, work = work, max(record.ended - self.last_time, 0)
            scale = work / whole if whole > 0 else 0
            own, waited = own * scale, waited * scale
        self.last_time += work
        self.seconds += work
        if own:
            work -= (own := min(own, work))
            others[_PROFILER] = others.get(_PROFILER, 0) + own
            self._overheads[_PROFILER] += own
        if waited:
            work -= (waited := min(waited, work))
        if waited or others:
            others[_INPUT] = waited = others.get(_INPUT, 0) + waited
        if record.plain:
            self._usual.add(record, work)
            if record.waited is None:
                self._untimed_steps += record.steps
                self._untimed_seconds += work
        self._latest = others
        self._open.append((step, record, work, others))
        if len(self._open) % _NEIGHBOURS == 0:
            self._close_oldest()
        return waited, work

    def add_trace(self, work: float, waited: float | None) -> None:
        """Takes what a capture shows of one step. `waited` is None if it reads no batch itself."""
        self._traced_work = work
        if waited is not None:
            # A pipeline runs ahead while the step compiles, so the first capture may show no wait.
            self._traced_wait = max(self._traced_wait or 0, waited)

    @property
    def unexplained_seconds(self) -> float:
        """How much longer a plain step whose wait cannot be timed takes than its trace says."""
        if self._traced_wait is None or not self._untimed_steps:
            return 0
        traced = (self._traced_work or 0) + self._traced_wait
        return max(self._untimed_seconds / self._untimed_steps - 2 * traced, 0)

    def times(self) -> Times:
        """All so far, with the open rounds divided as well as they can be."""
        sums, overheads = self._sums.copy(), self._overheads.copy()
        slow = self._add_up(self._open, sums, overheads)
        for key, seconds in (*self._spans.items(), *self._spans_ahead.items()):
            # A callback's seconds can hold a validation's, and only the next step settles that.
            sums[key] += 0 if seconds == THE_REST or key[0] == _BETWEEN[0] else seconds
        time = dict.fromkeys(TIME_PARTS, 0.0)
        for (part, _), seconds in sums.items():
            time[part] += seconds
        notes: tuple[str, ...] = ()
        if self._traced_wait is not None and self._untimed_steps:
            # Tracing slows the pipeline too, so a wait counts only where plain steps have room.
            room = self._untimed_seconds - (self._traced_work or 0) * self._untimed_steps
            waited = max(min(self._traced_wait * self._untimed_steps, room), 0)
            time["input"] += waited
            time["steps"] -= waited
            notes = (_WAIT_NOT_TIMED,)
        named = {name: s for (part, name), s in sums.items() if name and s and part == _BETWEEN[0]}
        return Times(time, named, slow, notes, overheads)

    def _pass_time(self, until: float, ahead: Seconds) -> None:
        """Gives the gap since the last step to its round, or to the one `ahead`."""
        gap = 0.0
        if until > self.last_time:
            gap, self.last_time = until - self.last_time if self._running else 0, until
            self.seconds += gap
        behind = self._latest
        if self._spans or self._spans_ahead:
            spans = [(key, seconds, behind) for key, seconds in self._spans.items()]
            spans += [(key, seconds, ahead) for key, seconds in self._spans_ahead.items()]
            self._spans.clear()
            self._spans_ahead.clear()
            # A callback comes last, since its seconds may hold a validation's.
            spans.sort(key=lambda span: (span[0][0] == _BETWEEN[0], span[1]))
            for key, seconds, parts in spans:
                granted = min(seconds, gap)
                gap -= granted
                parts[key] = parts.get(key, 0) + granted
        behind[_BETWEEN] = behind.get(_BETWEEN, 0) + gap

    def _close_oldest(self) -> None:
        while len(self._open) >= 2 * _NEIGHBOURS:
            rounds = list(islice(self._open, _NEIGHBOURS))
            costs = [record.cost for _, record, _, _ in rounds if record.cost]
            if len(self._open) < _MOST_OPEN and not all(cost.known for cost in costs):
                return
            self._slow = self._add_up(rounds, self._sums, self._overheads)
            for _ in rounds:
                self._open.popleft()

    def _add_up(
        self, rounds: Sequence[Round], sums: Seconds, overheads: Seconds
    ) -> tuple[SlowStep, ...]:
        """Adds the rounds to the sums. Returns the slowest steps, with those among them."""
        judged = []
        for step, record, work, others in rounds:
            if record.compiled or record.cost:
                usual, compiling = self._divide(record, work)
                others = others.copy()
                for key, seconds in ((_COMPILE, compiling), (_PROFILER, work - usual - compiling)):
                    others[key] = others.get(key, 0) + seconds
                    overheads[key] += seconds
                work = usual
            sums[_STEPS] += (whole := work)
            for key, seconds in others.items():
                sums[key] += seconds
                whole += seconds
            if record.steps:
                judged.append((step, whole, work, others))
        found = list(_slow_among(judged))
        return slowest([*self._slow, *found]) if found else self._slow

    def _divide(self, record: StepRecord, work: float) -> tuple[float, float]:
        """The seconds of a step's usual work, and those of compiling. The rest are ours."""
        usual, cost = self._usual.like(record), record.cost
        if usual is None and record.compiled:
            usual = self._traced_work or 0
        if record.captured and cost and cost.traced_seconds is not None:
            work = min(work, max(cost.traced_seconds - (record.waited or 0), 0))
        kept = work if usual is None else min(work, usual * record.steps)
        if record.compiled or cost is None:
            return kept, work - kept
        if record.captured and cost.traced_seconds is None:
            return kept, 0
        # A step can be slow for reasons of its own just when we are at work.
        most = cost.tracing_seconds if record.captured else cost.analysis_seconds
        return max(kept, work - most), 0


def median(values: Iterable[float]) -> float | None:
    """The lower of two. `statistics` takes milliseconds to import, inside the user's training."""
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2] if ordered else None


def _slow_among(rounds: list[tuple[int, float, float, Seconds]]) -> Iterable[SlowStep]:
    """Each has its whole seconds in place of its record.

    The cause of a slow one is the part that exceeded its usual time the most.
    """
    typical = median([each[1] for each in rounds]) or 0
    bound = max(_SLOW_RATIO * typical, typical + _SLOW_SECONDS)
    slow = [at for at, each in enumerate(rounds) if each[1] > bound]
    if not slow:
        return
    parts = [{**others, _STEPS: others.get(_STEPS, 0) + work} for _, _, work, others in rounds]
    keys = {key for at in slow for key in parts[at]}
    usual = {key: median(each.get(key, 0) for each in parts) or 0 for key in keys}
    for at in slow:
        cause, detail = max((each - usual[key], key) for key, each in parts[at].items())[1]
        yield SlowStep(step=rounds[at][0], seconds=rounds[at][1], cause=cause, detail=detail)
