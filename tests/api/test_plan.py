"""`count_step` and `largest_batch`."""

import random
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import tensorflow as tf

from tests.tuning.jobs import tried
from tfhooks_profile import ProfilerCallback, count_step, largest_batch, load_profiles

keras = tf.keras
Spec = tf.TensorSpec
KERAS_3 = hasattr(keras, "ops")

PARAMETERS = 785 * 15 + 16 * 10
X, Y = Spec((None, 784)), Spec((None,), tf.int32)


def mlp(optimizer="adam", jit_compile=False):
    layers = [keras.layers.Dense(15, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input((784,)), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=jit_compile)
    return model


def arrays(batch):
    return np.linspace(0, 1, batch * 784).reshape(batch, 784), np.arange(batch) % 10


def test_a_step_is_counted_with_the_optimizer_state_that_training_would_make():
    model = mlp()
    profile = count_step(model, *arrays(128))
    assert (2 * profile.macs, profile.mode, profile.complete) == (6_136_320, "train", True)
    assert profile.batch_shapes == ((128, 784), (128,))
    model.train_on_batch(*arrays(2))
    state = sum(variable.numpy().nbytes for variable in model.optimizer.variables)
    parts = profile.memory.parts
    assert (parts["weights"], parts["optimizer"]) == (4 * PARAMETERS, state)
    assert parts["input"] == 128 * (4 * 784 + 8)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_training_goes_on_as_if_nothing_had_been_counted(jit_compile):
    if jit_compile and not KERAS_3:
        pytest.skip("XLA ignores the seed of Keras 2's dropout")

    def trained(count):
        keras.utils.set_random_seed(0)
        model = mlp(jit_compile=jit_compile)
        if count:
            before = len(model.optimizer.variables), len(model.metrics)
            count_step(model, X, Y)
            assert (len(model.optimizer.variables), len(model.metrics)) == before
        logs = model.train_on_batch(*arrays(8))
        return [*model.get_weights(), logs, random.random(), tf.random.uniform(()).numpy()]

    np.testing.assert_equal(trained(count=True), trained(count=False))


@pytest.mark.parametrize("module", ["tensorflow.keras", "tf_keras"])
def test_an_unbuilt_model_gets_the_weights_that_its_seed_would_have_given(module):
    library = pytest.importorskip(module)

    def first_weights(count):
        library.utils.set_random_seed(0)
        model = library.Sequential([library.layers.Dense(3)])
        model.compile("sgd", "mse", jit_compile=False)
        if count:
            count_step(model, Spec((2, 4)), Spec((2, 3)))
        model(tf.ones((2, 4)))
        return model.get_weights()

    np.testing.assert_equal(first_weights(count=True), first_weights(count=False))


@pytest.mark.parametrize("look", [count_step, partial(tried, "")], ids=["count_step", "tune"])
def test_a_checkpoint_still_restores_what_a_later_fit_builds(tmp_path, look):
    class Lazy(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.heads = keras.layers.Dense(3), {}

        def build(self, shape):
            self.last, self.heads["a"] = keras.layers.Dense(1), keras.layers.Dense(1)

        def call(self, x):
            return self.last(self.first(x)) + self.heads["a"](x)

    def trained(seed, path=None, look=lambda *_: None):
        keras.utils.set_random_seed(seed)
        model = Lazy()
        model.compile((keras.optimizers if KERAS_3 else keras.optimizers.legacy).Adam(0.1), "mse")
        checkpoint = tf.train.Checkpoint(model=model)
        checkpoint.restore(path).expect_partial()
        look(model, x, y)
        model.fit(x, y, batch_size=2, shuffle=False, verbose=0)
        return checkpoint.save(tmp_path / f"seed-{seed}"), model.get_weights()

    x, y = np.eye(8, 4, dtype="float32"), np.ones((8, 1), "float32")
    path, _ = trained(0)
    np.testing.assert_equal(trained(1, path, look)[1], trained(1, path)[1])


def test_what_a_step_builds_outside_the_model_or_replaces_in_it_is_taken_back():
    def trained(count):
        keras.utils.set_random_seed(0)
        optimizer, average = keras.optimizers.Adam(), tf.train.ExponentialMovingAverage(0.5)

        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.head, self.total = keras.layers.Dense(2), tf.Variable(1.0, trainable=False)
                self.head.build((None, 4))
                self.draws = np.random.default_rng(0)

            def build(self, shape):
                start = keras.initializers.Constant(self.draws.normal())
                self.head = keras.layers.Dense(1, kernel_initializer=start)

            def call(self, x):
                return self.head(x)

            def train_step(self, batch):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((self(batch[0]) - batch[1]) ** 2)
                weights = self.head.trainable_variables
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
                average.apply([self.total])
                return {"loss": loss}

        model, x, y = Net(), tf.eye(4), tf.ones((4, 1))
        model.compile(run_eagerly=True, jit_compile=False)
        if count:
            count_step(model, x, y)
        model.train_step((x, y))
        return [*model.get_weights(), average.average(model.total).numpy()]

    np.testing.assert_equal(trained(count=True), trained(count=False))


def test_a_constant_that_an_eager_model_makes_on_first_use_is_no_obstacle():
    class Shifted(keras.Sequential):
        shift = None

        def call(self, x):
            if self.shift is None:
                self.shift = tf.range(4.0)
            return self.layers[0](x + self.shift)

    model = Shifted([keras.layers.Dense(3)])
    model.layers[0].build((None, 4))
    model.built = True
    model.compile("adam", "mse", run_eagerly=True, jit_compile=False)
    assert (count_step(model, Spec((2, 4)), Spec((2, 3))).macs, model.shift) == (2 * 24, None)


@pytest.mark.skipif(KERAS_3, reason="Its fit does not convert a step with AutoGraph")
def test_a_step_is_converted_with_autograph_as_fit_converts_it():
    class Doubling(keras.layers.Layer):
        def call(self, x):
            return x * 2 if tf.reduce_sum(x) > 0 else x

    class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
        @tf.function
        def __call__(self, step):
            return 1e-4 if step < 5 else 1e-3

    model = keras.Sequential([keras.Input((8,)), Doubling(), keras.layers.Dense(4)])
    model.compile(keras.optimizers.legacy.SGD(WarmUp()), "mse")
    assert count_step(model, tf.ones((2, 8)), tf.ones((2, 4))).macs == 2 * (2 * 8 * 4)


@pytest.mark.skipif(KERAS_3, reason="Keras 3 trains what is trainable at the first fit")
def test_layers_that_were_frozen_after_compile_are_still_trained():
    model = mlp()
    model.trainable = False
    assert 2 * count_step(model, *arrays(128)).macs == 6_136_320
    assert not model.trainable_weights


def test_an_unbuilt_model_is_planned_on_terabytes_and_stays_unbuilt():
    class Wide(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(1024, use_bias=False)

        @tf.function
        def call(self, x):
            if tf.shape(x)[0] > 0:
                x = x * 2
            return self.dense(x)

    model = Wide()
    model.compile("sgd", "mse", jit_compile=False)
    profile = count_step(model, Spec((2**30, 1024)), Spec((2**30, 1024)))
    assert profile.macs == 2 * 2**30 * 2**20
    assert profile.memory.parts["weights"] == 4 * 2**20
    assert profile.memory.parts["input"] == 2 * 4 * 2**40
    assert not model.built
    assert not model.dense.weights
    assert model(np.ones((1, 2), "float32")).shape == (1, 1024)


def test_a_model_may_hold_a_tuple_that_tensorflow_tracks():
    model = mlp("sgd")
    model.settings = tf.Module()
    model.settings.sizes = (1, 2)
    assert count_step(model, X, Y).memory.parts["weights"] == 4 * PARAMETERS


def test_a_loss_scale_does_not_hide_the_update():
    model = mlp(keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam()))
    profile = count_step(model, *arrays(4))
    assert profile.complete
    assert sum(op.flops for op in profile.ops if op.phase == "optimizer") > 8 * PARAMETERS
    assert 0 <= profile.memory.parts["optimizer"] - 2 * 4 * PARAMETERS < 64


def test_the_largest_batch_leaves_room_for_gaps_and_a_margin():
    model = mlp()
    batch = largest_batch(model, *arrays(3), memory=" 1,5 gib")
    peak = count_step(model, Spec((batch, 784)), Spec((batch,), tf.int64)).peak_bytes
    assert 0.5 < peak / (1.5 * 2**30) < 0.88


class Contrastive(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(8)

    def call(self, x):
        rows = self.dense(x)
        return tf.reduce_logsumexp(rows @ tf.transpose(rows), axis=1)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_largest_batch_follows_memory_that_grows_with_its_square(jit_compile):
    model, limit = Contrastive(), 2**30
    model.compile("sgd", "mse", jit_compile=jit_compile)
    batch = largest_batch(model, Spec((2, 4)), Spec((2,)), memory=limit)
    peak = count_step(model, Spec((batch, 4)), Spec((batch,))).peak_bytes
    # The margin of 15% counts twice, and the allocator loses up to half to gaps.
    assert 0.3 < peak / limit < 0.8


def test_text_decides_sizes_and_a_spec_of_it_is_refused():
    words = keras.layers.TextVectorization(output_sequence_length=20, vocabulary=["a"])
    rest = [keras.layers.Embedding(3, 8), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, *rest])
    model.compile("sgd", "mse", jit_compile=False)
    text, y = np.array([["a b"]] * 4), np.ones((4, 1))
    assert count_step(model, text, y).macs == 3 * 4 * 20 * 8
    # The embedded words alone take 4 bytes each.
    for limit in (2**22, 2**34):
        assert 0.05 < largest_batch(model, text, y, memory=limit) * 20 * 8 * 4 / limit < 1
    with pytest.raises(ValueError, match="pass them as arrays"):
        largest_batch(model, Spec((4, 1), tf.string), y, memory=2**22)


def test_an_optimizer_with_a_numbered_name_keeps_its_work():
    def updating(name):
        profile = count_step(mlp(keras.optimizers.Adam(name=name)), *arrays(4))
        return sum(op.flops for op in profile.ops if op.phase == "optimizer")

    assert updating("adam_1") == updating("adam") > 10 * PARAMETERS


def test_a_sample_weight_is_part_of_the_batch():
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    x, weights = Spec((3, 1000, 1)), Spec((3, 1000))
    assert count_step(model, x, x, weights).memory.parts["input"] == 3 * 4 * 3000
    with pytest.raises(ValueError, match="Axis 1 of sample_weight is unknown"):
        largest_batch(model, x, x, sample_weight=Spec((3, None)), memory="1GiB")


def test_under_xla_the_peak_and_the_batch_follow_the_program_that_will_run(tmp_path):
    model, limit = mlp(jit_compile=True), 16 * 2**20
    batch = largest_batch(model, *arrays(3), memory=limit)
    planned = count_step(model, *arrays(batch)).memory
    data = tf.data.Dataset.from_tensors(arrays(batch)).map(lambda x, y: (tf.cast(x, "float32"), y))
    callback = ProfilerCallback(tmp_path, save_steps=1, raise_errors=True)
    model.fit(data.repeat(2), callbacks=[callback], shuffle=False, verbose=0)
    ran = load_profiles(tmp_path)[-1].memory
    assert (planned.source, ran.source) == ("xla", "xla")
    assert planned.peak_bytes == pytest.approx(ran.peak_bytes, rel=0.01)
    assert 0.4 * limit < ran.peak_bytes < 0.88 * limit


def test_a_step_that_xla_cannot_compile_is_estimated_and_says_so():
    as_text = keras.layers.Lambda(lambda x: tf.strings.to_number(tf.as_string(x)), (1,))
    model = keras.Sequential([keras.Input((1,)), as_text, keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=True)
    profile = count_step(model, Spec((2, 1)), Spec((2, 1)))
    assert profile.memory.source == "estimate"
    assert "since XLA failed" in profile.notes[0]


@pytest.mark.skipif(not KERAS_3, reason="Keras 2 chooses cuDNN after tracing")
def test_a_cudnn_lstm_keeps_its_reserve_space_for_the_backward_pass(monkeypatch):
    model = keras.Sequential([keras.Input((50, 8)), keras.layers.LSTM(32)])
    model.compile("sgd", "mse", jit_compile=False)
    backend = import_module("keras.src.backend.tensorflow.rnn")
    monkeypatch.setattr(backend, "_is_gpu_available", lambda: True)
    profile = count_step(model, Spec((16, 50, 8)), Spec((16, 32)))
    assert not profile.loops
    assert not profile.memory.lower_bound
    assert profile.memory.tensors[0].bytes == 5 * 4 * 16 * 50 * 32


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        (16, "No batch fits in 16 B.*give a unit"),
        ("16 gallons", "is not a size"),
        (0, "above 0"),
        (float("nan"), "above 0"),
        (None, "not NoneType"),
    ],
)
def test_a_memory_that_cannot_serve_is_refused(memory, message):
    with pytest.raises((TypeError, ValueError), match=message):
        largest_batch(mlp("sgd"), X, Y, memory=memory)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (Spec((2, None)), Y, "Axis 1 of x is unknown"),
        (Spec((2, 784)), Spec((3,)), "x has 2, y has 3"),
        ({"a": "text"}, Y, r"x\['a'\] must be an array"),
        (np.zeros((0, 784)), Y, "holds no batch"),
        (np.zeros((2, 784)), None, "needs labels|Target data is missing"),
    ],
)
def test_input_that_is_no_batch_is_refused(x, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        count_step(mlp("sgd"), x, y)


def test_a_stateful_layer_has_no_largest_batch():
    recurrent = keras.layers.SimpleRNN(2, stateful=True, name="state")
    model = keras.Sequential([keras.Input((3, 1), batch_size=4), recurrent])
    model.compile("sgd", "mse")
    x, y = Spec((4, 3, 1)), Spec((4, 2))
    assert count_step(model, x, y).batch_shapes == ((4, 3, 1), (4, 2))
    with pytest.raises(ValueError, match="'state' is stateful"):
        largest_batch(model, x, y, memory="1GiB")


def test_a_model_must_be_compiled():
    with pytest.raises(ValueError, match="compile"):
        count_step(keras.Sequential([keras.layers.Dense(1)]), X, Y)


def test_the_totals_of_several_losses_are_no_weights():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, [keras.layers.Dense(units)(inputs) for units in (1, 2)])
    model.compile("sgd", ["mse", "mse"], jit_compile=False)
    profile = count_step(model, Spec((5, 3)), [Spec((5, 1)), Spec((5, 2))])
    assert profile.memory.parts["weights"] == 4 * (3 + 1) * (1 + 2)
