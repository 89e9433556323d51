"""Profiles a training step of every family in `keras.applications`, and of ViT and BERT.

    python -m tests.benchmarks.applications [--policy mixed_float16] [MODEL ...]

Exits with 1 if anything is uncounted, or less than 99.9% of the FLOPs have a layer.
"""

import argparse
import sys

import keras
import numpy as np

from tests.sweeps import transformers
from tests.sweeps.applications import smallest_members, training_step
from tests.sweeps.training import policy, products, second_step, share_with_a_layer

TRANSFORMERS = {"ViT-B/16": transformers.vit_b16, "BERT-base": transformers.bert_base}


def transformer_step(name):
    model = TRANSFORMERS[name]()
    model.compile("sgd", "mse")
    x, y = (
        np.ones((2, *shape[1:]), "float32") for shape in (model.input_shape, model.output_shape)
    )
    return second_step(model, x, y, batch_size=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="float32")
    parser.add_argument("models", nargs="*", default=[*smallest_members(), *TRANSFORMERS])
    arguments = parser.parse_args()
    failed = False
    for name in arguments.models:
        keras.backend.clear_session()
        with policy(arguments.policy):
            profile = transformer_step(name) if name in TRANSFORMERS else training_step(name)
        share = share_with_a_layer(profile)
        ratio = products(profile, "backward") / products(profile, "forward")
        print(
            f"{name:18} {profile.flops:>16,} FLOPs, backward {ratio:.3f}× forward,",
            f"{share:.4%} with a layer, {len(profile.uncounted)} uncounted",
            flush=True,
        )
        for gap in profile.uncounted[:5]:
            print(f"  {gap.name} ({gap.op_type}): {gap.reason}")
        failed |= bool(profile.uncounted) or share < 0.999
    return failed


if __name__ == "__main__":
    sys.exit(main())
