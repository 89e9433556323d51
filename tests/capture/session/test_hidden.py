"""Work that the partition graphs do not show."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import ops

from tests.capture.session.running import ones, products, profile_of, profiles_of, rows, variable

v1 = tf.compat.v1
pytestmark = pytest.mark.usefixtures("graph")
ROW = 2 * 4 * 4


def rows_of_four():
    return v1.placeholder(tf.float32, [None, 4], name="x")


def repeat(times, step, h):
    return tf.while_loop(lambda i, _: i < times, lambda i, h: (i + 1, step(h)), (0, h))[1]


def test_a_compiled_call_is_counted_from_its_graph_at_each_batch_size():
    x, kernel = rows_of_four(), variable(4, 4)
    compiled = tf.function(lambda x: repeat(3, lambda h: h @ kernel, x), jit_compile=True)
    y = compiled(x) @ kernel
    for batch, profile in zip(
        [2, 5], profiles_of(y, {x: ones(2, 4)}, {x: ones(5, 4)}), strict=True
    ):
        assert profile.uncounted == ()
        assert profile.compiled
        assert products(profile) == (3 + 1) * batch * ROW
        assert [loop.iterations for loop in profile.loops] == [3]


def test_a_compiled_call_has_a_gradient_and_a_result_that_is_only_fetched():
    x, kernel = rows_of_four(), variable(4, 4)
    compiled = tf.function(lambda x: (x @ kernel, (2 * x) @ kernel), jit_compile=True)
    trained, fetched = compiled(x)
    profile = profile_of([tf.reduce_sum(trained), fetched], {x: ones(5, 4)})
    assert products(profile) == 2 * 5 * ROW


def test_a_compiled_call_in_a_loop_counts_once_for_each_iteration():
    x, kernel, trips = rows_of_four(), variable(4, 4), v1.placeholder(tf.int32, [])
    compiled = tf.function(lambda h, w: tf.concat([h @ w, h[:1]], 0), jit_compile=True)
    profile = profile_of(
        repeat(trips, lambda h: compiled(h, kernel * 1), x), {x: ones(2, 4), trips: 3}
    )
    assert profile.uncounted == ()
    assert products(profile) == (2 + 3 + 4) * ROW


def test_a_compiled_loop_that_values_decide_is_uncounted():
    x, kernel, trips = rows_of_four(), variable(4, 4), v1.placeholder(tf.int32, [])
    compiled = tf.function(lambda x, n: repeat(n, lambda h: h @ kernel, x), jit_compile=True)
    profile = profile_of(compiled(x, trips), {x: ones(2, 4), trips: 3})
    assert "trip count" in profile.uncounted[0].reason


def test_a_call_that_is_not_inlined_keeps_its_ops_apart_from_their_namesakes():
    x, small, wide = rows_of_four(), variable(4, 4), variable(4, 32)
    call = tf.function(
        lambda h: tf.tanh(tf.matmul(h, wide)), experimental_attributes={"_noinline": True}
    )
    profile = profile_of(call(tf.matmul(x, small)), {x: ones(5, 4)})
    assert profile.uncounted == ()
    assert rows(profile)["MatMul"].flops == 5 * ROW
    assert products(profile) == 5 * ROW + 2 * 5 * 4 * 32


def test_a_loop_that_is_not_lowered_is_counted_from_its_graph():
    x, kernel = rows_of_four(), variable(4, 4)
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        y = repeat(3, lambda h: h @ kernel, x)
    profile = profile_of(y, {x: ones(5, 4)})
    assert not any(op.op_type == "LoopCond" for op in profile.ops)
    assert (profile.uncounted, products(profile)) == ((), 3 * 5 * ROW)


def auto_clustering():
    config = v1.ConfigProto()
    config.graph_options.optimizer_options.global_jit_level = v1.OptimizerOptions.ON_1
    config.graph_options.optimizer_options.cpu_global_jit = True
    return config


def test_auto_clustered_training_has_the_same_products():
    x, first, second = rows_of_four(), variable(4, 4), variable(4, 4)
    loss = tf.reduce_sum(tf.tanh(tf.nn.relu(x @ first) @ second))
    train = v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())
    feeds = [{x: ones(batch, 4)} for batch in (5, 7)]
    profiles = profiles_of(train, *feeds, config=auto_clustering())
    assert profiles[0].compiled
    assert [(each.uncounted, products(each)) for each in profiles] == [
        ((), 5 * 5 * ROW),
        ((), 5 * 7 * ROW),
    ]


@pytest.mark.usefixtures("either_control_flow")
def test_a_cluster_inside_a_loop_is_uncounted():
    x, kernel, trips = rows_of_four(), variable(4, 4), v1.placeholder(tf.int32, [])
    y = repeat(trips, lambda h: tf.tanh(tf.nn.relu(h @ kernel + 1) @ kernel) * 2, x)
    profile = profile_of(y, {x: ones(5, 4), trips: 3}, config=auto_clustering())
    assert not profile.complete


def test_the_input_pipelines_functions_are_not_the_steps():
    data = tf.data.Dataset.from_tensors(ones(5, 4)).repeat().map(lambda x: tf.matmul(x, ones(4, 4)))
    y = tf.matmul(v1.data.make_one_shot_iterator(data).get_next(), variable(4, 4))
    profile = profile_of(y)
    assert (profile.uncounted, products(profile)) == ((), 5 * ROW)


def test_a_formula_registered_with_tensorflow_counts_an_op_that_we_cannot(monkeypatch):
    def flops_of_python(graph, node):
        return ops.OpStats("flops", 77)

    registry = ops._stats_registry
    monkeypatch.setattr(registry, "_registry", dict(registry._registry))
    y = tf.numpy_function(lambda x: x, [variable(2)], tf.float32)
    ops.RegisterStatistics("PyFunc", "flops")(flops_of_python)
    assert profile_of(y).flops == 77
    monkeypatch.undo()
    assert [gap.op_type for gap in profile_of(y).uncounted] == ["PyFunc"]


def test_a_session_without_partition_graphs_runs_and_says_why_it_has_no_count():
    config = v1.ConfigProto(experimental={"disable_output_partition_graphs": True})
    profile = profile_of(variable(4, 4) @ variable(4, 4), config=config)
    assert "disable_output_partition_graphs" in profile.uncounted[0].reason
