"""What we read from Keras objects. Classes are told by name, which serves every Keras."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from tfhooks_profile.base import lines
from tfhooks_profile.capture.runtime import private
from tfhooks_profile.capture.step.execution import Execution
from tfhooks_profile.model.observation import ModelLayer

ON_BATCH = ("train_on_batch", "test_on_batch", "predict_on_batch")
_OWNERS_OF_CONTAINERS = ("builtins", "collections", "tensorflow.", "keras.", "tf_keras.")
_ROWS = (list, tuple)
_MOST_MEMBERS = 16

# On import, since a script makes its layers before it makes a profiler.
lines.watch_layers()


def is_a(thing: Any, *class_names: str) -> bool:
    """Whether it derives from one of these classes of any Keras."""
    return any(
        base.__name__ in class_names and "keras" in str(base.__module__)
        for base in type(thing).__mro__
    )


def is_keras_code(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(("keras.", "tf_keras."))


def is_layer(thing: Any) -> bool:
    return is_a(thing, "Layer") and not is_a(thing, "Metric", "InputLayer")


def is_optimizer(thing: Any) -> bool:
    return is_a(thing, "Optimizer", "OptimizerV2", "BaseLossScaleOptimizer")


def describe_layers(layers: Sequence[Any]) -> tuple[ModelLayer, ...]:
    """A tree for each of the layers that is not inside another."""
    inner = {id(each) for layer in layers if len(layers) > 1 for each in _family(layer, ())}
    return tuple(_describe(layer, ()) for layer in layers if id(layer) not in inner)


def trainable_weights(
    layer: Any, flags: Mapping[Any, bool] | None = None, ancestors: tuple[int, ...] = ()
) -> list[Any]:
    """`flags` stand for those of the layers."""
    # Keras 2 raises for a model that was never called, such as one with only a `train_step`.
    if not flags and (layer.built or not is_a(layer, "Model")):
        return list(layer.trainable_weights)
    if not (flags or {}).get(layer, layer.trainable):
        return []
    ancestors += (id(layer),)
    own = [each for each in private.own_weights(layer) if each.trainable]
    inner = (trainable_weights(child, flags, ancestors) for child in _children(layer, ancestors))
    return own + list(chain(*inner))


def stateful_layer(model: Any) -> Any:
    """A recurrent layer that keeps a state for each row of the batch, or None."""
    return next((each for each in _family(model, ()) if is_a(each, "RNN") and each.stateful), None)


def _children(layer: Any, ancestors: tuple[int, ...]) -> list[Any]:
    return [
        each for each in private.sublayers(layer) if is_layer(each) and id(each) not in ancestors
    ]


def _family(layer: Any, ancestors: tuple[int, ...]) -> Iterable[Any]:
    ancestors += (id(layer),)
    for child in _children(layer, ancestors):
        yield child
        yield from _family(child, ancestors)


def _describe(layer: Any, ancestors: tuple[int, ...]) -> ModelLayer:
    ancestors += (id(layer),)
    variables: dict[int, int] = {}
    for weight in private.own_weights(layer):
        keys = [private.tensor_id(handle) for handle in private.variable_handles(weight)]
        if keys:
            variables |= dict.fromkeys(keys, 0)
            variables[keys[0]] = math.prod(size or 0 for size in weight.shape)
    return ModelLayer(
        name=layer.name,
        kind=type(layer).__name__,
        variables=variables,
        children=tuple(_describe(child, ancestors) for child in _children(layer, ancestors)),
        calls=tuple(private.functional_calls(layer)),
        source=lines.made_at(layer),
    )


def optimizers_of(model: Any) -> list[Any]:
    """The compiled one first, then any that a custom `train_step` keeps on the model."""
    held = [getattr(model, "optimizer", None), *vars(model).values()]
    if is_a(model, "Model"):
        public = (each for name, each in vars(model).items() if not name.startswith("_"))
        held += [member for each in public for member in islice(members(each), _MOST_MEMBERS)]
    return list({id(each): each for each in held if is_optimizer(each)}.values())


def members(thing: Any) -> Iterable[Any]:
    """Of a list, a tuple or a dict, or of the wrapper that a module puts round one."""
    kind = type(thing)
    if issubclass(kind, tuple):
        return tuple.__iter__(thing)
    # A class of the user's could run any code.
    if not str(kind.__module__).startswith(_OWNERS_OF_CONTAINERS):
        return ()
    return thing.values() if isinstance(thing, dict) else thing if isinstance(thing, _ROWS) else ()


def optimizer_scopes(optimizers: Iterable[Any]) -> tuple[str, ...]:
    both = [each for optimizer in optimizers for each in (optimizer, inner_optimizer(optimizer))]
    return tuple(dict.fromkeys(name for each in both for name in private.optimizer_names(each)))


def optimizer_steps(optimizers: Sequence[Any]) -> int | None:
    """By the first optimizer in use; None if none is."""
    for optimizer in map(inner_optimizer, optimizers):
        if private.has_iterations(optimizer):
            done = int(optimizer.iterations.numpy())
            if done or getattr(optimizer, "gradient_accumulation_steps", None):
                return done
    return None


def inner_optimizer(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)


def steps_per_execution(model: Any) -> int:
    variable = private.steps_variable(model)
    return int(
        getattr(model, "steps_per_execution", 1) or 1 if variable is None else variable.numpy()
    )


def execution_of(model: Any, steps: int, expected: int, arguments: Sequence[Any]) -> Execution:
    """Describes a call of the model's train, test or predict function."""
    if steps > 1 and arguments and isinstance(arguments[0], list):
        # `predict` in Keras 3 passes the batches themselves.
        steps = expected = len(arguments[0])
    return Execution(steps, expected, arguments, model)
