"""Finds the objects that a training can change, by following attributes, closures and globals."""

import argparse
import dis
import functools
import math
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfhooks_profile.base import lines
from tfhooks_profile.capture.runtime.private.memory import STATE_HOLDERS, attributes_of
from tfhooks_profile.capture.step.keras_model import is_a

_ATOMS = {str, bytes, int, float, bool, type(None), *weakref.ProxyTypes}
_LEAVES = (types.ModuleType, np.ndarray, np.generic, tf.Tensor, tf.Variable, tf.Graph)
_CONTAINERS = (dict, list, set, tuple, deque)
_METHODS = (types.MethodType, types.MethodWrapperType, types.BuiltinMethodType)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


@dataclass(frozen=True)
class Binding:
    """A name in a module or a class of the user's, which their code may assign."""

    owner: Any
    name: str
    value: Any


def reachable(roots: Iterable[Any], longest: float = math.inf) -> Iterator[tuple[Any, bool]]:
    """Each object, and whether the user's code or Keras holds it.

    What another library holds may be in use on another thread, so it must not be put back.
    A container of more than `longest` items is not entered.
    """
    seen: dict[tuple[int, bool], Any] = {}
    pending = [(root, True) for root in roots]
    while pending:
        thing, is_ours = pending.pop()
        if type(thing) in _ATOMS or (id(thing), is_ours) in seen:
            continue
        seen[id(thing), is_ours] = thing
        yield thing, is_ours
        is_data = isinstance(thing, _CONTAINERS) and len(thing) > longest
        if not (is_data or isinstance(thing, _LEAVES)):
            pending += _referents(thing, is_ours)


def _referents(thing: Any, is_ours: bool) -> Iterator[tuple[Any, bool]]:
    if isinstance(thing, _CONTAINERS):
        items = list(thing.values() if isinstance(thing, dict) else thing)
        yield from ((item, is_ours) for item in items if type(item) not in _ATOMS)
    if isinstance(thing, Binding):
        yield thing.value, True
    elif isinstance(thing, types.CellType):
        yield from ((content, is_ours) for content in contents_of(thing))
    elif isinstance(thing, types.FunctionType):
        yield from _used_by(thing)
    elif isinstance(thing, _METHODS):
        yield from ((getattr(thing, name, None), is_ours) for name in ("__self__", "__func__"))
    elif isinstance(thing, staticmethod | classmethod | property):
        yield getattr(thing, "__func__", None) or getattr(thing, "fget", None), is_ours
    elif isinstance(thing, functools.partial):
        yield (thing.func, thing.args, thing.keywords), is_ours
    elif isinstance(thing, type):
        for kind in (each for each in thing.__mro__ if _is_the_users(each.__module__)):
            members = (each for each in vars(kind).items() if each[0] != "__init__")
            yield from ((Binding(kind, name, value), True) for name, value in members)
    elif _is_worth_entering(thing):
        yield type(thing), False
        yield attributes_of(thing), _holds_training_state(type(thing))


def contents_of(cell: types.CellType) -> list[Any]:
    """Empty if its variable has no value yet."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _used_by(function: types.FunctionType) -> Iterator[tuple[Any, bool]]:
    module = function.__globals__.get("__name__")
    is_ours = _is_the_users(module)
    yield (function.__closure__, function.__defaults__), is_ours
    if not is_ours:
        return
    named = [each for code in _codes(function.__code__) for each in dis.get_instructions(code)]
    attributes = {each.argval for each in named if each.opname.endswith(("_ATTR", "_METHOD"))}
    for name in {each.argval for each in named if each.opname.endswith("_GLOBAL")}:
        if name in function.__globals__:
            yield Binding(function.__globals__, name, value := function.__globals__[name]), True
            if isinstance(value, types.ModuleType) and _is_the_users(value.__name__):
                inside = attributes & vars(value).keys()
                yield from ((Binding(vars(value), key, vars(value)[key]), True) for key in inside)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _is_worth_entering(thing: Any) -> bool:
    is_standard = str(type(thing).__module__).partition(".")[0] in sys.stdlib_module_names
    return isinstance(thing, _NAMESPACES) or not (is_standard or is_a(thing, "Callback"))


def _holds_training_state(kind: type) -> bool:
    modules = [str(base.__module__) for base in kind.__mro__]
    if any("keras" in module for module in modules) or _is_the_users(modules[0]):
        return True
    return issubclass(kind, (tf.Module, *_NAMESPACES)) or modules[0].startswith(STATE_HOLDERS)


def _is_the_users(module: object) -> bool:
    file = getattr(sys.modules.get(str(module)), "__dict__", {}).get("__file__")
    if module == "__main__" or not file:
        return module == "__main__"
    return "-packages" not in file and lines.shown_path(file) is not None
