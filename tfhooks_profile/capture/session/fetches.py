"""What a run asks for, as parts of the user's graph."""

from collections import deque
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any

import tensorflow as tf

SEQUENCES = (list, tuple)


def leaves(fetches: Any) -> list[Any]:
    """`tf.nest` would sort the keys of a dict, and those of a monitored run are hooks."""
    found = []
    pending = [fetches]
    for each in pending:
        if isinstance(each, SEQUENCES):
            pending += each
        elif isinstance(each, dict):
            pending += each.values()
        elif hasattr(type(each), "__attrs_attrs__"):
            pending += tf.nest.flatten(each)
        else:
            found.append(each)
    return found


def identity(flat: Iterable[Any]) -> tuple[Hashable, ...]:
    """A key that holds while the leaves are kept alive. TensorFlow 2 cannot hash a variable."""
    return tuple([each if type(each) is str else id(each) for each in flat])


def elements(graph: Any, fetches: Iterable[Any]) -> Iterator[Any]:
    """The tensors and operations of a flat list of fetches."""
    for fetch in fetches:
        is_variable = isinstance(fetch, tf.Variable)
        for part in [fetch] if is_variable else tf.nest.flatten(fetch, expand_composites=True):
            try:
                yield graph.as_graph_element(part)
            except (TypeError, ValueError, KeyError):
                continue  # The run itself will say what is wrong with it.


def operation_of(element: Any) -> Any:
    return element if isinstance(element, tf.Operation) else element.op


def ancestors(
    fetched: Iterable[Any], fed: Container[str] = (), *, control: bool = True
) -> Iterator[Any]:
    """The operations that the fetched elements need, nearest first. `fed` names tensors."""
    seen = set()
    pending = deque(fetched)
    while pending:
        element = pending.popleft()
        if element.name not in fed and (operation := operation_of(element)) not in seen:
            seen.add(operation)
            yield operation
            pending += (*(operation.control_inputs if control else ()), *operation.inputs)
