"""The entry point: tries changes on a job, and leaves the job as it was."""

import contextlib
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Real
from time import perf_counter
from typing import Any

import tensorflow as tf
from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress

from tfhooks_profile.base import lines, signals
from tfhooks_profile.capture.runtime.private import memory, trials
from tfhooks_profile.tuning.candidates import candidates
from tfhooks_profile.tuning.changes import ORIGINAL
from tfhooks_profile.tuning.copies import cannot_be_copied
from tfhooks_profile.tuning.feeding import Feeder
from tfhooks_profile.tuning.job import CannotTune, Job, check_data, check_model
from tfhooks_profile.tuning.result import Tuning, tuning_of
from tfhooks_profile.tuning.runner import KerasRunner
from tfhooks_profile.tuning.search import Search, SearchResult
from tfhooks_profile.tuning.snapshot import Snapshot


def tune(
    model: Any, x: Any, y: Any = None, *, seconds: float = 120, **fit_arguments: Any
) -> Tuning:
    """Tries changes that may speed up `model.fit`, and keeps those that measurably do.

    Afterwards the model, its optimizer, the data and the random state are as they were.

    Args:
        model: A compiled Keras model.
        x: The training data, as for `fit`. It must be possible to read it more than once.
        y: The labels, as for `fit`.
        seconds: The most time to spend. It stops sooner once it has its answer.
        **fit_arguments: The other arguments of `fit`. Callbacks and validation are not run. With
            `epochs`, a change is kept only if its compile time pays back within them.

    Returns:
        A `Tuning`. Print it for the trials and the lines to paste.
    """
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise TypeError(f"seconds must be a number, not {type(seconds).__name__}.")
    if not 0 < float(seconds) < math.inf:
        raise ValueError(f"seconds must be above 0 and finite, not {seconds!r}.")
    check_model(model)
    arguments = {"x": x} | ({} if y is None else {"y": y}) | fit_arguments
    job = Job(model, lambda each, **given: each.fit(**given), arguments, users_frames())
    return tune_job(job, float(seconds))


def users_frames() -> tuple[tuple[str, int], ...]:
    frames = lines.stack(sys._getframe())
    return tuple(each for each in frames if lines.is_own(lines.shown_path(each[0])))


def tune_job(job: Job, seconds: float) -> Tuning:
    began = perf_counter()
    check_data(job)
    if job.dataset is not None:
        _check_copyable(job)
    data = [] if job.has_arrays else [job.arguments["x"]]
    functions = trials.FunctionCopies()
    # A signal can interrupt the trials, but not the saving or the restoring.
    with signals.held(), _quiet(), trials.other_global_seed() as op_seeds, functions.installed():
        snapshot = Snapshot([job.model, *data, *trials.global_state(), op_seeds])
        try:
            if snapshot.lost_files and not job.is_disposable:
                raise CannotTune(
                    f"{snapshot.lost_files[0]!r} has been read with next() or a loop, so tune "
                    "could not put its position back. Open it inside the code that reads it, or "
                    "use readline()."
                )
            with contextlib.closing(
                KerasRunner(job, seconds, functions, snapshot.random_state)
            ) as runner:
                found = signals.unheld(lambda: _search(job, runner, began, seconds))
        finally:
            snapshot.restore()
    with memory.op_seeds_kept():
        return tuning_of(found, Feeder(job).arguments(found.kept))


def _check_copyable(job: Job) -> None:
    if stage := cannot_be_copied(job.dataset, only_files=True):
        raise CannotTune(
            f"The pipeline's {stage} stage cannot be copied, and reading the original would write "
            "the files of the cache before it. For tuning, call cache() without a file name."
        )
    if not job.is_disposable and (stage := cannot_be_copied(job.dataset)):
        raise CannotTune(
            f"The pipeline's {stage} stage cannot be copied, and reading the original would change "
            "the seeded shuffle or the cache before it. The command `tfhooks-profile tune SCRIPT` "
            "has no such limit."
        )


def _search(job: Job, runner: KerasRunner, began: float, seconds: float) -> SearchResult:
    with _progress(began, seconds) as show:
        show("Profiling")
        run = runner.profile()
        if perf_counter() < began + seconds:
            show("Timing the original")
            runner.prepare(ORIGINAL)
        total_steps = job.total_steps(runner.epoch_steps or runner.survey.length)
        search = Search(runner, perf_counter, began + seconds, total_steps, show)
        found, caveat = search.run(candidates(job, runner, run)), runner.caveat
        return replace(found, fit_speedup=None, caveat=caveat) if caveat else found


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Trials retrace and stop early on purpose, and Keras and TensorFlow would warn of both."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


@contextlib.contextmanager
def _progress(began: float, seconds: float) -> Iterator[Callable[[str], None]]:
    """It is drawn only between rounds, since a thread that draws would disturb them."""
    bar = Progress(
        BarColumn(),
        "{task.completed:.0f} of at most {task.total:g} s",
        "{task.description}",
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", total=seconds)

    def show(doing: str) -> None:
        bar.update(task, description=escape(doing), completed=perf_counter() - began, refresh=True)

    with contextlib.nullcontext() if bar.disable else bar:
        yield show
