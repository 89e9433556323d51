"""Walks the graph of a `.tflite` file as its interpreter would, and tallies the ops."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfhooks_profile.model import names
from tfhooks_profile.model.observation import Node, OpUse, Tensor, Work
from tfhooks_profile.model.profile import Loop, Shape, Uncounted
from tfhooks_profile.offline.loading import lite_file
from tfhooks_profile.offline.loading.lite_file import dtype_name, indices, open_axes, stored_shape
from tfhooks_profile.offline.loading.lite_op import LiteOp, Translated
from tfhooks_profile.offline.loading.lite_ops import is_product, translate

MAX_ITERATIONS = 100_000
_UNDECIDED = "how often it runs depends on values that a .tflite file does not show"
_RESIZED = "the shapes inside it are known only for the input shapes that the file declares"
_OPEN = "the file leaves one of its sizes open, which is counted as 1"
_COUNTERS: dict[str, Callable[..., Any]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "MINIMUM": min,
    "MAXIMUM": max,
    "RESHAPE": lambda value, *_: value,
}
"""What a loop's counter may go through."""

Values = Sequence[int | None]


class LiteWalk:
    def __init__(
        self, model: Any, main: int, shapes: Mapping[int, Shape], *, resized: bool
    ) -> None:
        """`shapes` are those that the tensors of the subgraph `main` had in a run."""
        self._model, self._main, self._shapes, self._resized = model, main, shapes, resized
        self._kinds = lite_file.op_kinds(model)
        self._nodes: dict[tuple[int, int], list[Node]] = {}
        self._executions: Counter[tuple[int, int]] = Counter()
        self._iterations: Counter[tuple[str, str | None]] = Counter()
        self._gaps: dict[str, Uncounted] = {}
        self._taken: set[str] = set()
        self._merged: set[tuple[int, int]] = set()
        """The tensors whose open axis holds more than the batch, by subgraph and index."""

    def work(self, inputs: Values) -> Work:
        """`inputs` has the value of each input that is one whole number."""
        self._walk(self._main, inputs, None)
        nodes = (
            replace(node, uses=(node.uses[0]._replace(executions=self._executions[place]),))
            for place, found in self._nodes.items()
            for node in found
        )
        loops = (Loop(name=n, iterations=i, parent=p) for (n, p), i in self._iterations.items())
        return Work(tuple(nodes), tuple(loops), tuple(self._gaps.values()))

    def products(self) -> list[str]:
        """Its kinds of matmul and convolution, whether or not they run."""
        ops = lite_file.ops_in_reach(self._model, self._main)
        return list(filter(is_product, (self._kinds[op.opcodeIndex] for _, op in ops)))

    def _walk(self, number: int, arguments: Values, loop: str | None) -> Values:
        graph = self._model.subgraphs[number]
        values = dict(zip(indices(graph.inputs), arguments, strict=False))

        def read(tensors: Any) -> Values:
            return [values.get(at, self._constant(graph, at)) for at in indices(tensors)]

        for position, op in enumerate(graph.operators or ()):
            kind, given = self._kinds[op.opcodeIndex], read(op.inputs)
            results: Values = ()
            if kind in ("WHILE", "IF"):
                results = self._enter(kind, op, f"{kind.lower()}_{number}_{position}", given, loop)
            else:
                if (number, position) not in self._nodes:
                    self._nodes[number, position] = self._describe(number, op, kind, loop)
                self._executions[number, position] += 1
                if kind in _COUNTERS and None not in given[: 1 if kind == "RESHAPE" else 2]:
                    results = [int(_COUNTERS[kind](*given))]
            values |= zip(indices(op.outputs), results, strict=False)
        return read(graph.outputs)

    def _enter(self, kind: str, op: Any, name: str, given: Values, loop: str | None) -> Values:
        options = op.builtinOptions
        if kind == "IF" and given[0] is not None and not self._resized:
            branch = options.thenSubgraphIndex if given[0] else options.elseSubgraphIndex
            return self._walk(branch, given[1:], loop)
        while kind == "WHILE" and not self._resized and self._iterations.total() < MAX_ITERATIONS:
            if (more := self._walk(options.condSubgraphIndex, given, name)[0]) is None:
                break
            self._iterations[name, loop] += bool(more)
            if not more:
                return given
            given = self._walk(options.bodySubgraphIndex, given, name)
        reason = _RESIZED if self._resized else _UNDECIDED
        self._gaps[name] = Uncounted(name=name, op_type=kind.title(), reason=reason)
        return ()

    def _describe(self, number: int, op: Any, kind: str, loop: str | None) -> list[Node]:
        graph = self._model.subgraphs[number]
        inputs, outputs = indices(op.inputs), indices(op.outputs)
        # Weights that are stored in fewer bits are unpacked once, when the model is loaded.
        if kind in ("DEQUANTIZE", "DENSIFY") and self._data(graph, inputs[0]) is not None:
            return []
        lite = LiteOp(
            kind,
            [None if at < 0 else self._tensor(number, at) for at in inputs],
            tuple(self._tensor(number, at) for at in outputs),
            op.builtinOptions,
        )
        if self._merges(number, kind, inputs, outputs):
            self._merged.update((number, at) for at in outputs)
        name = lite_file.op_name(graph, op, kind)
        if is_product(kind) and not all(self._is_sized(number, at) for at in outputs):
            self._gaps[name] = Uncounted(name=name, op_type=kind, reason=_OPEN)
        try:
            parts = list(translate(lite))
        except (AttributeError, LookupError, ValueError, ZeroDivisionError):
            parts = [Translated(kind, (), lite.outputs)]
        return [
            self._node(f"{name}/{part.op_type}" if at else name, part, loop)
            for at, part in enumerate(parts)
        ]

    def _merges(self, number: int, kind: str, inputs: list[int], outputs: list[int]) -> bool:
        """A dilated convolution moves pixels into the batch, and a reshape may move time steps."""
        tensors = self._model.subgraphs[number].tensors
        if not any(open_axes(tensors[at]) for at in outputs) or kind == "BATCH_TO_SPACE_ND":
            return False
        if kind == "RESHAPE":
            ends = tensors[inputs[0]], tensors[outputs[0]]
            given, made = (math.prod(stored_shape(each) or ()) for each in ends)
            if given != made:
                return given > made
        return kind == "SPACE_TO_BATCH_ND" or any((number, at) in self._merged for at in inputs)

    def _is_sized(self, number: int, at: int) -> bool:
        """The file stores 1 for an open size. That is right only for an open batch of 1."""
        if number == self._main and at in self._shapes:
            return True
        if (number, at) in self._merged:
            return False
        main, tensor = self._model.subgraphs[self._main], self._model.subgraphs[number].tensors[at]
        batch = any(0 in open_axes(main.tensors[each]) for each in main.inputs)
        return bool(stored_shape(tensor)) and len(open_axes(tensor)) <= batch

    def _node(self, name: str, part: Translated, loop: str | None) -> Node:
        self._taken.add(name := names.unique(name, self._taken))
        # Quantized numbers stand for floats, and are counted as those.
        quantized = any(each.dtype in ("int8", "uint8", "int16") for each in part.inputs[:1])
        return Node(
            name=name,
            op_type=part.op_type,
            uses=(OpUse(part.inputs, part.outputs, 1),),
            attrs={**part.attrs, "T": "float32"} if quantized else part.attrs,
            loop=loop,
        )

    def _tensor(self, number: int, at: int) -> Tensor:
        graph = self._model.subgraphs[number]
        tensor, data = graph.tensors[at], self._data(graph, at)
        shape = (self._shapes if number == self._main else {}).get(at, stored_shape(tensor))
        small = data is not None and dtype_name(tensor) == "int32" and len(data) <= 256
        value = tuple(np.frombuffer(bytes(data), np.int32).tolist()) if small else None
        return Tensor(dtype_name(tensor), shape, value)

    def _constant(self, graph: Any, at: int) -> int | None:
        data = self._data(graph, at) if at >= 0 else None
        if data is None or len(data) > 8:
            return None
        if (dtype := dtype_name(graph.tensors[at])) not in ("int32", "int64", "bool"):
            return None
        found = np.frombuffer(bytes(data), dtype)
        return int(found[0]) if len(found) == 1 else None

    def _data(self, graph: Any, at: int) -> Any:
        return lite_file.stored_data(self._model, graph.tensors[at])
