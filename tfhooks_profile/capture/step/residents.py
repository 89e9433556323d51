"""What is in memory before a step of TensorFlow 2 starts: variables, and its arguments."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfhooks_profile.capture.graph.batches import describe
from tfhooks_profile.capture.graph.stored import stored_weights
from tfhooks_profile.capture.runtime import private
from tfhooks_profile.capture.runtime.private.graphs import all_operations
from tfhooks_profile.capture.runtime.private.memory import held_by
from tfhooks_profile.capture.step.keras_model import is_a, is_optimizer
from tfhooks_profile.model.names import short_device
from tfhooks_profile.model.observation import Resident, Tensor
from tfhooks_profile.model.profile import METRIC


class Residents:
    """Notes what a step reads without having made it. It keeps only handles alive."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._handles: list[Any] = []
        self._given: dict[int, Resident] = {}
        self._start = 0
        """The id of the first tensor that the step made. Later ones are higher."""

    def add(self, inputs: Iterable[Any], outputs: Iterable[Any] = ()) -> None:
        """Takes the tensors of one eager op or one function call."""
        inputs = list(filter(tf.is_tensor, inputs))
        for tensor in inputs:
            if (key := private.tensor_id(tensor)) not in self._seen:
                self._seen.add(key)
                if tensor.dtype == tf.resource:
                    self._handles.append(tensor)
                elif shape := private.eager_shape(tensor):
                    given, device = Tensor(tensor.dtype.name, shape), short_device(tensor.device)
                    self._given[key] = Resident("input", given, "input", device)
        made = list(map(private.tensor_id, outputs))
        self._seen.update(made)
        if made and not self._start:
            # The first op's own reads of variables come just before its results.
            self._start = min(made) - len(inputs)

    def with_state_of(
        self, layers: Iterable[Any], optimizers: Iterable[Any]
    ) -> tuple[Resident, ...]:
        """Adds all that Keras holds, whether or not the step reads it."""
        layers, optimizers = list(layers), list(optimizers)
        # A wrapper such as Lookahead does not list the variables of the one inside it.
        held = [each for owner in optimizers for each in list(vars(owner).values())]
        optimizers += filter(is_optimizer, held)
        owned = [("optimizer", each) for owner in optimizers for each in _slots(owner)]
        owned += [("weights", each) for layer in layers for each in _weights(layer, set())]
        found = {each.key: each for each in map(_variable, self._handles) if each}
        for part, variable in owned:
            for handle in private.variable_handles(variable):
                if resident := found.get(private.tensor_id(handle)) or _variable(handle):
                    name = getattr(variable, "path", resident.name)
                    found[resident.key] = resident._replace(name=name, part=part)
        for metric in (each for layer in layers for each in _metrics(layer)):
            for handle in (
                each for one in metric.variables for each in private.variable_handles(one)
            ):
                if resident := found.get(private.tensor_id(handle)):
                    name = f"{METRIC} {metric.name}/{resident.name.rpartition('/')[2]}"
                    found[resident.key] = resident._replace(name=name)
        # An eager op that is handed a variable reads it unseen, which looks like one more input.
        reads = {each.tensor for each in found.values()}
        given = self._given.items()
        inputs = (
            each for key, each in given if not (0 < self._start < key and each.tensor in reads)
        )
        return (*found.values(), *inputs)


def residents_of_call(
    concrete: Any, arguments: Sequence[Any], layers: Iterable[Any], optimizers: Iterable[Any] = ()
) -> tuple[Resident, ...]:
    """For a function that is not going to run. An argument is a tensor or a `Tensor`."""
    captured = Residents()
    captured.add(concrete.captured_inputs)
    given = (each if isinstance(each, Tensor) else describe(each) for each in arguments)
    inputs = (Resident("input", tensor, "input") for tensor in given)
    held = captured.with_state_of(layers, optimizers)
    return (*(held or stored_weights(all_operations(concrete.graph))), *inputs)


def _variable(handle: Any) -> Resident | None:
    if (held := held_by(handle)) is None:
        return None
    name, dtype, shape = held
    tensor = Tensor(dtype, shape)
    key = private.tensor_id(handle)
    return Resident(name.removesuffix(":0"), tensor, "", short_device(handle.device), key)


def _weights(layer: Any, seen: set[int]) -> Iterator[Any]:
    """`layer.weights` raises in Keras 2 unless the model is built."""
    seen.add(id(layer))
    yield from private.own_weights(layer)
    for inner in private.sublayers(layer):
        if id(inner) not in seen and not is_a(inner, "Metric"):
            yield from _weights(inner, seen)


def _metrics(holder: Any) -> Iterator[Any]:
    """Keras 3 keeps those of `compile` in one metric of its own."""
    for metric in getattr(holder, "metrics", ()):
        yield from _metrics(metric) if type(metric).__name__ == "CompileMetrics" else [metric]


def _slots(optimizer: Any) -> list[Any]:
    """`variables` is a method of the legacy optimizers, and both a method and a list in Keras 2."""
    # Keras 2 wraps an optimizer of TensorFlow 1.
    variables = getattr(optimizer, "optimizer", optimizer).variables
    return list(variables if isinstance(variables, list) else variables())
