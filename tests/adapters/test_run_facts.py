"""What a run says of itself: its labels, model, state, mode, loss and tokens."""

import copy
import gc
import weakref

import keras as default_keras
import numpy as np
import pytest
import tensorflow as tf

from tests.api.test_loop import own_step
from tests.api.test_run_flops import hooked
from tests.clock import about
from tests.models import keras as models
from tests.models.keras import small, small_data
from tfhooks_profile import Profiler, ProfilerCallback, load_runs
from tfhooks_profile.base import background
from tfhooks_profile.capture.runtime.usage import loss_picker
from tfhooks_profile.model.run import ITERATOR_DROP
from tfhooks_profile.recording import recorder
from tfhooks_profile.recording.events import Span
from tfhooks_profile.store import accounts

keras = models.every_keras
v1 = tf.compat.v1

OPTIONS = {"max_traces": 0, "raise_errors": True}
X, Y = tf.ones((4, 6)), tf.ones((4, 3))


def test_a_fit_tells_its_model_its_labels_and_how_far_it_has_come(keras, tmp_path, capsys):
    labels, model, seen = {"width": np.int64(5), "note": "=é", "on": True}, small(keras), []
    model.layers[0].trainable = False
    model.compile("adam", "mse")

    def look(batch, logs):
        if batch == 2 and not seen:
            background.finish_all()
            seen.extend(accounts.stored_parts(str(tmp_path / "tfhooks" / "train")))

    ours = copy.deepcopy(ProfilerCallback(tmp_path, labels=labels, add_to_logs=True, **OPTIONS))
    callbacks = [keras.callbacks.LambdaCallback(on_batch_end=look), ours]
    history = model.fit(small_data(18), epochs=2, verbose=2, callbacks=callbacks).history
    (run,) = load_runs(tmp_path)
    assert [(each.state, each.steps_left, each.exact) for each in seen] == [("running", 7, True)]
    assert (run.labels, run.state, run.steps_left) == (labels, "finished", None)
    assert (run.model_name, run.parameters, run.trainable_parameters) == ("small", 35 + 18, 18)
    assert (run.settings["batch_size"], run.batch_shapes, run.tokens) == (4, 2, None)
    assert run.settings["optimizer"] == "Adam"
    assert history["profile_total_examples"] == [18, 36]
    assert history["profile_peak_bytes"][-1] == run.peak_bytes >= 4 * (35 + 18)
    assert run.memory_source == run.profiles[-1].memory.source
    assert "in 10 steps" in capsys.readouterr().err


def test_the_checksum_of_shapes_follows_the_batches_and_not_their_order_or_the_work(tmp_path):
    def checksum(lengths, updates):
        double, update = tf.function(lambda x: 2 * x), tf.function(tf.reduce_sum)

        def step(x):
            return update(double(x)) if updates else double(x)

        with Profiler(folder := tmp_path / f"{lengths}{updates}", **OPTIONS) as profiler:
            list(map(profiler.wrap(step), (tf.ones((2, each)) for each in lengths)))
        return load_runs(folder)[0].shapes_checksum

    usual = checksum((1, 3, 5), False)
    assert usual == checksum((5, 1, 3), True) != checksum((3, 3, 3), False)


def test_a_short_fits_loss_is_not_that_of_its_short_last_batch(keras, tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    x, y = np.zeros((25, 1)), np.array([2.0] * 24 + [11.0])
    callbacks = [ProfilerCallback(tmp_path, save_steps=1, **OPTIONS)]
    model.fit(x, y, batch_size=8, shuffle=False, verbose=0, callbacks=callbacks)
    assert load_runs(tmp_path)[0].loss == pytest.approx((8 * 2 + 11) / 9)


def test_a_model_that_is_never_called_trains_its_inner_models(keras, tmp_path):
    class Outer(keras.Model):
        def train_step(self, batch):
            return {"loss": tf.reduce_sum(self.inner(batch[0]))}

    model = Outer()
    model.inner = small(keras)
    model.inner.layers[0].trainable = False
    model.compile("sgd")
    model.fit(small_data(8), verbose=0, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)])
    assert load_runs(tmp_path)[0].trainable_parameters == 18


def test_a_discriminator_that_is_frozen_after_compile_counts_what_it_trains(keras, tmp_path):
    model = small(keras)
    model.layers[0].trainable = False
    model.compile("sgd", "mse")
    model.train_on_batch(X, Y)
    model.trainable = False
    is_keras_2 = not hasattr(keras, "ops")
    with Profiler(tmp_path, **OPTIONS) as profiler:
        profiler.wrap(model.train_on_batch)(X, Y)
    # Keras 3 goes by the flags of the moment.
    assert load_runs(tmp_path)[0].trainable_parameters == 18 * is_keras_2


def test_an_eager_loop_that_unfreezes_a_layer_shows_it_by_the_next_capture(keras, tmp_path):
    model = small(keras)
    model.layers[0].trainable = False

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(X))
        weights = model.trainable_weights
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(gradient / 100)

    with Profiler(tmp_path, save_steps=2, raise_errors=True) as profiler:
        wrapped = profiler.wrap(step)
        for number in range(8):
            model.layers[0].trainable = number >= 3
            wrapped()
    assert load_runs(tmp_path)[0].trainable_parameters == 35 + 18


def test_the_step_is_captured_again_once_layers_are_unfrozen(keras, tmp_path):
    model = small(keras)
    for trainable in (False, False, True):
        model.layers[0].trainable = trainable
        model.compile("sgd", "mse")
        model.fit(small_data(16), verbose=0, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)])
    frozen, unfrozen = load_runs(tmp_path)[0].profiles
    assert frozen.flops < unfrozen.flops


@pytest.mark.parametrize(("verbose", "wanted"), [(0, True), (2, False)])
def test_the_summary_can_be_kept_quiet(tmp_path, capsys, verbose, wanted):
    ours = ProfilerCallback(tmp_path, print_summary=wanted, **OPTIONS)
    small(default_keras).fit(small_data(), verbose=verbose, callbacks=[ours])
    assert "steps" not in capsys.readouterr().err


def test_the_curve_has_each_steps_own_loss_and_each_validation(keras, tmp_path):
    model = zeros(keras)
    targets = np.array([1, 1, 3, 3, 2], "float32")[:, None]
    model.fit(
        targets, targets, batch_size=2, epochs=2, shuffle=False, verbose=0,
        validation_data=(targets[:2], 5 * targets[:2]),
        callbacks=[ProfilerCallback(tmp_path, **OPTIONS)],
    )  # fmt: skip
    (run,) = load_runs(tmp_path, "train")
    assert [each.loss for each in run.stretches] == pytest.approx([1, 9, 4] * 2, rel=1e-4)
    assert [each.validation_loss for each in run.stretches] == [None, None, 25] * 2


def losses_of(model, log_dir, batches, *callbacks):
    """With outputs of 0, the loss of a batch is the mean square of its targets."""
    spec = tf.TensorSpec((None, 1))
    data = tf.data.Dataset.from_generator(
        lambda: ((np.c_[each], np.c_[each]) for each in batches), output_signature=(spec, spec)
    )
    model.fit(data, verbose=0, callbacks=[*callbacks, ProfilerCallback(log_dir, **OPTIONS)])
    return [each.loss for each in load_runs(log_dir)[0].stretches]


def zeros(keras):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


@pytest.mark.parametrize("meddling", ["none", "resets each step", "evaluates"])
def test_each_steps_loss_holds_whatever_the_batches_and_the_callbacks(keras, tmp_path, meddling):
    model, fives = zeros(keras), np.full((9, 1), 5.0)
    hooks = {
        "none": {},
        "resets each step": {"on_train_batch_begin": lambda *_, **__: model.reset_metrics()},
        "evaluates": {"on_epoch_end": lambda *_: model.evaluate(fives, fives, verbose=0)},
    }
    batches = [[1.0] * (2 if meddling == "resets each step" else 1), [3.0] * 2, [2.0] * 2]
    callback = keras.callbacks.LambdaCallback(**hooks[meddling])
    assert losses_of(model, tmp_path, batches, callback) == pytest.approx([1, 9, 4], rel=1e-4)


@pytest.mark.parametrize("rows", [1, 9])
def test_an_evaluation_in_mid_epoch_leaves_one_loss_unknown(keras, tmp_path, rows):
    model, fives = zeros(keras), np.full((rows, 1), 5.0)
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: (
            batch == 1 and model.evaluate(fives, fives, verbose=0)
        )
    )
    losses = losses_of(model, tmp_path, [[1.0], [3.0], [2.0], [4.0]], callback)
    assert losses.pop(2) is None
    assert losses == pytest.approx([1, 9, 16], rel=1e-4)


def test_evaluations_again_and_again_in_an_epoch_leave_no_wrong_loss(keras, tmp_path):
    model, ones = zeros(keras), np.ones((400, 1))

    def evaluate(batch, logs):
        if batch % 25 == 24:
            model.evaluate(ones[:64], ones[:64] * (5 - batch / 100), batch_size=64, verbose=0)

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=evaluate)]
    losses = losses_of(model, tmp_path, np.ones((400, 1)), *callbacks)
    known = [each for each in losses if each is not None]
    assert len(known) > len(losses) / 2
    assert known == pytest.approx([1] * len(known), rel=1e-3)


def test_freezing_a_layer_shows_in_the_next_call_without_a_compile(keras, tmp_path):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(2), keras.layers.Dense(3)])
    for name in ("whole", "frozen"):
        model.predict(X, verbose=0, callbacks=[ProfilerCallback(tmp_path / name, **OPTIONS)])
        model.layers[0].trainable = False
    assert load_runs(tmp_path / "frozen")[0].trainable_parameters == 2 * 3 + 3


def test_the_loss_that_a_users_step_returns_is_not_replaced_by_zero(keras, tmp_path):
    class Own(keras.Sequential):
        def train_step(self, batch):
            return {"loss": tf.reduce_mean(batch[0])}

        def test_step(self, batch):
            return {"loss": tf.reduce_mean(batch[0])}

    model, threes = Own([keras.Input((1,)), keras.layers.Dense(1)]), np.full((101, 1), 3.0)
    model.compile("sgd")
    callbacks = [ProfilerCallback(tmp_path, **OPTIONS)]
    model.fit(threes, None, 1, validation_data=(threes, threes), verbose=0, callbacks=callbacks)
    training, evaluation = (load_runs(tmp_path, mode)[0] for mode in ("train", "evaluate"))
    assert {each.loss for each in training.stretches} - {None} == {3} == {evaluation.loss}
    assert training.validation_loss in (None, 3)


def test_each_steps_loss_holds_after_a_callback_compiles_again(keras, tmp_path):
    def again(*_):
        model.compile(keras.optimizers.SGD(0.0), "mse")
        model.make_train_function()

    model, targets = zeros(keras), np.c_[[1.0, 3.0, 2.0]]
    compiling = keras.callbacks.LambdaCallback(on_epoch_end=again)
    callbacks = [ProfilerCallback(tmp_path, **OPTIONS), compiling]
    model.fit(targets, targets, 1, epochs=2, shuffle=False, verbose=0, callbacks=callbacks)
    losses = [each.loss for each in load_runs(tmp_path)[0].stretches]
    assert losses == pytest.approx([1, 9, 4] * 2, rel=1e-4)


@pytest.mark.parametrize("logs_the_mean", [True, False])
def test_a_train_step_may_keep_its_loss_under_another_name(keras, tmp_path, logs_the_mean):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.tracker = keras.metrics.Mean(name="elbo")

        def call(self, x):
            return x

        def train_step(self, batch):
            self.tracker.update_state(loss := tf.reduce_mean(batch[1] ** 2))
            return {"loss": self.tracker.result() if logs_the_mean else loss}

    model = Own()
    model.compile("sgd")
    assert losses_of(model, tmp_path, [[1.0], [3.0], [2.0]]) == pytest.approx([1, 9, 4])


def test_each_fold_of_a_loop_has_only_its_own_time(tmp_path, clock):
    working, validating = clock.delay(1), clock.delay(5)
    with Profiler(tmp_path, **OPTIONS) as profiler:

        def fold(model):
            train = profiler.wrap(lambda: working() or model.train_on_batch(X, Y))
            validate = profiler.wrap(lambda: validating() or model.test_on_batch(X, Y))
            for step in (train, train, train, validate):
                step()

        fold(small(default_keras))
        fold(small(default_keras))
    trainings = load_runs(tmp_path, "train")
    assert [run.seconds for run in trainings] == about([3 + 5] * 2)
    links = [run.progress.training_id for run in load_runs(tmp_path, "evaluate")]
    assert links == [run.id for run in trainings]


def test_the_loss_of_an_evaluation_is_its_result(keras, tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile("sgd", "mse")
    targets = np.arange(99, dtype="float32")[:, None]
    ours = ProfilerCallback(tmp_path, **OPTIONS)
    model.evaluate(targets, targets, batch_size=1, verbose=0, callbacks=[ours])
    assert load_runs(tmp_path)[0].loss == pytest.approx(98 * 197 / 6)


def padded(steps):
    """Of 4 rows of 10 ids, one has 4 of padding in even steps, and two have in odd ones."""
    ids = np.full((steps, 4, 10), 7)
    ids[:, :, ::2] = 3
    ids[:, 0, 6:] = ids[1::2, 1, 6:] = 0
    return tf.data.Dataset.from_tensor_slices(ids)


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_tokens_and_padding_of_a_language_model(keras, tmp_path, steps_per_execution):
    layers, ids = keras.layers, keras.Input((None,), dtype="int64")
    segments = layers.Embedding(2, 4)(layers.Lambda(lambda x: x * 0)(ids))
    model = keras.Model(ids, layers.Dense(1)(layers.Embedding(50, 4)(ids) + segments))
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    data = padded(12).map(lambda x: (x, tf.ones((4, 10, 1))))
    model.fit(data, verbose=0, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)])
    (run,) = load_runs(tmp_path)
    assert (run.tokens, run.padding_share) == (12 * 40, pytest.approx(6 / 40))


IDS = tf.constant([[5, 9, 4, 7, 0, 0]] * 4)
TABLE, SMALL_TABLE = tf.ones((40, 3)), tf.ones((4, 3))


@pytest.mark.parametrize(
    ("second", "use", "tokens"),
    [
        (IDS, lambda _: tf.gather(TABLE, tf.broadcast_to(tf.range(6), (4, 6))), 24),
        (tf.constant([list(range(6))] * 4), lambda positions: tf.gather(TABLE, positions), 24),
        (tf.constant([[3, 2]] * 4), lambda target: tf.gather(SMALL_TABLE, target), 24 + 8),
        (IDS[:, :2], lambda near: tf.gather(tf.ones((4, 10, 3)), near, batch_dims=1), 24),
    ],
    ids=["own positions", "given positions", "a small vocabulary", "neighbours"],
)
def test_a_second_lookup_adds_tokens_only_if_it_embeds_some(tmp_path, second, use, tokens):
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda ids, other: (tf.gather(TABLE, ids), use(other))))
        for _ in range(3):
            step(IDS, second)
    assert load_runs(tmp_path)[0].tokens == 3 * tokens


@pytest.mark.parametrize(("width", "tokens"), [(1, 24), (3, 48)], ids=["scales", "two texts"])
def test_the_scales_of_a_quantized_table_add_no_tokens(tmp_path, width, tokens):
    def embed(ids, other):
        with tf.name_scope("embedding"):
            second = tf.gather(2 * TABLE[:, :width], other if width > 1 else ids)
            return tf.gather(TABLE, ids) * second

    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(embed))
        for _ in range(3):
            step(IDS, 2 * IDS)
    assert load_runs(tmp_path)[0].tokens == 3 * tokens


def test_padding_is_not_read_from_tags_that_come_before_the_words(tmp_path):
    batch = {"tags": tf.constant([[2, 0, 0, 0, 0, 0]] * 4), "words": IDS * 4}
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda batch: tf.gather(TABLE, batch["words"])))
        for _ in range(3):
            step(batch)
    assert load_runs(tmp_path)[0].padding_share == pytest.approx(2 / 6)


@pytest.mark.parametrize(("batches", "trains"), [(1, True), (3, True), (3, False)])
def test_a_step_that_trains_on_several_batches_has_all_their_examples(tmp_path, batches, trains):
    model = small(default_keras)
    train = own_step(model)

    @tf.function
    def part(x, y):
        with tf.name_scope("accumulate"):
            return train(x, y) if trains else model(x) - y

    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(lambda given: [part(*each) for each in given * (3 // batches)])
        for _ in range(5):
            step([(X + at, Y + at) for at in range(batches)])
    assert load_runs(tmp_path)[0].examples == 5 * 4 * (batches if trains else 1)


def test_a_copy_that_the_step_can_reach_is_no_part_of_its_model(tmp_path):
    models = [small(default_keras)]
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda x: models[0](x)))
        for rows in (4, 4, 3, 2):
            step(X[:rows])
            models[1:] = [small(default_keras)]
    assert load_runs(tmp_path)[0].parameters == 35 + 18


def test_the_model_of_a_dropped_function_is_freed(tmp_path):
    def fold():
        model = small(default_keras)
        made.append(weakref.ref(model))
        train, test = tf.function(own_step(model)), tf.function(lambda x: model(x))
        train, test = profiler.wrap(train), profiler.wrap(test)
        for _ in range(3):
            train(X, Y), test(X)

    made = []
    with Profiler(tmp_path, **OPTIONS) as profiler:
        for _ in range(3):
            fold()
        background.finish_all()
        gc.collect()
        assert [each() for each in made[:2]] == [None, None]
    ended = [(run.mode, run.steps, run.state) for run in load_runs(tmp_path)]
    assert sorted(ended) == [(mode, 3, "finished") for mode in ("evaluate", "train") for _ in "abc"]


def test_a_validation_before_the_training_is_not_charged_its_first_epoch(tmp_path, clock):
    model = small(default_keras)

    def validate():
        return model(X)

    with Profiler(tmp_path, **OPTIONS) as profiler:
        train, test = profiler.wrap(tf.function(own_step(model))), profiler.wrap(validate)
        test()
        for _ in range(5):
            train(X, Y)
            clock.delay(10)()
        test()
    assert load_runs(tmp_path, mode="evaluate")[0].seconds < 1


def test_a_gan_has_the_names_of_its_parts_and_the_optimizer_that_it_uses(keras, tmp_path):
    class Gan(keras.Model):
        def train_step(self, batch):
            return {"loss": train(batch[0])}

    def dense(name, inputs, outputs):
        return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs)], name=name)

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(critic(maker(x)))
        gan.own.apply_gradients(zip(tape.gradient(loss, maker.weights), maker.weights, strict=True))
        return loss

    gan, maker, critic = Gan(), dense("maker", 6, 2), dense("critic", 2, 1)
    gan.own = keras.optimizers.SGD()
    with Profiler(tmp_path / "own", **OPTIONS) as profiler:
        profiler.wrap(tf.function(train))(X)
    (run,) = load_runs(tmp_path / "own")
    assert (run.model_name, run.parameters) == ("maker + critic", 14 + 3)
    gan.compile("rmsprop")
    gan.fit(small_data(8), verbose=0, callbacks=[ProfilerCallback(tmp_path / "fit", **OPTIONS)])
    assert load_runs(tmp_path / "fit")[0].settings["optimizer"] == "SGD"


@pytest.mark.parametrize(("traced", "every"), [(False, 1), (True, 1), (False, 100)])
def test_a_step_that_is_given_another_model_has_no_one_size(tmp_path, traced, every):
    def predict(model, x):
        return model(x)

    other = default_keras.Sequential([default_keras.Input((6,)), default_keras.layers.Dense(1)])
    with Profiler(tmp_path, save_steps=every, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(predict) if traced else predict)
        for model in [small(default_keras)] * 3 + [other] * 3:
            step(model, X)
    (run,) = load_runs(tmp_path)
    assert (run.model_name, run.parameters) == (None, None)
    sizes = [sum(layer.parameters for layer in each.layers) for each in run.profiles]
    assert (sizes[0], sizes[-1]) == (35 + 18, 7 if every == 1 else 35 + 18)


def test_a_later_function_is_not_charged_what_another_compiled_before_it(tmp_path, clock):
    def taking(tracing, running):
        def step():
            clock.delay(tracing)()
            tf.numpy_function(clock.delay(running), [], [])
            weight.assign_add(1.0)

        return tf.function(step)

    weight = tf.Variable(0.0)
    with Profiler(tmp_path, **OPTIONS) as profiler:
        first, second = profiler.wrap(taking(50, 1)), profiler.wrap(taking(7, 2))
        for _ in range(10):
            first(), first(), first(), second()
    assert [run.time["compile"] for run in load_runs(tmp_path)] == about([50 + 7, 7])


def test_layers_that_a_callback_unfreezes_count_as_trainable(keras, tmp_path):
    def unfreeze(epoch, logs):
        model.layers[0].trainable = True
        if keras.__version__.startswith("2."):
            model.compile(optimizer, "mse")
        model.make_train_function(force=True)

    model, optimizer = small(keras), keras.optimizers.SGD()
    optimizer.build(model.trainable_weights)
    model.layers[0].trainable = False
    model.compile(optimizer, "mse")
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=unfreeze)]
    model.fit(
        small_data(16),
        epochs=2,
        verbose=0,
        callbacks=[*callbacks, ProfilerCallback(tmp_path, **OPTIONS)],
    )
    assert load_runs(tmp_path)[0].trainable_parameters == 35 + 18


def test_an_optimizer_of_tensorflow_1_is_captured(keras, tmp_path):
    if not keras.__version__.startswith("2."):
        pytest.skip("Keras 3 refuses it")
    model = small(keras)
    model.compile(v1.train.MomentumOptimizer(0.1, 0.9), "mse")
    model.fit(small_data(16), verbose=0, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)])
    assert load_runs(tmp_path)[0].profiles[0].memory.parts["optimizer"] >= 4 * (35 + 18)


def test_graphs_that_are_gone_before_their_count_are_not_counted_twice(tmp_path):
    kept = []

    def multiply(x):
        function = tf.function(lambda x: x @ tf.ones((6, 3)))
        kept.append(None if len(kept) < 4 else function)
        return function(x)

    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(multiply)
        for _ in range(8):
            step(X)
            background.finish_all()
            gc.collect()
    assert load_runs(tmp_path)[0].flops == 8 * 2 * 4 * 6 * 3


@pytest.mark.parametrize(
    ("result", "loss"),
    [
        ({"accuracy": 0.5}, None),
        ({"total_loss": 0.5, "step": 3}, 0.5),
        ({"loss": 0.5, "accuracy": 0.7}, 0.5),
        ({"losses": np.ones(4), "rate": 0.1}, None),
        ((np.ones(1), 0.7), None),
        ((0.5, np.ones(4)), 0.5),
    ],
)
def test_a_number_with_another_name_is_no_loss(result, loss):
    pick = loss_picker(result)
    assert (pick and pick(result)) == loss


def test_a_result_that_holds_more_has_no_loss_in_that_place():
    assert loss_picker([0.5, None])([0.97, 0.5, None]) is None


@pytest.mark.parametrize(("last", "loss", "diverged"), [(200, 200, ()), (np.nan, None, ("loss",))])
def test_a_loop_ends_with_its_last_steps_loss(tmp_path, last, loss, diverged):
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(tf.function(lambda value: (X, value * 1)))
        for value in (*range(1, 200), last):
            step(tf.constant(value, "float32"))
    (run,) = load_runs(tmp_path)
    assert (run.loss, run.diverged) == (loss, diverged)


def test_tokens_and_padding_in_a_session(tmp_path):
    def build():
        ids = v1.data.make_one_shot_iterator(padded(12)).get_next()
        return tf.reduce_sum(tf.gather(v1.get_variable("table", (50, 4)), ids[:, :-1]))

    run = hooked(build, tmp_path)
    assert (run.tokens, run.padding_share) == (12 * 36, pytest.approx(6 / 40))


def test_wrapped_functions_are_told_apart_by_what_they_do(tmp_path):
    model = small(default_keras)

    def generate(x):
        return model(x)

    def by_hand(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        model.weights[0].assign_sub(tape.gradient(loss, model.weights[0]))

    def modes(name, *steps):
        with Profiler(tmp_path / name, **OPTIONS) as profiler:
            for step in list(map(profiler.wrap, steps)):
                step(X)
        return [run.mode for run in load_runs(tmp_path / name)]

    train = own_step(model)
    assert modes("a", generate, tf.function(lambda x: model(x))) == ["predict", "predict"]
    assert modes("b", lambda x: train(x, Y), lambda x: model(x)) == ["train", "evaluate"]
    assert (
        modes("d", lambda x: train(x, Y), lambda _: model.weights[1].assign(tf.ones(5)))
        == ["train"] * 2
    )
    assert modes("c", by_hand, model.predict_on_batch) == ["train", "predict"]


@pytest.mark.parametrize(("error", "state"), [(KeyError, "failed"), (SystemExit, "interrupted")])
def test_what_ends_a_loop_or_a_session_gives_its_state(tmp_path, error, state):
    def loop():
        with Profiler(tmp_path / "loop", **OPTIONS) as profiler:
            profiler.wrap(lambda: X + 1)()
            raise error

    class Stop(v1.train.SessionRunHook):
        def after_run(self, *_):
            raise error

    for train in (loop, lambda: hooked(lambda: tf.ones(2) + 1, tmp_path / "hook", hooks=[Stop()])):
        with pytest.raises(error):
            train()
    assert [(run.steps, run.state) for run in load_runs(tmp_path)] == [(1, state)] * 2


def test_the_wait_for_a_dropped_iterator_is_named_even_after_the_fit(keras, tmp_path, clock):
    ending = clock.delay(7)

    def batches():
        try:
            while True:
                yield X, Y
        finally:
            ending()

    signature = tf.TensorSpec((4, 6)), tf.TensorSpec((4, 3))
    data = tf.data.Dataset.from_generator(batches, output_signature=signature)
    ours = ProfilerCallback(tmp_path, **OPTIONS)
    small(keras).fit(data, steps_per_epoch=3, verbose=0, callbacks=[ours])
    # Nothing is left to write, so the program may remove the directory.
    assert background.worker_for(str(tmp_path)).pending(routine=True) == []
    assert load_runs(tmp_path)[0].between_steps[ITERATOR_DROP] == about(7)


def test_an_iterator_that_ends_during_a_later_fit_is_not_charged_twice(tmp_path, clock):
    def fit(*callbacks):
        callbacks = [*callbacks, ProfilerCallback(tmp_path, **OPTIONS)]
        small(default_keras).fit(small_data(16), verbose=0, callbacks=callbacks)

    def drop(*_):
        clock.delay(7)()
        earlier[0].add_afterwards(Span("between_steps", 7, ITERATOR_DROP))

    earlier, callback = [], default_keras.callbacks.LambdaCallback
    before = set(recorder._open)
    fit(callback(on_epoch_end=lambda *_: earlier.extend(recorder._open - before)))
    fit(callback(on_epoch_end=drop))
    assert [round(run.seconds) for run in load_runs(tmp_path)] == [0, 7]


def test_train_on_batch_shows_its_batch_once_and_a_slow_recurrence_is_a_setting(keras, tmp_path):
    layer = keras.layers.GRU(2, recurrent_dropout=0.1)
    model = keras.Sequential([keras.Input((3, 1)), layer])
    model.compile("sgd", "mse")
    with Profiler(tmp_path, **OPTIONS) as profiler:
        step = profiler.wrap(model.train_on_batch)
        for _ in range(4):
            step(np.ones((4, 3, 1), "float32"), np.ones((4, 2), "float32"))
    (run,) = load_runs(tmp_path)
    assert run.profiles[0].batch_shapes == ((4, 3, 1), (4, 2))
    assert (run.time["input"], [note for note in run.notes if "input" in note]) == (0, [])
    assert run.settings["recurrent_option"] == "recurrent_dropout"
