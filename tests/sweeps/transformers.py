"""Transformers from Keras's own layers."""

import keras
from keras import layers


def encoder(x, blocks, heads, hidden):
    width = x.shape[-1]
    for _ in range(blocks):
        normed = layers.LayerNormalization()(x)
        x = layers.Add()([x, layers.MultiHeadAttention(heads, width // heads)(normed, normed)])
        widened = layers.Dense(hidden, activation="gelu")(layers.LayerNormalization()(x))
        x = layers.Add()([x, layers.Dense(width)(layers.Dropout(0.1)(widened))])
    return layers.LayerNormalization()(x)


def encoder_macs(tokens, width, blocks, hidden):
    return blocks * (4 * tokens * width**2 + 2 * tokens * width * hidden + 2 * tokens**2 * width)


def text_encoder(tokens, width, blocks, heads, hidden):
    ids = keras.Input((tokens,), dtype="int32")
    return keras.Model(ids, encoder(layers.Embedding(100, width)(ids), blocks, heads, hidden))


def bert_base():
    return text_encoder(tokens=128, width=768, blocks=12, heads=12, hidden=3072)


def vit_b16():
    image = keras.Input((224, 224, 3))
    patches = layers.Reshape((196, 768))(layers.Conv2D(768, 16, strides=16)(image))
    # The class token is a 197th position; its learned value changes no product.
    tokens = encoder(layers.ZeroPadding1D((1, 0))(patches), blocks=12, heads=12, hidden=3072)
    first = layers.Flatten()(layers.Cropping1D((0, 196))(tokens))
    return keras.Model(image, layers.Dense(1000)(first))
