"""Runs one short `fit` and times it.

A round is whole epochs where one takes under 1/60 of `tune`'s `seconds`, and else the start of one.
"""

import gc
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from time import perf_counter
from typing import Any

import tensorflow as tf

from tfhooks_profile.capture.runtime.private import trials
from tfhooks_profile.tuning.job import Job

UNTIL_STOPPED = 10**6
AS_FED = "as_fed"
"""Among the arguments of `run_fit`, it is those that Keras gets in place of what a subclass's
`fit` makes of the others."""
_FEWEST_CALLS = 3
_BURSTS = 3
"""After so many, a part of one matters little."""


def run_fit(job: Job, model: Any, arguments: dict[str, Any], callbacks: Sequence[Any]) -> Any:
    """Without the user's callbacks or validation. Nothing reads the data once it has returned."""
    quiet = {"callbacks": list(callbacks), "verbose": 0, "validation_freq": 2 * UNTIL_STOPPED}
    left_out = ["validation_data", "initial_epoch", AS_FED]
    # A split decides which rows are trained on, unless there is other data to validate on.
    if arguments.get("validation_data") is not None:
        left_out.append("validation_split")
    given = {name: value for name, value in arguments.items() if name not in left_out}
    threads = set(threading.enumerate())

    def as_fed(fit: Callable[..., Any], each: Any, /, *args: Any, **kwargs: Any) -> Any:
        if each is not model:
            return fit(each, *args, **kwargs)
        return fit(model, epochs=given.get("epochs", 1), **arguments[AS_FED] | quiet)

    feeding = (
        trials.patched(job.keras.Model, "fit", as_fed) if AS_FED in arguments else nullcontext()
    )
    try:
        with feeding:
            return job.fit(model, **given | quiet)
    except BaseException as error:
        # The frames hold the iterator, whose threads would go on calling the user's code.
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        trials.stop_loaders(set(threading.enumerate()) - threads)


class Round:
    """Times whole epochs where they are short, and otherwise the start of one.

    `epoch_steps` is None where it is unknown, or where the data runs on from epoch to epoch.
    """

    def __init__(
        self,
        steps_per_call: int,
        epoch_steps: int | None,
        shortest: float,
        longest: float,
        burst: int,
    ) -> None:
        """It ends with the first epoch that ends after `shortest`, or else after `longest`.

        `burst` is how many batches may be made side by side, and so arrive together.
        """
        self._burst = burst
        self._steps_per_call, self._epoch_steps = steps_per_call, epoch_steps
        self._shortest, self._longest = shortest, longest
        self._calls = self._epochs = 0
        self._began = self._first_call = self._last_call = self._last_epoch = 0.0
        self._was_cut = False
        self._iterator: list[Any] = []

    def run(
        self, job: Job, model: Any, arguments: dict[str, Any], endings: Executor | None
    ) -> float:
        """The seconds of a step, with its share of what an epoch costs to start.

        The end of an iterator now and then waits for its autotuner, for as long again as it has
        lived. That wait is left to `endings`, or without them, counted.
        """
        self._model, self._function = model, model.train_function
        # A callback on each batch would change how Keras runs its loop, and so the time.
        model.train_function = self._call
        hooks = job.keras.callbacks.LambdaCallback(
            on_epoch_begin=self._begin_epoch, on_epoch_end=self._end_epoch
        )
        collects = gc.isenabled()
        gc.disable()
        try:
            run_fit(job, model, arguments | {"epochs": UNTIL_STOPPED}, [hooks])
        finally:
            model.train_function = self._function
            # Keras 3 leaves its iterator in a cycle, still prefetching. It is young, since
            # nothing was collected meanwhile, and so quick to find.
            gc.collect(0)
            if endings:
                endings.submit(self._iterator.clear)
            else:
                self._iterator.clear()
                self._last_epoch = perf_counter()
            if collects:
                gc.enable()
        return self._step_seconds()

    def _begin_epoch(self, *_: Any) -> None:
        self._began = self._began or perf_counter()

    def _end_epoch(self, *_: Any) -> None:
        if self._epoch_steps and not self._was_cut:
            self._epochs += 1
            self._last_epoch = perf_counter()
            self._model.stop_training = self._last_epoch - self._began >= self._shortest

    def _call(self, iterator: Any) -> Any:
        self._iterator[:] = [iterator]
        logs = self._function(iterator)
        if self._epochs:
            return logs
        self._calls += 1
        self._last_call = perf_counter()
        if self._calls == 1:
            self._first_call = _when_computed(logs)
        elif self._is_long_enough():
            self._last_call = _when_computed(logs)
            self._was_cut = self._model.stop_training = True
        return logs

    def _is_long_enough(self) -> bool:
        """One that ends within a burst misses the wait for the next, which is like the first."""
        seconds, steps = (
            self._last_call - self._first_call,
            (self._calls - 1) * self._steps_per_call,
        )
        whole = steps % self._burst == 0 or seconds >= _BURSTS * (self._first_call - self._began)
        return self._calls >= _FEWEST_CALLS and seconds >= self._longest and whole

    def _step_seconds(self) -> float:
        if self._epoch_steps and self._epochs:
            return (self._last_epoch - self._began) / (self._epochs * self._epoch_steps)
        steps = self._calls * self._steps_per_call
        steps = min(steps, self._epoch_steps or steps) - self._steps_per_call
        if steps < 1:
            raise ValueError("The data ran out before two steps could be timed.")
        step = (self._last_call - self._first_call) / steps
        start = max(self._first_call - self._began - self._steps_per_call * step, 0)
        return step + (start / self._epoch_steps if self._epoch_steps else 0)


def _when_computed(logs: Any) -> float:
    """A GPU may still be working when the call returns."""
    for value in tf.nest.flatten(logs):
        if isinstance(value, tf.Tensor):
            value.numpy()
    return perf_counter()
