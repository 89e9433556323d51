import dataclasses

import keras as default_keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import (
    convert_variables_to_constants_v2 as freeze,
)

from tests.models import keras as models
from tests.models.keras import SMALL_FORWARD, products, small
from tfhooks_profile import count_flops

keras = models.every_keras


@pytest.mark.parametrize(
    "given",
    [tf.ones((7, 6)), np.ones((7, 6)), tf.TensorSpec((7, 6), name="an input")],
    ids=["tensor", "array", "spec"],
)
def test_tensors_arrays_and_specs_give_one_count(keras, given):
    profile = count_flops(small(keras), given)
    assert (products(profile), profile.macs) == (7 * SMALL_FORWARD, 7 * SMALL_FORWARD // 2)
    assert (profile.mode, profile.uncounted, profile.notes) == ("predict", (), ())
    assert {op.phase for op in profile.ops if op.flops} == {"forward"}


def test_a_model_that_knows_its_shape_is_counted_at_batch_one_and_says_so(keras):
    profile = count_flops(small(keras))
    assert products(profile) == SMALL_FORWARD
    assert "batch size 1" in str(profile)


def test_a_subclassed_model_knows_the_shape_that_it_was_built_with(keras):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)

        def call(self, x):
            return self.dense(x)

    model = Net()
    with pytest.raises(ValueError, match="does not know its input shape"):
        count_flops(model)
    model(tf.ones((32, 6)))
    assert products(count_flops(model)) == 2 * 6 * 3


def test_several_inputs_go_in_as_arguments_a_list_or_a_dict(keras):
    inputs = {"a": keras.Input((2,), name="a"), "b": keras.Input((3,), name="b")}
    output = keras.layers.Dense(4)(keras.layers.Concatenate()(list(inputs.values())))
    listed, named = keras.Model(list(inputs.values()), output), keras.Model(inputs, output)
    a, b = tf.ones((5, 2)), tf.TensorSpec((5, 3))
    counts = [
        count_flops(listed, a, b),
        count_flops(listed, [a, b]),
        count_flops(named, {"b": b, "a": a}),
    ]
    assert [products(profile) for profile in counts] == [5 * 40] * 3
    assert [products(count_flops(model)) for model in (listed, named)] == [40, 40]


def test_functions_take_nests_and_plain_values():
    def function(pair, times, *, scale=2.0):
        return [scale * pair["x"] @ pair["y"] for _ in range(times)], "done", None

    pair = {"x": tf.ones((2, 3)), "y": tf.TensorSpec((3, 4))}
    for target in (function, tf.function(function)):
        assert products(count_flops(target, pair, 3)) == 3 * 2 * 2 * 3 * 4


def test_a_function_with_a_signature_needs_no_inputs():
    function = tf.function(
        lambda x: x @ tf.ones((6, 2)), input_signature=[tf.TensorSpec((None, 6))]
    )
    for target in (function, function.get_concrete_function()):
        assert products(count_flops(target)) == 2 * 6 * 2


def test_ragged_and_sparse_inputs():
    weights = tf.ones((3, 4))
    ragged = tf.ragged.constant([[0, 1], [2]])
    sparse = tf.sparse.from_dense(tf.eye(3))
    assert products(count_flops(lambda ids: tf.one_hot(ids.flat_values, 3) @ weights, ragged)) == 72
    assert products(count_flops(lambda x: tf.sparse.to_dense(x) @ weights, sparse)) == 72


def test_a_loaded_saved_model_with_a_loop(tmp_path):
    class Power(tf.Module):
        def __init__(self):
            self.weights = tf.Variable(tf.eye(3))

        @tf.function(input_signature=[tf.TensorSpec((None, 3), name="x")])
        def __call__(self, x):
            with tf.name_scope("power"):
                for _ in tf.range(4):
                    x = x @ self.weights
                return x

    module = Power()
    tf.saved_model.save(module, str(tmp_path), signatures=module.__call__)
    loaded = tf.saved_model.load(str(tmp_path))
    signature = loaded.signatures["serving_default"]
    x = tf.ones((5, 3))
    counts = [(loaded,), (loaded, x), (signature, x), (signature, {"x": x}), (loaded, {"x": x})]
    assert [products(count_flops(*each)) / (4 * 18) for each in counts] == [1, 5, 5, 5, 5]
    assert [(layer.path, layer.parameters) for layer in count_flops(loaded).layers] == [
        ("power", 9)
    ]


def test_no_variable_changes_and_nothing_is_printed(capfd):
    calls = tf.Variable(1)

    def function(x):
        calls.assign_add(2)
        tf.print("ran")
        return tf.while_loop(lambda i, _: i < calls, lambda i, x: (i + 1, x @ x), (0, x))[1]

    assert products(count_flops(function, tf.eye(2))) == 3 * 16
    assert int(calls) == 1
    assert "ran" not in "".join(capfd.readouterr())


def test_a_model_keeps_no_tensor_of_the_trace(keras):
    class Storing(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(1, activity_regularizer="l2")

        def call(self, x):
            self.scores = self.dense(x)
            return self.scores

    model, x = Storing(), tf.ones((2, 3))
    scores = model(x).numpy()
    losses = list(map(float, model.losses))
    count_flops(model, x)
    assert (model.scores.numpy() == scores).all()
    assert list(map(float, model.losses)) == losses


def test_a_constant_that_a_module_makes_on_first_use_keeps_its_value():
    class Lazy(tf.Module):
        is_ready = False

        def __init__(self):
            self.rate = tf.constant(1.0)

        def __call__(self, x):
            if not self.is_ready:
                self.mask, self.is_ready = tf.linalg.band_part(tf.ones((2, 2)), -1, 0), True
            self.rate /= 2
            return x @ self.mask

    module = Lazy()
    count_flops(module, tf.eye(2))
    assert float(module.rate) == 1
    assert module(tf.eye(2)).numpy().tolist() == [[1, 0], [1, 1]]


def test_an_op_that_works_in_place_leaves_the_input_alone():
    def function(x):
        changed = tf.raw_ops.InplaceAdd(x=x, i=[0], v=[5.0])
        return tf.cond(changed[0] > 1, lambda: tf.tanh(x), lambda: x)

    x = tf.zeros(3)
    assert "Tanh" in {op.op_type for op in count_flops(function, x).ops}
    assert x.numpy().tolist() == [0, 0, 0]


def test_shapes_alone_settle_the_gradient_of_stacked_rnns(keras):
    model = models.lstm(keras)

    @tf.function(input_signature=[tf.TensorSpec((None, None, 40))])
    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return loss, tape.gradient(loss, model.trainable_weights)

    profile = count_flops(gradients, tf.TensorSpec((1, 7, 40)))
    assert (products(profile), profile.uncounted) == (7 * models.LSTM_STEP_PER_T, ())


def test_results_inside_an_object_are_alive():
    @dataclasses.dataclass
    class Output:
        logits: tf.Tensor

    assert count_flops(lambda x: {"out": Output(x @ x)}, tf.ones((4, 4))).flops == 2 * 4**3


def test_an_array_takes_the_dtype_that_a_signature_declares():
    function = tf.function(tf.tanh, input_signature=[tf.TensorSpec([None])])
    assert count_flops(function, np.ones(5, "float64")).flops == 5


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.cond(x[0, 0] > 0, lambda: x @ x, lambda: x @ x @ x),
        lambda x: tf.while_loop(lambda i, _: i < 1, lambda i, x: (i + 1, x @ x), (0, x))[1],
    ],
    ids=["branch", "loop"],
)
def test_a_frozen_function_is_exact_whether_its_control_flow_is_lowered_or_not(function):
    x = tf.ones((2, 2))
    concrete = tf.function(lambda x: function(x @ x)).get_concrete_function(x)
    kept, lowered = (count_flops(freeze(concrete, lower), x) for lower in (False, True))
    assert (products(kept), kept.uncounted, products(lowered)) == (32, (), 32)
    assert lowered.uncounted == ()


def test_an_unknown_axis_that_matters_is_named():
    model = default_keras.Sequential(
        [default_keras.Input((None, 4), name="words"), default_keras.layers.LSTM(2)]
    )
    with pytest.raises(ValueError, match=r"axis 1 of input 0 \('words'\)"):
        count_flops(model)
    with pytest.raises(ValueError, match=r"axis 0 of input 1\['y'\]"):
        count_flops(lambda x, more: x + more["y"], tf.ones(1), {"y": tf.TensorSpec([None])})


def test_an_unknown_axis_that_does_not_matter_is_fine():
    assert count_flops(lambda x: tf.tanh(x[0]), tf.TensorSpec((None, 5))).flops == 5


def test_a_loop_that_needs_values_says_so():
    def halve(x):
        while x > 1:
            x /= 2
        return x

    with pytest.raises(ValueError, match=r"loop while needs real values.*input 0"):
        count_flops(halve, tf.TensorSpec(()))
    assert count_flops(halve, tf.constant(8.0)).loops[0].iterations == 3


def test_an_op_without_a_formula_is_listed_with_the_lines_that_would_count_it(caplog):
    profile = count_flops(lambda x: tf.numpy_function(np.sin, [x], tf.float32), tf.ones(3))
    assert [(op.op_type, op.flops) for op in profile.ops if op.flops is None] == [("PyFunc", None)]
    assert not profile.complete
    assert '@register_flops("PyFunc"' in caplog.text


@pytest.mark.parametrize(
    ("target", "error", "words"),
    [("model.keras", TypeError, "not str"), (lambda x: x, ValueError, "Pass an input")],
)
def test_what_cannot_be_counted_is_refused(target, error, words):
    with pytest.raises(error, match=words):
        count_flops(target)


def test_the_weights_include_what_a_preprocessing_layer_has_adapted(keras):
    scaling = keras.layers.Normalization()
    scaling.adapt(np.ones((2, 500), "float32"))
    model = keras.Sequential([keras.Input((500,)), scaling])
    # A mean and a variance, and a count of 4 or 8 bytes.
    assert count_flops(model).memory.parts["weights"] == pytest.approx(2 * 500 * 4, abs=8)


def test_a_frozen_function_has_its_weights():
    kernel, x = tf.Variable(tf.ones((20, 30))), tf.ones((1, 20))
    frozen = freeze(tf.function(lambda x: x @ kernel).get_concrete_function(x))
    assert count_flops(frozen, x).memory.parts["weights"] == 4 * 20 * 30


def test_a_metrics_tallies_are_no_parameters():
    kernel, metric = tf.Variable(tf.ones((100, 1))), default_keras.metrics.AUC()

    def evaluate(x):
        with tf.name_scope("dense"):
            scores = tf.sigmoid(x @ kernel)
        metric.update_state(tf.ones_like(scores), scores)
        return metric.result()

    profile = count_flops(evaluate, tf.ones((2, 100)))
    assert sum(layer.parameters for layer in profile.layers) == 100
    assert profile.memory.parts["weights"] == 4 * 100
