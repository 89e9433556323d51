"""How far the models round a TensorFlow 2 step have come, and how that step is run."""

import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfhooks_profile.base import patches
from tfhooks_profile.capture.graph import state
from tfhooks_profile.capture.runtime import private
from tfhooks_profile.capture.runtime.private import configuration, loops
from tfhooks_profile.capture.step import keras_model
from tfhooks_profile.capture.step.references import References
from tfhooks_profile.model.observation import ModelLayer
from tfhooks_profile.model.steps import LossSum

_MOST_TRACKERS = 8
_MOST_NAMES = 3
_MAKERS = ("make_test_function", "make_train_function")
"""`evaluate`, `fit` and their forms for one batch call these first."""

_watching: set["OtherUses"] = set()


def updates(around: References) -> int | None:
    """By the first optimizer in use; None if none has a counter yet. It waits for the device."""
    variables = [each for each in map(loops.every_update, around.optimizers) if each is not None]
    counts = (int(variable.numpy()) for variable in variables)
    return next((count for count in counts if count), 0) if variables else None


def size_of(models: Sequence[ModelLayer]) -> tuple[int, int]:
    """How many weights they have, and a checksum of the sizes of their variables."""
    sizes = sorted(filter(None, _sizes(models).values()))
    return sum(sizes), zlib.crc32(repr(sizes).encode()) if sizes else 0


def model_facts(
    around: References, models: Sequence[ModelLayer], *, as_compiled: bool
) -> dict[str, Any]:
    """As the fields of a `Run`. `as_compiled` is for a step that is a model's own."""
    if not models:
        return {}
    sizes = _sizes(models)
    weights = []
    for layer in around.layers:
        flags = private.trainable_as_compiled(layer) if as_compiled else None
        weights += keras_model.trainable_weights(layer, flags)
    trainable = {private.tensor_id(h) for each in weights for h in private.variable_handles(each)}
    return {
        "model_name": _joint_name(models),
        "parameters": sum(sizes.values()),
        "trainable_parameters": sum(sizes.get(key, 0) for key in trainable),
    }


def _joint_name(models: Sequence[ModelLayer]) -> str:
    """The largest first. One without weights of its own is left out."""
    names: list[str] = []
    seen: set[int] = set()
    for model in sorted(models, key=lambda model: size_of([model]), reverse=True):
        variables = _sizes([model]).keys()
        if not names or variables - seen:
            names.append(model.name)
        seen.update(variables)
    if len(names) > _MOST_NAMES:
        names[1:] = [f"{len(names) - 1} more"]
    return " + ".join(names)


class LossTrackers:
    """The metrics in which a model may add up its loss. Keras logs their means over the epoch."""

    def __init__(self, model: Any) -> None:
        is_a = keras_model.is_a
        means = [m for m in model.metrics if is_a(m, "Mean") and not is_a(m, "MeanMetricWrapper")]
        means.sort(key=lambda each: "loss" not in each.name)
        module = getattr(model.train_step, "__globals__", {}).get("__name__", "")
        self.logs_a_mean = module.startswith(("keras.", "tf_keras."))
        """Keras's own step does. One of the user's may log each step's own loss."""
        replicated = model.distribute_strategy.num_replicas_in_sync > 1
        self._trackers = [
            (_handles(each.total), _handles(each.count), replicated and each.name == "loss")
            for each in means[:_MOST_TRACKERS]
        ]

    def read(self) -> tuple[LossSum, ...]:
        """Of this process's replicas. The sum over all would wait for the other workers."""
        return tuple(
            LossSum(_values(total), _values(count), is_the_loss)
            for total, count, is_the_loss in self._trackers
        )


class OtherUses:
    """When a model began to evaluate or train in the middle of its fit, with the same trackers."""

    def __init__(self, model: Any, clock: Callable[[], float]) -> None:
        self._model, self._clock = weakref.ref(model), clock
        self._times: list[float] = []
        # Keras's own class: the user's may be pickled with all that it holds.
        owner = next(each for each in reversed(type(model).__mro__) if _MAKERS[0] in vars(each))
        self._patches = [patches.wrap(owner, name, OtherUses._note) for name in _MAKERS]
        _watching.add(self)

    def take(self, until: float) -> bool:
        """Whether there was one before then. Those are forgotten."""
        count, self._times = len(self._times), [each for each in self._times if each >= until]
        return len(self._times) < count

    def since(self, time: float) -> int:
        return sum(each >= time for each in self._times)

    def close(self) -> None:
        _watching.discard(self)
        while self._patches:
            self._patches.pop().undo()

    @staticmethod
    def _note(make: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        for each in _watching.copy():
            if each._model() is model:
                each._times.append(each._clock())
        return make(model, *args, **kwargs)


def _handles(variable: Any) -> list[tuple[Any, str]]:
    dtype = tf.as_dtype(variable.dtype).name
    return [(handle, dtype) for handle in private.variable_handles(variable)]


def _values(handles: Sequence[tuple[Any, str]]) -> list[Any]:
    return [state.read_now(handle, dtype) for handle, dtype in handles]


def _sizes(models: Sequence[ModelLayer]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    layers = list(models)
    for layer in layers:
        sizes |= layer.variables
        layers += layer.children
    return sizes


def uses_xla(around: References) -> bool:
    by_keras = any(getattr(layer, "jit_compile", None) is True for layer in around.layers)
    return by_keras or any(map(configuration.is_compiled, around.functions))


def is_keras_3(model: Any) -> bool:
    return private.steps_variable(model) is None
