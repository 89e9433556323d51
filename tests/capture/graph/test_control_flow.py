"""Random nests of loops and branches, against a count in plain Python."""

import random

import numpy as np
import pytest
import tensorflow as tf

from tests.models.keras import products, profile_calls
from tfhooks_profile import count_flops
from tfhooks_profile.capture.graph.interpreter import UNDECIDED_BRANCH, UNDECIDED_LOOP

WIDTH = 3
PRODUCT = 2 * WIDTH * WIDTH
"""Per row."""
WEIGHTS = tf.Variable(np.eye(WIDTH, dtype="float32"))


def random_block(draw, depth, reshaping):
    def statement():
        kinds = (
            ["product"]
            + ["grow", "mask"] * reshaping
            + ["loop", "loop", "if", "case"] * bool(depth)
        )
        kind = draw.choice(kinds)
        branches = {"loop": 1, "if": 2, "case": 3}.get(kind, 0)
        blocks = [random_block(draw, depth - 1, reshaping) for _ in range(branches)]
        return kind, draw.randrange(5), blocks

    return [("product", 0, []), *(statement() for _ in range(draw.randint(1, 2)))][
        :: draw.choice([1, -1])
    ]


def expected(block, rows, data, turn):
    """Returns the FLOPs, the loop iterations and the rows that are left."""
    flops = iterations = 0
    for kind, offset, blocks in block:
        number = data[(offset + turn) % 5]
        runs = {
            "loop": [(blocks[0], inner) for inner in range(number)] if blocks else [],
            "if": [(blocks[number % 2], turn)] if len(blocks) == 2 else [],
            "case": [(blocks[number % 3], turn)] if len(blocks) == 3 else [],
        }.get(kind, [])
        flops += PRODUCT * rows * (kind == "product")
        iterations += len(runs) * (kind == "loop")
        rows = {"grow": rows + 1, "mask": min(rows, number + 1)}.get(kind, rows)
        for inside, inner in runs:
            more, turns, rows = expected(inside, rows, data, inner)
            flops, iterations = flops + more, iterations + turns
    return flops, iterations, rows


def build(block, x, data, turn):
    for kind, offset, blocks in block:
        number = data[(offset + turn) % 5]
        branches = [lambda inside=inside, x=x: build(inside, x, data, turn) for inside in blocks]
        if kind == "product":
            x = tf.tanh(x @ WEIGHTS)
        elif kind == "grow":
            x = tf.concat([x, x[:1]], 0)
        elif kind == "mask":
            x = tf.boolean_mask(x, tf.range(tf.shape(x)[0]) <= number)
        elif kind == "if":
            x = tf.cond(number % 2 == 0, *branches)
        elif kind == "case":
            x = tf.switch_case(number % 3, branches)
        else:
            _, x = tf.while_loop(
                lambda inner, _, number=number: inner < number,
                lambda inner, x, inside=blocks[0]: (inner + 1, build(inside, x, data, inner)),
                (0, x),
                shape_invariants=(tf.TensorShape(()), tf.TensorShape([None, WIDTH])),
            )
    return x


def random_data(draw):
    return [draw.randrange(4) for _ in range(5)]


@pytest.mark.parametrize("seed", range(40))
def test_forward_counts_agree_with_plain_python(seed):
    draw = random.Random(seed)
    block, data = random_block(draw, 2, reshaping=True), random_data(draw)
    function = tf.function(lambda x, data: build(block, x, data, 0), autograph=False)
    profile = count_flops(function, tf.ones((2, WIDTH)), tf.constant(data))
    iterations = sum(loop.iterations for loop in profile.loops)
    assert (products(profile), iterations) == expected(block, 2, data, 0)[:2]
    assert profile.uncounted == ()


@pytest.mark.parametrize("seed", range(8))
def test_real_steps_with_gradients_agree_with_plain_python(tmp_path, seed):
    draw = random.Random(100 + seed)
    block = random_block(draw, 2, reshaping=seed % 2)

    @tf.function(autograph=False)
    def step(x, data):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(build(block, x, data, 0))
        return loss, tape.gradient(loss, [x, WEIGHTS])

    calls = [(rows, random_data(draw)) for rows in (2, 2, 2)]
    seen = profile_calls(step, tmp_path, *([tf.ones((r, WIDTH)), tf.constant(d)] for r, d in calls))
    for (rows, data), (profile, _) in zip(calls, seen, strict=True):
        flops = expected(block, rows, data, 0)[0]
        assert (products(profile, "forward"), products(profile, "backward")) == (flops, 2 * flops)
        assert profile.uncounted == ()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_loop_that_runs_until_the_weights_say_stop(tmp_path, jit_compile):
    gain = tf.Variable(2 * tf.eye(WIDTH))

    @tf.function(jit_compile=jit_compile)
    def step(x):
        gain.assign_add(tf.eye(WIDTH))
        while tf.reduce_max(x) < 1000:
            x = x @ gain
        return x

    seen = profile_calls(step, tmp_path, *[[tf.ones((1, WIDTH))]] * 3)
    # The gain is 4, 5 and 6 in these steps: 4^5, 5^5 and 6^4 are the first powers past 1000.
    assert [products(profile) / PRODUCT for profile, _ in seen] == [5, 5, 4]


def repeated(x, times):
    return tf.while_loop(lambda i, _: i < times, lambda i, x: (i + 1, x @ WEIGHTS), (0, x))[1]


def with_gradient(forward, **options):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, drawn = forward(x)
        return drawn, y, tape.gradient(y, [x, WEIGHTS])

    return tf.function(step, **options)


def random_loop(x):
    times = tf.random.uniform((), 0, 6, tf.int32)
    return repeated(x, times), times


def random_branches_in_a_loop(x):
    taken = 0
    for _ in tf.range(6):
        if tf.random.uniform(()) < 0.5:
            x, taken = x @ WEIGHTS, taken + 1
    return x, taken


def random_loops_in_a_loop(x):
    total = 0
    for _ in tf.range(3):
        x, times = random_loop(x)
        total += times
    return x, total


@pytest.mark.parametrize(
    "forward", [random_loop, random_branches_in_a_loop, random_loops_in_a_loop]
)
def test_what_a_random_op_decides_is_read_from_the_trace(tmp_path, forward):
    tf.random.set_seed(1)
    for profile, (drawn, *_) in profile_calls(
        with_gradient(forward), tmp_path, *[[tf.ones((1, WIDTH))]] * 5
    ):
        assert (products(profile), profile.uncounted) == (3 * PRODUCT * int(drawn), ())


def test_under_xla_what_a_stateful_random_op_decides_is_a_lower_bound(tmp_path):
    @tf.function(jit_compile=True)
    def step(x):
        x = random_loop(x)[0] @ WEIGHTS
        return tf.cond(tf.random.uniform(()) < 0.5, lambda: x @ WEIGHTS, lambda: -x) @ WEIGHTS

    ((profile, _),) = profile_calls(step, tmp_path, [tf.ones((1, WIDTH))])
    assert products(profile) == 2 * PRODUCT
    assert [gap.reason for gap in profile.uncounted] == [UNDECIDED_LOOP, UNDECIDED_BRANCH]


def test_under_xla_a_stateless_random_op_decides_as_it_does_there(tmp_path):
    @tf.function(jit_compile=True)
    def step(x, seed):
        times = tf.cast(20 * tf.random.stateless_uniform((), seed), tf.int32)
        return times, repeated(x, times)

    calls = [[tf.ones((1, WIDTH)), tf.constant([seed, 0])] for seed in range(4)]
    for profile, (times, _) in profile_calls(step, tmp_path, *calls):
        assert products(profile) == PRODUCT * int(times)


def test_totals_from_a_trace_are_refused_where_their_order_matters(tmp_path):
    @tf.function
    def step(x):
        for _ in tf.range(40):
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(x, tf.TensorShape([None, WIDTH]))]
            )
            x = x @ WEIGHTS if tf.random.uniform(()) < 0.5 else tf.concat([x, x[:1]], 0)
        return x @ WEIGHTS

    ((profile, _),) = profile_calls(step, tmp_path, [tf.ones((1, WIDTH))])
    assert not profile.complete


def test_the_branch_taken_is_counted():
    def step(x, pick):
        return tf.cond(pick, lambda: x - x, lambda: x * x) + x

    for pick, op_type in ((True, "Sub"), (False, "Mul")):
        profile = count_flops(step, tf.ones((3, 4)), tf.constant(pick))
        assert {op.op_type: op.flops for op in profile.ops if op.flops} == {
            op_type: 12,
            "AddV2": 12,
        }


@pytest.mark.parametrize(
    ("rows_of", "rows"),
    [
        (lambda x: tf.gather(x, tf.unique(tf.constant([1, 1, 3, 1])).y), 2),
        (lambda x: tf.boolean_mask(x, x[:, 0] > 5), 3),
        (lambda x: tf.map_fn(lambda row: row + 1, x), 5),
        (lambda x: tf.scan(lambda total, row: total + row, x), 5),
        (
            lambda x: tf.RaggedTensor.from_tensor(x[..., None]).flat_values[:, :1] * tf.ones(WIDTH),
            15,
        ),
        (
            lambda x: (
                tf.TensorArray(tf.float32, 2, infer_shape=False)
                .write(0, x)
                .write(1, x[:2])
                .concat()
            ),
            7,
        ),
        (lambda x: tf.repeat(x, tf.cast(x[:, 0], tf.int32), axis=0), 0 + 3 + 6 + 9 + 12),
    ],
    ids=["unique", "mask", "map_fn", "scan", "ragged", "concat", "repeat"],
)
def test_shapes_that_values_decide(rows_of, rows):
    x = np.arange(15, dtype="float32").reshape(5, WIDTH)
    general = tf.function(
        lambda x: rows_of(x) @ WEIGHTS, input_signature=[tf.TensorSpec([None, WIDTH])]
    )
    profile = count_flops(general, x)
    assert (products(profile), profile.uncounted) == (rows * PRODUCT, ())
