"""Every private TensorFlow symbol that we use, so that an upgrade has one place to check."""

from tensorflow.python.eager import context


def eager_runtime_started() -> bool:
    runtime = context.context_safe()
    return runtime is not None and bool(runtime._initialized)
