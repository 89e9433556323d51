"""The private symbols through which every step's input is seen."""

import re
import sys
from collections.abc import Callable
from functools import cache
from operator import methodcaller
from typing import Any

from tfhooks_profile.base import patches
from tfhooks_profile.capture.runtime.private.modules import internal

_OUR_MAP = re.compile(
    r"Error in user-defined function passed to tfhooks\S* transformation with iterator: \S+ "
)


CAPTURED = "captured_inputs"
shape_of = methodcaller("_shape_tuple")
"""Of a tensor, without a call in Python."""


def route_calls(handler: patches.Handler) -> patches.Patch:
    """Of every concrete function: on itself, its arguments, and what it has captured."""
    kind = internal("eager.polymorphic_function.concrete_function").ConcreteFunction
    return patches.wrap(kind, "_call_flat", handler, ("self", "tensor_inputs", CAPTURED))


def route_single_batches(handler: patches.Handler) -> list[patches.Patch]:
    """Keras 2's `train_on_batch` and the like hand their batch on in a new iterator."""
    modules = (sys.modules.get(f"{each}.src.engine.data_adapter") for each in ("keras", "tf_keras"))
    return [patches.wrap(each, "single_batch_iterator", handler) for each in modules if each]


def execution_mode() -> Any:
    """Its `is_eager` is `tf.executing_eagerly()` for the thread that reads it, but quicker."""
    return internal("eager.context").context()._thread_local_data


def add_op_callback(callback: Callable[..., None]) -> None:
    """For this thread's eager ops."""
    internal("eager.context").context().add_op_callback(callback)


def remove_op_callback(callback: Callable[..., None]) -> None:
    internal("eager.context").context().remove_op_callback(callback)


def plain_iterators(iterator: Any) -> list[Any]:
    """A distributed iterator has one for each device."""
    attributes = vars(iterator)
    if "_iterator_resource" in attributes:
        return [iterator]
    inner = attributes.get("_iterators") or attributes.get("_device_iterators")
    inner = inner or ([attributes["_iterator"]] if "_iterator" in attributes else [])
    return [plain for each in inner for plain in plain_iterators(each)]


def iterator_handle(plain_iterator: Any) -> Any:
    return plain_iterator._iterator_resource


@cache
def fetch_methods(kind: type) -> tuple[str, str]:
    """Every eager read of such an iterator goes through one of these: plain, or optional."""
    plain = "_next_internal" if hasattr(kind, "_next_internal") else "get_next"
    return plain, "get_next_as_optional"


def optional_class() -> Any:
    return internal("data.ops.optional_ops")._OptionalImpl


def element_specs(iterator: Any) -> tuple[Any, ...]:
    """Of the tensors that its kernel gives. A sparse or ragged tensor is one variant."""
    return tuple(internal("data.util.structure").get_flat_tensor_specs(iterator.element_spec))


def graphs_have_a_clock() -> bool:
    """Under op determinism, the op that tells the time raises."""
    return not _is_deterministic()()


@cache
def _is_deterministic() -> Any:
    return internal("util._pywrap_determinism").is_enabled


def anonymous_name() -> str:
    """The shared name of a resource that ends with its last handle."""
    return str(internal("eager.context").anonymous_name())


def unname_our_map(error: Any) -> None:
    """tf.data names each map that an error passes, ours too."""
    error._message = _OUR_MAP.sub("", error.message, count=1)
