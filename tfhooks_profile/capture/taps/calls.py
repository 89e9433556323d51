"""The tap on the steps of TensorFlow 2: which graphs each one calls, and on which batches."""

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from time import perf_counter
from types import MethodType
from typing import Any

import tensorflow as tf

from tfhooks_profile.base import patches, signals, stacks
from tfhooks_profile.capture.runtime import private, tracing
from tfhooks_profile.capture.runtime.private import taps
from tfhooks_profile.capture.step.keras_model import ON_BATCH, is_keras_code
from tfhooks_profile.capture.taps import fetches, graphs
from tfhooks_profile.capture.taps.graphs import Calls, TracedFunction
from tfhooks_profile.capture.taps.iterators import Iterators, take_reads, take_single_batch
from tfhooks_profile.capture.taps.observed import (
    Inputs,
    ObservedStep,
    Source,
    current,
)
from tfhooks_profile.capture.taps.padding import PaddingSampler
from tfhooks_profile.capture.taps.relay import Relay
from tfhooks_profile.capture.taps.step_functions import step_function
from tfhooks_profile.model.run import GRAPH
from tfhooks_profile.model.steps import StepRecord, ValueSample

_FUNCTIONS_KEPT = 16


class CallTap:
    """Fills in a step's record. A failure of its own ends the noting, and never the step."""

    def __init__(self, guard: Callable[[str], AbstractContextManager[None]], model: Any) -> None:
        """`model` is given where the step function is one of a Keras model's own."""
        self.functions: deque[Any] = deque(maxlen=_FUNCTIONS_KEPT)
        """The latest step functions, whose graphs must live until they are counted."""
        self.on_batch = False
        """Whether the step function is a model's `train_on_batch`, or the like."""
        self._guard, self._model = guard, model
        self._function: Any = None
        self._graph: TracedFunction | None = None
        self._routing: patches.Patch | None = None
        self._iterators = Iterators(model)
        self._iterator: tuple[Callable[[], Any], Sequence[Source]] = object, ()
        """The latest, weakly. Like `_function` and `_graph`, it spares a step a look-up."""
        self._meeting = threading.RLock()
        self._is_iterator: dict[type, bool] = {}
        self._padding = PaddingSampler()
        self._broken = False

    def run(
        self,
        record: StepRecord,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """`record.steps` is how many steps are expected, and afterwards how many were completed.

        The record's time so far is the profiler's, apart from a wait for its batch.
        """
        outer, step, watching, error = current.step, None, False, None
        try:
            try:
                if not self._broken:
                    current.step = step = self._begin(record.steps, function, args, kwargs)
                    watching = step.runs_python and self._step_function.watch_eager_ops()
            except Exception:
                self._give_up()
            record.own = perf_counter() - record.started - (record.waited or 0)
            return function(*args, **kwargs)
        except BaseException as raised:
            interrupts = not isinstance(raised, Exception) or signals.raised_by_handler(raised)
            error = None if interrupts else type(raised), getattr(raised, "message", "")
            raise
        finally:
            current.step, returned = outer, perf_counter()
            try:
                if watching:
                    self._step_function.stop_watching()
                if step is not None and not self._broken:
                    self._end(step, record, error)
                    if outer is not None:
                        outer.include(step)
                elif error:
                    record.steps = 0
            except Exception:
                self._give_up()
            record.own += perf_counter() - returned

    def close(self) -> None:
        """Leaves every object as it was found."""
        self._broken, self._function, self._iterator = True, None, (object, ())
        with self._guard("stop noting batches"), self._meeting:
            routing, self._routing = self._routing, None
            if routing is not None:
                routing.undo()
            self._iterators.close()

    def _give_up(self) -> None:
        """Called while an exception is handled. That of a signal's handler gets through."""
        with self._guard("note a batch"):
            raise
        self._broken = True

    def _begin(
        self, steps: int, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> ObservedStep:
        if function is not self._function:
            self._meet(function)
        step = ObservedStep(self, steps, self._runs_python)
        self._padding.countdown -= 1
        if self._padding.countdown < 0:
            step.tensors = []
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if (known := self._iterator)[0]() is argument:
                step.sources = known[1]
                break
            if (is_iterator := self._is_iterator.get(kind := type(argument))) is None:
                iterators = tf.data.Iterator | tf.distribute.DistributedIterator
                is_iterator = self._is_iterator[kind] = issubclass(kind, iterators)
            if is_iterator:
                step.sources = self._iterators.sources.get(argument) or self._meet_iterator(
                    argument
                )
                self._iterator = weakref.ref(argument), step.sources
                break
        if self._notes_arguments:
            fetches.note_batch(step, (args, kwargs))
        return step

    def _meet(self, function: Any) -> None:
        if self._routing is None:
            with signals.held(), self._meeting:
                self._routing = self._routing or taps.route_calls(CallTap._call_graph)
        self._mode = taps.execution_mode()
        on_batch = type(function) is MethodType and self._model is None and _is_on_batch(function)
        self.on_batch = on_batch
        model = function.__self__ if on_batch else self._model
        self._is_graph = isinstance(function, tf.types.experimental.Callable)
        is_closed = self._is_graph or (model is not None and not private.runs_eagerly(model))
        self._runs_python = not is_closed or tf.config.functions_run_eagerly()
        self._notes_arguments = self._runs_python or on_batch
        if self._notes_arguments:
            with signals.held(), self._meeting:
                self._iterators.watch_single_batches()
        if function != self._function or not self.functions:
            self._step_function = step_function(function)
            self._inputs = Inputs(self._step_function)
            self.functions.append(function)
        self._function = function

    def _meet_iterator(self, iterator: Any) -> list[Source]:
        in_python = self._runs_python or not self._is_graph
        with signals.held(), self._meeting:
            known = self._iterators.sources.get(iterator)
            return (
                self._iterators.meet(
                    iterator, fetched_in_python=in_python, opened=self._runs_python
                )
                if known is None
                else known
            )

    def _end(
        self, step: ObservedStep, record: StepRecord, error: tuple[type | None, str] | None
    ) -> None:
        record.steps, record.inputs = self._inputs.of(step, self._model is not None)
        if error is not None:
            record.steps = self._completed(step, record.steps, *error)
            # Inputs without a step tell of work that was done, and cannot be counted.
            cut_short = (
                self._model is None and step.calls and any((step.calls[-1][2] or {}).values())
            )
            record.inputs = record.inputs[: record.steps or bool(cut_short)]
        elif not (step.calls or step.runs_python):
            # `run_functions_eagerly` may have been turned on.
            self._function = None
        if step.waited is not None:
            record.waited = (record.waited or 0) + step.waited
        record.compiled |= step.new_function
        record.own += step.own
        if step.contents is not None and record.inputs:
            step_graphs, shapes = record.inputs[0]
            assert isinstance(step_graphs, Calls)
            walk = functools.partial(step_graphs.walk, shapes, step.contents)
            record.values = ValueSample(walk, step.weight)
        if step.tensors is not None:
            record.padding = self._padding.sample(step.tensors)

    def _completed(self, step: ObservedStep, begun: int, kind: type | None, message: str) -> int:
        """Of the steps of a call that raised. Keras does so at the end of its data too.

        `kind` is None for a signal, whose handler runs only once the graph has finished.
        """
        if kind is None and not step.runs_python:
            return begun if step.calls else 0
        if self._model is None or not (step.fetches or (step.calls and step.calls[-1][2])):
            return 0
        ended_reading = issubclass(kind or object, StopIteration | tf.errors.OutOfRangeError)
        return begun if ended_reading or "IteratorGetNext" in message else max(begun - 1, 0)

    @staticmethod
    @stacks.marks(GRAPH)
    def _call_graph(call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for every call of a concrete function, on any thread.

        `failed_calls` finds what ran out of memory among these local variables.
        """
        entered = perf_counter()
        parts = (*args, kwargs[taps.CAPTURED]) if taps.CAPTURED in kwargs else args
        if (step := current.step) is None or not len(parts) == len(args) + len(kwargs) == 3:
            return call(*args, **kwargs)
        self: CallTap = step.tap
        concrete, arguments, captured = parts
        function, shapes, given = None, None, arguments
        relays: dict[int, Relay] = {}
        try:
            # A `py_function` in the graph may call others on this thread.
            current.step = None
            try:
                if not self._broken and self._mode.is_eager:
                    if (function := self._graph) is None or function.concrete() is not concrete:
                        function = self._graph = self._traced(step, concrete, arguments, captured)
                    shapes = tuple(map(taps.shape_of, map(arguments.__getitem__, function.data)))
                    if function.needs_values or step.tensors is not None:
                        self._keep_values(step, function, arguments, captured)
                    if function.resources and step.sources and self._may_relay(step, function):
                        positions = function.resources
                        given = self._iterators.substitute(step, positions, arguments, relays)
            except Exception:
                self._give_up()
            step.own += perf_counter() - entered
            return call(concrete, given, captured)
        except tf.errors.OpError as error:
            if relays:
                for relay in relays.values():
                    relay.may_be_cancelled = True
                with self._guard("pass on an error"):
                    taps.unname_our_map(error)
            raise
        finally:
            current.step, returned = step, perf_counter()
            try:
                reads = take_reads(relays, step) if relays else None
                if function is not None and shapes is not None and not self._broken:
                    if step.single_batch is not None and function.resources:
                        reads = take_single_batch(step, function.resources, arguments)
                    step.calls.append((function, shapes, reads))
            except Exception:
                self._give_up()
            step.own += perf_counter() - returned

    def _traced(
        self, step: ObservedStep, concrete: Any, arguments: Any, captured: Any
    ) -> TracedFunction:
        if (known := graphs.traced_functions.get(concrete)) is not None:
            return known
        variable = None if self._model is None else private.steps_variable(self._model)
        setting = None if variable is None else private.variable_handles(variable)[0]
        function = TracedFunction(concrete, arguments, captured, setting)
        step.new_function = True
        return graphs.traced_functions.setdefault(concrete, function)

    def _may_relay(self, step: ObservedStep, function: TracedFunction) -> bool:
        return (self._model is not None and not step.runs_python) or function.only_reads_iterators

    def _keep_values(
        self, step: ObservedStep, function: TracedFunction, arguments: Any, captured: Any
    ) -> None:
        if step.tensors is not None and not self._notes_arguments:
            step.tensors += [arguments[at] for at in function.data]
        # Of several steps only the first could be counted, which would be no random one.
        alone = function.needs_values and not step.runs_python and step.steps == 1
        if alone and (weight := self._step_function.draws.weight()):
            with tracing.own_work():
                step.contents, step.weight = function.keep(arguments, captured), weight


def _is_on_batch(function: Any) -> bool:
    return getattr(function, "__name__", "") in ON_BATCH and is_keras_code(function)
