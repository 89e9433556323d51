"""Steps and FLOPs of whole runs, in the set-ups where they are hardest to see."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import keras as default_keras
import numpy as np
import pytest
import tensorflow as tf

from tests import processes
from tests.api.test_account import curve
from tests.api.test_run_flops import dense, hooked, only_products
from tests.capture.session.running import control_flow
from tests.models import keras as models
from tests.models.keras import keras_2, small, small_data
from tfhooks_profile import Profiler, ProfilerCallback, ProfilerHook, load_runs
from tfhooks_profile.base import background
from tfhooks_profile.capture.step.execution import data_shapes
from tfhooks_profile.capture.taps import probes, relay
from tfhooks_profile.recording import writer

keras = models.every_keras
v1 = tf.compat.v1

OPTIONS = {"max_traces": 0, "raise_errors": True}


def ones(steps, size=4):
    return tf.data.Dataset.from_tensors(tf.ones((size, 6))).repeat(steps)


def fit(model, data, log_dir, *others, **arguments):
    model.fit(
        data, verbose=0, callbacks=[ProfilerCallback(log_dir, **OPTIONS), *others], **arguments
    )


@pytest.mark.parametrize("make", [tf.sparse.from_dense, tf.RaggedTensor.from_tensor])
def test_a_packed_batch_shows_its_rows_and_not_its_parts(tmp_path, make):
    batches = iter(tf.data.Dataset.from_tensor_slices(make(tf.eye(3))).batch(3).repeat())
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda each: tf.nest.flatten(next(each), True)))
        for _ in range(4):
            step(batches)
    (run,) = load_runs(tmp_path)
    assert (run.examples, run.profiles[0].batch_shapes) == (4 * 3, ((3,),))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("in_session", [True, False])
def test_the_parts_of_a_whole_sparse_batch_are_not_examples(tmp_path, labelled, in_session):
    def data():
        whole = tf.data.Dataset.from_tensors(tf.sparse.from_dense(tf.eye(5, 6))).repeat(4)
        return whole.map(lambda x: (x, tf.ones(5)) if labelled else (x,))

    def product(batch):
        return tf.sparse.sparse_dense_matmul(batch[0], tf.ones((6, 2))), batch[1:]

    if in_session:
        run = hooked(lambda: product(v1.data.make_one_shot_iterator(data()).get_next()), tmp_path)
    else:
        batches = iter(data())
        with Profiler(tmp_path, **OPTIONS) as profiler:
            step = profiler.wrap(tf.function(lambda each: product(next(each))))
            for _ in range(4):
                step(batches)
        (run,) = load_runs(tmp_path)
        assert (3,) not in run.profiles[0].batch_shapes
    assert (run.steps, run.examples) == (4, 4 * 5 if labelled else None)


@pytest.mark.parametrize("calls", [1, 2])
def test_each_size_of_a_batch_counts_in_predict_on_batch(keras, tmp_path, calls):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(5, use_bias=False)])
    sizes = [2, 2, 2, 7, 7, 3, 7]

    def twice(x):
        return model.predict_on_batch(x), model.predict_on_batch(x)

    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(model.predict_on_batch if calls == 1 else twice)
        for size in sizes:
            step(np.ones((size, 6), "float32"))
    (run,) = load_runs(tmp_path)
    assert (run.flops, run.examples) == (calls * sum(sizes) * 2 * 6 * 5, sum(sizes))


@pytest.mark.parametrize("from_iterator", [False, True])
def test_a_batch_that_a_step_hands_to_train_on_batch_counts_once(keras, tmp_path, from_iterator):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(6)])
    model.compile("sgd", "mse")
    x, batches, fetch = tf.ones((4, 6)), iter(ones(5)), tf.function(lambda each: next(each))

    def fetching(iterator):
        return model.train_on_batch(*[fetch(iterator)] * 2)

    def two_batches(first, second):
        return model.train_on_batch(*first), model.train_on_batch(*second)

    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(fetching if from_iterator else two_batches)
        for _ in range(5):
            step(batches) if from_iterator else step((x, x), (x[:3], x[:3]))
    assert load_runs(tmp_path)[0].examples == 5 * (4 if from_iterator else 4 + 3)


@pytest.mark.paced
def test_default_pacing_captures_again_once_the_steps_have_paid(tmp_path, clock):
    product = tf.function(dense)
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(lambda x, delay: (delay(), product(x)))
        for seconds in [0, 0] + [10] * 70:
            step(tf.ones((4, 6)), clock.delay(seconds))
            background.finish_captures()
    first, second, *_ = (each.run_step for each in load_runs(tmp_path)[0].profiles)
    # One step pays for a capture, and the next is put off by fewer than 60.
    assert first == 2 < second <= 2 + 1 + 60 + 1


def test_the_rows_of_a_sparse_batch_show_under_fit(keras, tmp_path):
    rows = keras.Input((6,), sparse=True)
    model = keras.Model(rows, keras.layers.Dense(2)(rows))
    model.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensor_slices((tf.sparse.from_dense(tf.eye(8, 6)), tf.ones((8, 2))))
    fit(model, data.batch(4), tmp_path)
    assert load_runs(tmp_path)[0].profiles[0].batch_shapes == ((4,), (4, 2))


@pytest.mark.parametrize(
    ("examples", "epochs", "captured"), [(9, 3, [1, 8]), (16, 3, [8]), (9, 1, [1])]
)
def test_a_first_capture_of_the_short_last_batch_is_followed_by_a_full_one(
    keras, tmp_path, examples, epochs, captured
):
    data = tf.data.Dataset.from_tensor_slices((tf.ones((examples, 6)), tf.ones((examples, 1))))
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    for _ in range(2):
        fit(model, data.batch(8), tmp_path, epochs=epochs)
    (run,) = load_runs(tmp_path)
    assert [each.batch_shapes[0][0] for each in run.profiles] == captured


@pytest.mark.parametrize("value", [1.0, np.float32(1), b"word", [[1.0]], {"age": 1}])
def test_rows_of_plain_values_are_not_searched_for_tensors(value):
    class Unread(list):
        def __iter__(self):
            raise AssertionError

    assert data_shapes((0.5, Unread([value] * 20), [[tf.ones(2)]] * 20)) == ((2,),) * 20


def test_a_call_that_ends_inside_a_captured_step_does_not_wait_for_that_step(keras, tmp_path):
    model = small(keras)

    def step():
        model.predict(ones(2), verbose=0, callbacks=[ProfilerCallback(tmp_path / "in", **OPTIONS)])

    class Unwaited:
        """Stands in for the lock that the captured step holds."""

        locked = staticmethod(writer.capturing.locked)

    with pytest.MonkeyPatch.context() as patch, Profiler(tmp_path / "out", **OPTIONS) as profiler:
        step = profiler.wrap(step)
        step()
        patch.setattr(writer, "capturing", Unwaited)
        step()
    (run,) = load_runs(tmp_path / "in")
    assert (run.steps, run.exact) == (4, True)


def test_threads_that_start_together_on_one_session_make_one_run_of_each_mode(tmp_path):
    together = threading.Barrier(4, timeout=60)
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, (None, 6))
        guess = x @ v1.get_variable("weights", (6, 2))
        train = v1.train.GradientDescentOptimizer(0).minimize(
            tf.reduce_sum(guess), v1.train.get_or_create_global_step()
        )
        with v1.train.MonitoredSession(hooks=[ProfilerHook(output_dir=tmp_path, **OPTIONS)]) as s:

            def work(fetch):
                together.wait()
                for _ in range(10):
                    s.run(fetch, {x: np.ones((4, 6))})

            with ThreadPoolExecutor(4) as threads:
                list(threads.map(work, (train, train, guess, guess)))
    # Whether the others predict or evaluate depends on which thread came first.
    runs = [
        (run.mode == "train", run.state, run.calls, run.examples) for run in load_runs(tmp_path)
    ]
    assert sorted(runs) == [(trains, "finished", 1, 2 * 10 * 4) for trains in (False, True)]


def test_a_session_still_has_its_validation_once_another_thread_has_overlapped(tmp_path, clock):
    gate, meanwhile = threading.Barrier(2, timeout=60), [bool]

    def run_it():
        meanwhile[0]()

    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, (None, 6))
        loss = tf.reduce_sum(x @ v1.get_variable("weights", (6, 2)))
        step = v1.train.get_or_create_global_step()
        train = v1.train.GradientDescentOptimizer(0).minimize(loss, step)
        with tf.control_dependencies([tf.numpy_function(run_it, [], [])]):
            validate = tf.identity(loss)
        hooks, feed = [ProfilerHook(output_dir=tmp_path, **OPTIONS)], {x: np.ones((4, 6))}
        with v1.train.MonitoredSession(hooks=hooks) as session, ThreadPoolExecutor(1) as other:
            for fetch in (train, train, train, validate, validate, validate):
                session.run(fetch, feed)
            meanwhile[0] = lambda: (gate.wait(), gate.wait())
            running = other.submit(session.run, validate, feed)
            gate.wait()
            session.run(train, feed)
            gate.wait()
            running.result()
            meanwhile[0] = clock.delay(1)
            for fetch in (validate, train) * 3:
                session.run(fetch, feed)
    (run,) = load_runs(tmp_path, "train")
    assert run.time["validation"] == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("overlaps", [True, False])
def test_another_threads_calls_and_waits_are_the_trainings_only_if_it_waits(
    tmp_path, clock, overlaps
):
    weights, gate = tf.Variable(1.0), threading.Barrier(2, timeout=60)

    def slowly():
        while True:
            clock.delay(1)()
            yield tf.ones(4)

    with Profiler(tmp_path, **OPTIONS) as profiler, ThreadPoolExecutor(1) as other:
        train = profiler.wrap(tf.function(lambda x: weights.assign_add(tf.reduce_sum(x))))
        data = iter(profiler.iterate(slowly()))

        @profiler.wrap
        def test_step(meanwhile):
            meanwhile()

        train(tf.ones(4))
        # The first starts up and the second is captured, so their time would not be their own.
        for _ in range(2):
            test_step(bool)
        if overlaps:
            running = other.submit(test_step, lambda: (gate.wait(), gate.wait()))
            gate.wait()
            train(tf.ones(4))
            gate.wait()
            running.result()
        for _ in range(4):
            other.submit(test_step, clock.delay(1)).result()
            train(other.submit(next, data).result())
        # On the training's own thread, a call always holds it up.
        test_step(clock.delay(2))
    (run,) = load_runs(tmp_path, "train")
    times = [run.time[part] for part in ("input", "validation", "between_steps")]
    assert times == pytest.approx([0, 2, 8] if overlaps else [4, 6, 0], abs=1e-3)


@pytest.mark.parametrize("both_profiled", [True, False])
def test_threads_that_predict_with_one_model_count_their_own_batches(
    keras, tmp_path, both_profiled
):
    model, turn = small(keras), threading.Barrier(2, timeout=60)
    for size in (2, 8):
        model.predict(ones(1, size), verbose=0)
    before = model.predict_function

    def predict(size):
        ours = [ProfilerCallback(tmp_path / str(size), **OPTIONS)] * (both_profiled or size == 2)
        listed = keras.callbacks.CallbackList(ours, model=model)
        listed.on_predict_begin()
        for at, batch in enumerate(ones(5, size)):
            listed.on_predict_batch_begin(at)
            # So the larger batch runs while the smaller is awaited.
            for own in (8, 2):
                turn.wait()
                if own == size:
                    model.predict_on_batch(batch)
            listed.on_predict_batch_end(at, {})
            turn.wait()
        listed.on_predict_end()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(predict, (2, 8)))
    for size in (2, 8)[: 1 + both_profiled]:
        (run,) = load_runs(tmp_path / str(size))
        assert (run.steps, run.examples, run.complete) == (5, 5 * size, True)
    assert model.predict_function is before


@pytest.mark.parametrize("known_length", [True, False])
def test_a_short_last_call_of_each_validation_counts_its_own_steps(keras, tmp_path, known_length):
    if not (known_length or models.is_keras_3(keras)):
        pytest.skip("Keras 2 must know the length, to run several steps at once")
    data = small_data(36) if known_length else small_data(36).filter(lambda *_: True)
    fit(
        small(keras, steps_per_execution=8),
        small_data(32),
        tmp_path,
        validation_data=data,
        epochs=5,
    )
    (run,) = load_runs(tmp_path, "evaluate")
    assert (run.steps, run.examples, run.exact) == (5 * 9, 5 * 36, True)


def test_a_fit_inside_a_callback_has_a_run_of_its_own(keras, tmp_path):
    ours, inner, outer = ProfilerCallback(tmp_path, **OPTIONS), small(keras), small(keras)
    probe = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: (
            epoch or inner.fit(small_data(12), verbose=0, callbacks=[ours])
        )
    )
    outer.fit(
        small_data(), validation_data=small_data(8), epochs=3, verbose=0, callbacks=[ours, probe]
    )
    runs = [(run.mode, run.steps, run.state) for run in load_runs(tmp_path)]
    assert sorted(runs) == [
        (m, n, "finished") for m, n in [("evaluate", 6), ("train", 3), ("train", 12)]
    ]


def test_two_trainings_from_one_checkpoint_stay_apart(tmp_path):
    model, path = small(default_keras), str(tmp_path / "base.keras")
    fit(model, small_data(12), tmp_path)
    model.save(path)
    for examples in (8, 4):
        fit(default_keras.models.load_model(path), small_data(examples), tmp_path)
    assert [(run.first_step, run.steps) for run in load_runs(tmp_path)] == [(0, 5), (3, 1)]


def train_until_killed(log_dir, checkpoint):
    model = small(default_keras)

    def after(batch, logs):
        if batch == 3:
            model.save(checkpoint)
            background.finish_all()
        if batch == 9:
            background.finish_captures()
            processes.kill_self()

    ours = ProfilerCallback(log_dir, save_steps=1, max_traces=0)
    callbacks = [ours, default_keras.callbacks.LambdaCallback(on_batch_end=after)]
    model.fit(small_data(64), verbose=0, callbacks=callbacks)


def test_a_killed_run_is_resumed_and_its_curve_never_falls(tmp_path):
    checkpoint = str(tmp_path / "saved.keras")
    processes.finish(processes.start(train_until_killed, tmp_path, checkpoint), code=-9)
    (killed,) = load_runs(tmp_path)
    assert (killed.state, killed.steps >= 4) == ("killed", True)
    fit(default_keras.models.load_model(checkpoint), small_data(8), tmp_path)
    (run,) = load_runs(tmp_path)
    assert (run.id, run.steps, run.state) == (killed.id, killed.steps + 2, "finished")
    values = [value for _, value in curve(tmp_path / "tfhooks" / "train")]
    assert (values, values[-1]) == (sorted(values), run.steps * run.profiles[0].flops)


@pytest.mark.parametrize(
    "clock",
    [lambda now: now // 0.0156 * 0.0156, lambda now: -now],
    ids=["coarse", "running backwards"],
)
def test_the_wall_clock_decides_no_count(tmp_path, monkeypatch, clock):
    wall, stamp = time.time, probes.clock
    monkeypatch.setattr(time, "time", lambda: clock(wall()) + 2 * (2e9 if clock(9) < 0 else 0))
    monkeypatch.setattr(relay, "clock", lambda timed: clock(stamp(timed)))
    fit(only_products(keras_2(), dense), ones(400), tmp_path)
    (run,) = load_runs(tmp_path)
    assert (run.steps, run.flops, run.exact) == (400, 400 * 4 * 60, True)


def test_batches_that_are_padded_beyond_their_longest_sequence_get_no_false_interval(tmp_path):
    def build():
        x, length = v1.placeholder(tf.float32, [None, 6], "x"), v1.placeholder(tf.int32, [], "n")
        body = lambda at, _: (at + 1, tf.reduce_sum(dense(x[at : at + 1])))  # noqa: E731
        return tf.while_loop(lambda at, _: at < length, body, (0, 0.0))[1]

    lengths = [(10 + step % 7, 10 + step % 7 - 8 * (step % 4 == 3)) for step in range(60)]
    feeds = [{"x:0": np.ones((size, 6)), "n:0": used} for size, used in lengths]
    with control_flow(1):
        run = hooked(build, tmp_path, feeds, save_steps=4)
    assert (run.exact, run.flops_interval) == (False, None)
