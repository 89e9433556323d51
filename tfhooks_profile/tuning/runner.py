"""Runs candidates on the user's model. The caller puts the model back afterwards."""

import contextlib
import gc
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from tfhooks_profile.api.callback import ProfilerCallback
from tfhooks_profile.base import background, lines
from tfhooks_profile.capture.runtime.private import trials
from tfhooks_profile.model.run import Run
from tfhooks_profile.store.scanner import load_runs
from tfhooks_profile.tuning import batches, pipelines
from tfhooks_profile.tuning.changes import (
    ORIGINAL,
    Changes,
    Rejected,
    compile_arguments,
    settings_of,
)
from tfhooks_profile.tuning.copies import Copier
from tfhooks_profile.tuning.feeding import Feeder, burst_of, stall_seconds, with_workers
from tfhooks_profile.tuning.input_checks import InputChecks
from tfhooks_profile.tuning.job import NO_BATCH, CannotTune, Job
from tfhooks_profile.tuning.losses import LossCheck
from tfhooks_profile.tuning.precision import in_mixed_precision
from tfhooks_profile.tuning.rounds import AS_FED, UNTIL_STOPPED, Round, run_fit
from tfhooks_profile.tuning.snapshot import saved_weights
from tfhooks_profile.views import units

# Shares of the time allowed.
_ROUND = 1 / 400
_CALL = 1 / 120
_WHOLE_EPOCH = 1 / 60
_READING = 1 / 10
_COMPILING = 1 / 4

_LONGEST_ROUND_SECONDS = 1.0
_LONGEST_CALL_SECONDS = 0.5
_PROFILED_CALLS = 5
_SURVEYED_BATCHES = 1000
_CHECKED_BATCHES = 4
_UNLIKE = 2
_UNUSED_PEAK_FLOPS = 1e12
"""Given, so that the profiler does not spend time on measuring it."""
_LONGEST_REASON = 200


@dataclass(eq=False)
class _Step:
    """A model with one choice of compile settings."""

    model: Any
    settings: dict[str, Any]
    function: Any = None
    compile_seconds: float = 0.0


@dataclass(frozen=True)
class _Candidate:
    step: _Step
    arguments: dict[str, Any]
    batch_factor: int
    startup: float


class KerasRunner:
    def __init__(
        self,
        job: Job,
        seconds: float,
        functions: trials.FunctionCopies,
        random_state: Callable[[], object],
    ) -> None:
        self._job, self._seconds, self._functions = job, seconds, functions
        self.original_settings = job.compile_settings
        self._feeder, self._copier = Feeder(job), Copier(_READING * seconds)
        self.input_checks = InputChecks(self._copier, random_state)
        self._steps: dict[object, _Step] = {}
        self._candidates: dict[Changes, _Candidate] = {}
        self._shortest = min(_ROUND * seconds, _LONGEST_ROUND_SECONDS)
        self._whole_epochs: dict[Changes, float] = {}
        """Where they are short, the seconds within which a round is sure to end one."""
        self._profiling = min(_WHOLE_EPOCH * seconds, _LONGEST_ROUND_SECONDS)
        self._losses: LossCheck | None = None
        self.epoch_steps: int | None = None
        self.step_seconds = 0.0
        self.longest_call_seconds = min(_CALL * seconds, _LONGEST_CALL_SECONDS)
        self._endings = ThreadPoolExecutor(thread_name_prefix="tfhooks-tune")

    def close(self) -> None:
        """Afterwards no iterator is left that runs the user's code."""
        self._endings.shutdown()
        gc.collect()

    @property
    def step_is_random(self) -> bool:
        return self._losses is not None and self._losses.is_random

    @property
    def fixed_seconds(self) -> float:
        """Rounds read the user's own caches ready filled."""
        stages = () if self._job.dataset is None else pipelines.stages(self._job.dataset)
        caches = {each for each in stages if pipelines.kind(each) in pipelines.CACHES}
        return sum(self._copier.filled(each).seconds for each in caches)

    @property
    def caveat(self) -> str:
        """A round is the start of an epoch, which misleads where batches come in order of size."""
        if ORIGINAL in self._whole_epochs or not self.step_seconds:
            return ""
        growth = self.survey.growth_after(int(self._shortest / self.step_seconds))
        if 1 / _UNLIKE < growth < _UNLIKE:
            return ""
        return (
            "These figures are of an epoch's first batches. The mean batch is "
            f"{units.number(growth)} times their size, so the whole fit may gain more or less."
        )

    def profile(self) -> Run | None:
        """A short fit under the profiler. It also builds the model and the optimizer."""
        job, ends = self._job, []

        def end_call(batch: int, logs: Any = None) -> None:
            ends.append(perf_counter())
            # The second step is captured, and so takes long.
            if len(ends) >= _PROFILED_CALLS and ends[-1] - ends[2] >= self._profiling:
                job.model.stop_training = True

        def end_epoch(*_: Any) -> None:
            if not ends:
                raise CannotTune(NO_BATCH)

        stopper = job.keras.callbacks.LambdaCallback(
            on_train_batch_end=end_call, on_epoch_end=end_epoch
        )
        self._activate(_Step(job.model, self.original_settings))
        with tempfile.TemporaryDirectory(prefix="tfhooks-tune-") as directory:
            profiler = ProfilerCallback(
                directory, peak_flops=_UNUSED_PEAK_FLOPS, print_summary=False
            )
            arguments = self._arguments(ORIGINAL) | {"epochs": UNTIL_STOPPED}
            try:
                run_fit(job, job.model, arguments, [profiler, stopper])
            except tf.errors.InvalidArgumentError as error:
                if not arguments.get("callbacks"):
                    raise
                # A pruned model checks that its callback has run.
                raise CannotTune(
                    f"The fit failed, perhaps since tune runs no callbacks: {_reason(error)}"
                ) from error
            finally:
                # A late write would make the directory again.
                gc.collect()
                background.finish_all()
            runs = load_runs(directory, "train")
        self._survey_data(stopper.params.get("steps"))
        self._reset_weights = saved_weights(job.model)
        return runs[-1] if runs else None

    def _survey_data(self, steps: int | None) -> None:
        job = self._job
        arguments = self._arguments(ORIGINAL) if job.loader is None else with_workers(job, 1)
        dataset = batches.dataset_fed(job, arguments)
        share = _WHOLE_EPOCH if steps and not batches.may_vary(dataset) else _READING
        runs_on = job.arguments.get("steps_per_epoch") is not None
        self.survey = batches.survey(
            dataset,
            until=perf_counter() + share * self._seconds,
            most=_SURVEYED_BATCHES if runs_on else None,
        )
        if not runs_on:
            self.epoch_steps = steps or self.survey.length
        # The last shape is most often that of a short last batch.
        sample = [*self.survey.first[:_CHECKED_BATCHES], self.survey.of_each_shape[-1]]
        self._sample = self.survey.held(sample)
        self._sample_shapes = len(set(map(batches.shapes_of, sample)))

    def prepare(self, changes: Changes) -> float:
        if changes not in self._candidates:
            with _errors_as_rejections(changes):
                self._check_input(changes)
                arguments, filling = self._arguments(changes), self._filling_seconds(changes)
                step = self._step(changes)
                factor = max((change.batch_factor for change in changes), default=1)
                candidate = _Candidate(step, arguments, factor, step.compile_seconds + filling)
                self._candidates[changes] = candidate
                warm_up = self.time_round(changes, changes)
            if changes == ORIGINAL:
                self.step_seconds = warm_up
            # A change can make an epoch so short that its end weighs much.
            if (epoch := warm_up * (self.epoch_steps or np.inf)) <= _WHOLE_EPOCH * self._seconds:
                self._whole_epochs[changes] = 1.5 * epoch
        return self._candidates[changes].startup

    def time_round(self, changes: Changes, against: Changes) -> float:
        """For a larger batch, the seconds of as many examples as the original's step has."""
        candidate = self._candidates[changes]
        step, factor = candidate.step, candidate.batch_factor
        steps = self.epoch_steps and -(-self.epoch_steps // factor)
        # A round seldom reaches a second epoch, so this wait is added and never sat through.
        stall = stall_seconds(self._job, candidate.arguments)
        shortest = 0.0 if stall else self._shortest
        burst = burst_of(self._job, changes)
        longest = max(self._shortest, *(self._whole_epochs.get(c, 0) for c in (ORIGINAL, changes)))
        timer = Round(step.settings["steps_per_execution"], steps, shortest, longest, burst)
        # Where both sides autotune, their waits for it would only be noise.
        differing = settings_of(changes ^ against)
        # Keras 2 keeps one iterator over arrays for the whole fit.
        counts = "autotune" in differing or (
            "feed" in differing and not trials.is_keras_2(step.model)
        )
        endings = None if counts else self._endings
        with _errors_as_rejections(changes):
            self._activate(step)
            seconds = timer.run(self._job, step.model, candidate.arguments, endings)
        if stall and (epoch := steps or candidate.arguments.get("steps_per_epoch")):
            seconds += stall / epoch
        return seconds * (steps / self.epoch_steps if steps and self.epoch_steps else 1 / factor)

    def _arguments(self, changes: Changes) -> dict[str, Any]:
        if "in_memory" in settings_of(changes):
            held = self.survey.held(self.survey.first).repeat()
            return self._as_fed(held.take(self.epoch_steps or UNTIL_STOPPED))
        arguments = self._feeder.arguments(changes)
        if self._job.dataset is not None:
            given = arguments["x"]
            changed = given is not self._job.arguments["x"]
            arguments["x"] = self._copier.copy(given if changed else self._job.dataset)
        if self._job.has_arrays and "batch_size" in settings_of(changes):
            arguments.pop("steps_per_epoch", None)
        return arguments

    def _as_fed(self, dataset: Any) -> dict[str, Any]:
        """The arguments for batches that steps have been given, and that need no preparing."""
        fed = {"x": dataset, "shuffle": False}
        if self._job.fit_is_keras_own or not self._job.overrides_fit:
            return fed
        return self._arguments(ORIGINAL) | {"epochs": 1, AS_FED: fed}

    def _check_input(self, changes: Changes) -> None:
        """Alone, since a change is only combined with others once it has passed."""
        settings = settings_of(changes)
        if settings.keys() == {"workers"}:
            self.input_checks.check_workers(self._job.loader, settings["workers"])
        if settings.keys() == {"parallel_map"}:
            parallel = self._feeder.arguments(changes)["x"]
            self.input_checks.check_parallel_maps(self._job.dataset, parallel)
        if settings.keys() == {"cache"}:
            self.input_checks.check_cache(self._cache(changes))

    def _cache(self, changes: Changes) -> Any:
        stages = pipelines.stages(self._feeder.arguments(changes)["x"])
        return next(stage for stage in stages if pipelines.kind(stage) == "Cache")

    def _filling_seconds(self, changes: Changes) -> float:
        if "cache" not in settings_of(changes):
            return 0.0
        filled = self._copier.filled(self._cache(changes))
        if filled.bytes >= filled.room:
            raise Rejected(
                f"The data takes {units.size(filled.bytes)} or more, and half of the free memory "
                f"is {units.size(filled.room)}."
            )
        if not filled.has_known_size:
            raise Rejected("The time was too short to read all data, so it may not fit in memory.")
        return filled.seconds

    def _step(self, changes: Changes) -> _Step:
        settings = self.original_settings | compile_arguments(changes)
        policy = settings_of(changes).get("mixed_precision")
        key = (*settings.values(), policy)
        if key not in self._steps:
            model = in_mixed_precision(self._job, policy) if policy else self._job.model
            step = _Step(model, settings)
            losses = self._compile(step)
            if self._losses is None:
                self._losses = LossCheck(lambda: self._train_on(step, self._sample)[0])
            elif not policy:
                self._losses.check(*losses)
                if self._has_a_test_step_to_check:
                    self._evaluate(settings)
            if settings["jit_compile"]:
                self._compile_other_shapes(step)
            self._steps[key] = step
        return self._steps[key]

    @cached_property
    def _has_a_test_step_to_check(self) -> bool:
        """Compile settings also apply to a `test_step` of the user's, which no round calls."""
        if not (self._job.validates and lines.defined_at(self._job.model.test_step)):
            return False
        try:
            self._evaluate(self.original_settings)
        except Exception:
            # It takes other batches than the training's.
            return False
        return True

    def _evaluate(self, settings: dict[str, Any]) -> None:
        model = self._job.model
        trials.configure(model, settings)
        model.test_function = None
        self._job.keras.Model.evaluate(model, self._sample, verbose=0)

    def _compile(self, step: _Step) -> tuple[list[float], list[float]]:
        first, cold = self._train_on(step, self._sample)
        second, warm = self._train_on(step, self._sample)
        step.compile_seconds += max(cold - warm, 0)
        return first, second

    def _compile_other_shapes(self, step: _Step) -> None:
        """XLA compiles again for each shape, which short rounds might never meet."""
        survey, each = self.survey, step.compile_seconds / self._sample_shapes
        if survey.shapes == self._sample_shapes and not survey.shapes_keep_coming:
            return
        if survey.shapes_keep_coming or each * survey.shapes > _COMPILING * self._seconds:
            if self.original_settings["jit_compile"]:
                return
            raise Rejected(
                f"{survey.batches:,} batches had {survey.shapes:,} shapes, and XLA compiles for "
                f"each, in about {units.seconds(each)}. It may never pay back: pad to a few sizes."
            )
        step.compile_seconds += self._train_on(step, survey.held(survey.of_each_shape))[1]

    def _train_on(self, step: _Step, dataset: Any) -> tuple[list[float], float]:
        """The losses from the same first weights, and the seconds."""
        for reset in self._reset_weights:
            reset()
        self._activate(step)
        arguments, began = self._as_fed(dataset), perf_counter()
        returned: list[dict[str, Any]] = []
        listener = self._job.keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: returned.append(logs)
        )
        history = run_fit(self._job, step.model, arguments, [listener]).history
        seconds = perf_counter() - began
        step.function = step.model.train_function
        names = [name for name in sorted(history) if "loss" in name] or sorted(history)
        # How Keras weighs a short batch in the mean of one output depends on the compile settings.
        names = ["loss"] if "loss" in names else names
        # Keras 3 records its unused tracker's 0 in place of the loss that a user's step returns.
        losses = (np.mean(history[name][0]) or np.mean(returned[-1].get(name, 0)) for name in names)
        return list(map(float, losses)), seconds

    def _activate(self, step: _Step) -> None:
        self._functions.use(step)
        trials.configure(step.model, step.settings)
        if step.settings["jit_compile"] and not step.model.jit_compile:
            raise Rejected("Keras does not allow XLA for this model or strategy.")
        step.model.train_function = step.function


@contextlib.contextmanager
def _errors_as_rejections(changes: Changes) -> Iterator[None]:
    """An error of the original is the user's to see."""
    try:
        yield
    except Exception as error:
        if changes == ORIGINAL or isinstance(error, Rejected):
            raise
        if isinstance(error, MemoryError | tf.errors.ResourceExhaustedError):
            raise Rejected("It ran out of memory.") from error
        raise Rejected(f"It raised {type(error).__name__}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """TensorFlow puts the stack of the failing op, indented, before the cause."""
    message = str(error).replace("<stack traces unavailable>", "")
    lines = [line for line in message.splitlines() if line.strip()]
    if first_of_several := re.search(r"^ +\(0\) [A-Z_]+: +(.+)", message, re.MULTILINE):
        lines = [first_of_several[1]]
    elif lines and lines[0].startswith(("Graph execution error", "in user code")):
        causes = [
            line for line in lines[1:] if not line.startswith((" ", "\t", "Detected at node"))
        ]
        lines = causes or [line for line in lines if "Error: " in line][-1:] or lines[-1:]
    text = " ".join(" ".join(lines).split())
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "..."
