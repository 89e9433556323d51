"""A small instance of every built-in layer, and a model that trains many of them side by side."""

import inspect
from math import prod

import keras
import tensorflow as tf
from keras import layers

from tests.sweeps.training import built_in

FEATURES = 256

NOT_RUN = {
    *("InputLayer", "Wrapper", "AbstractRNNCell"),  # They have no computation of their own.
    *("FlaxLayer", "JaxLayer", "TorchModuleWrapper", "TFSMLayer"),  # They hold someone else's.
    "DenseFeatures",  # Its ops are those of its feature columns.
}

# A value for each required argument, by its name.
_REQUIRED = {
    **dict.fromkeys(["filters", "kernel_size", "pool_size", "output_size", "units", "n"], 2),
    **dict.fromkeys(["height", "width", "num_bins", "input_dim", "output_dim", "max_number"], 4),
    **dict.fromkeys(["num_heads", "key_dim", "head_dim", "num_query_heads"], 2),
    **dict.fromkeys(["rate", "stddev", "factor", "height_factor", "width_factor", "scale"], 0.2),
    "activation": "gelu",
    "axes": 1,
    "dims": (2, 1, 3),
    "function": tf.square,
    "num_key_value_heads": 1,
    "target_shape": (-1,),
}
_ARGUMENTS = {
    # Keras 3 cannot add a 16-bit penalty to the loss.
    "ActivityRegularization": lambda: {"l1": 0.1, "l2": 0.1, "dtype": "float32"},
    "AugMix": lambda: {"num_chains": 1, "chain_depth": 1},
    "Bidirectional": lambda: {"layer": layers.SimpleRNN(2)},
    "CategoryEncoding": lambda: {"num_tokens": 4, "output_mode": "count"},
    "ContrastLimitedAdaptiveHistogramEqualization": lambda: {"tile_grid_size": (2, 2)},
    "Discretization": lambda: {"bin_boundaries": [0.2, 0.5]},
    "EinsumDense": lambda: {"equation": "...c,cd->...d", "output_shape": 2},
    "Equalization": lambda: {"bins": 2},
    "GroupNormalization": lambda: {"groups": 3},
    "IntegerLookup": lambda: {"vocabulary": [1, 2]},
    "MelSpectrogram": lambda: {"fft_length": 8, "sequence_stride": 4, "num_mel_bins": 2},
    "Normalization": lambda: {"mean": 0.5, "variance": 2.0},
    "Pipeline": lambda: {"layers": [layers.Rescaling(2.0)]},
    "RNN": lambda: {"cell": layers.SimpleRNNCell(2)},
    "RandAugment": lambda: {"num_ops": 1},
    "RandomColorJitter": lambda: {"brightness_factor": 0.1, "hue_factor": 0.1},
    "RandomPosterization": lambda: {"factor": 4},
    "RandomShear": lambda: {"x_factor": 0.2},
    "STFTSpectrogram": lambda: {"frame_length": 8, "frame_step": 4, "window": None},
    "SpectralNormalization": lambda: {"layer": layers.Dense(2)},
    "StackedRNNCells": lambda: {"cells": [layers.SimpleRNNCell(2)]},
    "StringLookup": lambda: {"vocabulary": ["1", "2"]},
    "TextVectorization": lambda: {"vocabulary": ["1", "2"]},
    "TimeDistributed": lambda: {"layer": layers.Dense(2)},
}

_IMAGE, _SEQUENCE = (8, 8, 3), (4, 3)
_SHAPES = {
    **dict.fromkeys(["Bidirectional", "Dot", "GRU", "LSTM", "RNN", "SimpleRNN"], _SEQUENCE),
    **{"ConvLSTM1D": (2, 3, 1), "ConvLSTM2D": (2, 3, 3, 1), "ConvLSTM3D": (2, 3, 3, 3, 1)},
    **{"MelSpectrogram": (32,), "STFTSpectrogram": (32, 1), "RepeatVector": (3,)},
}
_MERGING = {"Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract"}
_INTEGERS = {"CategoryEncoding", "Embedding", "Hashing", "IntegerLookup", "ReversibleEmbedding"}


def classes():
    found = built_in(layers, layers.Layer)
    return {name: each for name, each in found.items() if name not in NOT_RUN}


def is_preprocessing(layer_class):
    return ".preprocessing." in layer_class.__module__


def _instance(name, layer_class, **options):
    arguments = _ARGUMENTS.get(name, dict)()
    for parameter in list(inspect.signature(layer_class.__init__).parameters.values())[1:]:
        required = parameter.default is parameter.empty and parameter.name not in arguments
        if required and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            arguments[parameter.name] = _REQUIRED[parameter.name]
    layer = layer_class(**arguments | options, name=name)
    if name == "RandAugment":
        # With its 256 bins, this one part unrolls into 11,000 ops.
        layer.equalization = layers.Equalization(bins=2)
    return layers.RNN(layer, name=f"{name}_loop") if "Cell" in name else layer


def _shape(name):
    if name in _SHAPES:
        return _SHAPES[name]
    if "Attention" in name or "Cell" in name or "1D" in name:
        return _SEQUENCE
    return (4, 4, 4, 2) if "3D" in name else _IMAGE


def _arguments(name, features):
    ids = tf.cast(features[:, :2] * 3, tf.int64)
    if name in _INTEGERS:
        return [ids]
    if name == "HashedCrossing":
        return [(ids[:, 0], ids[:, 1])]
    if name in ("StringLookup", "TextVectorization"):
        return [tf.strings.as_string(ids[:, :1])]
    shape = _shape(name)
    x = tf.reshape(features[:, : prod(shape)], (-1, *shape))
    if name == "Discretization":
        return [tf.cast(x, tf.float32)]
    if name in _MERGING or name in ("Attention", "AdditiveAttention"):
        return [[x, x]]
    return [x, x] if "Attention" in name else [x]


def _built(name, layer_class):
    """Built by an eager call, since Keras 3's Normalization keeps constants of the graph."""
    features = tf.ones((2, FEATURES), keras.mixed_precision.global_policy().compute_dtype)

    def call(layer):
        return layer(*_arguments(name, features), training=True)

    try:
        call(layer := _instance(name, layer_class))
        if is_preprocessing(layer_class) and features.dtype != tf.float32:
            tf.function(lambda: call(layer), autograph=False).get_concrete_function()
    except (tf.errors.OpError, TypeError, ValueError):
        # A few layers cannot run in 16 bits on a CPU, or in a graph. Any other fault raises again.
        call(layer := _instance(name, layer_class, dtype="float32"))
    return layer


class SideBySide(keras.Model):
    """Gradients reach the input of every layer, apart from preprocessing ones."""

    def __init__(self, layer_classes):
        super().__init__(name="model")
        self.first = layers.Dense(FEATURES, activation="sigmoid", name="first")
        self.kinds = tuple(layer_classes)
        self.branches = [_built(name, each) for name, each in layer_classes.items()]

    def build(self, shape):
        self.first.build(shape)

    def call(self, x, training=False):
        features = self.first(x)
        total = tf.cast(features[:, :1], tf.float32)
        for name, layer in zip(self.kinds, self.branches, strict=True):
            # Keras 2's SpectralNormalization cannot be traced in training mode.
            traceable = name != "SpectralNormalization" or not keras.__version__.startswith("2.")
            output = layer(*_arguments(name, features), training=training and traceable)
            output = tf.cast(output, tf.float32)
            total += tf.reduce_sum(
                tf.stop_gradient(output) if is_preprocessing(type(layer)) else output
            )
        return total
