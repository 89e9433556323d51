"""The founding cases and the fused kernels. oneDNN is chosen at import, hence the subprocess."""

import os
import subprocess
import sys

import pytest
import tensorflow as tf

from tests.capture.session.running import ones, products, profile_of, profiles_of, rows, variable
from tests.models import session as models

v1 = tf.compat.v1
pytestmark = pytest.mark.usefixtures("graph")
FLIPPED = "TFHOOKS_TEST_ONEDNN_FLIPPED"


@pytest.mark.parametrize(
    ("build", "forward", "step"),
    [
        (models.mlp, 2 * 128 * (784 * 15 + 15 * 10), 6_136_320),
        (models.cnn, 4_728_520_704, 13_477_773_312),
    ],
)
def test_a_training_step_has_the_closed_form(build, forward, step):
    profile = profile_of(build()[1])
    assert profile.uncounted == ()
    assert (products(profile, "forward"), products(profile, "backward")) == (
        forward,
        step - forward,
    )
    assert not [op.op_type for op in rows(profile).values() if op.op_type.startswith("_")]


@pytest.mark.usefixtures("either_control_flow")
def test_the_lstm_count_follows_the_sequence_length():
    _, train, feed = models.lstm()
    lengths = [3, 7, 3]
    for steps, profile in zip(lengths, profiles_of(train, *map(feed, lengths)), strict=True):
        assert profile.uncounted == ()
        assert products(profile, "forward") == 2_704_896 * steps
        assert products(profile) == 8_114_688 * steps
        assert [loop.iterations for loop in profile.loops] == [steps, steps]
        in_first_cell = [
            op for op in profile.ops if (op.layer, op.category) == ("rnn/cell_0", "matmul")
        ]
        assert sum(op.flops for op in in_first_cell) == 3 * 2 * (40 + 256) * 1024 * steps


def test_a_fused_convolution_becomes_the_users_three_ops():
    x = v1.placeholder(tf.float32, [None, 10, 10, 3])
    with tf.name_scope("conv1"):
        y = tf.nn.conv2d(x, variable(3, 3, 3, 2), 1, "VALID")
        y = tf.nn.relu(tf.nn.bias_add(y, variable(2)))
    found = rows(profile_of(tf.reduce_sum(y), {x: ones(1, 10, 10, 3)}))
    conv, bias, relu = (found[f"conv1/{name}"] for name in ("Conv2D", "BiasAdd", "Relu"))
    assert [op.op_type for op in (conv, bias, relu)] == ["Conv2D", "BiasAdd", "Relu"]
    assert [op.flops for op in (conv, bias, relu)] == [6912, 128, 128]
    assert bias.input_shapes == ((1, 8, 8, 2), (2,))
    # Only a fused kernel leaves the bias without a time of its own.
    assert conv.seconds > 0
    assert not bias.seconds


def _padded_conv(x):
    x = tf.pad(tf.reshape(x, [-1, 4, 4, 1]), [[0, 0], [1, 1], [1, 1], [0, 0]])
    return tf.nn.relu(
        tf.nn.bias_add(tf.nn.conv2d(x, variable(3, 3, 1, 2), 1, "VALID"), variable(2))
    )


def _normalized_conv(x):
    x = tf.nn.conv2d(tf.reshape(x, [-1, 4, 4, 1]), variable(3, 3, 1, 2), 1, "SAME")
    moments = variable(2), variable(2)
    x = v1.nn.fused_batch_norm(x, variable(2), variable(2), *moments, is_training=False)[0]
    return tf.nn.relu(x)


def _conv1d(x):
    return tf.nn.bias_add(tf.nn.conv1d(x[..., None], variable(3, 1, 2), 1, "SAME"), variable(2))


def _dense(x):
    return tf.nn.bias_add(tf.matmul(x, tf.transpose(variable(4, 16))), variable(4))


def _swish(x):
    return (y := _dense(x)) * tf.sigmoid(y)


def _attention(x):
    q = tf.reshape(x, [-1, 2, 2, 4])
    return tf.matmul(q, q, transpose_b=True) * 0.5 + variable(1, 1, 2, 2)


def _layer_norm(x):
    mean, variance = tf.nn.moments(x := tf.reshape(_dense(x), [5, 1, 4]), [2], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, variable(4), variable(4), 1e-3)


def _in_a_loop(x):
    kernel, bias = variable(16, 16), variable(16)

    def body(i, h):
        return i + 1, tf.nn.relu(tf.nn.bias_add(tf.matmul(h, kernel), bias))

    return tf.while_loop(lambda i, _: i < 3, body, (0, x))[1]


DENSE, CONV = 2 * 5 * 16 * 4, 2 * 5 * 16 * 2 * 9


@pytest.mark.parametrize(
    ("model", "expected", "op_types"),
    [
        (_padded_conv, CONV, "Conv2D BiasAdd Relu"),
        (_normalized_conv, CONV, "Conv2D FusedBatchNormV3 Relu"),
        (_conv1d, 2 * 5 * 16 * 2 * 3, "Conv2D BiasAdd"),
        (lambda x: tf.nn.gelu(_dense(x)), DENSE, "MatMul BiasAdd Mul"),
        (lambda x: tf.nn.gelu(_dense(x), approximate=True), DENSE, "MatMul BiasAdd Tanh"),
        (_swish, DENSE, "MatMul BiasAdd Sigmoid Mul"),
        (_attention, 2 * 5 * 2 * 2 * 2 * 4, "BatchMatMulV2 Mul AddV2"),
        (_layer_norm, DENSE, "MatMul BiasAdd"),
        (_in_a_loop, 3 * 2 * 5 * 16 * 16, "MatMul BiasAdd Relu"),
    ],
)
def test_rewritten_kernels_keep_their_count_and_their_op_types(model, expected, op_types):
    x = v1.placeholder(tf.float32, [None, 16])
    profile = profile_of(tf.reduce_sum(model(x)), {x: ones(5, 16)})
    assert profile.uncounted == ()
    assert products(profile) == expected
    assert {op.op_type for op in profile.ops if op.flops} >= set(op_types.split())
    assert all(op.seconds for op in profile.ops if op.category in ("matmul", "conv"))


@pytest.mark.skipif(FLIPPED in os.environ, reason="this is the subprocess")
def test_all_of_these_hold_with_onednn_switched_the_other_way(graph):
    with v1.Session() as session:
        metadata, x = v1.RunMetadata(), v1.placeholder(tf.float32, [8, 8, 8])
        options = v1.RunOptions(output_partition_graphs=True)
        session.run(tf.matmul(x, x), {x: ones(8, 8, 8)}, options, metadata)
    is_on = any(node.op.startswith("_Mkl") for node in metadata.partition_graphs[0].node)
    environment = os.environ | {FLIPPED: "1", "TF_ENABLE_ONEDNN_OPTS": str(int(not is_on))}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-4000:]
