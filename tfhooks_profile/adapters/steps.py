"""Runs and records the steps of TensorFlow 2, for the callback and for the Profiler."""

import threading
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from tfhooks_profile.adapters import platform
from tfhooks_profile.adapters.settings import optimizer_settings
from tfhooks_profile.adapters.step_capture import StepCapturer
from tfhooks_profile.base import signals, stacks
from tfhooks_profile.base.garbage import is_weak_key
from tfhooks_profile.capture.runtime.cluster import worker_name
from tfhooks_profile.capture.runtime.usage import END_OF_DATA
from tfhooks_profile.capture.step import keras_model, progress, retraces
from tfhooks_profile.capture.step.references import References, find_references
from tfhooks_profile.capture.taps import graphs
from tfhooks_profile.capture.taps.calls import CallTap
from tfhooks_profile.model.observation import ModelLayer
from tfhooks_profile.model.run import DEVICE_LAGS, Plain, Run
from tfhooks_profile.model.steps import StepRecord
from tfhooks_profile.recording import parts
from tfhooks_profile.recording.events import Reading
from tfhooks_profile.recording.identity import Start
from tfhooks_profile.recording.recorder import Destination, Recorder

_MOST_UPDATES_A_STEP = 16
_SEVERAL_MODELS = "The step has run more than one model, so the run has no name or size for it."

Call = tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]
"""A step function, with its arguments."""
Described = tuple[tuple[ModelLayer, ...], dict[str, Any]]

_described: WeakKeyDictionary[Any, tuple[object, Described]] = WeakKeyDictionary()
"""By a model's step function, with how often that had been traced and what was trainable."""


class StepRunner:
    """One call of an entry point, in one mode. Each of its steps goes through `run`.

    A subclass says what its entry point knows.
    """

    mode = "train"
    counts_calls = True
    waits_for_device = False
    """Whether the program reads each step's result before it goes on."""
    reads_results = False
    """Whether `after_step` has anything to do."""

    def __init__(self, destination: Destination, started: float, model: Any = None) -> None:
        """`model` is given where the step function is one of a Keras model's own."""
        self.recorder = Recorder(destination, started)
        self.recorder.read = self._reading
        self.failures, self.model = destination.failures, model
        self.references = References()
        self.capturer = StepCapturer(self.recorder, self.failures, model)
        self.start = Start(subject=model)
        """What is known of it before the first step."""
        self._tap = CallTap(self.capturer.guard_in_step, model)
        self._surveyed = False
        self._surveying = threading.RLock()
        self._given: set[int] = set()
        """The ids of the models among the first step's arguments."""
        self._has_failed = False
        self._traces = 0
        self._retraces = retraces.Retraces()

    def run(self, record: StepRecord, function: Any, args: Any, kwargs: Any) -> Any:
        """Runs the call that `record` has begun."""
        if not self._surveyed:
            return self._run_first(record, (function, args, kwargs))
        if self.recorder.is_due(record.started, record.steps):
            return self._capture(record, (function, args, kwargs))
        result = self._step(record, function, args, kwargs)
        self.recorder.add(record, result)
        if record.compiled or (self._given and self._given.isdisjoint(map(id, args))):
            self._given = self._given.intersection(map(id, args))
            self._look_again((function, args, kwargs), may_differ=record.compiled)
        return result

    def close(self, state: str = "finished", *, ends_now: bool = True) -> None:
        with signals.held():
            if self.recorder.closed:
                return
            self._tap.close()
            # A step that failed may have moved the optimizer on.
            is_sure = state == "finished" or (ends_now and not self._has_failed)
            if self.recorder.attached and is_sure:
                with self.failures.guard("look at the model"):
                    self.read_updates()
            functions = self._tap.functions

            def release() -> None:
                functions.clear()
                graphs.parsed_functions.clear()

            self.capturer.close()
            self.recorder.close(state, ends_now=ends_now, afterwards=release)

    def read_updates(self) -> None:
        if self.mode == "train" and (updates := progress.updates(self.references)):
            self.recorder.account.read_updates(updates)

    def identify(self, call: Call, trained: bool) -> tuple[Run, str]:
        """A blank of the run, and its number among those of its mode.

        `trained` says that the first step moved an optimizer on.
        """
        return Run(mode=self.mode), ""

    def settings(self) -> dict[str, Plain]:
        raise NotImplementedError

    def after_step(self, result: Any) -> None:
        """Is called inside a step's time."""

    def after_failure(self, error: BaseException) -> None:
        """Is called when a step has raised, other than at the end of its data."""

    @stacks.marks("steps")
    def _step(self, record: StepRecord, function: Any, args: Any, kwargs: Any) -> Any:
        try:
            result = self._tap.run(record, function, args, kwargs)
            if self.reads_results:
                self.after_step(result)
        except BaseException as error:
            self._add_failure(record, error, (function, args, kwargs))
            raise
        record.ended = perf_counter()
        if record.compiled and self._surveyed:
            traces, self._traces = self._traces, self.references.traces()
            record.retraced = traces != self._traces
            if record.retraced and self.model is None:
                with self.failures.guard("read the settings"):
                    self._name_the_cause()
        return result

    def _name_the_cause(self) -> None:
        account = self.recorder.account
        others = {k: v for k, v in account.facts.settings.items() if k not in retraces.KEYS}
        account.describe(settings={**others, **self._retraces.after_a_retrace()})

    def _add_failure(self, record: StepRecord, error: BaseException, call: Call) -> None:
        out_of_data = isinstance(error, END_OF_DATA)
        self._has_failed |= isinstance(error, Exception) and not out_of_data
        with signals.held():
            if not self.recorder.attached and (record.steps or not out_of_data):
                record.compiled = True
                self._attach(call, None, record.steps)
            elif record.steps and not isinstance(error, Exception):
                with self.failures.guard("look at the model"):
                    self._confirm(record)
            self.recorder.add_failure(record, out_of_data=out_of_data)
            if not out_of_data:
                platform.explain_failure(error, self.failures, *self._owners(call))
                self.after_failure(error)

    def _confirm(self, record: StepRecord) -> None:
        """An interrupt can also come just before the graph starts, and the optimizer shows that."""
        now = self.recorder.account.progress
        before = now.updates + (now.step - now.updates_step) * now.updates_per_step
        if self.mode == "train" and before and progress.updates(self.references) == before:
            record.steps, record.inputs = 0, ()

    def _capture(self, record: StepRecord, call: Call) -> Any:
        if not self.recorder.ready_to_capture():
            result = self._step(record, *call)
            self.recorder.add(record, result)
            return result
        with signals.held():
            if self.model is None:
                # An eager step trains an unfrozen layer at once, with no new graph to show that.
                is_eager = not (self._traces or self._tap.on_batch)
                self._look_again(call, may_differ=is_eager)
            step = lambda: self._step(record, *call)  # noqa: E731
            result = self.capturer.capture(record, step, call, self.references, self.mode)
            with self.failures.guard("finish a capture"):
                self.read_updates()
            if record.compiled:
                self._look_again(call, may_differ=True)
            return result

    def _look_again(self, call: Call, *, may_differ: bool) -> None:
        """A step may be given another model, and a new graph may train other layers."""
        with self.failures.guard("look at the model"), self._surveying:
            known = self.references.layers
            layers = find_references(*call).layers if self.model is None else known
            # One that is only added may be a copy, such as of the best model so far.
            replaced = known and layers and set(map(id, known)).isdisjoint(map(id, layers))
            if not (self.recorder.attached and (replaced or may_differ)):
                return
            notes = self.recorder.account.notes
            if replaced:
                self.references.layers, notes[_SEVERAL_MODELS] = layers, None
            self.capturer.models, facts = self._read_layers()
            if _SEVERAL_MODELS in notes:
                self.recorder.account.describe(**dict.fromkeys(facts))
            else:
                self.recorder.describe_model(**facts)

    def _run_first(self, record: StepRecord, call: Call) -> Any:
        """Which run a model belongs to can show only afterwards: the step may restore it."""
        updates = None
        with self.failures.guard("look at the model"), self._surveying:
            if not self._surveyed:
                self.references = find_references(*self._owners(call))
                updates = progress.updates(self.references)
                counts = updates is not None or self.mode != "train"
                if self.model is not None and counts and self._is_known():
                    self._attach(call, updates, 0)
        if self._surveyed and self.recorder.is_due(record.started, record.steps):
            return self._capture(record, call)
        result = self._step(record, *call)
        with signals.held():
            if not self._surveyed:
                self._attach(call, updates, record.steps)
                # An eager step makes its variables and kernels, though it traces no graph.
                record.compiled |= not self.recorder.account.steps
            now = perf_counter()
            record.own, record.ended = record.own + now - record.ended, now
            record.retraced = False
            self.recorder.add(record, result)
        return result

    def _is_known(self) -> bool:
        """Whether the model's last call had one step. This one's first may then be captured."""
        blank = Run(mode=self.mode, worker=worker_name())
        part = parts.remembered(self.model, self.recorder.directory(blank))
        return part is not None and part.last_call_was_short

    def _attach(self, call: Call, updates: int | None, steps: int) -> None:
        """`updates` were read before the `steps` that have run."""
        with self._surveying:
            if self._surveyed:
                return
            start, blank, number = self.start, Run(mode=self.mode), ""
            facts: dict[str, Any] = {}
            with self.failures.guard("look at the model"):
                self.references = references = find_references(*self._owners(call))
                self._traces = self.capturer.traces = references.traces()
                self._retraces = retraces.Retraces(references.functions)
                self._given = {id(each) for each in call[1] if keras_model.is_a(each, "Model")}
                self.capturer.models, facts = self._describe(call[0])
                start, trained = self._start(call, updates, steps)
                blank, number = self.identify(call, trained)
            self.mode = blank.mode
            self.recorder.attach(
                Run(mode=blank.mode, function=blank.function, worker=worker_name()),
                start,
                number=number,
                counts_calls=self.counts_calls,
            )
            self._surveyed = True
            with self.failures.guard("read the settings"):
                self.recorder.describe_model(**facts)
                self.recorder.account.compiles_each_shape = progress.uses_xla(self.references)
                optimizer = optimizer_settings(self.references.optimizers)
                self.recorder.account.describe(settings=self.settings() | optimizer)
            if "inside_fit" not in self.recorder.account.facts.settings:
                self.recorder.sample_python()

    def _describe(self, function: Any) -> Described:
        """A model's graph has the same layers in each call, and a large one takes long to read."""
        if self.model is None or self._traces <= 0 or not is_weak_key(function):
            return self._read_layers()
        state = self._traces, tuple(map(id, keras_model.trainable_weights(self.model)))
        if (known := _described.get(function)) is None or known[0] != state:
            known = _described[function] = state, self._read_layers()
        return known[1]

    def _read_layers(self) -> Described:
        models = keras_model.describe_layers(self.references.layers)
        return models, progress.model_facts(self.references, models, as_compiled=self._tap.on_batch)

    def _start(self, call: Call, before: int | None, steps: int) -> tuple[Start, bool]:
        after = progress.updates(self.references) or 0
        if before is None:
            # The step has made the optimizer's counter, and may have restored it too.
            restored = after > _MOST_UPDATES_A_STEP * max(steps, 1)
            before = after - steps * (self.mode == "train") if restored else 0
        weights, architecture = progress.size_of(self.capturer.models)
        start = self.start._replace(
            subject=next(iter(self.references.layers), call[0]),
            weights=weights,
            architecture=architecture,
            updates=before,
            updates_per_step=max(after - before, 0) / steps if steps else 0,
        )
        return start, after > before

    def _owners(self, call: Call) -> tuple[Any, ...]:
        """The model and the optimizer are looked for among what these refer to."""
        return call if self.model is None else (self.model, call[0])

    def _reading(self, result: Any) -> Reading:
        reading = platform.reading(result)
        if reading.device_bytes and not self.waits_for_device:
            self.recorder.account.notes[DEVICE_LAGS] = None
        elif not self.recorder.closed:
            # A resume finds its step by these, and loss scaling or accumulation skips some.
            self.read_updates()
        return reading
