"""Cases that other counters get wrong, and published models."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import applications, layers

from tests.sweeps import transformers
from tests.sweeps.training import POLICIES, policy, products, second_step, share_with_a_layer
from tfhooks_profile import count_flops


def spec(*shape):
    return tf.TensorSpec(shape)


def conv(x, kernel, layout="NHWC"):
    return tf.nn.conv2d(x, kernel, 1, "VALID", layout)


def gradient(x, kernel, layout, of):
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = conv(x, kernel, layout)
    return tape.gradient(y, [x, kernel][of], tf.ones(y.shape))


def model(shape, call):
    x = keras.Input(shape)
    return keras.Model(x, call(x))


def mlp():
    return keras.Sequential([keras.Input((784,)), *map(layers.Dense, (512, 512, 10))])


def attention(q, k, v):
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v


SMALL = {
    "adjoint": (lambda: partial(tf.matmul, adjoint_a=True), [(2, 8, 32), (2, 8, 16)], 16_384),
    "matmul": (lambda: tf.matmul, [(25, 16), (16, 9)], 7_200),
    "attention": (lambda: attention, [(1, 12, 64, 64)] * 3, 12_582_912),
    "heads": (
        lambda: model((128, 768), lambda x: layers.MultiHeadAttention(12, 64)(x, x)),
        [(1, 128, 768)],
        654_311_424,
    ),
    "lstm": (lambda: model((5, 10), layers.LSTM(20)), [(3, 5, 10)], 72_000),
    "mlp": (mlp, [(1, 784)], 1_337_344),
}


@pytest.mark.parametrize(("build", "shapes", "expected"), SMALL.values(), ids=SMALL)
def test_a_small_case_is_exact(build, shapes, expected):
    profile = count_flops(build(), *(spec(*shape) for shape in shapes))
    assert (products(profile), profile.macs, profile.uncounted) == (expected, expected // 2, ())


@pytest.mark.parametrize(("layout", "x"), [("NHWC", (1, 10, 10, 3)), ("NCHW", (1, 3, 10, 10))])
def test_a_convolution_and_each_of_its_gradients_cost_the_same(layout, x):
    for function in (conv, partial(gradient, of=0), partial(gradient, of=1)):
        assert (
            count_flops(partial(function, layout=layout), spec(*x), spec(3, 3, 3, 2)).flops == 6912
        )


def test_one_model_is_counted_at_each_size_that_it_is_given():
    any_size = model((None, None, 3), layers.Conv2D(2, 3))
    assert count_flops(any_size, spec(1, 10, 10, 3)).flops == 6_912 + 128
    assert products(count_flops(any_size, np.ones((4, 100, 100, 3), "float32"))) == 4 * 1_037_232


@pytest.mark.parametrize("subtract", [True, False])
def test_only_the_branch_taken_counts(subtract):
    def branch(choice, x):
        return tf.cond(choice, lambda: x - x, lambda: x * x) + x

    profile = count_flops(branch, tf.constant(subtract), tf.ones((3, 4)))
    costs = {op.op_type: op.flops for op in profile.ops if op.flops}
    assert costs == {"Sub" if subtract else "Mul": 12, "AddV2": 12}


PUBLISHED = {
    "ResNet50": (partial(applications.ResNet50, weights=None), 3_857_973_248),
    "VGG16": (partial(applications.VGG16, weights=None), 15_470_264_320),
    "MobileNetV2": (partial(applications.MobileNetV2, weights=None), 300_774_272),
    "EfficientNetB0": (partial(applications.EfficientNetB0, weights=None), 385_814_752),
    "ViT-B/16": (transformers.vit_b16, 17_563_828_224),
    "BERT-base": (transformers.bert_base, 11_173_625_856),
}


@pytest.mark.parametrize(("build", "macs"), PUBLISHED.values(), ids=PUBLISHED)
def test_a_published_model_is_exact_and_its_flops_have_layers(build, macs):
    built = build()
    profile = count_flops(built)
    assert (profile.macs, profile.uncounted) == (macs, ())
    assert share_with_a_layer(profile) >= 0.999
    assert sum(layer.parameters for layer in profile.layers) == built.count_params()


@pytest.mark.parametrize("precision", POLICIES)
def test_training_a_transformer_costs_three_forward_passes(precision):
    with policy(precision):
        built = transformers.text_encoder(tokens=8, width=64, blocks=2, heads=4, hidden=512)
        built.compile("adam", "mse")
        profile = second_step(built, np.ones((5, 8), "int32"), np.ones((5, 8, 64), "float32"))
    forward = 2 * 2 * transformers.encoder_macs(tokens=8, width=64, blocks=2, hidden=512)
    assert (products(profile, "forward"), products(profile, "backward")) == (forward, 2 * forward)
    assert profile.uncounted == ()
    assert share_with_a_layer(profile) >= 0.999
