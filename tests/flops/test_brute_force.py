"""The formulas against loops that visit every operation, on small random shapes."""

import itertools
from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.flops.shapes import flops, parts, total

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)
sizes = st.integers(0, 3)
positive = st.integers(1, 3)


def visits(*lengths):
    return sum(1 for _ in itertools.product(*map(range, lengths)))


@st.composite
def broadcastable(draw):
    batch = draw(st.lists(sizes, max_size=3))

    def operand():
        kept = batch[draw(st.integers(0, len(batch))) :]
        return tuple(draw(st.sampled_from([size, 1])) for size in kept)

    return operand(), operand()


@seeded
@given(broadcastable(), sizes, sizes, sizes, st.booleans(), st.booleans())
def test_a_batched_product_costs_two_for_each_term(batches, m, k, n, adj_x, adj_y):
    # A product of ones holds the number of terms in each of its sums.
    product = np.ones((*batches[0], m, k)) @ np.ones((*batches[1], k, n))
    x = (*batches[0], *((k, m) if adj_x else (m, k)))
    y = (*batches[1], *((n, k) if adj_y else (k, n)))
    for inputs in ([x, y], [x, None], [None, y]):
        found = flops("BatchMatMulV2", inputs, [product.shape], adj_x=adj_x, adj_y=adj_y)
        assert found == 2 * product.sum()


@st.composite
def einsums(draw):
    size = {label: draw(positive) for label in "abcde"}
    labels = [draw(st.text("abcde", max_size=4)) for _ in range(2)]
    kept = "".join(label for label in sorted(set("".join(labels))) if draw(st.booleans()))
    terms, shapes = [], []
    for term, batch in zip(labels, draw(broadcastable()), strict=True):
        at = draw(st.integers(0, len(term)))
        terms.append(f"{term[:at]}...{term[at:]}" if batch else term)
        shapes.append((*map(size.get, term[:at]), *batch, *map(size.get, term[at:])))
    return terms, shapes, kept


@seeded
@given(einsums())
def test_an_einsum_costs_its_sums_and_then_its_products(case):
    terms, shapes, kept = case
    additions, reduced, remaining = 0, [], []
    for term, shape, other in zip(terms, shapes, reversed(terms), strict=True):
        remaining.append("..." + "".join(sorted(set(term) & set(kept + other) - {"."})))
        counts = np.einsum(f"{term}->{remaining[-1]}", np.ones(shape))
        additions += (counts - 1).sum()
        reduced.append(np.ones_like(counts))
    products = np.einsum(f"{','.join(remaining)}->...{kept}", *reduced)
    contracts = bool(set("".join(remaining)) - set(kept + "."))

    found = parts("Einsum", shapes, [products.shape], equation=f"{','.join(terms)}->...{kept}")
    assert total(found, "reduction") == additions
    assert total(found, "matmul") == (2 * products.sum() if contracts else 0)
    assert total(found, "elementwise") == (0 if contracts else products.size)


@seeded
@given(einsums())
def test_an_einsum_of_one_operand_only_adds(case):
    (term, _), (shape, _), kept = case
    equation = f"{term}->...{''.join(label for label in kept if label in term)}"
    counts = np.einsum(equation, np.ones(shape))
    found = parts("Einsum", [shape], [counts.shape], equation=equation)
    assert total(found) == total(found, "reduction") == (counts - 1).sum()


@st.composite
def windows(draw, dimensions):
    """For each axis: its length, and the padded positions under each window."""
    axes = []
    for _ in range(dimensions):
        kernel, stride, dilation = draw(positive), draw(positive), draw(st.integers(1, 2))
        before, after, length = draw(sizes), draw(sizes), draw(st.integers(5, 6))
        starts = range(-before, length + after, stride)
        placed = [range(start, start + kernel * dilation, dilation) for start in starts]
        axes.append((length, [window for window in placed if window[-1] < length + after]))
    return axes


def geometry(axes):
    """The input's, the kernel's and the output's spatial shapes, and the taps of each window."""
    lengths, placed = zip(*axes, strict=True)
    taps = [len(list(itertools.product(*window))) for window in itertools.product(*placed)]
    return lengths, [len(each[0]) for each in placed], [len(each) for each in placed], taps


def laid_out(first, batch, space, channels):
    return (batch, channels, *space) if first else (batch, *space, channels)


@seeded
@given(st.data(), st.sampled_from([2, 3]), st.booleans(), sizes, positive, positive, positive)
def test_a_convolution_and_each_gradient_cost_two_for_each_tap(
    data, dimensions, first, batch, groups, reads, writes
):
    space, window, placed, taps = geometry(data.draw(windows(dimensions)))
    x = laid_out(first, batch, space, groups * reads)
    y = laid_out(first, batch, placed, groups * writes)
    layout = ("NC{}" if first else "N{}C").format("DHW"[-dimensions:])
    dense = (f"Conv{dimensions}D", (*window, reads, groups * writes), reads)
    depthwise = ("DepthwiseConv2dNative", (*window, groups, writes), 1)
    for name, kernel, channels in [dense, depthwise][: 4 - dimensions]:
        expected = 2 * sum(taps) * visits(batch, groups, channels, writes)
        for op_type, inputs, output in [
            (name, [x, kernel], y),
            (f"{name}BackpropInput", [None, kernel, y], x),
            (f"{name}BackpropFilter", [x, None, y], kernel),
        ]:
            assert total(parts(op_type, inputs, [output], data_format=layout), "conv") == expected


@seeded
@given(st.data(), st.sampled_from([2, 3]), st.booleans(), sizes, positive)
def test_pooling_costs_what_a_loop_over_its_windows_does(data, dimensions, first, batch, channels):
    space, window, placed, taps = geometry(data.draw(windows(dimensions)))
    x, y = laid_out(first, batch, space, channels), laid_out(first, batch, placed, channels)
    ksize = laid_out(first, 1, window, 1)
    taps *= visits(batch, channels)
    combined, once, spread = sum(each - 1 for each in taps), len(taps), sum(taps)
    assert once == prod(y)
    suffix = "3D" if dimensions == 3 else ""
    assert flops(f"MaxPool{suffix}", [x], [y], ksize=ksize) == combined
    assert flops(f"AvgPool{suffix}", [x], [y], ksize=ksize) == combined + once
    assert flops(f"MaxPool{suffix}Grad", [x, y, y], [x], ksize=ksize) == combined + once
    assert flops(f"AvgPool{suffix}Grad", [None, y], [x], ksize=ksize) == once + spread
