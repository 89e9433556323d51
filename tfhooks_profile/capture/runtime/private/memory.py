"""Private symbols that tell what variables hold, and that trace a step without side effects."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfhooks_profile.capture.runtime.private import trainable_as_compiled
from tfhooks_profile.capture.runtime.private.modules import internal

STATE_HOLDERS = tuple(f"tensorflow.python.{each}" for each in ("trackable", "module", "training"))
"""The modules whose classes hold a user's attributes or variables."""
_PENDING_RESTORES = ("_self_unconditional_deferred_dependencies", "_deferred_slot_restorations")


def held_by(handle: Any) -> tuple[str, str, tuple[int, ...] | None] | None:
    """The name, dtype and shape of a handle's variable. None for a table or an iterator."""
    data = getattr(handle, "_handle_data", None)
    if data is None or len(data.shape_and_type) != 1:
        return None
    (held,) = data.shape_and_type
    name = getattr(handle, "_name", None) or "Variable"
    sizes = tuple([axis.size for axis in held.shape.dim])
    return (
        name,
        tf.as_dtype(held.dtype).name,
        None if held.shape.unknown_rank or -1 in sizes else sizes,
    )


def hollow_variable(shape: Any, dtype: Any, name: str | None, trainable: bool | None) -> Any:
    """A variable that a graph can use, but that has no contents and takes no memory."""
    variable = internal("ops.resource_variable_ops").UninitializedVariable
    return variable(shape=shape, dtype=dtype, name=name, trainable=trainable)


def attributes_of(thing: Any) -> Any:
    """The container of its state. TensorFlow's wrapper of a dict has one that `__dict__` hides."""
    if type(thing).__name__ == "ObjectIdentityDictionary":
        return thing._storage
    if isinstance(thing, dict) and hasattr(thing, "__wrapped__"):
        for each in gc.get_referents(thing):
            if type(each) is dict and "_self_trainable" in each:
                return each
    return getattr(thing, "__dict__", None)


def put_off_restores(things: Iterable[Any]) -> Callable[[], None]:
    """Until the result is called, variables that these make take nothing from a checkpoint.

    TensorFlow restores a variable when it is made, and only once.
    """
    owners = [each for each in things if isinstance(each, tf.__internal__.tracking.Trackable)]
    found = (getattr(owner, name, None) for owner in owners for name in _PENDING_RESTORES)
    saved = [(pending, dict(pending)) for pending in found if pending]
    for pending, _ in saved:
        pending.clear()

    def resume() -> None:
        for pending, restores in saved:
            pending.update(restores)

    return resume


def set_trainable_as_compiled(model: Any) -> None:
    """Keras 2's `fit` trains the layers that were trainable at `compile`."""
    if hasattr(model, "_set_trainable_state"):
        model._set_trainable_state(trainable_as_compiled(model))


def autograph(*, enabled: bool) -> Any:
    """A context which says whether the layers and losses called inside it are converted."""
    context = internal("autograph.core.ag_ctx")
    return context.ControlStatusCtx(context.Status.ENABLED if enabled else context.Status.DISABLED)


@contextlib.contextmanager
def functions_inlined() -> Iterator[None]:
    """On this thread a `tf.function` runs as Python, so it keeps no trace of what it is given."""
    kind = internal("eager.polymorphic_function.polymorphic_function").Function
    convert = internal("eager.polymorphic_function.autograph_util").py_func_from_autograph
    call, thread = kind.__call__, threading.get_ident()

    def inlined(function: Any, *arguments: Any, **keywords: Any) -> Any:
        # What a SavedModel restores is a subclass, and has no Python.
        if threading.get_ident() != thread or type(function) is not kind:
            return call(function, *arguments, **keywords)
        python = function.python_function
        if function._autograph:
            python = convert(python, function._experimental_autograph_options)
        with autograph(enabled=function._autograph):
            return python(*arguments, **keywords)

    kind.__call__ = inlined
    try:
        yield
    finally:
        kind.__call__ = call


@contextlib.contextmanager
def op_seeds_kept() -> Iterator[None]:
    """Once a seed is set, eager random ops and Keras 2's initializers draw theirs from these."""
    generators = [getattr(internal("eager.context").context(), "_rng", None)]
    for backend in map(sys.modules.get, ("keras.src.backend", "tf_keras.src.backend")):
        generators.append(getattr(getattr(backend, "_SEED_GENERATOR", None), "generator", None))
    states = [(generator, generator.getstate()) for generator in generators if generator]
    try:
        yield
    finally:
        for generator, state in states:
            generator.setstate(state)
