"""Settings that TensorFlow and Keras keep, but offer no public way to read."""

from typing import Any

from tfhooks_profile.capture.runtime.private.modules import internal


def is_deterministic() -> bool:
    return bool(internal("framework.config").is_op_determinism_enabled())


def follows_a_leader() -> bool:
    """Whether this process asks another one about each of its collectives."""
    runtime = internal("eager.context").context()
    leader, own = runtime._collective_leader, runtime._collective_ops_server_def
    return bool(leader and own) and leader != f"/job:{own.job_name}/replica:0/task:{own.task_index}"


def is_compiled(function: Any) -> bool:
    return bool(function._jit_compile)


def workers(py_dataset: Any) -> int:
    """Its property would set the default, with a warning."""
    return int(vars(py_dataset).get("_workers", 1))


def all_layers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers())


def session_jit_level(session: Any) -> int | None:
    """None for a session that shows no configuration."""
    proto = getattr(session, "_config", None)
    return None if proto is None else int(proto.graph_options.optimizer_options.global_jit_level)
