"""What is seen of one call of a step function while it runs, and the record that it makes."""

import threading
import weakref
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from tfhooks_profile.capture.taps.graphs import (
    Call,
    Calls,
    Contents,
    HandedOn,
    Reads,
    TracedFunction,
)
from tfhooks_profile.capture.taps.step_functions import StepFunction
from tfhooks_profile.model.steps import Shapes, StepInput

_KEPT = 1024


class Source(NamedTuple):
    """A plain iterator."""

    handle: weakref.ref[Any]
    kind: tuple[int, Any, str] | None
    """Its replica, specs and device. One relay serves all of a kind. None if there can be none."""
    relays: dict[tuple[int, bool], Any]


ObservedCall = tuple[TracedFunction, Shapes, Reads | None]
"""With the shapes of its arguments, and the batches that it was seen to read."""


class ObservedStep:
    # The defaults are the class's, so that a step sets only what differs.
    waited: float | None = None
    own = 0.0
    """The seconds of it that were the profiler's."""
    new_function = fetching = misses_data = False
    fetches = 0
    """Eager reads that gave a batch, in a step that runs Python."""
    loose: Shapes = ()
    """The shapes of what a step that runs Python was given, or fetched."""
    sources: Sequence[Source] = ()
    """Those that make up the iterator among its arguments: one for each replica."""
    optional: Any = None
    """The last that it fetched, until that is opened."""
    single_batch: Any = None
    """The iterator that Keras 2 has just made of one batch, until a graph reads it."""
    contents: Contents | None = None
    weight = 0.0
    tensors: list[Any] | None = None
    """Of its batch, if they are wanted."""

    def __init__(self, tap: Any, steps: int, runs_python: bool) -> None:
        self.tap, self.steps, self.runs_python = tap, steps, runs_python
        self.calls: list[ObservedCall] = []

    def miss_data(self) -> None:
        """`loose` is not all that it was given."""
        self.misses_data = True

    def include(self, inner: "ObservedStep") -> None:
        """Takes what another of our profilers saw inside this step."""
        self.calls += inner.calls
        self.new_function |= inner.new_function
        if inner.waited is not None:
            self.waited = (self.waited or 0) + inner.waited
        self.fetches += inner.fetches
        self.loose = self.loose or inner.loose


class _Current(threading.local):
    step: ObservedStep | None = None


current = _Current()


class Inputs:
    """Makes the inputs of a step function's records. Equal graphs share one object."""

    def __init__(self, function: StepFunction) -> None:
        self._function = function
        self._graphs: dict[object, Calls] = function.graphs
        self._made: dict[object, tuple[StepInput, ...]] = {}
        """Spares most steps the making of theirs."""

    def of(self, step: ObservedStep, of_keras: bool) -> tuple[int, tuple[StepInput, ...]]:
        """How many steps ran, and their inputs. Of Keras's own functions, each batch is a step."""
        if step.runs_python:
            steps = step.fetches if of_keras and step.fetches else step.steps
            calls = [each for each in step.calls if each[0].name != "initialize_variables"]
            return steps, (self._whole(calls, step.loose, True, steps, step.misses_data),)
        if not step.calls:
            return step.steps, ()
        # Before it calls its graph, a new tf.function may call others that set its variables.
        function, shapes, reads = last = step.calls[-1]
        if of_keras and function.resources:
            inputs = self._each_batch(function, shapes, reads) if reads else ()
            if reads is None:
                unseen = self._shared((Call(function),), False, 0, True, 1)
                inputs = (StepInput(unseen, shapes),) * step.steps
            return len(inputs), inputs
        if of_keras and step.steps > 1 and step.sources:
            # Some versions of Keras 3 loop over the steps in Python.
            calls = [each for each in step.calls if each[0].name == function.name]
            return len(calls), tuple(self._whole([each], (), False, 1) for each in calls)
        if reads or step.loose or step.misses_data:
            whole = self._whole([last], step.loose, False, step.steps, step.misses_data)
            return step.steps, (whole,)
        if (made := self._made.get(key := (function, shapes, step.steps))) is None:
            made = self._remember(key, (self._whole([last], (), False, step.steps),))
        return step.steps, made

    def _whole(
        self,
        calls: Sequence[ObservedCall],
        loose: Shapes,
        runs_python: bool,
        steps: int,
        misses_data: bool = False,
    ) -> StepInput:
        described, shapes = [], loose
        for function, given, reads in calls:
            layout = [(at, len(b), len(b[0]) if b else 0) for at, b in (reads or {}).items()]
            described.append(Call(function, tuple(layout), isinstance(reads, HandedOn)))
            shapes = sum((b for each in (reads or {}).values() for b in each), shapes + given)
        graphs = self._shared(tuple(described), runs_python, len(loose), False, steps, misses_data)
        return StepInput(graphs, shapes)

    def _each_batch(
        self, function: TracedFunction, given: Shapes, reads: Reads
    ) -> tuple[StepInput, ...]:
        """Each replica has an iterator of its own, which can end a step before the others."""
        inputs: list[StepInput] = []
        for batches in zip_longest(*reads.values()):
            if (made := self._made.get(key := (function, given, batches))) is None:
                sizes = ((int(each is not None), len(each or ())) for each in batches)
                layout = tuple((at, *size) for at, size in zip(reads, sizes, strict=True))
                graphs = self._shared((Call(function, layout),), False, 0, True, 1)
                made = self._remember(key, (StepInput(graphs, sum(filter(None, batches), given)),))
            inputs += made
        return tuple(inputs)

    def _remember(self, key: object, inputs: tuple[StepInput, ...]) -> tuple[StepInput, ...]:
        if len(self._made) >= _KEPT:
            self._made.clear()
        self._made[key] = inputs
        return inputs

    def _shared(self, *fields: Any) -> Calls:
        if (graphs := self._graphs.get(fields)) is None:
            if len(self._graphs) >= _KEPT:
                self._graphs.clear()
            graphs = self._graphs[fields] = Calls(self._function, *fields)
        return graphs
