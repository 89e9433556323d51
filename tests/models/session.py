"""The founding models as TensorFlow 1 graphs. Each builds into the default graph."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1

CNN_FORWARD, CNN_STEP = 4_728_520_704, 13_477_773_312
MLP_FORWARD, MLP_STEP = 3_048_960, 6_136_320
LSTM_FORWARD_PER_T, LSTM_STEP_PER_T = 2_704_896, 8_114_688


def weights(name, *shape):
    values = np.random.default_rng(0).normal(0, 0.05, shape).astype("float32")
    return v1.get_variable(name, initializer=values)


def dense(x, units, name, activation=tf.identity):
    with v1.variable_scope(name):
        product = tf.matmul(x, weights("kernel", x.shape[-1], units))
        return activation(tf.nn.bias_add(product, weights("bias", units)))


def _conv(x, name):
    with v1.variable_scope(name):
        product = tf.nn.conv2d(x, weights("kernel", 5, 5, x.shape[-1], 64), 1, "SAME")
        x = tf.nn.relu(tf.nn.bias_add(product, weights("bias", 64)))
    return tf.nn.lrn(tf.nn.max_pool2d(x, 3, 2, "SAME"), 4, bias=1.0, alpha=0.001 / 9, beta=0.75)


def cross_entropy(logits, labels):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def minimize(loss):
    return v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())


def batches(*example_shape):
    """Endless batches of 128, with the batch size unknown in the graph."""
    random = np.random.default_rng(0)
    examples = random.random((256, *example_shape), "float32"), random.integers(10, size=256)
    return tf.data.Dataset.from_tensor_slices(examples).batch(128).repeat()


def mlp_logits(x):
    return dense(dense(x, 15, "hidden", tf.nn.relu), 10, "logits")


def mlp():
    """Returns the logits and the training op, as `cnn` does."""
    x, labels = v1.data.make_one_shot_iterator(batches(784)).get_next()
    logits = mlp_logits(x)
    return logits, minimize(cross_entropy(logits, labels))


def cnn():
    x, labels = v1.data.make_one_shot_iterator(batches(24, 24, 3)).get_next()
    x = tf.reshape(_conv(_conv(x, "conv1"), "conv2"), [-1, 6 * 6 * 64])
    x = dense(dense(x, 384, "local3", tf.nn.relu), 192, "local4", tf.nn.relu)
    logits = dense(x, 10, "logits")
    return logits, minimize(cross_entropy(logits, labels))


class _StackedLSTM:
    """A cell for `dynamic_rnn`. TensorFlow's own cells are gone where Keras 3 is installed."""

    output_size = 256
    state_size = ((256, 256),) * 3

    def __init__(self):
        self._layers = []
        for index, width in enumerate([40, 256, 256]):
            with v1.variable_scope(f"rnn/cell_{index}"):
                self._layers.append((weights("kernel", width + 256, 1024), weights("bias", 1024)))

    def zero_state(self, batch_size, dtype):
        return ((tf.zeros([batch_size, 256], dtype),) * 2,) * 3

    def __call__(self, x, states):
        new_states = []
        for index, ((kernel, bias), (c, h)) in enumerate(zip(self._layers, states, strict=True)):
            with tf.name_scope(f"cell_{index}"):
                gates = tf.nn.bias_add(tf.matmul(tf.concat([x, h], 1), kernel), bias)
                i, j, f, o = tf.split(gates, 4, 1)
                c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
                x = tf.tanh(c) * tf.sigmoid(o)
            new_states.append((c, x))
        return x, tuple(new_states)


def lstm():
    """Returns the logits, the training op, and a function from T to a feed."""
    x = v1.placeholder(tf.float32, [1, None, 40], name="x")
    labels = v1.placeholder(tf.int64, [None], name="labels")
    outputs, _ = v1.nn.dynamic_rnn(_StackedLSTM(), x, dtype=tf.float32)
    logits = dense(tf.reshape(outputs, [-1, 256]), 3, "logits")

    def feed(steps):
        return {x: np.ones((1, steps, 40), "float32"), labels: np.arange(steps) % 3}

    return logits, minimize(cross_entropy(logits, labels)), feed


def mlp_model_fn(features, labels, mode, params):
    logits = mlp_logits(features)
    if labels is None:
        return tf.estimator.EstimatorSpec(mode, predictions=logits)
    loss = cross_entropy(logits, labels)
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=minimize(loss))
