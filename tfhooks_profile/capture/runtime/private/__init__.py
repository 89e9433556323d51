"""Every private TensorFlow and Keras symbol that we use, so that an upgrade has one place to check.

Any of them may be gone from the next release, so these functions are called only inside a guard.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfhooks_profile.base import patches
from tfhooks_profile.capture.runtime.private.modules import internal


def eager_runtime_started() -> bool:
    runtime = internal("eager.context").context_safe()
    return runtime is not None and bool(runtime._initialized)


def eager_mode() -> Any:
    return internal("eager.context").eager_mode()


def eager_scope() -> str:
    """The open name scopes, with a closing slash."""
    return str(internal("eager.context").context().scope_name or "")


def hidden_from_tapes() -> Any:
    return internal("eager.record").stop_recording()


def run_op(op_type: str, outputs: int, inputs: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
    """Runs one op eagerly, unseen by gradient tapes and op callbacks."""
    runtime = internal("eager.context").context()
    return internal("eager.execute").quick_execute(op_type, outputs, list(inputs), attrs, runtime)


def fold_constant(tensor: Any) -> Any:
    """Evaluates a graph's tensor on the CPU, without a session or an eager runtime."""
    return internal("framework.tensor_util").try_evaluate_constant(tensor)


def op_definition(op_type: str) -> Any:
    """None for the name of a function."""
    return internal("framework.op_def_registry").get(op_type)


def flops_statistics() -> dict[str, Any]:
    """What `RegisterStatistics(op_type, "flops")` has registered, by op type."""
    registry = internal("framework.ops")._stats_registry
    keys = [key for key in list(registry.list()) if key.endswith(",flops")]
    return {key.removesuffix(",flops"): registry.lookup(key) for key in keys}


def tensor_id(tensor: Any) -> int:
    """Unlike `id`, never reused."""
    return int(tensor._id)


def eager_shape(tensor: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = tensor._shape_tuple()
    return shape


def serialized_options(data_options: Any) -> bytes:
    return bytes(data_options._to_proto().SerializeToString())


def nest_paths(structure: Any) -> list[tuple[Any, ...]]:
    return list(internal("util.nest").yield_flat_paths(structure))


def library_function(graph: Any, name: str) -> Any:
    """A function that an op of `graph` names, or None."""
    while graph is not None:
        if (function := graph._get_function(name)) is not None:
            return function
        graph = getattr(graph, "outer_graph", None) if graph.building_function else None
    return None


def library_graph(graph: Any, name: str) -> Any:
    function = library_function(graph, name)
    if function is None or hasattr(function, "graph"):
        return function and function.graph
    # A Defun, as in the CTC loss, keeps no graph.
    with graph.as_default():
        convert = internal("framework.function_def_to_graph").function_def_to_graph
        return convert(function.cached_definition)


def runtime_function(concrete_function: Any) -> Any:
    return concrete_function._inference_function


def traces_of(function: Any) -> list[Any]:
    """The concrete functions of a tf.function, the newest last."""
    return list(function._function_cache.values())


def function_owner(function: Any) -> list[Any]:
    """The object that a tf.function is a method of, if it is one."""
    wrapped = getattr(function.python_function, "__original_wrapped__", None)
    target = getattr(getattr(wrapped, "__self__", None), "weakrefself_target__", None)
    return [] if target is None else [target()]


def variable_handles(variable: Any) -> list[Any]:
    """The handles of a Keras or TensorFlow variable, one for each replica or shard."""
    for wrapped in ("_value", "_variable", "_v"):
        if (inner := vars(variable).get(wrapped)) is not None:
            return variable_handles(inner)
    parts = vars(variable).get("_values") or vars(variable).get("_variables")
    if parts:
        return [handle for part in parts for handle in variable_handles(part)]
    handle = vars(variable).get("_handle")
    return [handle] if hasattr(handle, "_numpy") else []


def own_weights(layer: Any) -> list[Any]:
    """A Keras layer's weights without those of its sublayers, whether it is built or not."""
    lists = (
        "trainable_variables",
        "non_trainable_variables",
        "trainable_weights",
        "non_trainable_weights",
    )
    return [weight for name in lists for weight in vars(layer).get(f"_{name}", ())]


def trainable_as_compiled(layer: Any) -> Mapping[Any, bool]:
    """By layer, the flags that a Keras 2 model had at `compile`. Its own steps train by those."""
    return dict(vars(layer).get("_compiled_trainable_state", {}))


def sublayers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def functional_calls(model: Any) -> list[str]:
    """The names of what a Functional model of Keras 3 calls, in order; else empty."""
    model = vars(model).get("_functional") or model
    if "_operations_by_depth" not in vars(model):
        return []
    levels = sorted(model._nodes_by_depth.items(), key=lambda level: -level[0])
    return [node.operation.name for _, nodes in levels for node in nodes if not node.is_input]


def has_iterations(optimizer: Any) -> bool:
    """Asking an unused legacy optimizer for `iterations` would create the variable."""
    return any(vars(optimizer).get(name) is not None for name in ("_iterations", "iterations"))


def steps_variable(model: Any) -> Any:
    """Keras 2 keeps `steps_per_execution` in a variable; None in Keras 3."""
    return vars(model).get("_steps_per_execution")


def session_config(session: Any) -> Any:
    """None for a wrapper, such as the debugger's."""
    return getattr(session, "_config", None)


def session_closed(session: Any) -> bool:
    return bool(getattr(session, "_closed", False))


def in_v1_control_flow(operation: Any) -> bool:
    return operation._control_flow_context is not None


def read_only_inputs(operation: Any) -> list[int] | None:
    """A loop, a branch or a call lists the variables that it only reads. None for other ops."""
    try:
        return list(operation.get_attr("_read_only_resource_inputs"))
    except ValueError:
        return None


def function_name(runtime_function: Any) -> str:
    return str(runtime_function.name.decode())


def function_graph(runtime_function: Any) -> Any:
    return runtime_function.graph


def function_nodes(function: Any) -> Any:
    """The NodeDefs of a function in a graph's library."""
    return function.definition.node_def


def runs_eagerly(model: Any) -> bool:
    """Unlike `model.run_eagerly`, it never raises."""
    return bool(vars(model).get("_run_eagerly"))


def optimizer_names(optimizer: Any) -> list[str]:
    given = (vars(optimizer).get(key) for key in ("name", "_name"))
    return [name for name in given if isinstance(name, str)]


def profiler_session() -> Any:
    return internal("profiler.internal._pywrap_profiler").ProfilerSession()


@cache
def thread_pool_listener_switch() -> Callable[[], None] | None:
    """`void tsl::profiler::threadpool_listener::Deactivate()`, if this TensorFlow has it.

    It clears one atomic flag, as the end of any trace does, and the next trace sets it again.
    """
    for path in Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"):
        # NOLOAD finds the library that is in use, and never loads a second copy.
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.CDLL(str(path), mode=os.RTLD_NOLOAD)
            name = "_ZN3tsl8profiler19threadpool_listener10DeactivateEv"
            return ctypes.CFUNCTYPE(None)((name, library))
    return None


@contextlib.contextmanager
def watching(on_op: Callable[..., None], on_call: Callable[..., Any]) -> Iterator[None]:
    """Shows this thread's eager ops to `on_op`, and routes its function calls through `on_call`.

    `on_call(function, arguments, run)` returns `run(arguments)`. The replica threads of
    tf.distribute inherit op callbacks, so they are watched too.
    """
    runtime, execute = internal("eager.context").context(), internal("eager.execute")
    functions = internal("eager.polymorphic_function.atomic_function").AtomicFunction
    # All are looked up first: in the step, or half way through, a missing one would do harm.
    with_callbacks, remove = execute.execute_with_callbacks, runtime.remove_op_callback

    def watched() -> bool:
        return on_op in runtime.op_callbacks and runtime.executing_eagerly()

    def routed(call_flat: Any, /, *arguments: Any, **options: Any) -> Any:
        if not watched():
            return call_flat(*arguments, **options)
        function, *given = arguments
        return on_call(function, given, lambda inputs: call_flat(function, *inputs, **options))

    def stop_callback() -> None:
        if on_op in runtime.op_callbacks:
            remove(on_op)

    watched()
    with contextlib.ExitStack() as undoing:
        undoing.callback(patches.wrap(functions, "call_flat", routed).undo)
        before = patches.swap(execute, "execute", with_callbacks)
        undoing.callback(patches.swap_back, execute, "execute", with_callbacks, before)
        runtime.add_op_callback(on_op)
        undoing.callback(stop_callback)
        yield
