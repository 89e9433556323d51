"""Tells the phase of each op from its name and its place in the flow of data."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from tfhooks_profile import flops
from tfhooks_profile.analysis.scopes import scope_of
from tfhooks_profile.base.reach import reach
from tfhooks_profile.model.names import reads_a_batch
from tfhooks_profile.model.observation import Node
from tfhooks_profile.model.profile import PRODUCT_CATEGORIES

Edges = Mapping[str, Sequence[str]]

_LOSS_SCOPE = re.compile(r"(^|/)(compile_loss|weighted_loss)/")
_NUMBERING = re.compile(r"[_\d]+")


def assign(
    nodes: Sequence[Node], gradients: set[str], in_model: set[str], optimizers: Collection[str]
) -> dict[str, str]:
    """`gradients` are backward by their names, and `in_model` lie inside a layer."""
    producers = {node.name: node.inputs for node in nodes}
    consumers: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            consumers[source].append(node.name)
    category = {node.name: flops.category(node.op_type) for node in nodes}
    reads = {name for name in producers if category[name] == "input"}
    # A layer may go over a dataset of its own, as one that ranks all candidates does.
    reads -= {node.name for node in nodes if not reads_a_batch(node.op_type)} & in_model
    inputs = _reach(reads, producers, avoid=in_model)
    updates = {
        name
        for name in producers.keys() - gradients - in_model
        if category[name] == "optimizer" or in_scope(name, optimizers)
    }
    # No gradient reads the last op of a loss, but one is named after it.
    differentiated = {"/".join(scope_of(name)[1:]).removesuffix("_grad") for name in gradients}
    before_gradients = _reach(gradients | (differentiated & producers.keys()), producers)
    after_gradients = _reach(gradients, consumers, avoid=in_model)
    backward = gradients | (after_gradients & before_gradients) - updates
    backward |= _unnamed_gradients(nodes, backward, updates, in_model, consumers)
    optimizer = (updates | after_gradients) - backward
    if gradients or in_model:
        products = {name for name in producers if category[name] in PRODUCT_CATEGORIES}
        losses = {
            name for name in producers if category[name] == "loss" or _LOSS_SCOPE.search(name)
        }
        forward = before_gradients | _reach((in_model | products | losses) - optimizer, producers)
    else:
        forward = set(producers)
    ranked = {"forward": forward, "input": inputs, "optimizer": optimizer, "backward": backward}
    phase = dict.fromkeys(producers, "other")
    for name, members in ranked.items():
        phase.update(dict.fromkeys(members & producers.keys(), name))
    return phase


def in_scope(op_name: str, scopes: Collection[str]) -> bool:
    return any(
        name == scope or (name.startswith(scope) and _NUMBERING.fullmatch(name, len(scope)))
        for name in scope_of(op_name)
        for scope in scopes
    )


def _unnamed_gradients(
    nodes: Sequence[Node],
    backward: set[str],
    updates: set[str],
    in_model: set[str],
    consumers: Edges,
) -> set[str]:
    """A tape leaves no scope on sums of gradients, nor on what a custom gradient computes anew."""
    found, during = set(), []
    started = False
    for node in nodes:
        started = node.name in backward or (started and node.name not in updates)
        if node.name in backward or node.name in updates or node.name in in_model:
            continue
        if node.op_type == "AddN" and all(
            name in backward or name in found for name in node.inputs
        ):
            found.add(node.name)
        elif started:
            during.append(node.name)
    for name in reversed(during):
        users = consumers.get(name, ())
        if users and all(user in backward or user in found for user in users):
            found.add(name)
    return found


def _reach(starts: Iterable[str], edges: Edges, avoid: Collection[str] = ()) -> set[str]:
    """`starts`, and everything that the edges lead to from them."""
    return reach(starts, lambda name: [each for each in edges.get(name, ()) if each not in avoid])
