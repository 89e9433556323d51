"""Runs graphs under the hook, and reads what it stored."""

import contextlib
import tempfile

import numpy as np
import tensorflow as tf

from tfhooks_profile import ProfilerHook, load_profiles

v1 = tf.compat.v1


def strict_hook(directory, **options):
    """Captures every step but the first, and raises its own errors."""
    options = {"save_steps": 1, "peak_flops": 1e12, "raise_errors": True} | options
    return ProfilerHook(output_dir=directory, **options)


def profiles_of(fetches, *feeds, config=None, master=""):
    """One profile for each feed, from the default graph."""
    feeds = feeds or [None]
    with tempfile.TemporaryDirectory() as directory:
        hooks = [strict_hook(directory, max_traces=0)]
        with v1.train.MonitoredTrainingSession(master, hooks=hooks, config=config) as session:
            for feed in (feeds[0], *feeds):
                session.run(fetches, feed)
        return load_profiles(directory)


def profile_of(fetches, feed=None, **options):
    (profile,) = profiles_of(fetches, feed, **options)
    return profile


def products(profile, phase=None):
    """FLOPs of the matmuls and convolutions."""
    rows = (op for op in profile.ops if op.category in ("matmul", "conv"))
    return sum(op.flops for op in rows if phase in (None, op.phase))


def rows(profile):
    return {op.name: op for op in profile.ops if op.category != "unmatched"}


def ones(*shape):
    return np.ones(shape, "float32")


def variable(*shape, name=None):
    return tf.Variable(ones(*shape) / 8, name=name)


@contextlib.contextmanager
def control_flow(version):
    was_v2 = v1.control_flow_v2_enabled()
    switches = {1: v1.disable_control_flow_v2, 2: v1.enable_control_flow_v2}
    switches[version]()
    try:
        yield
    finally:
        switches[2 if was_v2 else 1]()
