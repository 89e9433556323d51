"""Loops and branches, against counts made in plain Python."""

import random
from collections import Counter

import pytest
import tensorflow as tf

from tests.capture.session.running import ones, products, profile_of, profiles_of, rows, variable
from tfhooks_profile.capture.session import records

v1 = tf.compat.v1
pytestmark = pytest.mark.usefixtures("either_control_flow")
WIDTH = 4
ANY_ROWS = tf.TensorShape([None, WIDTH])
SCALAR = tf.TensorShape([])


def random_block(rng, depth):
    """A list of ("dense",), ("grow",), ("loop", modulus, block) and ("branch", block, block)."""
    block = []
    for _ in range(rng.randint(1, 2)):
        kind = rng.choice(
            ["dense", "grow", "loop", "loop", "branch"] if depth else ["dense", "grow"]
        )
        if kind == "loop":
            block.append((kind, rng.randint(2, 4), random_block(rng, depth - 1)))
        elif kind == "branch":
            block.append((kind, random_block(rng, depth - 1), random_block(rng, depth - 1)))
        else:
            block.append((kind,))
    return [*block, ("dense",)]


def build(block, h, seed, kernel):
    """`seed` comes from the data and the loop counters, and decides trip counts and branches."""
    for kind, *parts in block:
        if kind == "dense":
            h = tf.tanh(tf.matmul(h, kernel))
        elif kind == "grow":
            h = tf.pad(h, [[0, 1], [0, 0]])
        elif kind == "loop":
            h = tf.while_loop(
                lambda i, _, trips=seed % parts[0]: i < trips,
                lambda i, h, body=parts[1]: (i + 1, build(body, h, seed + i, kernel)),
                (0, h),
                shape_invariants=(SCALAR, ANY_ROWS),
            )[1]
        else:
            then, otherwise = (
                lambda h=h, part=part: build(part, h, seed, kernel) for part in parts
            )
            h = tf.cond(tf.equal(seed % 2, 0), then, otherwise)
    return h


def simulate(block, height, seed, totals, path=()):
    for at, (kind, *parts) in enumerate(block):
        if kind == "dense":
            totals["flops"] += 2 * height * WIDTH * WIDTH
        elif kind == "grow":
            height += 1
        elif kind == "loop":
            for i in range(seed % parts[0]):
                totals[(*path, at)] += 1
                height = simulate(parts[1], height, seed + i, totals, (*path, at))
        else:
            height = simulate(parts[seed % 2], height, seed, totals, (*path, at, seed % 2))
    return height


@pytest.mark.parametrize("case", range(6))
def test_random_nests_and_their_gradients_agree_with_plain_python(case):
    rng = random.Random(case)
    block = random_block(rng, depth=2)
    x, seed = v1.placeholder(tf.float32, ANY_ROWS), v1.placeholder(tf.int32, [])
    kernel = variable(WIDTH, WIDTH)
    loss = tf.reduce_sum(build(block, x, seed, kernel))
    cases = [(rng.randint(1, 3), value) for value in (0, 11, rng.randrange(12))]
    feeds = [{x: ones(height, WIDTH), seed: value} for height, value in cases]
    profiles = profiles_of([loss, tf.gradients(loss, [x, kernel])], *feeds)
    for (height, value), profile in zip(cases, profiles, strict=True):
        totals = Counter()
        simulate(block, height, value, totals)
        forward = totals.pop("flops")
        assert profile.uncounted == ()
        assert (products(profile, "forward"), products(profile)) == (forward, 3 * forward)
        iterations = sorted(loop.iterations for loop in profile.loops if loop.iterations)
        assert iterations == sorted(2 * list(totals.values()))


def test_a_nested_loop_has_its_parent_and_its_ops_have_it():
    x, kernel = v1.placeholder(tf.float32, ANY_ROWS), variable(WIDTH, WIDTH)

    def outer(i, h):
        step = lambda j, h: (j + 1, tf.matmul(h, kernel))  # noqa: E731
        return i + 1, tf.while_loop(lambda j, _: j < i, step, (0, h), name="inner")[1]

    y = tf.while_loop(lambda i, _: i < 4, outer, (0, x), name="outer")[1]
    profile = profile_of(y, {x: ones(2, WIDTH)})
    assert [(loop.name, loop.iterations, loop.parent) for loop in profile.loops] == [
        ("outer", 4, None),
        ("outer/inner", 0 + 1 + 2 + 3, "outer"),
    ]
    matmul = rows(profile)["outer/inner/MatMul"]
    assert (matmul.executions, matmul.loop) == (6, "outer/inner")


def test_a_loop_across_two_devices_is_counted_once():
    x, kernel = v1.placeholder(tf.float32, ANY_ROWS), variable(WIDTH, WIDTH)

    def body(i, h):
        with tf.device("CPU:1"):
            h = tf.pad(h @ kernel, [[0, 1], [0, 0]])
        return i + 1, h @ kernel

    y = tf.while_loop(lambda i, _: i < 3, body, (0, x))[1]
    profile = profile_of(y, {x: ones(2, WIDTH)}, config=v1.ConfigProto(device_count={"CPU": 2}))
    matmuls = {op.device: op.flops for op in profile.ops if op.category == "matmul"}
    assert matmuls == {"CPU:1": (2 + 3 + 4) * 32, "CPU:0": (3 + 4 + 5) * 32}
    assert [loop.iterations for loop in profile.loops] == [3]


def test_a_loop_that_never_iterates_is_listed_with_zero():
    trips, kernel = v1.placeholder(tf.int32, []), variable(WIDTH, WIDTH)
    y = tf.while_loop(lambda i, _: i < trips, lambda i, h: (i + 1, h @ kernel), (0, kernel * 1))[1]
    profile = profile_of(y, {trips: 0})
    assert [loop.iterations for loop in profile.loops] == [0]
    assert products(profile) == 0


def test_only_the_branch_taken_is_counted():
    x, flag = v1.placeholder(tf.float32, [3, 4]), v1.placeholder(tf.bool, [])
    other = variable(3, 4)
    y = tf.cond(flag, lambda: x - other, lambda: x * other) + x
    for taken, profile in zip(
        ["Sub", "Mul"],
        profiles_of(y, *({x: ones(3, 4), flag: value} for value in (True, False))),
        strict=True,
    ):
        assert {op.op_type: op.flops for op in profile.ops if op.flops} == {taken: 12, "AddV2": 12}


def _sum_over(sizes, term, parallel_iterations=10):
    """Independent iterations, which the runtime is free to run in any order."""
    table = v1.placeholder(tf.int32, [None, None])
    total = tf.while_loop(
        lambda i, _: i < tf.shape(table)[0],
        lambda i, total: (i + 1, total + tf.reduce_sum(term(table[i]))),
        (0, 0.0),
        parallel_iterations=parallel_iterations,
    )[1]
    return profile_of(total, {table: sizes})


def _matmul(size):
    return tf.matmul(tf.ones([size[0], size[1]]), tf.ones([size[1], size[2]]))


@pytest.mark.parametrize(
    "product",
    [_matmul, lambda size: tf.einsum("mk,nk->nm", tf.ones(size[:2]), tf.ones([size[2], size[1]]))],
)
def test_parallel_iterations_of_different_shapes_are_paired_exactly(product):
    rng = random.Random(0)
    sizes = list(zip(*(rng.sample(range(1, 200), 40) for _ in "mkn"), strict=True))
    profile = _sum_over(sizes, product)
    assert profile.uncounted == ()
    assert products(profile) == sum(2 * m * k * n for m, k, n in sizes)
    assert sum(op.flops for op in profile.ops if op.op_type == "Sum") == sum(
        m * n - 1 for m, _, n in sizes
    )


def test_sequential_iterations_are_paired_where_shapes_alone_would_not_tell():
    # Swapping the two values of k gives the same operands and results, and another count.
    sizes = [(2, 3, 5), (2, 7, 11), (13, 7, 5), (13, 3, 11)]
    profile = _sum_over(sizes, _matmul, parallel_iterations=1)
    assert profile.uncounted == ()
    assert products(profile) == sum(2 * m * k * n for m, k, n in sizes)


def test_an_invariant_that_changes_between_entries_is_never_guessed():
    def term(size):
        block = tf.ones([size[0]])
        # As many iterations as entries, so the counts alone would suggest one of each shape.
        body = lambda j, total: (j + 1, total + tf.reduce_mean(block, keepdims=False))  # noqa: E731
        return tf.while_loop(lambda j, _: j < size[1], body, (0, 0.0))[1]

    profile = _sum_over([(5, 0), (50, 0), (500, 3)], term)
    (mean,) = (op for op in profile.ops if op.op_type == "Mean")
    # A v2 loop may carry the invariant as a loop variable, which leaves a record each time.
    assert (mean.flops, [gap.name for gap in profile.uncounted]) in [
        (None, [mean.name]),
        (1500, []),
    ]


def test_a_step_that_reaches_the_record_cap_is_a_lower_bound(monkeypatch):
    monkeypatch.setattr(records, "RECORD_CAP", 200)
    trips = v1.placeholder(tf.int32, [])
    y = tf.while_loop(lambda i, _: i < trips, lambda i, h: (i + 1, h * 2), (0, variable(2) * 1))[1]
    short, long = profiles_of(y, {trips: 2}, {trips: 100})
    assert short.complete
    assert "stopped recording" in long.uncounted[0].reason
