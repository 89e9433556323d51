"""The call of `fit` that is to be tuned."""

import io
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfhooks_profile.api.support import obstacle
from tfhooks_profile.base import lines
from tfhooks_profile.capture.runtime.private import rebuilding
from tfhooks_profile.capture.step import keras_model
from tfhooks_profile.offline.references import reachable
from tfhooks_profile.tuning.sources import line_of_call

NO_BATCH = "The data holds no batch."
_REPEATABLE = (
    "Pass arrays, a PyDataset or Sequence, or tf.data.Dataset.from_generator with a function "
    "that starts a new generator."
)
_CALL_TUNE = "If the model's own fit made that of arrays, call tune(model, x, y) in your script."


class CannotTune(ValueError):
    """The job is refused before anything has run."""


@dataclass(frozen=True)
class Job:
    model: Any
    fit: Callable[..., Any]
    """Takes the model, and then the arguments by name."""
    arguments: dict[str, Any]
    frames: tuple[tuple[str, int], ...]
    """The file and line of each frame of the user's that led here, innermost first."""
    compiled_at: str | None = None
    is_disposable: bool = False
    """The process ends after the trials, so nothing will train on its data."""
    fit_is_keras_own: bool = False
    """The arguments have been through any `fit` of a subclass."""

    @property
    def keras(self) -> Any:
        base = next(each for each in type(self.model).__mro__ if each.__name__ == "Layer")
        return sys.modules[base.__module__.partition(".")[0]]

    @property
    def overrides_fit(self) -> bool:
        """Such a `fit` may prepare the data, as KerasHub's does."""
        return type(self.model).fit is not self.keras.Model.fit

    @property
    def dataset(self) -> Any:
        """None unless the data is a tf.data pipeline."""
        x = self.arguments["x"]
        if isinstance(x, tf.distribute.DistributedDataset):
            x = rebuilding.undistributed(x)
        return rebuilding.unwrapped(x) if isinstance(x, tf.data.Dataset) else None

    @property
    def loader(self) -> Any:
        """None unless the data is a `PyDataset` or a `Sequence`."""
        x = self.arguments["x"]
        return x if keras_model.is_a(x, "PyDataset", "Sequence") else None

    @property
    def has_arrays(self) -> bool:
        return self.dataset is None and self.loader is None

    @property
    def validates(self) -> bool:
        given = self.arguments
        return given.get("validation_data") is not None or bool(given.get("validation_split"))

    @property
    def compile_settings(self) -> dict[str, Any]:
        return {
            "run_eagerly": bool(self.model.run_eagerly),
            "jit_compile": bool(self.model.jit_compile),
            "steps_per_execution": keras_model.steps_per_execution(self.model),
        }

    @property
    def fit_line(self) -> str | None:
        return lines.line_in(self.frames).source

    @property
    def compile_line(self) -> str | None:
        return self.compiled_at or self.line_of("compile")

    def line_of(self, method: str, function: str = "") -> str | None:
        return line_of_call((file for file, _ in self.frames), method, function)

    def total_steps(self, batches: int | None) -> int | None:
        """`batches` is the data's length, where an epoch ends whatever `steps_per_epoch` says."""
        epochs, given = self.arguments.get("epochs"), self.arguments.get("steps_per_epoch")
        steps = min((each for each in (given, batches) if each and each > 0), default=None)
        if epochs is None or steps is None:
            return None
        return int(steps * max(epochs - self.arguments.get("initial_epoch", 0), 0))


def check_model(model: Any) -> None:
    if not keras_model.is_a(model, "Model"):
        raise TypeError(f"model must be a compiled Keras model, not {type(model).__name__}.")
    if reason := obstacle(model):
        raise CannotTune(f"The model {model.name!r} cannot be tuned: {reason}.")
    if not keras_model.optimizers_of(model):
        raise CannotTune(f"The model {model.name!r} has no optimizer. Call compile() first.")
    if "CollectiveAllReduce" in type(model.distribute_strategy).__name__:
        raise CannotTune("Workers would run different trials, and hang. Tune on one machine.")


def check_data(job: Job) -> None:
    x = job.arguments.get("x")
    if x is None:
        raise CannotTune("There is no data to train on: x is None.")
    for name in ("epochs", "initial_epoch", "steps_per_epoch", "validation_steps"):
        if isinstance(count := job.arguments.get(name), str):
            raise TypeError(f"{name} must be a number, not the text {count!r}.")
    if not job.has_arrays:
        if held := next(_iterators_in(x), None):
            raise CannotTune(
                f"The data draws on {_described(held)} that can be read only once, and trials "
                f"would use it up. {_REPEATABLE}"
            )
    elif isinstance(x, Iterator):
        raise CannotTune(
            f"x is {_described(x)} that can be read only once, and trials would use it up. "
            f"{_REPEATABLE}"
        )
    elif not (hasattr(x, "shape") or isinstance(x, list | tuple | dict)):
        way_out = _CALL_TUNE if job.fit_is_keras_own and job.overrides_fit else _REPEATABLE
        raise CannotTune(f"Data of type {type(x).__name__} cannot be tuned. {way_out}")
    elif tuple(getattr(x, "shape", ()))[:1] == (0,):
        raise CannotTune(NO_BATCH)


def _iterators_in(data: Any) -> Iterator[Any]:
    """Those that keep their place where a snapshot cannot reach it."""
    for thing, is_ours in reachable([data]):
        if isinstance(thing, types.GeneratorType):
            if thing.gi_frame and lines.shown_path(thing.gi_code.co_filename):
                yield thing
        elif is_ours and isinstance(thing, Iterator) and not isinstance(thing, io.IOBase):
            from_tensorflow = type(thing).__module__.startswith("tensorflow.")
            if from_tensorflow or not hasattr(thing, "__dict__"):
                yield thing


def _described(iterator: Any) -> str:
    if isinstance(iterator, types.GeneratorType):
        return f"a generator, {iterator.__name__},"
    return f"an iterator, of type {type(iterator).__name__},"
