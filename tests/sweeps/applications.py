"""A training step of each family in `keras.applications`."""

import inspect

import keras
import numpy as np

from tests.sweeps.training import second_step

# The first member by name is the smallest, apart from these.
_SMALLEST = {"ConvNeXtBase": "ConvNeXtTiny", "NASNetLarge": "NASNetMobile"}
_SMALLEST |= {"MobileNetV3Large": "MobileNetV3Small", "ResNet101": "ResNet50"}
_SMALLEST |= {"ResNet101V2": "ResNet50V2", "ResNetRS101": "ResNetRS50"}
_SIDES = {"InceptionResNetV2": 75, "InceptionV3": 75, "Xception": 71}


def smallest_members():
    first = {}
    for name, build in inspect.getmembers(keras.applications, inspect.isfunction):
        first.setdefault(build.__module__, name)
    return [_SMALLEST.get(name, name) for name in first.values()]


def training_step(name):
    side = _SIDES.get(name, 32)
    build = getattr(keras.applications, name)
    model = build(weights=None, input_shape=(side, side, 3), classes=10)
    model.compile("sgd", "sparse_categorical_crossentropy")
    images = np.random.default_rng(0).random((4, side, side, 3), "float32")
    return second_step(model, images, np.arange(4))
