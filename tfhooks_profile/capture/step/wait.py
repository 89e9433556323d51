"""Traces a loop's wait for its batch, which lies before the step and so outside its trace."""

import contextlib
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

import tensorflow as tf

from tfhooks_profile.capture.runtime.tracing import Tracer, UnsafeError
from tfhooks_profile.capture.step.watch import Guard
from tfhooks_profile.model.profile import Stage
from tfhooks_profile.trace.reader import read_trace
from tfhooks_profile.trace.stages import Dataset

Item = TypeVar("Item")


class Wait:
    def __init__(self) -> None:
        self.seconds = 0.0
        """Without those that tracing took."""
        self._xspace = b""

    def trace(self, fetch: Callable[[], Item], guard: Guard) -> Item:
        tracer = None
        try:
            refusals = tf.errors.AlreadyExistsError, tf.errors.UnavailableError, UnsafeError
            with guard("start the profiler"), contextlib.suppress(*refusals):
                tracer = Tracer()
            started = perf_counter()
            try:
                item = fetch()
            finally:
                self.seconds = perf_counter() - started
            with guard("collect the trace"):
                self._xspace = tracer.finish() if tracer else b""
            return item
        finally:
            with guard("stop the profiler"):
                if tracer is not None:
                    tracer.discard()

    def stages(self, datasets: Sequence[Dataset]) -> tuple[Stage, ...]:
        """Where no tf.data pipeline shows, the time went on the user's own Python."""
        if not self._xspace:
            return ()
        found = read_trace(self._xspace, datasets).pipeline
        if found or datasets:
            return found
        return (Stage(name="Generator", kind="Generator", seconds=self.seconds, elements=1),)
