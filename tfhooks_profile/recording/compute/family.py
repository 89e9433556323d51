"""The steps that differ in nothing but the sizes of their inputs."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfhooks_profile.model.profile import Profile
from tfhooks_profile.model.steps import StepGraphs, StepInput, ValueSample
from tfhooks_profile.recording.compute import estimator
from tfhooks_profile.recording.compute.counts import count_walk
from tfhooks_profile.recording.compute.estimator import Sample, Samples
from tfhooks_profile.recording.compute.shapes import ShapeCounts

_DRAWS_TO_TRUST = 8


class Estimate(NamedTuple):
    """Of one step."""

    flops: float
    bounds: tuple[float, float] | None

    @property
    def is_exact(self) -> bool:
        return self.bounds == (self.flops, self.flops)


class Family:
    """A step's FLOPs are the part that its shapes settle, and a rest that samples show."""

    def __init__(self, graphs: StepGraphs) -> None:
        self.graphs = graphs
        """Of its latest steps."""
        self.seen: Counter[StepInput] = Counter()
        self.steps = 0
        self.times: Counter[int] = Counter()
        self.by_shapes = ShapeCounts()
        self._captures, self._draws = Samples(), Samples()
        self._captures_are_random = True
        self._captured_steps = 0
        self._undrawn_steps = 0.0
        self._draws_fail = False
        self._draws_complete = True

    @property
    def sampled(self) -> bool:
        """Whether shapes do not settle all of its work."""
        return self.by_shapes.unsettled or not self.graphs.closed

    @property
    def informed(self) -> bool:
        """Whether anything is known of the work of its steps."""
        if self._captures.kept:
            return True
        return self.by_shapes.shows_work if self.sampled else bool(self.by_shapes.counts)

    @property
    def complete(self) -> bool:
        """Without a sample, what the walks left out is missing."""
        unsampled = self.sampled and self.informed and not self._samples_of_the_rest()
        return self.by_shapes.complete and self._draws_complete and not unsampled

    @property
    def sample_is_random(self) -> bool:
        return self._uses_draws or self._captures_are_random

    def add_capture(
        self, inputs: Sequence[StepInput], profile: Profile, *, by_shapes: bool, is_random: bool
    ) -> None:
        """The profile has the mean of the steps that had these inputs, which are in `steps`."""
        first, sizes = inputs[0], [estimator.measures(each)[0] for each in inputs]
        flops = profile.flops * first.graphs.steps * sizes[0] * len(sizes) / sum(sizes)
        weight, self._captured_steps = self.steps - self._captured_steps, self.steps
        seconds = (profile.step_seconds or 0) * first.graphs.steps
        self._captures.add(Sample(first, flops, max(weight, 1), seconds))
        self._captures_are_random &= is_random
        alone = first.graphs.steps == 1 and len(set(inputs)) == 1
        self.by_shapes.add_capture(first, profile, alone=alone, by_shapes=by_shapes)

    def add_draw(self, step: StepInput, values: ValueSample, seconds: float) -> None:
        """If values that were not kept decide some steps, the others are no fair sample."""
        if not self.sampled or self._draws_fail:
            return
        count = count_walk(values.walk())
        self._draws_fail = not count.settled
        if count.settled:
            self._draws_complete &= count.complete
            weight, self._undrawn_steps = values.weight + self._undrawn_steps, 0
            self._draws.add(Sample(step, count.flops, weight, seconds))

    def skip_draw(self, values: ValueSample) -> None:
        self._undrawn_steps += values.weight

    def estimates(self, inputs: Sequence[StepInput]) -> list[Estimate]:
        parts = self.by_shapes.predict(inputs)
        if not self.sampled:
            return [
                Estimate(flops, None if off is None else (max(flops - off, 0), flops + off))
                for flops, off in parts
            ]
        samples = self._samples()
        settled = self.by_shapes.predict([each.step for each in samples])
        rests = [s._replace(flops=s.flops - p) for s, (p, _) in zip(samples, settled, strict=True)]
        rate = estimator.estimate(rests, self.steps, is_random=self.sample_is_random)
        found = []
        for (flops, off), size in zip(parts, map(rate.size, inputs), strict=True):
            bounds = None
            if rate.bounds and off is not None:
                low, high = rate.bounds
                bounds = max(flops - off + low * size, 0), flops + off + high * size
            found.append(Estimate(max(flops + rate.mean * size, 0), bounds))
        return found

    def unexplained_seconds(self) -> float:
        samples = self._samples() if self.sampled else ()
        return estimator.unexplained_seconds(self.times, samples) if samples else 0

    @property
    def _uses_draws(self) -> bool:
        captures, draws = len(self._captures.kept), len(self._draws.kept)
        enough = draws >= _DRAWS_TO_TRUST or (draws > 0 and not captures)
        return enough and 2 * captures < self.steps and not self._draws_fail

    def _samples_of_the_rest(self) -> list[Sample]:
        """A step whose walk left nothing out says nothing of what the other walks did."""
        samples, counts = self._samples(), self.by_shapes.counts
        if all(each.settled for each in counts.values()):
            return samples
        return [s for s in samples if s.step not in counts or not counts[s.step].settled]

    def _samples(self) -> list[Sample]:
        if self._uses_draws:
            return self._draws.standing_also_for(self._undrawn_steps)
        return self._captures.standing_also_for(self.steps - self._captured_steps)
