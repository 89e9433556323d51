"""Counts a CNN and a Transformer here, and their twins under PyTorch's `FlopCounterMode`.

    python -m tests.benchmarks.against_pytorch [PYTHON_WITH_TORCH]

PyTorch counts only products, so ours are the `matmul` and `conv` totals. It runs in a process of
its own, which may belong to another environment.
"""

import json
import subprocess
import sys
from pathlib import Path

BATCH, CLASSES = 8, 10
TOKENS, WIDTH, BLOCKS, HEADS, HIDDEN = 32, 128, 2, 4, 512


def ours():
    import keras
    import numpy as np
    from keras import layers

    from tests.sweeps.training import products, second_step
    from tests.sweeps.transformers import text_encoder

    def cnn(middle):
        return keras.Sequential(
            [
                keras.Input((32, 32, 3)),
                layers.Conv2D(16, 3, padding="same", activation="relu"),
                layers.BatchNormalization(),
                layers.MaxPooling2D(),
                middle,
                layers.Conv2DTranspose(8, 2, strides=2),
                layers.Flatten(),
                layers.Dense(CLASSES),
            ]
        )

    images = np.ones((2 * BATCH, 32, 32, 3), "float32")
    cases = {
        "CNN": (cnn(layers.Conv2D(16, 3, strides=2)), images),
        "CNN, depthwise": (cnn(layers.DepthwiseConv2D(3, strides=2)), images),
        "Transformer": (
            text_encoder(TOKENS, WIDTH, BLOCKS, HEADS, HIDDEN),
            np.ones((2 * BATCH, TOKENS), "int32"),
        ),
    }
    counts = {}
    for name, (model, x) in cases.items():
        model.compile("sgd", "mse")
        profile = second_step(model, x, np.zeros((len(x), *model.output_shape[1:])), BATCH)
        counts[name] = [products(profile, "forward"), products(profile, "backward")]
    return counts


def theirs():
    import torch
    from torch import nn
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    def cnn(groups):
        return nn.Sequential(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(16), nn.MaxPool2d(2)),
            nn.Conv2d(16, 16, 3, stride=2, groups=groups),
            nn.ConvTranspose2d(16, 8, 2, stride=2),
            *(nn.Flatten(), nn.Linear(8 * 14 * 14, CLASSES)),
        )

    def block():
        return nn.TransformerEncoderLayer(
            WIDTH, HEADS, HIDDEN, activation="gelu", batch_first=True, norm_first=True
        )

    images = torch.ones(BATCH, 3, 32, 32)
    cases = {
        "CNN": (cnn(groups=1), images),
        "CNN, depthwise": (cnn(groups=16), images),
        "Transformer": (
            nn.Sequential(nn.Embedding(100, WIDTH), *(block() for _ in range(BLOCKS))),
            torch.ones(BATCH, TOKENS, dtype=torch.long),
        ),
    }
    counts = {}
    for name, (model, x) in cases.items():
        # Plain products, as in Keras, and not a fused attention kernel.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as forward:
            loss = model(x).square().mean()
        with FlopCounterMode(display=False) as backward:
            loss.backward()
        counts[name] = [forward.get_total_flops(), backward.get_total_flops()]
    return {"version": torch.__version__, "counts": counts}


def main(python=sys.executable):
    command = [python, "-m", "tests.benchmarks.against_pytorch", "--torch"]
    done = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    )
    torch = json.loads(done.stdout)
    print(f"| Model | Pass | Ours | PyTorch {torch['version']} |\n|---|---|---:|---:|")
    for name, counts in ours().items():
        for row in zip(("forward", "backward"), counts, torch["counts"][name], strict=True):
            print("| {} | {} | {:,} | {:,} |".format(name, *row))


if __name__ == "__main__":
    if sys.argv[1:] == ["--torch"]:
        print(json.dumps(theirs()))
    else:
        main(*sys.argv[1:])
