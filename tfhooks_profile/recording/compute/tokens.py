"""Finds which of a batch's tensors are sequences of ids, and adds up their tokens."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfhooks_profile.model.profile import Profile, Shape
from tfhooks_profile.model.steps import LEAST_VOCABULARY_SHARE, PaddingSample, Shapes

Ranks = tuple[int, ...]
"""Of a batch's tensors. Batches with equal ranks are taken to hold the same things."""

_LOOKUPS = ("ResourceGather", "GatherV2", "Gather")
_SPREADS = ("BroadcastTo", "Tile", "Cumsum")
"""The ops by which a model gives each row its positions."""
_MOST_CUT = 2
"""A language model may cut the last token off its input, or add one at the start."""


class TokenInput(NamedTuple):
    position: int
    """Among the shapes of a step's input."""
    added: int
    """To the length of each sequence, before it is embedded."""


def ranks_of(shapes: Shapes) -> Ranks:
    return tuple(map(len, shapes))


def token_inputs(profile: Profile, shapes: Shapes) -> list[TokenInput]:
    """The inputs that the captured step embedded. Its input had these shapes."""
    tables: dict[Shape, list[int]] = defaultdict(list)
    for ids, rows in _lookups(profile):
        tables[ids].append(rows)
    lookups = []
    for ids, sizes in tables.items():
        count = sum(rows >= max(sizes) * LEAST_VOCABULARY_SHARE for rows in sizes)
        lookups += [ids] * max(min(count, len(sizes) - _spreads(profile, ids)), 1)
    free = {at: shape for at, shape in enumerate(shapes) if len(shape) == 2 and shape[1] > 1}
    found = []
    for size, length in lookups:
        near = [(abs(length - shape[1]), at) for at, shape in free.items() if shape[0] == size]
        if near and min(near)[0] <= _MOST_CUT:
            at = min(near)[1]
            found.append(TokenInput(at, length - free.pop(at)[1]))
    return found


def count_tokens(inputs: Sequence[TokenInput], shapes: Shapes) -> int:
    return sum(shapes[at][0] * max(shapes[at][1] + added, 0) for at, added in inputs)


def _spreads(profile: Profile, ids: Shape) -> int:
    """0 where the positions go through a sine, and so need no table."""
    if any(op.op_type == "Sin" for op in profile.ops):
        return 0
    ops = (op for op in profile.ops if op.op_type in _SPREADS and op.phase == "forward")
    return sum(op.output_shapes == (ids,) and op.dtype.startswith("int") for op in ops)


def _lookups(profile: Profile) -> Iterator[tuple[Shape, int]]:
    """The shape of the ids of each lookup in a table of vectors, and the rows of that table."""
    parameters = {layer.path: layer.parameters for layer in profile.layers}
    widths: dict[tuple[str | None, Shape, int], list[int]] = defaultdict(list)
    for op in profile.ops:
        if op.op_type not in _LOOKUPS or op.phase in ("backward", "optimizer"):
            continue
        table, ids = (*op.input_shapes, None, None)[:2]
        vectors = next(iter(op.output_shapes), None)
        if table and len(table) != 2:
            continue
        if ids and vectors and len(ids) == 2 and ids[1] > 1 and vectors[:-1] == ids:
            # A variable is given by its handle, which has no shape.
            rows = table[0] if table else parameters.get(op.layer or "", 0) // max(vectors[-1], 1)
            widths[op.layer, ids, rows].append(vectors[-1])
    for (layer, ids, rows), found in widths.items():
        # A quantized table has narrower ones beside it, with a scale for each of its rows.
        yield from [(ids, rows)] * (found.count(max(found)) if layer else len(found))


class Padding:
    """Weighted sums over the batches whose ids were looked at."""

    def __init__(self) -> None:
        self._padded: dict[tuple[Ranks, int], float] = defaultdict(float)
        self._tokens: dict[tuple[Ranks, int], float] = defaultdict(float)

    def add(self, shapes: Shapes, sample: PaddingSample) -> None:
        """Of inputs with one shape, the first stand for those with tokens, as in `token_inputs`."""
        left = {shape: iter(shares) for shape, shares in sample.shares.items()}
        ranks = ranks_of(shapes)
        for at, shape in enumerate(shapes):
            if shape in left:
                share, key = next(left[shape], None), (ranks, at)
                tokens = 0 if share is None else sample.weight * math.prod(shape)
                self._tokens[key] += tokens
                self._padded[key] += tokens * (share or 0)

    def among(self, inputs: list[TokenInput], ranks: Ranks) -> list[TokenInput]:
        """Without those that turned out to hold positions or the like, unless all did."""
        return [each for each in inputs if self._tokens.get((ranks, each.position)) != 0] or inputs

    def update(self, other: "Padding") -> None:
        for key, tokens in other._tokens.items():
            self._tokens[key] += tokens
            self._padded[key] += other._padded[key]

    def share(self, inputs: dict[Ranks, list[TokenInput]]) -> float | None:
        keys = [(ranks, each.position) for ranks, own in inputs.items() for each in own]
        tokens = sum(self._tokens.get(key, 0) for key in keys)
        return sum(self._padded.get(key, 0) for key in keys) / tokens if tokens else None
