"""Places what is in memory all through a step: whose each variable is, and where it lies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tfhooks_profile.analysis.counts import tensor_bytes
from tfhooks_profile.analysis.layers import Attribution
from tfhooks_profile.model.memory import LiveTensor
from tfhooks_profile.model.names import writes_a_variable
from tfhooks_profile.model.observation import ModelLayer, Node, Observation, Resident


def main_device(observation: Observation) -> str:
    """Where the ops that name no device run: with the variables, or else where most ops ran."""
    placed: Counter[str] = Counter()
    for resident in observation.residents:
        if resident.device and resident.part != "input":
            placed[resident.device] += tensor_bytes(resident.tensor) or 0
    labels = observation.trace.labels if observation.trace else ()
    ran = Counter(label.device for label in labels if not label.launch)
    known = [device for counter in (placed, ran) for device, _ in counter.most_common()]
    return next((device for device in known if "GPU" in device), known[0] if known else "CPU:0")


def held_tensors(
    observation: Observation, attribution: Attribution
) -> list[tuple[str, LiveTensor]]:
    """Each with its device, which may be empty."""
    readers = _Readers(observation.work.nodes)
    paths = {layer.path for layer in attribution.layers}
    owners = dict(_owners(observation.models, "", paths))
    held = []
    weights: dict[object, list[tuple[str, str | None]]] = defaultdict(list)
    placed = [
        (each.part or _part(each, readers, attribution, observation), each)
        for each in observation.residents
    ]
    for part, resident in sorted(placed, key=lambda pair: pair[0] != "weights"):
        (dtype, shape, _), name, layer = resident.tensor, _plain(resident.name), None
        if part == "weights":
            layers = (attribution.layer[node.name] for node in readers.of(resident))
            owner = owners.get(resident.key, resident.scope if resident.scope in paths else None)
            layer = next(filter(None, layers), owner)
            weights[shape].append((name, layer))
        elif part == "optimizer":
            # Every optimizer names a slot after its weight.
            named = [weight for weight in weights[shape] if weight[0] in name]
            layer = max(named, key=lambda weight: len(weight[0]), default=("", None))[1]
        size = tensor_bytes(resident.tensor) or 0
        tensor = LiveTensor(
            name=resident.name, layer=layer, part=part, bytes=size, dtype=dtype, shape=shape
        )
        held.append((resident.device or readers.device_of(resident), tensor))
    return held


class _Readers:
    """TensorFlow 2 knows a variable by its key. In a session it is an op."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._devices = {node.name: node.device for node in nodes}
        self._nodes: dict[object, list[Node]] = defaultdict(list)
        for node in nodes:
            for source in (*node.variables, *node.inputs):
                self._nodes[source].append(node)

    def of(self, variable: Resident) -> Iterator[Node]:
        for node in self._nodes.get(variable.key or variable.name, ()):
            yield node
            if node.op_type in ("Identity", "ReadVariableOp"):
                yield from self._nodes.get(node.name, ())

    def device_of(self, variable: Resident) -> str:
        return self._devices.get(variable.name, "")


def _part(
    variable: Resident, readers: _Readers, attribution: Attribution, observation: Observation
) -> str:
    """Of a variable that no model and no optimizer lists. A metric's total or a seed is neither."""
    uses = {
        (attribution.phase[node.name], writes_a_variable(node.op_type))
        for node in readers.of(variable)
    }
    phases = {phase for phase, _ in uses}
    # Without a model to ask, a training's forward pass may also write moving means.
    is_sure = observation.models or "backward" not in attribution.phase.values()
    tallies = is_sure and not uses.isdisjoint([("forward", True), ("other", True)])
    # An eager step may show no read of a weight, but its name lies in its layer's scope.
    scopes = attribution.layers if observation.work.eager and not observation.models else ()
    if "forward" in phases or any(variable.scope == each.path for each in scopes):
        return "weights" if "float" in variable.tensor.dtype and not tallies else "temporary"
    listed = observation.optimizers and variable.key
    return "optimizer" if "optimizer" in phases and not listed else "temporary"


def _owners(
    layers: Sequence[ModelLayer], parent: str, paths: set[str]
) -> Iterator[tuple[int, str | None]]:
    """For each variable, the deepest layer around it that the profile has a row for."""
    for layer in layers:
        path = f"{parent}/{layer.name}" if parent else layer.name
        path = path if path in paths else parent
        yield from ((key, path or None) for key in layer.variables)
        yield from _owners(layer.children, path, paths)


def _plain(name: str) -> str:
    return name.replace("/", "_")
