"""SavedModels and frozen graphs."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from tfhooks_profile.capture.loading.loaded import Loaded

_MAX_GRAPH_BYTES = 2**31
_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_NEVER_RESULTS = ("Const", "Placeholder", "PlaceholderWithDefault")


def load_saved_model(directory: str, signature: str | None) -> Loaded:
    try:
        root = tf.saved_model.load(directory)
    except ValueError as error:
        if "tags" not in str(error):
            raise
        root = tf.saved_model.load(directory, tags=[tf.saved_model.SERVING])
    functions = dict(root.signatures)
    if not functions:
        raise ValueError("has no signature; save it with signatures=, or with Keras's export()")
    default = next(iter(functions)) if len(functions) == 1 else "serving_default"
    name = signature or default
    if name not in functions:
        raise ValueError(f"has no signature {name}; give --signature {' or '.join(functions)}")
    inputs = dict(sorted(functions[name].structured_input_signature[1].items()))

    def call(*tensors: tf.Tensor) -> Any:
        # Going through `root` keeps it alive, and with it the variables.
        return root.signatures[name](**dict(zip(inputs, tensors, strict=True)))

    return _loaded(inputs, call)


def load_frozen_graph(path: str, fetches: tuple[str, ...]) -> Loaded:
    graph = _read_graph(path)
    results = [name if ":" in name else f"{name}:0" for name in fetches or _results(graph)]
    nodes = [name.rpartition(":")[0] for name in results]
    if missing := set(nodes) - {node.name for node in graph.node}:
        raise ValueError(f"has no node {min(missing)}")
    if not nodes:
        raise ValueError("is a graph that computes nothing")
    # A function runs every stateful op in it, such as a saver's, whether or not it is needed.
    graph = tf.compat.v1.graph_util.extract_sub_graph(graph, nodes)
    if variables := [node.name for node in graph.node if node.op in _VARIABLE_OPS]:
        raise ValueError(f"is not frozen: {variables[0]} is a variable, and its value is elsewhere")
    inputs = {node.name: _spec(node) for node in graph.node if node.op == "Placeholder"}

    def call(*tensors: tf.Tensor) -> Any:
        feeds = {f"{name}:0": tensor for name, tensor in zip(inputs, tensors, strict=True)}
        return tf.graph_util.import_graph_def(graph, feeds, results, name="")

    return _loaded(inputs, call)


def _loaded(inputs: dict[str, tf.TensorSpec], call: Callable[..., Any]) -> Loaded:
    function = tf.function(call, autograph=False)
    return Loaded(inputs=inputs, function=function, countable=lambda *tensors: (function, *tensors))


def _read_graph(path: str) -> Any:
    if tf.io.gfile.stat(path).length >= _MAX_GRAPH_BYTES:
        raise ValueError("is past 2 GiB, so it is no frozen graph")
    with open(path, "rb") as file:
        data = file.read()
    graph_type = tf.compat.v1.GraphDef
    for parse in (graph_type.FromString, lambda text: text_format.Parse(text, graph_type())):
        try:
            graph = parse(data)
        except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
            continue
        if graph.node:
            return graph
    raise ValueError("is not a SavedModel, a .keras or .h5 model or a frozen graph, or is cut short")


def _results(graph: Any) -> list[str]:
    """The nodes with an output that nothing reads."""
    read = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
    with tf.Graph().as_default() as imported:
        tf.graph_util.import_graph_def(graph, name="")
    return [
        node.name
        for node in graph.node
        if node.name not in read
        and node.op not in _NEVER_RESULTS
        and imported.get_operation_by_name(node.name).outputs
    ]


def _spec(placeholder: Any) -> tf.TensorSpec:
    shape = placeholder.attr["shape"].shape if "shape" in placeholder.attr else None
    return tf.TensorSpec(shape, tf.as_dtype(placeholder.attr["dtype"].type))
