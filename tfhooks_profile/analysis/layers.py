"""Gives each op its layer and its phase."""

import math
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field

from tfhooks_profile import flops
from tfhooks_profile.analysis import namesakes, phases, roles
from tfhooks_profile.analysis.keras_layers import KerasLayers
from tfhooks_profile.analysis.scopes import Scope, forward_scope, is_gradient, is_plumbing, scope_of
from tfhooks_profile.model.names import VARIABLE_READS, writes_a_variable
from tfhooks_profile.model.observation import Node, Observation
from tfhooks_profile.model.profile import NO_LAYER, PRODUCT_CATEGORIES, Layer

_SUMS = ("AddN", "AddV2", "ConcatV2", "UnsortedSegmentSum", "Identity", "Cast")
"""By which a tape gathers the gradients of one tensor. Other ops on them are the user's own."""


@dataclass(frozen=True)
class Attribution:
    layer: dict[str, str | None]
    phase: dict[str, str]
    layers: tuple[Layer, ...]
    made_at: dict[str | None, str | None] = field(default_factory=dict)
    """By a layer's path, the line of code that made it."""
    role: dict[str, str] = field(default_factory=dict)

    def of(self, node: Node) -> dict[str, str | None]:
        """As the fields of its `Op`s."""
        layer = self.layer[node.name]
        # The line that ran a whole model says nothing of one of its layers.
        source = node.source or (self.made_at.get(layer) if layer else node.caller)
        phase, role = self.phase[node.name], self.role.get(node.name)
        return {"layer": layer, "phase": phase, "role": role, "source": source}


def attribute(observation: Observation) -> Attribution:
    nodes = observation.work.nodes
    scope = {node.name: scope_of(node.name) for node in nodes}
    gradient_scopes = {each for each in set(scope.values()) if is_gradient(each, scope)}
    gradients = {name for name, each in scope.items() if each in gradient_scopes}
    others = [node for node in nodes if node.name not in gradients]
    if observation.models:
        keras = KerasLayers(observation.models)
        paths = modelled = keras.paths(others, numbered=not observation.work.eager)
    else:
        modelled, paths = _scope_paths(others, observation.scopes)
    in_model = {node.name for node in others if modelled.get(scope[node.name])}
    if gradients and not (observation.models or _has_a_custom_gradient(nodes, gradients)):
        in_model |= _products_with_weights(others)
    phase = phases.assign(nodes, gradients, in_model, observation.optimizers)
    if not observation.models:
        forward = {
            scope[name][:end]
            for name in scope
            if phase[name] == "forward"
            for end in range(len(scope[name]) + 1)
        }
        paths = {each: path for each, path in paths.items() if each in forward}
    paths |= {each: paths.get(forward_scope(each, paths)) for each in gradient_scopes}
    layer = {
        name: paths.get(each) if phase[name] in ("forward", "backward") else None
        for name, each in scope.items()
    }
    _inherit(nodes, {name for name in scope if phase[name] == "backward"} - gradients, phase, layer)
    if observation.models:
        backward = {name for name in scope if phase[name] == "backward"}
        for owners in keras.namesakes():
            namesakes.separate(nodes, owners, layer, backward, keras.sources())
        # In an eager step, the like ops of the loss and of the metrics share a row.
        eager = observation.work.eager
        role = {} if eager else roles.assign(nodes, observation.residents, layer, phase)
        rows = keras.rows(set(layer.values()))
        if loose := _loose_parameters(observation, keras.variables, phase):
            rows += (Layer(path=NO_LAYER, parameters=loose),)
        return Attribution(layer, phase, rows, keras.sources(), role)
    return Attribution(layer, phase, observation.scopes or _parameters(observation, layer, phase))


def _has_a_custom_gradient(nodes: tuple[Node, ...], gradients: set[str]) -> bool:
    """An optimizer has such an op too, but only after the gradients."""
    first = next((at for at, node in enumerate(nodes) if node.name in gradients), 0)
    return any(node.op_type == "IdentityN" for node in nodes[:first])


def _products_with_weights(nodes: list[Node]) -> set[str]:
    """They are forward even after a first update, as in a GAN, unless a gradient is custom."""
    reads = {node.name for node in nodes if node.op_type == "ReadVariableOp"}
    products = (node for node in nodes if flops.category(node.op_type) in PRODUCT_CATEGORIES)
    return {node.name for node in products if not reads.isdisjoint(node.inputs)}


def _scope_paths(
    nodes: list[Node], holders: tuple[Layer, ...]
) -> tuple[dict[Scope, str | None], dict[Scope, str | None]]:
    """For each scope: the scope with variables that it lies in, and that or else itself."""
    held = {tuple(holder.path.split("/")) for holder in holders}
    scopes = {scope_of(node.name) for node in nodes}
    modelled: dict[Scope, str | None] = {}
    paths: dict[Scope, str | None] = {}
    computing = {scope_of(node.name) for node in nodes if node.op_type != "ReadVariableOp"}
    ops = {tuple(node.name.split("/")) for node in nodes} | (scopes - computing - {()})
    for scope in sorted({each[:end] for each in scopes for end in range(len(each) + 1)}):
        # The scope of an op holds its helpers, as in `dense/MatMul/ReadVariableOp`.
        if scope in ops and scope not in held:
            modelled[scope], paths[scope] = modelled[scope[:-1]], paths[scope[:-1]]
            continue
        # A loop repeats outer scopes: `rnn/while/rnn/cell` uses the variables of `rnn/cell`.
        starts = [0, *(at + 1 for at, segment in enumerate(scope) if is_plumbing(segment))]
        plain = tuple(segment for segment in scope if not is_plumbing(segment))
        readings = [scope[start:] for start in starts] + [plain]
        parts = (each[:end] for each in readings for end in range(len(each) + 1))
        holder = max((part for part in parts if part in held), key=len, default=())
        modelled[scope] = "/".join(holder) or None
        # Below a holder there may be a layer without variables, or only the parts of an op.
        paths[scope] = "/".join(holder if holder and not _branches(holder, held) else plain) or None
    return modelled, paths


def _branches(scope: Scope, held: set[Scope]) -> bool:
    return any(len(other) > len(scope) and other[: len(scope)] == scope for other in held)


def _inherit(
    nodes: tuple[Node, ...], unnamed: set[str], phase: dict[str, str], layer: dict[str, str | None]
) -> None:
    """A tape gives no scope to sums of gradients, nor to the ops of a custom gradient."""
    # `tf.custom_gradient` passes its inputs and results through an IdentityN in the layer's scope.
    custom = {
        source: layer[node.name]
        for node in nodes
        if node.op_type == "IdentityN" and layer[node.name]
        for source in node.inputs
    }
    for node in nodes:
        if node.name in unnamed and layer[node.name] is None and (custom or node.op_type in _SUMS):
            sources = [name for name in node.inputs if name in layer]
            guesses = [
                *(custom.get(name) for name in sources),
                *(layer[name] for name in sources if name in unnamed),
                *(layer[name] for name in sources if phase[name] == "backward"),
            ]
            layer[node.name] = next(filter(None, guesses), None)


def _loose_parameters(observation: Observation, owned: Set[int], phase: dict[str, str]) -> int:
    """Of the variables that the step trains beside its Keras layers."""
    nodes = observation.work.nodes
    read = {key for node in nodes if phase[node.name] == "forward" for key in node.variables}
    writes = (node for node in nodes if writes_a_variable(node.op_type))
    updates = [node for node in writes if phase[node.name] == "optimizer"]
    updated = {key for node in updates for key in node.variables}
    if observation.work.eager:
        # An eager op can take a variable as it is, and that read is not reported.
        by_keras = (node for node in updates if phases.in_scope(node.name, observation.optimizers))
        read.update(key for node in by_keras for key in node.variables)
    loose = (read & updated) - owned
    firsts = (each for each in observation.residents if "/replica_" not in each.name)
    weights = (each for each in firsts if each.part != "optimizer")
    return sum(math.prod(each.tensor.shape or ()) for each in weights if each.key in loose)


def _parameters(
    observation: Observation, layer: dict[str, str | None], phase: dict[str, str]
) -> tuple[Layer, ...]:
    """Without a model to ask, a scope has the variables that it is the first to read."""
    shapes = {each.key: each.tensor.shape for each in observation.residents}
    nodes, trains = observation.work.nodes, "backward" in phase.values()
    written = {key for node in nodes if writes_a_variable(node.op_type) for key in node.variables}
    # What a step without gradients writes is a metric's tally.
    seen = set() if trains else set(written)
    parameters: Counter[str] = Counter()
    reads = [node for node in nodes if node.op_type in VARIABLE_READS]
    for node in sorted(reads, key=lambda node: not layer[node.name]):
        # Outside any scope, what a training leaves as it is may be its data.
        is_a_weight = phase[node.name] == "forward" and (not trains or written & {*node.variables})
        path = layer[node.name] or (parameters and is_a_weight and NO_LAYER)
        if path and not seen.issuperset(node.variables):
            # A lookup gives only some rows, and a loop may read several variables in turn.
            read = node.uses[0].outputs[0].shape
            sizes = (math.prod(shapes.get(key, read) or ()) for key in set(node.variables) - seen)
            parameters[path] += sum(sizes)
            seen.update(node.variables)
    # Some eager ops read a variable with no op of its own. Its update and name still show it.
    paths = set(layer.values()) if observation.work.eager else ()
    unread = written - seen
    for each in observation.residents:
        if (path := each.scope) in paths and each.key in unread:
            parameters[path] += math.prod(each.tensor.shape or ())
    return tuple(Layer(path=path, parameters=count) for path, count in parameters.items())
