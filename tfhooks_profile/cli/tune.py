import contextlib
import functools
import inspect
import json
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import click

from tfhooks_profile.base import lines, patches
from tfhooks_profile.cli import options, scripts, terminal, values
from tfhooks_profile.cli.errors import BadInput

_STDOUT, _STDERR = 1, 2
_FAILED, _INTERRUPTED = 1, 130
_USE_RUN = "For an Estimator or a loop of your own, use: tfhooks-profile run"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--seconds",
    type=options.Parsed("N", values.time_limit),
    default=120.0,
    help="The most time to spend on trials. Default: 120.",
)
@click.option("--format", "form", type=options.OneOf(("text", "json")), help="Default: text.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def tune(seconds: float, form: str | None, script: str, args: tuple[str, ...]) -> Callable[[], int]:
    """Try speed-ups on a script's first fit, and report those that work.

    The script runs up to that call and no further. Everything after SCRIPT goes to the script.
    """
    return functools.partial(_Tuner(seconds, form).execute, scripts.read(script), [script, *args])


class _Tuner:
    def __init__(self, seconds: float, form: str | None) -> None:
        self._seconds, self._form = seconds, form
        self._compiled_at: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        self._first_fit = threading.Lock()

    def execute(self, source: bytes, argv: list[str]) -> int:
        """Returns only if the script never calls `fit`."""
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        # What the script prints must not end up in the result.
        self._stdout, self._result = sys.stdout, os.dup(_STDOUT)
        os.dup2(_STDERR, _STDOUT)
        scripts.on_trainer(self._patch)
        try:
            if code := scripts.execute(source, argv):
                return code
        except SystemExit as exit:
            if exit.code:
                raise
        terminal.tell(f"error: {argv[0]} never called Model.fit. {_USE_RUN}")
        return BadInput.exit_code

    def _patch(self, owner: type, method: str) -> None:
        if method == "fit":
            # Keras loads a model uncompiled if its class's `compile` differs from that base's.
            base = next(each for each in owner.__mro__ if "compile" in vars(each))
            patches.wrap(base, "compile", self._note_compile)
        patches.wrap(owner, method, self._take_over if method == "fit" else _refuse_estimator)

    def _note_compile(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._compiled_at[args[0]] = lines.calling_line()
        return original(*args, **kwargs)

    def _take_over(self, fit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NoReturn:
        given = dict(inspect.signature(fit).bind(*args, **kwargs).arguments)
        # A fit on another thread waits here for the end of the process.
        self._first_fit.acquire()
        code = _FAILED
        try:
            _drop_signal_handlers()
            code = self._tune(fit, given.pop("self"), {"epochs": 1} | given)
        except KeyboardInterrupt:
            code = _INTERRUPTED
        except BaseException:
            traceback.print_exc()
        finally:
            _end_process(code)

    def _tune(self, fit: Callable[..., Any], model: Any, arguments: dict[str, Any]) -> int:
        # Imported late, so that the script is the first to import TensorFlow.
        from tfhooks_profile.tuning import entry, job, result

        try:
            job.check_model(model)
            frames, line = entry.users_frames(), self._compiled_at.get(model)
            first_fit = job.Job(
                model, fit, arguments, frames, line, is_disposable=True, fit_is_keras_own=True
            )
            tuning = entry.tune_job(first_fit, self._seconds)
        except job.CannotTune as error:
            terminal.tell(f"error: {error}")
            return BadInput.exit_code
        _flush()
        sys.stdout = self._stdout
        os.dup2(self._result, _STDOUT)
        if self._form == "json":
            terminal.emit(json.dumps(result.record_of(tuning), indent=2) + "\n")
        else:
            terminal.emit(result.text_of(tuning, terminal.width()) + "\n")
        return 0


def _refuse_estimator(*_: Any, **__: Any) -> NoReturn:
    terminal.tell(f"error: only a Keras model's fit can be tuned. {_USE_RUN}")
    _end_process(BadInput.exit_code)


def _drop_signal_handlers() -> None:
    """A handler of the script's might save the weights of a trial over a checkpoint."""
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]


def _end_process(code: int) -> NoReturn:
    """An exception would run the script's `finally` blocks and exit handlers, which may save."""
    try:
        _flush()
        # A pool's workers would wait for ever, and hold open a pipe that reads our output.
        for child in multiprocessing.active_children():
            child.kill()
    finally:
        os._exit(code)
