"""`Profile.memory` from each entry point."""

import numpy as np
import pytest
import tensorflow as tf

from tests.models import session as models
from tfhooks_profile import Profiler, ProfilerCallback, ProfilerHook, count_flops, load_profiles

v1, keras = tf.compat.v1, tf.keras

BATCH, WIDTH = 512, 64
WEIGHTS = 4 * (3 * (WIDTH * WIDTH + WIDTH))
ACTIVATION = 4 * BATCH * WIDTH
X = np.ones((BATCH, WIDTH), "float32")
OPTIONS = {"save_steps": 1, "raise_errors": True}


def net(**options):
    layers = [keras.layers.Dense(WIDTH, "tanh", name=name) for name in "abc"]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers], name="net")
    model.compile(keras.optimizers.Adam(), "mse", **({"jit_compile": False} | options))
    return model


def size_of(variables):
    return sum(variable.numpy().nbytes for variable in variables)


def last_memory(directory):
    profile = load_profiles(directory)[-1]
    memory = profile.memory
    assert profile.peak_bytes == memory.peak_bytes == max(memory.curve)
    assert sum(memory.parts.values()) == sum(x.bytes for x in memory.layers) == memory.peak_bytes
    assert memory.device == "CPU:0"
    return memory


@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}, {"steps_per_execution": 2}])
def test_the_callback_splits_the_peak_by_part_and_by_layer(tmp_path, options):
    model = net(**options)
    data = tf.data.Dataset.from_tensors((X, X)).repeat(4)
    model.fit(data, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)], verbose=0)
    memory = last_memory(tmp_path)
    assert (memory.source, memory.lower_bound) == ("estimate", False)
    assert memory.parts["weights"] == WEIGHTS
    assert memory.parts["optimizer"] == size_of(model.optimizer.variables)
    assert memory.parts["input"] == pytest.approx(2 * ACTIVATION, abs=100)
    held = {(each.layer, each.part): each.bytes for each in memory.layers}
    assert held["net/a", "weights"] == WEIGHTS // 3
    assert held["net/a", "optimizer"] == 2 * WEIGHTS // 3
    assert held["net/a", "activations"] == ACTIVATION


@pytest.mark.skipif(hasattr(keras, "ops"), reason="Such wrappers are of the legacy optimizers")
def test_the_slots_of_an_optimizer_inside_another_are_the_optimizers(tmp_path):
    class Wrapper(keras.optimizers.legacy.SGD):
        def apply_gradients(self, *arguments, **options):
            return self.inner.apply_gradients(*arguments, **options)

    model, optimizer = net(), Wrapper()
    optimizer.inner = keras.optimizers.legacy.Adam()
    model.compile(optimizer, "mse")
    model.fit(X, X, BATCH // 2, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)], verbose=0)
    assert last_memory(tmp_path).parts["optimizer"] == pytest.approx(2 * WEIGHTS, abs=32)


def test_plain_variables_are_weights_and_arguments_are_input(tmp_path):
    table, kernel = tf.Variable(tf.ones((1000, WIDTH))), tf.Variable(tf.ones((WIDTH, WIDTH)))

    @tf.function
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(tf.gather(table, ids) @ kernel))
        kernel.assign_sub(tape.gradient(loss, kernel))

    with Profiler(tmp_path, **OPTIONS) as profiler:
        wrapped = profiler.wrap(step)
        for _ in range(2):
            wrapped(tf.zeros(BATCH, tf.int32))
    parts = last_memory(tmp_path).parts
    assert (parts["weights"], parts["optimizer"]) == (4 * (1000 + WIDTH) * WIDTH, 0)
    assert parts["input"] == 4 * BATCH


def test_the_hook_adds_the_variables_to_what_the_allocator_recorded(tmp_path):
    with tf.Graph().as_default():
        _, train = models.mlp()
        hook = ProfilerHook(output_dir=tmp_path, **OPTIONS)
        with v1.train.MonitoredSession(hooks=[hook]) as session:
            for _ in range(2):
                session.run(train)
    memory, weights = last_memory(tmp_path), 4 * (785 * 15 + 16 * 10)
    assert (memory.source, memory.parts["weights"]) == ("allocator", weights)
    # Adam has two slots for each weight, and two powers of beta.
    assert memory.parts["optimizer"] == 2 * weights + 2 * 4
    assert memory.parts["input"] == 128 * (4 * 784 + 8)
    assert memory.parts["gradients"] >= 4 * 784 * 15


def test_a_forward_call_keeps_no_activation_for_later():
    memory = count_flops(net(), tf.TensorSpec((BATCH, WIDTH))).memory
    assert memory.peak_bytes == WEIGHTS + ACTIVATION + 2 * ACTIVATION


def test_a_compiled_step_has_xlas_own_figure_for_the_batch_that_ran(tmp_path):
    model = net(jit_compile=True)
    model.train_on_batch(X[:8], X[:8])
    data = tf.data.Dataset.from_tensors((X, X)).repeat(2)
    model.fit(data, callbacks=[ProfilerCallback(tmp_path, **OPTIONS)], verbose=0)
    memory = last_memory(tmp_path)
    assert (memory.source, memory.parts["weights"]) == ("xla", WEIGHTS)
    assert 2 * ACTIVATION <= memory.parts["activations"] <= 4 * ACTIVATION
    assert ("net/a", "activations") in {(each.layer, each.part) for each in memory.layers}


def test_an_eager_step_holds_what_python_and_its_tape_hold(tmp_path):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in range(20):
                y = tf.tanh(tf.reshape(y, [-1]))
        return tape.gradient(y, x)

    with Profiler(tmp_path, **OPTIONS) as profiler:
        wrapped = profiler.wrap(step)
        for _ in range(2):
            wrapped(tf.constant(X))
    # Each tanh keeps its result. Then come the ones that start the gradient, and its first step.
    assert last_memory(tmp_path).peak_bytes // ACTIVATION == 1 + 20 + 2
