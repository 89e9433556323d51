"""Traces one forward call of a model or a function, and counts it without running it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhooks_profile.capture.graph.call import FunctionCall
from tfhooks_profile.capture.graph.counter import Counter
from tfhooks_profile.capture.graph.primitive import partial_shape
from tfhooks_profile.capture.graph.shapes import whole
from tfhooks_profile.capture.runtime import private, statistics
from tfhooks_profile.capture.runtime.private.kernels import one_dnn_is_on
from tfhooks_profile.capture.step import keras_model
from tfhooks_profile.capture.step.references import find_references
from tfhooks_profile.capture.step.residents import residents_of_call
from tfhooks_profile.model.observation import Observation, Tensor
from tfhooks_profile.offline.signatures import (
    caller,
    declared_dtypes,
    default_inputs,
    needs_default_inputs,
)
from tfhooks_profile.offline.untouched import no_graph_tensors_left


@dataclass(frozen=True)
class Described:
    """An input that was given as a spec, without values."""

    name: str
    shape: tuple[int | None, ...] | None


class Forward(NamedTuple):
    observation: Observation
    described: list[Described]
    concrete: Any
    """The traced call."""
    arguments: list[Any]
    """Its tensors and specs."""


def observe_forward(target: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Forward:
    notes: tuple[str, ...] = ()
    with private.eager_mode():
        function = caller(target, inputs, keywords)
        if not inputs and needs_default_inputs(target, keywords):
            inputs, notes = default_inputs(target)
        given = [list(inputs), dict(keywords)]
        flat = tf.nest.flatten(given)
        leaves = list(map(_as_tensorflow, flat, declared_dtypes(target, inputs, keywords)))
        owner = getattr(target, "__self__", target)
        with no_graph_tensors_left([owner, *find_references(target).layers]):
            concrete = _trace(function, given, leaves)
        parts = tf.nest.flatten(
            [leaf for leaf in leaves if _is_input(leaf)], expand_composites=True
        )
        arguments = [
            Tensor(part.dtype.name, whole(partial_shape(part)))
            if isinstance(part, tf.TensorSpec)
            else part
            for part in parts
        ]
        call = FunctionCall([*arguments, *concrete.captured_inputs])
        work = Counter(private.runtime_function(concrete)).now(call)
    statistics.install()
    layers = find_references(target).layers
    models = keras_model.describe_layers(layers)
    described = [
        Described(_name(path, leaf), partial_shape(leaf))
        for path, leaf in zip(private.nest_paths(given), leaves, strict=True)
        if isinstance(leaf, tf.TypeSpec)
    ]
    residents = residents_of_call(concrete, arguments, layers)
    observation = Observation(
        step=0, work=work, models=models, residents=residents, one_dnn=one_dnn_is_on(), notes=notes
    )
    return Forward(observation, described, concrete, parts)


def _trace(function: Callable[..., Any], inputs: Sequence[Any], leaves: list[Any]) -> Any:
    def forward(*given: Any) -> list[Any]:
        tensors = iter(given)
        filled = [next(tensors) if _is_input(leaf) else leaf for leaf in leaves]
        positional, keywords = tf.nest.pack_sequence_as(inputs, filled)
        results = function(*positional, **keywords)
        return list(tf.autograph.experimental.do_not_convert(_tensors_in)(results))

    specs = [_bare_spec(leaf) for leaf in leaves if _is_input(leaf)]
    return tf.function(forward).get_concrete_function(*specs)


def _tensors_in(result: Any, depth: int = 4) -> list[Any]:
    """Also those in a dataclass or a distribution: what is not found here counts as dead work."""
    found = []
    for leaf in tf.nest.flatten(result):
        if tf.is_tensor(leaf):
            found += [] if isinstance(leaf, tf.Variable) else [leaf]
        elif depth and not callable(leaf):
            fields = [*getattr(leaf, "__dict__", ()), *getattr(type(leaf), "__slots__", ())]
            found += _tensors_in([getattr(leaf, name, None) for name in fields], depth - 1)
    return found


def _as_tensorflow(leaf: Any, dtype: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        return tf.constant(leaf, dtype)
    if keras_model.is_a(leaf, "KerasTensor"):
        return tf.TensorSpec(leaf.shape, leaf.dtype, leaf.name)
    return leaf


def _is_input(leaf: Any) -> bool:
    """Anything else, such as a number or a variable, reaches the function as it is."""
    return isinstance(leaf, tf.TypeSpec | tf.Tensor | tf.RaggedTensor | tf.SparseTensor)


def _bare_spec(leaf: Any) -> Any:
    if isinstance(leaf, tf.TensorSpec):
        return tf.TensorSpec(leaf.shape, leaf.dtype)
    return leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)


def _name(path: Sequence[Any], spec: Any) -> str:
    place = f"input {path[1]}" + "".join(f"[{key!r}]" for key in path[2:])
    return f"{place} ({spec.name!r})" if getattr(spec, "name", None) else place
