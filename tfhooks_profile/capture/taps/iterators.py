"""The iterators that a step function is given, and the relays through which its graphs read."""

import weakref
from typing import Any

import tensorflow as tf

from tfhooks_profile.base import patches
from tfhooks_profile.capture.runtime import tracing
from tfhooks_profile.capture.runtime.private import taps
from tfhooks_profile.capture.taps import fetches, spares
from tfhooks_profile.capture.taps.graphs import HandedOn, Reads
from tfhooks_profile.capture.taps.observed import ObservedStep, Source, current
from tfhooks_profile.capture.taps.relay import Relay

_RELAYS_KEPT = 64
_LEAST_ROWS = 1024


class Iterators:
    """It keeps none alive: an iterator's threads and buffers must end when its owner drops it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.sources: weakref.WeakKeyDictionary[Any, list[Source]] = weakref.WeakKeyDictionary()
        self._patches: list[patches.Patch] = []
        self._optionals: patches.Patch | None = None
        self._single_batches: list[patches.Patch] = []
        self._relays: dict[object, Relay] = {}

    def watch_single_batches(self) -> None:
        self._single_batches = self._single_batches or taps.route_single_batches(_single_batch)

    def meet(self, iterator: Any, *, fetched_in_python: bool, opened: bool) -> list[Source]:
        """With `opened`, the shapes of optional batches are seen when Python opens them."""
        sources = []
        if opened and self._optionals is None:
            self._optionals = fetches.watch_optionals()
        if fetched_in_python:
            self._patches = [each for each in self._patches if not each.owner_is_gone]
            self._patches += fetches.time_fetches(iterator)
        for number, plain in enumerate(taps.plain_iterators(iterator)):
            handle = taps.iterator_handle(plain)
            # The datasets that a relay is made of exist only on the CPU.
            usable = "CPU" in handle.device and tf.config.experimental.get_synchronous_execution()
            kind = (number, taps.element_specs(plain), handle.device) if usable else None
            sources.append(Source(weakref.ref(handle), kind, {}))
        self.sources[iterator] = sources
        return sources

    def substitute(
        self, step: ObservedStep, positions: list[int], arguments: Any, relays: dict[int, Relay]
    ) -> list[Any]:
        """The arguments of a graph, with relays for iterators. `relays` gets those now in use."""
        given = list(arguments)
        setting = step.steps // _LEAST_ROWS, taps.graphs_have_a_clock()
        for source in step.sources:
            handle = source.handle()
            for at in positions:
                if arguments[at] is handle:
                    if (relay := source.relays.get(setting)) is None and source.kind:
                        relay = self._relay(source, setting)
                    # Another thread may be reading through it.
                    if relay is not None and relay.busy.acquire(False):
                        relays[at] = relay
                        given[at] = relay.in_place_of(handle)
        return given

    def close(self) -> None:
        self._patches += filter(None, [self._optionals, *self._single_batches])
        self._optionals, self._single_batches = None, []
        while self._patches:
            self._patches.pop().undo()
        self.sources.clear()
        while self._relays:
            spares.put(self._model, *self._relays.popitem())

    def _relay(self, source: Source, setting: tuple[int, bool]) -> Relay | None:
        key = source.kind, setting
        if source.kind and key not in self._relays and len(self._relays) < _RELAYS_KEPT:
            blocks, timed = setting
            rows = _LEAST_ROWS * (blocks + 1)
            made = spares.take(self._model, key) or Relay(*source.kind[1:], rows, timed)
            made.start()
            self._relays[key] = made
        if (relay := self._relays.get(key)) is not None:
            source.relays[setting] = relay
        return relay


def _single_batch(make: Any, /, *args: Any, **kwargs: Any) -> Any:
    iterator = make(*args, **kwargs)
    if (step := current.step) is not None:
        step.single_batch = iterator
    return iterator


def take_single_batch(step: ObservedStep, positions: list[int], arguments: Any) -> Reads | None:
    """The iterator has the batch's shapes, which a graph that was traced again has loosened."""
    iterator, step.single_batch = step.single_batch, None
    plain = {id(taps.iterator_handle(each)): each for each in taps.plain_iterators(iterator)}
    reads = HandedOn()
    for at in positions:
        if (source := plain.get(id(arguments[at]))) is None:
            return None
        shapes = [spec.shape for spec in taps.element_specs(source)]
        if not all(shape.is_fully_defined() for shape in shapes):
            return None
        reads[at] = [tuple(map(tuple, shapes))]
    return reads


def take_reads(relays: dict[int, Relay], step: ObservedStep) -> Reads | None:
    """After a call: the batches that it read through these relays, unless some were lost."""
    reads, waited, timed = {}, 0.0, True
    try:
        for at, relay in relays.items():
            if (taken := relay.take()) is not None:
                reads[at], timed = taken[0], relay.timed
                if taken[1] > waited:  # Replicas wait side by side.
                    waited = taken[1]
                if step.tensors is not None and reads[at]:
                    with tracing.own_work():
                        step.tensors += relay.last_ids()
    finally:
        for relay in relays.values():
            relay.busy.release()
    if len(reads) < len(relays):
        return None
    if timed:
        step.waited = (step.waited or 0) + waited
    return reads
