import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import click

import tfhooks_profile
from tfhooks_profile.cli import options, terminal, values
from tfhooks_profile.cli.errors import BadInput
from tfhooks_profile.cli.inputs import settle
from tfhooks_profile.cli.show import View
from tfhooks_profile.cli.startup import start_tensorflow
from tfhooks_profile.profile import Profile

_WARM_UP_RUNS = 3
_CAUSE_CHARACTERS = 400


@click.command()
@click.argument("path")
@click.option(
    "--input-shape",
    "shapes",
    type=options.Parsed("SHAPE", values.shapes),
    multiple=True,
    help="Such as 1,224,224,3 or tokens=1,128. Repeat it for several inputs.",
)
@click.option(
    "--runs",
    type=click.IntRange(0, 1000),
    default=10,
    metavar="N",
    help="Timed runs; 0 only counts. Default: 10.",
)
@click.option("--signature", metavar="NAME", help="Of a SavedModel. Default: serving_default.")
@click.option(
    "--fetch",
    "fetches",
    metavar="NODE",
    multiple=True,
    help="A result of a frozen graph. Default: every node that nothing reads.",
)
@options.table("op")
def model(
    path: str,
    shapes: Sequence[Sequence[values.GivenShape]],
    runs: int,
    signature: str | None,
    fetches: tuple[str, ...],
    **table: Any,
) -> None:
    """Count and time one inference of a saved model.

    PATH is a SavedModel (its folder or its .pb), a .keras or .h5 file, or a frozen graph.
    """
    view = View.of("op", **table)
    path = os.path.expanduser(path)
    os.stat(path)
    start_tensorflow()
    from tfhooks_profile.capture import loading

    with _blamed_on(path, "cannot be loaded"), terminal.progress("Loading"):
        loaded = loading.load(path, signature, fetches)
        settled, notes = settle(loaded.shapes, [shape for group in shapes for shape in group])
    with _blamed_on(path, "cannot be run on these inputs"):
        tensors = loading.sample_inputs(loaded, settled)
        with terminal.progress("Counting"):
            counted = tfhooks_profile.count_flops(*loaded.countable(*tensors))
        counted = replace(counted, notes=(*notes, *counted.notes))
        timed = _time(loaded.function, tensors, runs) if runs else []
    profiles = [_with_layers(run, counted) for run in timed] or [counted]
    if view.form == "html":
        view.show_page(profiles, profiles[-1])
    else:
        view.show(path, profiles)


@contextlib.contextmanager
def _blamed_on(path: str, failure: str) -> Iterator[None]:
    """TensorFlow and Keras raise every class of error at a bad file, often over many lines."""
    try:
        yield
    except Exception as error:
        text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())
        cause = text[:_CAUSE_CHARACTERS] + "..." * (len(text) > _CAUSE_CHARACTERS)
        raise BadInput(f"{path}: {failure}: {cause or type(error).__name__}") from error


def _time(function: Any, tensors: Sequence[Any], runs: int) -> list[Profile]:
    """Step times come from plain runs, and op times from as many traced ones."""
    from tfhooks_profile.capture.devices import wait_for_devices

    times = []
    for _ in terminal.tracked("Timing", range(_WARM_UP_RUNS + runs)):
        started = perf_counter()
        function(*tensors)
        wait_for_devices()
        times.append(perf_counter() - started)
    with tempfile.TemporaryDirectory() as directory:
        profiler = tfhooks_profile.Profiler(directory, 1, max_traces=0, raise_errors=True)
        with profiler:
            traced = profiler.wrap(function)
            # The first call is never captured.
            for _ in terminal.tracked("Tracing", range(1 + runs)):
                traced(*tensors)
        profiles = tfhooks_profile.load_profiles(directory)
    return [
        replace(profile, step=0, mode="predict", step_seconds=seconds, path="")
        for profile, seconds in zip(profiles, times[_WARM_UP_RUNS:], strict=True)
    ]


def _with_layers(timed: Profile, counted: Profile) -> Profile:
    """A wrapped function does not say which model it calls; `count_flops` was told."""
    rows = {op.name: op for op in counted.ops}
    ops = tuple(
        replace(op, layer=row.layer, phase=row.phase) if (row := rows.get(op.name)) else op
        for op in timed.ops
    )
    return replace(timed, ops=ops, layers=counted.layers, notes=(*counted.notes, *timed.notes))
