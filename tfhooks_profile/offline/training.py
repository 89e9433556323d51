"""Traces one training step of a compiled Keras model, and counts it without running it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfhooks_profile.capture.graph.planned import plan_call
from tfhooks_profile.capture.runtime import private, statistics
from tfhooks_profile.capture.runtime.private.kernels import one_dnn_is_on
from tfhooks_profile.capture.runtime.private.memory import autograph, set_trainable_as_compiled
from tfhooks_profile.capture.step import keras_model
from tfhooks_profile.capture.step.progress import is_keras_3
from tfhooks_profile.capture.step.residents import residents_of_call
from tfhooks_profile.model import names
from tfhooks_profile.model.observation import Heap, Observation, Tensor
from tfhooks_profile.offline.compiling import compiled_buffers
from tfhooks_profile.offline.untouched import hollow_variables, no_graph_tensors_left, untouched

_MOST_VALUES = 2**22
_MOST_TEXTS = 2**11
"""In a batch that we make up. Their ops are run for real, and may make much of each."""
_PARTS = ("x", "y", "sample_weight")


class TrainingStep(NamedTuple):
    observation: Observation
    buffers: Heap | None = None
    """XLA's layout of the step, if the model is compiled with XLA."""


def trace_training(
    model: Any, x: Any, y: Any = None, sample_weight: Any = None, *, batch: int | None = None
) -> TrainingStep:
    """With `batch`, the first axis of every input has that size. An unknown one is else 1."""
    _require_compiled(model)
    if batch and (layer := keras_model.stateful_layer(model)) is not None:
        raise ValueError(
            f"The layer {layer.name!r} is stateful, which fixes the batch size. "
            "To find the largest, build the model with stateful=False."
        )

    def step(*data: Any) -> Any:
        set_trainable_as_compiled(model)
        given = data if len(data) > 1 else data[0]
        # Keras 2's `fit` converts the user's code with AutoGraph, and Keras 3's does not.
        with autograph(enabled=not is_keras_3(model)):
            return model.distribute_strategy.run(model.train_step, args=(given,))

    data = (x, y, sample_weight)[: 3 if sample_weight is not None else 1 + (y is not None)]
    xla = bool(getattr(model, "jit_compile", False)) and not model.run_eagerly
    try:
        return _observe(step, model, keras_model.optimizers_of(model), data, batch, xla=xla)
    except (AttributeError, ValueError) as error:
        if y is None and getattr(model, "loss", None) and re.search("None ?(Type|val)", str(error)):
            raise ValueError("The model's loss needs labels. Pass them as y.") from error
        raise


def observe_stand_in(model: Any, optimizers: Sequence[Any], x: Any) -> Observation:
    """For an eager step of the user's own, which must not run again: a plain one, with no loss."""

    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs = model(x, training=bool(optimizers))
        for optimizer in optimizers[:1]:
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(outputs, weights), weights, strict=True))
        return outputs

    return _observe(step, model, optimizers, (x,), None, xla=False).observation


def _observe(
    step: Callable[..., Any],
    model: Any,
    optimizers: Sequence[Any],
    data: tuple[Any, ...],
    batch: int | None,
    *,
    xla: bool,
) -> TrainingStep:
    with private.eager_mode():
        # Labels may be left out beside a sample weight, and so may an output's own weight.
        leaves = zip(private.nest_paths(data), tf.nest.flatten(data), strict=True)
        given = {path: leaf for path, leaf in leaves if leaf is not None or path == (0,)}
        specs, notes = _specs(list(given.values()), list(given), batch)
        rows = (_text_for(batch, each) if batch else each for each in given.values())
        arguments = list(map(_argument, rows, specs))
        buffers, hollow = None, list[Any]()
        with untouched([model, *optimizers]):
            traced = _function(step, data, hollow, xla=xla)
            with no_graph_tensors_left([model]):
                concrete = traced.get_concrete_function(*specs)
            if hollow:
                # So does TensorFlow: a trace that makes variables may do other things only once.
                traced = _function(step, data, hollow, xla=xla)
                concrete = traced.get_concrete_function(*specs)
            try:
                buffers = compiled_buffers(traced, specs, hollow) if xla else None
            except (tf.errors.OpError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
                notes.append(f"The memory is an estimate, since XLA failed: {cause}")
            residents = residents_of_call(concrete, arguments, [model], optimizers)
            models = keras_model.describe_layers([model])
        function = private.runtime_function(concrete)
        tables = [
            at
            for at, each in enumerate(concrete.inputs)
            if each.dtype == tf.resource
            and {op.type for op in each.consumers()} == {"LookupTableFindV2"}
        ]
        work, assumed = plan_call(function, [*arguments, *concrete.captured_inputs], tables=tables)
    statistics.install()
    if assumed:
        first = names.display(assumed[0].removesuffix(names.BOUNDARY))
        notes.append(f"Where a branch depends on values, the longer is counted, as at {first}.")
    observation = Observation(
        step=0,
        work=work,
        models=models,
        optimizers=keras_model.optimizer_scopes(optimizers),
        residents=residents,
        batch_shapes=tuple(tuple(spec.shape) for spec in specs),
        one_dnn=one_dnn_is_on(),
        notes=tuple(notes),
    )
    return TrainingStep(observation, buffers)


def _require_compiled(model: Any) -> None:
    if not keras_model.is_a(model, "Model"):
        raise TypeError(f"model must be a compiled Keras model, not {type(model).__name__}.")
    if not keras_model.optimizers_of(model):
        raise ValueError(f"The model {model.name!r} has no optimizer. Call compile() first.")
    if model.distribute_strategy.num_replicas_in_sync > 1:
        raise ValueError(
            f"The model {model.name!r} has several replicas. "
            "Build it outside the strategy's scope, and pass the batch of one replica."
        )


def _specs(
    leaves: Sequence[Any], paths: Sequence[tuple[Any, ...]], batch: int | None
) -> tuple[list[Any], list[str]]:
    labels = [_PARTS[path[0]] + "".join(f"[{key!r}]" for key in path[1:]) for path in paths]
    specs = list(map(_spec, leaves, labels))
    sizes = {spec.shape[0] for spec in specs} - {None}
    if batch is None and len(sizes) > 1:
        given = (f"{label} has {spec.shape[0]}" for label, spec in zip(labels, specs, strict=True))
        raise ValueError(f"The inputs differ in their batch size: {', '.join(given)}.")
    notes = [] if sizes or batch else ["Counted at batch size 1, since the inputs leave it open."]
    size = batch or next(iter(sizes), 1)
    return [tf.TensorSpec([size, *spec.shape[1:]], spec.dtype) for spec in specs], notes


def _spec(leaf: Any, label: str) -> Any:
    dense = isinstance(leaf, np.ndarray | tf.Tensor | tf.TensorSpec | tf.Variable)
    if not (dense or keras_model.is_a(leaf, "KerasTensor")):
        raise TypeError(
            f"{label} must be an array, a dense tensor or a tf.TensorSpec, "
            f"not {type(leaf).__name__}."
        )
    shape = tf.TensorShape(leaf.shape)
    if not shape.rank or shape[0] == 0:
        raise ValueError(f"{label} has the shape {shape}, which holds no batch.")
    if None in (sizes := shape.as_list())[1:]:
        raise ValueError(f"Axis {sizes.index(None, 1)} of {label} is unknown. Give its size.")
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fOSU":
        # As `fit` takes them.
        return tf.TensorSpec(shape, "float32" if leaf.dtype.kind == "f" else "string")
    return tf.TensorSpec(shape, leaf.dtype)


def _text_for(batch: int, leaf: Any) -> Any:
    """With the longest row in every place, all that is made of the text grows with the batch."""
    if not isinstance(leaf, np.ndarray | tf.Tensor) or _spec(leaf, "").dtype != tf.string:
        return leaf
    if batch > _MOST_TEXTS:
        return None
    texts = leaf[:_MOST_TEXTS]
    longest = int(np.reshape(tf.strings.length(texts), (len(texts), -1)).sum(axis=1).argmax())
    return texts[longest : longest + 1]


def _argument(leaf: Any, spec: Any) -> Any:
    """Integers and text keep their values, which may decide a loop or a size. Rows repeat."""
    counts = spec.dtype.is_integer or spec.dtype.is_bool or spec.dtype == tf.string
    has_values = isinstance(leaf, np.ndarray | tf.Tensor)
    if counts and has_values and spec.shape.num_elements() <= _MOST_VALUES:
        return tf.constant(np.resize(leaf[: spec.shape[0]], spec.shape))
    return Tensor(spec.dtype.name, tuple(spec.shape))


def _function(
    step: Callable[..., Any], data: tuple[Any, ...], hollow: list[Any], *, xla: bool
) -> Any:
    """It takes the tensors of `data`, flat. The variables that it makes are added to `hollow`."""

    def traced(*tensors: Any) -> list[Any]:
        given = iter(tensors)
        packed = tf.nest.map_structure(lambda leaf: leaf if leaf is None else next(given), data)
        with hollow_variables(hollow):
            results = step(*packed)
        return [each for each in tf.nest.flatten(results) if isinstance(each, tf.Tensor)]

    return tf.function(tf.autograph.experimental.do_not_convert(traced), jit_compile=xla or None)
