"""Lets Keras build what a step needs, at no cost in memory, and then takes all of it back."""

import contextlib
import math
import random
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfhooks_profile.capture.graph.values import SMALL
from tfhooks_profile.capture.runtime.private import fold_constant
from tfhooks_profile.capture.runtime.private import memory as private
from tfhooks_profile.capture.runtime.private.trials import global_state
from tfhooks_profile.offline.generators import is_generator, saved_generator
from tfhooks_profile.offline.references import reachable

_OPAQUE = (type, types.ModuleType, types.FunctionType, tf.Tensor, tf.Variable, tf.Graph)
_BESIDE_A_MODEL = ("Callback", "PyDataset", "Sequence")
_LONGEST_WATCHED = 10_000
"""A longer container is a vocabulary or the like."""


@contextlib.contextmanager
def untouched(owners: list[Any]) -> Iterator[None]:
    """Afterwards these, all that they refer to, and the random generators are as they were."""
    found = [thing for thing, is_ours in reachable(owners, _LONGEST_WATCHED) if is_ours]
    # A step may also use an optimizer or a layer that only a closure or a global holds.
    used = [thing for thing in found if _is_part_of_a_model(type(thing))]
    parts = list(_parts([owners, used, global_state()]))
    with contextlib.ExitStack() as undoing:
        for generator in (random, np.random, *filter(is_generator, parts)):
            undoing.callback(saved_generator(generator))
        for container, saved in _contents(parts):
            undoing.callback(put_back, container, saved)
        undoing.callback(private.put_off_restores(parts))
        with private.functions_inlined(), private.op_seeds_kept():
            yield


@contextlib.contextmanager
def no_graph_tensors_left(owners: list[Any]) -> Iterator[None]:
    """A traced call may store its tensors, as `add_loss` does. All else that it builds stays."""
    contents = _contents(_parts(owners, _LONGEST_WATCHED))
    try:
        yield
    finally:
        for container, saved in contents:
            if isinstance(container, dict):
                put_back(container, dict(_without_graph_tensors(container, saved)))
            elif _holds_graph_tensors(list(container)):
                put_back(container, saved)


def _without_graph_tensors(now: dict[Any, Any], saved: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """A constant that was made on first use, such as a mask, is kept as its value."""
    for key, value in now.items():
        if value is saved.get(key) or not _holds_graph_tensors(value):
            yield key, value
        elif saved.get(key) is not None:
            yield key, saved[key]
        elif tf.is_symbolic_tensor(value) and (constant := fold_constant(value)) is not None:
            yield key, tf.constant(constant, value.dtype)
        elif key in saved:
            yield key, None


def _holds_graph_tensors(value: Any, depth: int = 3) -> bool:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_holds_graph_tensors(each, depth - 1) for each in items)
    return bool(tf.is_symbolic_tensor(value))


def hollow_variables(made: list[Any]) -> Any:
    """A scope in which new variables have no contents, apart from a few counters and seeds."""

    def create(_: Callable[..., Any], **options: Any) -> Any:
        made.append(_create(**options))
        return made[-1]

    return tf.variable_creator_scope(create)


def _create(**options: Any) -> Any:
    initial, dtype = options["initial_value"], options.get("dtype")
    with tf.__internal__.FuncGraph("initial_value").as_default():
        sample = tf.convert_to_tensor(initial() if callable(initial) else initial, dtype)
    name, trainable = options.get("name"), options.get("trainable")
    variable = private.hollow_variable(sample.shape, sample.dtype, name, trainable is not False)
    # TensorFlow keeps its global generator for good, so a seed must be a real one.
    if sample.dtype.is_integer and sample.shape.rank and sample.shape.num_elements() <= SMALL:
        initial = fold_constant(initial) if tf.is_symbolic_tensor(initial) else initial
        if initial is not None:
            with tf.init_scope():
                variable.assign(initial() if callable(initial) else initial)
    return variable


def _contents(parts: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Each list, set and dict with a copy."""
    containers = (each for each in parts if isinstance(each, dict | list | set))
    return [(each, dict(each) if isinstance(each, dict) else list(each)) for each in containers]


def _parts(root: Any, longest: float = math.inf) -> Iterator[Any]:
    """What `root` leads to, with the dicts of attributes."""
    seen: dict[int, Any] = {}
    pending = [root]
    while pending:
        thing = pending.pop()
        if id(thing) in seen or isinstance(thing, _OPAQUE):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, dict | list | set | tuple) and len(thing) > longest:
            continue
        yield thing
        if isinstance(thing, dict):
            pending.extend(thing.values())
        elif isinstance(thing, list | set | tuple):
            # With +=, TensorFlow's wrapper of a tuple would take over the addition, and fail.
            pending.extend(thing)
        if _is_part_of_a_model(type(thing)):
            pending.append(private.attributes_of(thing))


def _is_part_of_a_model(kind: type) -> bool:
    """Others, such as a logger or a queue, may be in use on another thread."""
    modules = [str(base.__module__) for base in kind.__mro__]
    if any("keras" in module for module in modules):
        return not any(base.__name__ in _BESIDE_A_MODEL for base in kind.__mro__)
    # Keras 2 keeps a layer's latest losses in a thread's own storage.
    return issubclass(kind, tf.Module | threading.local) or modules[0].startswith(
        private.STATE_HOLDERS
    )


def put_back(container: Any, saved: Any) -> None:
    """Past the methods of Keras's and TensorFlow's wrappers, which would track what is put in."""
    container = getattr(container, "__wrapped__", container)
    if isinstance(container, dict):
        for key in container.keys() - saved.keys():
            del container[key]
        for key, value in saved.items():
            if key not in container or container[key] is not value:
                dict.__setitem__(container, key, value)
    elif list(map(id, container)) != list(map(id, saved)):
        if isinstance(container, list):
            list.__setitem__(container, slice(None), saved)
        else:
            set.clear(container)
            set.update(container, saved)
