"""Our code on a step that is not captured.

It is timed between real steps of the MLP. They empty the CPU's caches, so a loop of nothing but
our calls would come out several times quicker.
"""

import tempfile
from time import perf_counter

import keras
import numpy as np
import tensorflow as tf

from tests.benchmarks.overhead.callback import Training
from tests.benchmarks.overhead.measure import report, spread
from tests.models import session as founding
from tfhooks_profile import Profiler, ProfilerCallback, ProfilerHook

v1 = tf.compat.v1

STEPS, WARM_UP, NEVER = 12_000, 500, 10**9


def nothing(*_):
    pass


class Stopwatch:
    """Times our calls on every other step, and on the rest only itself."""

    def __init__(self):
        self.seconds = []

    def before(self, action, *arguments):
        self.seconds.append(0)
        self.after(action, *arguments)

    def after(self, action, *arguments):
        action = action if len(self.seconds) % 2 else nothing
        started = perf_counter()
        action(*arguments)
        self.seconds[-1] += perf_counter() - started


def callback(logs):
    training, watch = Training("mlp"), Stopwatch()
    ours = training.begin(ProfilerCallback(logs, NEVER))
    timing = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *given, **_: watch.before(ours.on_train_batch_begin, *given),
        on_train_batch_end=lambda *given, **_: watch.after(ours.on_train_batch_end, *given),
    )
    training.model.fit(
        training.data, steps_per_epoch=STEPS, callbacks=[timing], verbose=0, shuffle=False
    )
    ours.on_train_end()
    return watch.seconds


def hook(logs):
    ours, watch = ProfilerHook(NEVER, output_dir=logs), Stopwatch()

    class Timing(v1.train.SessionRunHook):
        after_create_session, end = ours.after_create_session, ours.end

        def before_run(self, run_context):
            watch.before(ours.before_run, run_context)

        def after_run(self, run_context, run_values):
            watch.after(ours.after_run, run_context, run_values)

    with tf.Graph().as_default():
        loss, train = founding.mlp()[:2]
        with v1.train.MonitoredSession(hooks=[Timing()]) as session:
            for _ in range(STEPS):
                # A new list at each step, as Estimator makes.
                session.run([train, loss])
    return watch.seconds


def wrap(logs):
    training, seconds = Training("mlp"), []

    def step():
        started = perf_counter()
        training.step()
        return perf_counter() - started

    with Profiler(logs, NEVER) as profiler:
        for call in [profiler.wrap(step), step] * (STEPS // 2):
            started = perf_counter()
            inside = call()
            seconds.append(perf_counter() - started - inside)
    return seconds


def plain_steps():
    rows = {}
    for entry_point in (callback, hook, wrap):
        with tempfile.TemporaryDirectory() as logs:
            ours, timing = np.reshape(entry_point(logs)[WARM_UP:], (-1, 2)).T
        micros = (ours - np.median(timing)) * 1e6
        # Now and then a step catches up on the bookkeeping of the others, which only a mean shows.
        rows[entry_point.__name__] = f"{spread(micros, digits=1)}, mean {micros.mean():.1f}"
    report("Our code on a step that is not captured, in µs", rows)
