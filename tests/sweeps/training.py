"""The profile of a real training step."""

import contextlib
import inspect
import tempfile

import keras

from tfhooks_profile import ProfilerCallback, load_profiles

POLICIES = ("float32", "mixed_float16")


def built_in(module, base):
    """The subclasses of `base` that the installed Keras exports from `module`, by name."""
    classes = [each for _, each in inspect.getmembers(module, inspect.isclass)]
    return {each.__name__: each for each in classes if issubclass(each, base) and each is not base}


@contextlib.contextmanager
def policy(name):
    keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy("float32")


def second_step(model, x, y=None, batch_size=2):
    with tempfile.TemporaryDirectory() as logs:
        callback = ProfilerCallback(logs, save_steps=1000, raise_errors=True)
        model.fit(
            x, y, batch_size, steps_per_epoch=2, shuffle=False, verbose=0, callbacks=[callback]
        )
        (profile,) = load_profiles(logs)
    return profile


def products(profile, *phases):
    return sum(
        op.flops
        for op in profile.ops
        if op.category in ("matmul", "conv") and op.flops and (not phases or op.phase in phases)
    )


def share_with_a_layer(profile):
    ops = [op for op in profile.ops if op.phase in ("forward", "backward") and op.flops]
    return sum(op.flops for op in ops if op.layer) / sum(op.flops for op in ops)
