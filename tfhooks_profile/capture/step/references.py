"""Finds the models, optimizers and tf.functions that a step function refers to."""

import functools
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import tensorflow as tf

from tfhooks_profile.capture.runtime import private
from tfhooks_profile.capture.runtime.private import datasets
from tfhooks_profile.capture.step import keras_model

_DEPTH = 6
_WIDTH = 200
_MOST_OBJECTS = 5000
_FRAMEWORKS = ("tensorflow", "numpy", "tfhooks_profile")


@dataclass
class References:
    layers: list[Any] = field(default_factory=list)
    optimizers: list[Any] = field(default_factory=list)
    functions: list[Any] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)
    """Datasets and their iterators."""
    names: set[str] = field(default_factory=set)
    """The global names and attributes that the functions on the way use."""

    def traces(self) -> int:
        return sum(function.experimental_get_tracing_count() for function in self.functions)


runs_here: Callable[[], bool] = tf.executing_eagerly
"""False while a graph is being built."""


def in_graph_mode() -> bool:
    """As in TensorFlow 1, and not just while a tf.function is traced."""
    return not tf.compat.v1.executing_eagerly_outside_functions()


def strategy_in_use() -> Any:
    return tf.distribute.get_strategy()


def find_references(*starts: Any, into_layers: bool = True) -> References:
    """Follows closures, defaults, globals and attributes. It runs none of the user's code."""
    found = References()
    seen: dict[int, Any] = {}
    level = list(starts)
    for _ in range(_DEPTH):
        fresh = {id(thing): thing for thing in level if id(thing) not in seen}
        seen |= fresh
        level = [
            other
            for thing in islice(fresh.values(), _MOST_OBJECTS)
            for other in islice(_visit(thing, found, into_layers), _WIDTH)
        ]
    return found


def _visit(thing: Any, found: References, into_layers: bool) -> Iterable[Any]:
    kind = type(thing)
    if keras_model.is_layer(thing):
        found.layers.append(thing)
        held = [*keras_model.optimizers_of(thing), vars(thing).get("train_function")]
        return held if into_layers else ()
    if keras_model.is_optimizer(thing):
        found.optimizers.append(thing)
    elif issubclass(kind, tf.types.experimental.GenericFunction):
        found.functions.append(thing)
        return [thing.python_function, *private.function_owner(thing)]
    elif datasets.is_input(kind):
        found.inputs.append(thing)
    elif kind is types.FunctionType:
        return _referred_to(thing, found.names)
    elif kind is types.MethodType:
        return [thing.__self__, thing.__func__]
    elif kind is functools.partial:
        return [thing.func, *thing.args, *thing.keywords.values()]
    elif members := list(islice(keras_model.members(thing), _WIDTH)):
        return members
    elif not issubclass(kind, type | types.ModuleType) and not _is_framework(kind.__module__):
        return list(_attributes(thing).values())
    return ()


def _referred_to(function: types.FunctionType, names: set[str]) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    yield from vars(function).values()
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        if not _is_library(function.__module__):
            names.update(code.co_names)
        codes.extend(each for each in code.co_consts if isinstance(each, types.CodeType))
        yield from (
            function.__globals__[name] for name in code.co_names if name in function.__globals__
        )


def _is_framework(module: object) -> bool:
    return str(module).partition(".")[0] in _FRAMEWORKS


def _is_library(module: object) -> bool:
    return _is_framework(module) or str(module).partition(".")[0] in ("keras", "tf_keras")


def _attributes(thing: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(thing, "__dict__"))
    except (AttributeError, TypeError):
        return {}
