"""The main paths, in a form that every Keras can run. CI also runs them on the oldest Keras 3."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfhooks_profile import ProfilerCallback, count_flops, count_step, load_runs

FORWARD = 6 * 5 + 5 * 3
TRAINING = 3 * FORWARD - 6 * 5


def mlp():
    dense = keras.layers.Dense
    return keras.Sequential([keras.Input((6,)), dense(5, name="hidden"), dense(3)], name="mlp")


def test_a_sequential_model_is_counted_with_and_without_inputs():
    assert count_flops(mlp()).macs == FORWARD
    assert count_flops(mlp(), np.ones((4, 6), "float32")).macs == 4 * FORWARD


def test_a_plan_leaves_the_names_of_new_layers_and_skips_what_only_a_first_call_does():
    class Lazy(keras.Model):
        is_new = True

        def build(self, shape):
            self.dropout, self.dense = keras.layers.Dropout(0.3), keras.layers.Dense(3)

        def call(self, x):
            if self.is_new:
                self.is_new, x = False, x @ tf.ones((6, 6))
            return self.dense(self.dropout(x))

    keras.backend.clear_session()
    model = Lazy()
    model.compile("sgd", "mse", jit_compile=False)
    assert count_step(model, tf.ones((4, 6)), tf.ones((4, 3))).macs == 2 * 4 * 6 * 3
    assert (model.is_new, keras.layers.Dense(1).name) == (True, "dense")


def test_inputs_and_other_arguments_go_by_keyword():
    left, right = keras.Input((6,), name="left"), keras.Input((2,), name="right")
    kept = keras.layers.Dropout(0.5)(keras.layers.Dense(5)(left))
    model = keras.Model([left, right], [kept, keras.layers.Dense(3)(right)])
    rows = {"left": tf.TensorSpec((4, 6)), "right": np.ones((4, 2), "float32")}
    assert count_flops(model, **rows).macs == 4 * (6 * 5 + 2 * 3)
    assert count_flops(model, training=True).flops > count_flops(model, training=False).flops

    def product(a, *, b, times=1):
        return [a @ (b + turn) for turn in range(times)]

    assert count_flops(product, tf.ones((2, 3)), b=tf.TensorSpec((3, 4)), times=2).macs == 48
    with pytest.raises(ValueError, match="axis 1 of input b"):
        count_flops(product, tf.ones((2, 3)), b=tf.TensorSpec((3, None)))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_fit_and_validation_are_captured(tmp_path, steps_per_execution):
    model, data = mlp(), (np.ones((32, 6), "float32"), np.ones((32, 3), "float32"))
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    callback = ProfilerCallback(tmp_path, peak_flops=1e11, raise_errors=True)
    model.fit(*data, batch_size=4, validation_data=data, callbacks=[callback], verbose=0)
    for mode, macs in (("train", TRAINING), ("evaluate", FORWARD)):
        (run,) = load_runs(tmp_path, mode)
        profile = run.profiles[0]
        assert (profile.macs, profile.complete) == (4 * macs, True)
        assert "mlp/hidden" in {op.layer for op in profile.ops}


def test_steps_that_only_return_their_loss_count_as_often_as_they_run(tmp_path):
    class Own(keras.Sequential):
        def test_step(self, batch):
            return {"loss": tf.reshape(batch[0] @ tf.ones((6, 5)), [-1])[0]}

    model, ones = Own([keras.Input((6,)), keras.layers.Dense(1)]), np.ones((32, 6), "float32")
    model.compile("sgd", "mse", steps_per_execution=4, jit_compile=False)
    model.evaluate(ones, ones, 2, verbose=0, callbacks=[ProfilerCallback(tmp_path)])
    (run,) = load_runs(tmp_path)
    # Where Keras unrolls the steps, TensorFlow runs only the one whose loss is returned.
    every_step = 32 * 2 * 6 * 5
    is_unrolled = (3, 0) <= tuple(map(int, keras.__version__.split(".")[:2])) < (3, 7)
    assert run.flops == (every_step // 4 if is_unrolled else every_step)
    assert run.profiles[0].flops == run.flops / 16


def tracking(own_step):
    """With outputs of 0, its loss is the mean square of the targets."""

    class Own(keras.Sequential):
        def train_step(self, batch):
            self.mean.update_state(tf.reduce_mean(batch[1] ** 2))
            return {"loss": self.mean.result()}

        test_step = train_step

    layers = [keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")]
    model = (Own if own_step else keras.Sequential)(layers)
    model.mean = keras.metrics.Mean(name="own_loss")
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


@pytest.mark.parametrize("own_step", [False, True])
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("evaluates", [False, True])
def test_an_evaluation_after_an_epochs_last_batch_is_not_taken_for_its_loss(
    tmp_path, own_step, validates, evaluates
):
    model, ones = tracking(own_step), np.ones((101, 1), "float32")

    def evaluate(batch, logs=None):
        if evaluates and batch == 100:
            model.evaluate(ones, 5 * ones, batch_size=1, verbose=0)

    ours = ProfilerCallback(tmp_path)
    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=evaluate), ours]
    validation = (ones[:2], 3 * ones[:2]) if validates else None
    fitted = model.fit(ones, ones, 1, 2, verbose=0, callbacks=callbacks, validation_data=validation)
    # Keras 3.0 ends an epoch of a user's step with its own unused tracker's 0.
    is_unlogged = fitted.history["loss"] == [0, 0]
    losses = [each.loss for each in load_runs(tmp_path, "train")[0].stretches]
    known = [each for each in losses if each is not None]
    assert known == pytest.approx([1] * len(known))
    assert len(losses) - len(known) <= 2 * (evaluates or is_unlogged)


@pytest.mark.parametrize("own_step", [False, True])
@pytest.mark.parametrize(
    ("event", "times", "unknown"),
    [
        ("on_epoch_begin", [0], [0]),
        ("on_epoch_end", [0], []),
        ("on_train_batch_end", [1], [2]),
        ("on_train_batch_end", [8], [9]),
        ("on_train_batch_end", range(9), range(1, 10)),
    ],
)
def test_a_callbacks_evaluation_gives_no_wrong_loss_and_spoils_no_other(
    tmp_path, event, times, unknown, own_step
):
    model, ones = tracking(own_step), np.ones((80, 1), "float32")

    def evaluate(at, logs=None):
        if at in times:
            model.evaluate(ones[:16], 5 * ones[:16], batch_size=8, verbose=0)

    callbacks = [keras.callbacks.LambdaCallback(**{event: evaluate}), ProfilerCallback(tmp_path)]
    model.fit(ones, ones, batch_size=8, verbose=0, callbacks=callbacks)
    losses = [each.loss for each in load_runs(tmp_path, "train")[0].stretches]
    assert losses == pytest.approx([None if at in unknown else 1 for at in range(10)])
