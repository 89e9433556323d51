"""One execution of an op that calls no function: its outputs, and its entry in the tally."""

import functools
from collections.abc import Sequence
from typing import Any

from tfhooks_profile import flops
from tfhooks_profile.capture.graph import containers, draws, shapes, state
from tfhooks_profile.capture.graph.evaluator import Evaluator
from tfhooks_profile.capture.graph.primitive import Primitive
from tfhooks_profile.capture.graph.site import OpTally, Site
from tfhooks_profile.capture.graph.state import Resource
from tfhooks_profile.capture.graph.values import (
    OverBudget,
    Unknowable,
    Value,
    as_tensors,
    unknowable,
)
from tfhooks_profile.model.names import VARIABLE_READS
from tfhooks_profile.model.observation import Tensor

OVER_BUDGET = "replaying the ops that decide it was skipped, as that would take too much memory"

_FORWARDS = frozenset(
    {
        "CheckNumerics",
        "CheckNumericsV2",
        "EnsureShape",
        "Identity",
        "IdentityN",
        "PlaceholderWithDefault",
        "PreventGradient",
        "Print",
        "StopGradient",
    }
)
_SPECIAL = _FORWARDS | containers.RULES.keys() | shapes.MEASURES | VARIABLE_READS

Values = Sequence[Value]
ComputedShapes = dict[tuple[str, int], tuple[tuple[Tensor, ...], bool]]
"""By op and pass: the outputs, and whether stand-ins for random numbers gave them."""


class Executor:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self.computed_shapes: ComputedShapes = {}
        """A walk after the step, which lacks the weights, can start from them."""
        self.shaped_by_values = False
        """Values have decided some shape, as a mask's do."""
        self.probing = False
        """The function being walked may not have run."""
        self._draws = 0

    def execute(
        self, site: Site, tally: OpTally, inputs: Values, outputs: Values | None = None
    ) -> Values:
        """Returns the outputs, unless they are given."""
        op_type = tally.op.instruction.primitive.op_type
        tensors = tuple([value.tensor for value in inputs])
        if outputs is None and op_type in _SPECIAL:
            outputs = self._special(tally, inputs)
        if outputs is None:
            outputs = self._ordinary(site, tally, inputs, tensors)
        if self._draws and any(value.guessed for value in inputs):
            tally.estimated = True
            shapes.pass_on_guesses(tally.op, inputs, outputs, self._evaluator)
        if tally.reads_values:
            tensors = self._with_values(op_type, inputs)
        tally.uses[tensors, tuple([value.tensor for value in outputs])] += 1
        return outputs

    def _special(self, tally: OpTally, inputs: Values) -> Values | None:
        primitive = tally.op.instruction.primitive
        if primitive.op_type in _FORWARDS:
            kept = inputs[: len(primitive.dtypes)]
            return kept if all(value.tensor.shape is not None for value in kept) else None
        if primitive.op_type in containers.RULES:
            return containers.follow(primitive, inputs, self._evaluator)
        if primitive.op_type in shapes.MEASURES:
            return shapes.measured(primitive, inputs)
        if not isinstance(resource := inputs[0].content, Resource):
            return None
        tally.variables.add(resource.key)
        return state.read(tally.op, inputs)

    def _ordinary(
        self, site: Site, tally: OpTally, inputs: Values, key: tuple[Tensor, ...]
    ) -> Values:
        primitive = tally.op.instruction.primitive
        if primitive.has_effect:
            state.write(primitive, inputs)
            tally.variables.update(v.content.key for v in inputs if isinstance(v.content, Resource))
        if primitive.python:
            for resource in self._evaluator.resources:
                resource.overwrite_variable()
        if primitive.stateful:
            inputs = state.visible(inputs)
        if (tensors := tally.outputs.get(key)) is None and key not in tally.outputs:
            tensors = tally.outputs[key] = shapes.by_shapes(tally.op, site.program.function, inputs)
        if tensors is None:
            outputs = self._by_values(site, tally, inputs)
        else:
            outputs = shapes.lazy_outputs(primitive, tensors, inputs)
        if primitive.op_type in draws.DRAWS and (real := outputs[0]).tensor.shape is not None:
            self._draws += 1
            outputs = [draws.stand_in(primitive.op_type, real.tensor, inputs, self._draws)]
            outputs[0].guessed = real.guessed
        if site.compiled and primitive.op_type.startswith("Stateless"):
            for value in outputs:
                value.source = functools.partial(_run_compiled, primitive, value.index)
        return outputs

    def _by_values(self, site: Site, tally: OpTally, inputs: Values) -> list[Value]:
        turn = (site.prefix + tally.op.instruction.name, site.passes)
        known = None if self.probing else self.computed_shapes.get(turn)
        read_before = self._evaluator.values_read
        try:
            outputs = shapes.by_values(tally.op, inputs, self._evaluator)
        except OverBudget:
            outputs = list(map(unknowable, shapes.static_tensors(tally.op)))
            tally.gap = tally.gap if known else OVER_BUDGET
        if self.probing or not outputs:
            return outputs
        self.shaped_by_values |= self._evaluator.values_read > read_before
        if outputs[0].tensor.shape is not None:
            self.computed_shapes[turn] = tuple(v.tensor for v in outputs), outputs[0].guessed
        elif known:
            outputs = [unknowable(tensor, guessed=known[1]) for tensor in known[0]]
        tally.estimated |= outputs[0].guessed
        return outputs

    def _with_values(self, op_type: str, inputs: Values) -> tuple[Tensor, ...]:
        tensors = [value.tensor for value in inputs]
        for index in flops.value_inputs(op_type):
            try:
                contents = self._evaluator.array(inputs[index]).ravel().tolist()
            except (Unknowable, IndexError):
                continue
            tensors[index] = tensors[index]._replace(value=tuple(contents))
        return tuple(tensors)


def _run_compiled(primitive: Primitive, output: int, inputs: Sequence[Any]) -> Any:
    return primitive.run_compiled(as_tensors(inputs))[output]
