"""The account of real runs. Their delays are planted on a fake clock."""

import copy
import csv
import pickle
import time

import keras as default_keras
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.api.test_run_flops import dense, only_products
from tests.clock import about
from tests.models import keras as models
from tests.models.keras import small, small_data
from tfhooks_profile import Profiler, ProfilerCallback, ProfilerHook, load_runs
from tfhooks_profile.capture.taps.calls import CallTap
from tfhooks_profile.capture.taps.session import SessionTap
from tfhooks_profile.recording import writer
from tfhooks_profile.store import accounts
from tfhooks_profile.views.advice import findings_of

keras = models.every_keras
v1 = tf.compat.v1

OPTIONS = {"save_steps": 1000, "peak_flops": 1e9, "max_traces": 0, "raise_errors": True}
CUMULATIVE = "profile/cumulative_flops_estimate"


def fit(model, data, log_dir, *others, epochs=1, options=(), **arguments):
    ours = ProfilerCallback(log_dir, **OPTIONS | dict(options))
    return model.fit(
        data, epochs=epochs, verbose=0, shuffle=False, callbacks=[*others, ours], **arguments
    )


def curve(directory, tag=CUMULATIVE):
    """As TensorBoard reads it with --load_fast=false."""
    events = EventAccumulator(str(directory), size_guidance={"tensors": 0}).Reload()
    return [(each.step, float(tf.make_ndarray(each.tensor_proto))) for each in events.Tensors(tag)]


def test_delays_in_a_fit_show_in_their_parts_on_either_side_of_us(keras, tmp_path, clock):
    loading, validating, early, late = map(clock.delay, (1, 2, 3, 4))

    class Early(keras.callbacks.Callback):
        on_train_begin = on_train_batch_end = staticmethod(lambda *_, **__: early())

    class Late(keras.callbacks.Callback):
        on_train_end = on_train_batch_begin = staticmethod(lambda *_, **__: late())

    class Validation(keras.callbacks.Callback):
        on_test_batch_end = staticmethod(lambda *_, **__: validating())

    callbacks = [Early(), ProfilerCallback(tmp_path, **OPTIONS), Late(), Validation()]
    only_products(keras, lambda batch: dense(batch[0])).fit(
        loading.on(small_data(20)),
        epochs=2,
        validation_data=small_data(16),
        verbose=0,
        shuffle=False,
        callbacks=callbacks,
    )
    run, validation = (load_runs(tmp_path, mode=mode)[0] for mode in ("train", "evaluate"))
    assert (run.steps, run.examples, run.exact, validation.steps) == (10, 40, True, 8)
    assert (run.flops, validation.flops) == (40 * 60, 32 * 60)
    assert (run.between_steps["Early"], run.between_steps["Late"]) == about((11 * 3, 11 * 4))
    assert (run.time["input"], run.time["validation"]) == about((10 * 1, 8 * 2))
    assert (run.seconds, run.epoch_start_wait) == about((33 + 44 + 10 + 16, 2 * 1))
    assert run.stretches[-1].loss > 0
    assert {profile.run_id for profile in run.profiles} == {run.id}


def slow_down(monkeypatch, kind, name, delay):
    method = getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args: delay() or method(*args))


def test_noting_a_plain_step_is_the_profilers_time(keras, tmp_path, clock, monkeypatch):
    noting = clock.delay(1)
    for name in ("_begin", "_traced", "_end"):
        slow_down(monkeypatch, CallTap, name, noting)
    fit(small(keras), small_data(40), tmp_path)
    (run,) = load_runs(tmp_path)
    assert noting.total > 2 * 10
    assert (run.time["profiler"], run.seconds, run.step_seconds) == about((*[noting.total] * 2, 0))


def test_noting_a_sessions_step_is_the_profilers_time(tmp_path, clock, monkeypatch):
    noting = clock.delay(1)
    for name in ("_subgraph", "_note"):
        slow_down(monkeypatch, SessionTap, name, noting)
    with tf.Graph().as_default():
        train = v1.train.GradientDescentOptimizer(0.1).minimize(v1.get_variable("weight", ()) ** 2)
        hook = ProfilerHook(output_dir=tmp_path, **OPTIONS)
        with v1.train.MonitoredSession(hooks=[hook]) as session:
            for _ in range(10):
                session.run(train)
    (run,) = load_runs(tmp_path)
    assert noting.total > 2 * 10
    assert (run.time["profiler"], run.seconds, run.step_seconds) == about((*[noting.total] * 2, 0))


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (lambda count: count, "extra has a Python value"),
        (lambda count: {"rate": 1 / count, "x": tf.ones(2)}, "extra has a Python value"),
        (lambda count: type("Settings", (), {})(), "extra has a new Python object"),
        (lambda count: [tf.ones(2)] * count, "extra has a varying number of tensors"),
        (lambda count: 7, "shapes. Start"),
        (lambda count: count == 1, "shapes. Start"),
        (lambda count: count % 2 == 0, "shapes. Start"),
        (lambda count: tf.sparse.eye(count), "shapes. Start"),
    ],
)
def test_the_argument_that_makes_a_step_trace_again_is_named(tmp_path, clock, argument, expected):
    tracing = clock.delay(40)

    @tf.function
    def step(x, extra):
        tracing()
        return x + x

    with Profiler(tmp_path, **OPTIONS) as profiler:
        wrapped = profiler.wrap(step)
        for count in range(1, 7):
            wrapped(tf.ones((2, count)), argument(count))
    assert expected in findings_of(load_runs(tmp_path)[0])[0].evidence


def test_a_loop_of_ones_own_has_input_validation_retraces_and_a_slow_step(tmp_path, clock):
    loading, logging, validating, stall, tracing = map(clock.delay, (1, 2, 3, 50, 40))
    model, optimizer = small(default_keras), default_keras.optimizers.SGD()
    layer = default_keras.layers.Identity()

    @tf.function
    def step(x):
        tracing()
        optimizer.apply_gradients(
            zip(model.trainable_weights, model.trainable_weights, strict=True)
        )
        return tf.reduce_sum(model(x))

    def data():
        for number in range(1, 21):
            loading()
            if number == 12:
                stall()
            yield tf.ones((4 if number < 20 else 3, 6))

    with Profiler(tmp_path, **OPTIONS) as profiler:
        train, validate = profiler.wrap(step), profiler.wrap(lambda: validating() or layer)
        for number, x in enumerate(profiler.iterate(data())):
            train(x)
            logging()
            if number % 5 == 2:
                validate()
    run = load_runs(tmp_path)[0]
    assert (run.function, run.steps, run.examples, run.retraces) == ("step", 20, 79, 1)
    assert (run.time["input"], run.time["between_steps"]) == about((20 * 1 + 50, 20 * 2))
    # The captured validation is worth what its trace shows, in which the fake delay takes no time.
    assert run.time["validation"] + run.time["profiler"] == about(4 * 3)
    assert run.time["validation"] > 3 * 3 - 0.001
    assert (run.time["compile"], run.seconds) == about((tracing.total, 122 + tracing.total))
    assert {(12, "input"), (20, "compile")} <= {(each.step, each.cause) for each in run.slow_steps}


def test_delays_in_a_session_show_in_their_parts_on_either_side_of_us(tmp_path, clock):
    loading, working, early, late = map(clock.delay, (1, 2, 3, 4))

    class Early(v1.train.SessionRunHook):
        after_create_session = after_run = staticmethod(early)

    class Late(v1.train.SessionRunHook):
        before_run = end = staticmethod(late)

    hooks = [Early(), ProfilerHook(output_dir=tmp_path, **OPTIONS), Late()]
    for _ in range(2):
        with tf.Graph().as_default():
            data = loading.on(tf.data.Dataset.from_tensors(tf.ones((4, 2))).repeat(10))
            (x,) = v1.data.make_one_shot_iterator(data).get_next()
            with tf.control_dependencies([tf.numpy_function(working, [x], [])]):
                loss = tf.reduce_sum(x @ v1.get_variable("weight", (2, 2)))
            step = v1.train.get_or_create_global_step()
            train = v1.train.GradientDescentOptimizer(0.1).minimize(loss, step)
            with v1.train.MonitoredTrainingSession(
                checkpoint_dir=str(tmp_path), hooks=hooks
            ) as session:
                while not session.should_stop():
                    session.run([train, loss])
    (run,) = load_runs(tmp_path)
    assert (run.steps, run.examples) == (20, 80)
    assert [each.step for each in run.stretches] == list(range(1, 21))
    assert None not in [each.loss for each in run.stretches]
    # In each session, Late is also called before the run that finds no more data.
    assert (run.between_steps["Early"], run.between_steps["Late"]) == about((22 * 3, 24 * 4))
    # The probe's clock is a Python op, which can be read after the work has begun.
    assert run.time["input"] > 20 * 1 - 0.001
    assert (run.calls, run.seconds) == (2, about(66 + 96 + 20 * 1 + 20 * 2))


@pytest.mark.parametrize("validates", [False, True])
def test_a_session_that_waits_for_its_iterator_to_end_is_told_so(
    tmp_path, clock, monkeypatch, validates
):
    closing, close = clock.delay(7), v1.Session.close
    with tf.Graph().as_default(), monkeypatch.context() as patch:
        x = v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(1.0).repeat()).get_next()
        loss = x * v1.get_variable("weight", ())
        train = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        hooks = [ProfilerHook(output_dir=tmp_path, **OPTIONS)]
        with v1.train.MonitoredSession(hooks=hooks) as session:
            for fetch in [train] * 3 + [loss] * validates:
                session.run(fetch)
            patch.setattr(v1.Session, "close", lambda session: (closing(), close(session)))
    (run,) = load_runs(tmp_path, "train")
    assert len(load_runs(tmp_path)) == 1 + validates
    assert run.time["validation"] == about(0)
    assert run.between_steps["closing the data's iterator"] == about(7)
    assert findings_of(run)[0].setting == "autotune"


def test_what_follows_a_sessions_validation_is_between_the_trainings_steps(tmp_path, clock):
    loading, validating = clock.delay(5), clock.delay(1)
    with tf.Graph().as_default():
        train = v1.train.GradientDescentOptimizer(0.1).minimize(v1.get_variable("weight", ()) ** 2)
        validate = tf.numpy_function(validating, [], [])
        hook = ProfilerHook(output_dir=tmp_path, **OPTIONS)
        with v1.train.MonitoredSession(hooks=[hook]) as session:
            for _ in range(3):
                session.run(train)
                session.run(validate)
                loading()
    (run,) = load_runs(tmp_path, mode="train")
    assert run.time["validation"] + run.time["profiler"] == about(3 * 1)
    assert run.time["between_steps"] == about(3 * 5)


def test_a_sessions_validation_holds_its_hooks_and_the_end_of_its_data(tmp_path, clock):
    ending, logging = clock.delay(1), clock.delay(10)

    def no_more():
        ending()
        raise StopIteration

    class Logger(v1.train.SessionRunHook):
        def after_run(self, context, _):
            if context.original_args.fetches is loss:
                logging()

    with tf.Graph().as_default():
        loss, end = tf.reduce_sum(v1.get_variable("weight", 2)), v1.py_func(no_more, [], [])
        train = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        hooks = [Logger(), ProfilerHook(output_dir=tmp_path, **OPTIONS)]
        with v1.train.MonitoredSession(hooks=hooks) as session:
            for fetch in (train, loss, train):
                session.run(fetch)
            with pytest.raises(tf.errors.OutOfRangeError):
                session.run(end)
            session.run(train)
    (run,) = load_runs(tmp_path, mode="train")
    assert run.time["validation"] + run.time["profiler"] == about(11)


@pytest.mark.parametrize("preloaded", [False, True])
def test_several_batches_from_each_of_two_sources_are_a_steps_input(tmp_path, clock, preloaded):
    loading = clock.delay(1)
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda x: x + 1))
        for _ in range(2):
            sources = [profiler.iterate(loading() for _ in range(4)) for _ in range(2)]
            for each in sources:
                assert len(list(each) if preloaded else [next(each) for _ in range(4)]) == 4
            step(tf.ones(1))
    assert load_runs(tmp_path)[0].time["input"] == about(2 * 2 * 4)


def test_batches_that_feed_no_wrapped_function_are_not_its_input(tmp_path, clock):
    def data(late):
        for _ in range(4):
            late()
            yield tf.ones(1)

    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda x: x + 1))
        for _ in range(2):
            for batch in profiler.iterate(data(clock.delay(1))):
                step(batch)
            assert len(list(profiler.iterate(data(clock.delay(10))))) == 4
    (run,) = load_runs(tmp_path)
    assert (run.time["input"], run.time["between_steps"]) == (about(8), about(80))


def test_an_evaluation_inside_an_earlier_hook_is_validation(tmp_path, clock):
    validating, ours = clock.delay(2), ProfilerHook(output_dir=tmp_path, **OPTIONS)

    class Evaluator(v1.train.SessionRunHook):
        def after_run(self, *_):
            with tf.Graph().as_default():
                v1.add_to_collection(v1.GraphKeys.EVAL_STEP, tf.constant(0))
                work = tf.numpy_function(validating, [], [])
                with v1.train.MonitoredSession(hooks=[ours]) as session:
                    for _ in range(3):
                        session.run(work)

    with tf.Graph().as_default():
        train = v1.train.GradientDescentOptimizer(0.1).minimize(v1.get_variable("weight", ()) ** 2)
        with v1.train.MonitoredSession(hooks=[Evaluator(), ours]) as session:
            session.run(train)
    (run,) = load_runs(tmp_path, mode="train")
    assert run.time["validation"] + run.time["profiler"] == about(3 * 2)
    assert run.time["validation"] > 2 * 2 - 0.001
    assert run.between_steps.get("Evaluator", 0) == about(0)


def test_curves_go_on_over_fits_compiles_and_weights_and_restart_with_a_new_model(tmp_path):
    logs, weights = tmp_path / "logs", str(tmp_path / "saved.weights.h5")
    model = small(default_keras)
    fit(model, small_data(12), logs)
    model.save_weights(weights)
    model.compile("sgd", "mse")
    crash = default_keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(model, small_data(12), logs, crash, epochs=2, initial_epoch=1)
    resumed = small(default_keras)
    resumed.load_weights(weights)
    fit(resumed, small_data(12), logs, epochs=3, initial_epoch=1)
    (run,) = load_runs(logs)
    assert [(p.step, p.run_step) for p in run.profiles[:2]] == [(2, 2), (2, 5)]
    points = curve(logs / "tfhooks" / "train")
    assert [step for step, _ in points] == [2, 3, 5, 9]
    assert points == sorted(points, key=lambda point: point[1])
    assert (run.steps, points[-1][1]) == (12, run.flops)

    fit(small(default_keras), small_data(8), logs)
    assert [each.steps for each in load_runs(logs)] == [12, 2]
    assert [step for step, _ in curve(logs / "tfhooks" / "train")] == [2]


def test_curves_count_batches_where_a_step_updates_three_times(tmp_path):
    weight, optimizer = tf.Variable(1.0), default_keras.optimizers.SGD()
    step = tf.function(
        lambda: [optimizer.apply_gradients([(weight * 2, weight)]) for _ in range(3)]
    )
    for _ in range(2):
        with Profiler(tmp_path, **OPTIONS | {"save_steps": 5}) as profiler:
            wrapped = profiler.wrap(step)
            for _ in range(7):
                wrapped()
    (run,) = load_runs(tmp_path)
    assert [each.step for each in run.profiles] == [6, 21, 36]
    assert [at for at, _ in curve(tmp_path / "tfhooks" / "train", "profile/flops")] == [2, 7, 12]


def test_a_diverged_loss_is_no_obstacle(tmp_path):
    data = tf.data.Dataset.from_tensors((tf.ones(6), tf.fill([3], float("nan")))).repeat(40)
    fit(small(default_keras), data.batch(4), tmp_path)
    (run,) = load_runs(tmp_path)
    assert (run.steps, run.examples, run.exact, run.loss) == (10, 40, True, None)
    assert run.diverged == ("loss",)


def test_the_data_of_a_loop_can_be_read_again_and_one_by_one(tmp_path):
    data = Profiler(tmp_path).iterate([1, 2])
    assert (list(data), list(data), len(data), next(data), next(data)) == ([1, 2], [1, 2], 2, 1, 2)
    assert (list(data), list(data)) == ([], [1, 2])


def test_evaluations_share_one_cumulative_curve(tmp_path):
    model = only_products(default_keras, lambda batch: dense(batch[0]))
    for _ in range(2):
        model.evaluate(small_data(12), verbose=0, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)])
    (run,) = load_runs(tmp_path)
    assert (run.mode, run.steps) == ("evaluate", 6)
    assert curve(tmp_path / "tfhooks" / "evaluate")[-1][1] == 24 * 60


def test_each_epochs_figures_reach_the_loggers_before_us(keras, tmp_path):
    model, path = only_products(keras, lambda batch: dense(batch[0])), tmp_path / "epochs.csv"
    logger = keras.callbacks.CSVLogger(str(path))
    history = fit(model, small_data(12), tmp_path, logger, epochs=2, options={"add_to_logs": True})
    (run,) = load_runs(tmp_path)
    assert history.history["profile_flops"] == [12 * 60] * 2
    with path.open() as rows:
        seconds = [float(row["profile_seconds"]) for row in csv.DictReader(rows)]
    assert 0 < sum(seconds) <= run.seconds
    assert list(fit(model, small_data(4), tmp_path).history) == ["loss"]


def test_a_fit_that_raises_keeps_its_account_and_a_callback_that_can_be_copied(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0.01)
    model, ours = small(default_keras), ProfilerCallback(tmp_path, **OPTIONS)

    def stop(batch, logs):
        deadline = time.monotonic() + 60
        while batch == 3 and not accounts.stored_parts(str(tmp_path / "tfhooks" / "train")):
            assert time.monotonic() < deadline, "nothing is written while the run goes on"
            time.sleep(0.02)
        if batch == 5:
            raise KeyboardInterrupt

    model.make_train_function()
    function, stopper = (
        model.train_function,
        default_keras.callbacks.LambdaCallback(on_batch_begin=stop),
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(small_data(32), verbose=0, shuffle=False, callbacks=[ours, stopper])
    assert model.train_function is function
    assert load_runs(tmp_path)[0].steps == 5
    for each in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), ours):
        model.fit(small_data(4), verbose=0, shuffle=False, callbacks=[each])
    assert [run.steps for run in load_runs(tmp_path)] == [8]


@pytest.mark.parametrize("calls", [1, 2])
def test_further_calls_in_one_batch_of_ones_own_make_a_lower_bound(keras, tmp_path, calls):
    model, ours = small(keras), ProfilerCallback(tmp_path, **OPTIONS)
    ours.set_model(model)
    ours.on_train_begin()
    for number, batch in enumerate(small_data()):
        ours.on_train_batch_begin(number)
        for _ in range(calls):
            model.train_on_batch(*batch)
        ours.on_train_batch_end(number)
        assert not hasattr(model.train_function, "__self__")
    ours.on_train_end()
    (run,) = load_runs(tmp_path)
    assert (run.steps, run.complete) == (4, calls == 1)
    assert any("more than once" in note for note in run.notes) == (calls == 2)
