"""What `Run.settings` says of a model, its data and a loop."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

from tfhooks_profile.adapters.settings import keras_settings, loop_settings, session_settings
from tfhooks_profile.capture.runtime import usage
from tfhooks_profile.capture.runtime.private.datasets import describe
from tfhooks_profile.capture.step.references import find_references

keras = tf.keras
ROWS = np.ones((8, 4), "float32")


def model_of(*layers, **options):
    model = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def line_of(thing):
    return f"tests/views/advice/test_settings.py:{inspect.getsourcelines(thing)[1]}"


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise AssertionError("no batch may be read")


def rows():
    yield from ROWS


def in_python(x):
    return tf.numpy_function(np.negative, [x], x.dtype)


def jittered(x):
    return x + np.random.normal(size=x.shape).astype("float32")


def jittered_rows():
    return (jittered(row) for row in ROWS)


@pytest.mark.parametrize(
    ("generator", "function", "draws"),
    [
        (rows, in_python, False),
        (jittered_rows, in_python, True),
        (rows, lambda x: tf.numpy_function(jittered, [x], x.dtype), True),
    ],
)
def test_python_that_names_random_numbers_is_taken_to_draw_them(generator, function, draws):
    data = tf.data.Dataset.from_generator(generator, output_signature=tf.TensorSpec([4]))
    assert ("random" in describe(data.map(function)).traits(())) == draws


@pytest.mark.parametrize(
    ("make", "regrouped"),
    [
        (lambda data: data.take(4).shuffle(4).repeat(), False),
        (lambda data: data.shuffle(8).take(4), True),
        (lambda data: tf.data.Dataset.zip((data.shuffle(8), data)), True),
        (lambda data: tf.data.Dataset.zip((data, data)).shuffle(8), False),
    ],
)
def test_a_shuffle_may_decide_which_elements_a_map_gets(make, regrouped):
    data = make(tf.data.Dataset.range(8)).map(lambda *each: sum(each) + 1)
    assert ("regrouped" in describe(data).traits(())) == regrouped


def test_compile_arguments_and_arrays():
    model = model_of(jit_compile=True, steps_per_execution=4)
    settings = keras_settings(
        model, {"x": {"a": ROWS}, "validation_data": (), "validation_freq": 2}
    )
    expected = {
        "jit_compile": True,
        "run_eagerly": False,
        "steps_per_execution": 4,
        "dtype_policy": "float32",
        "xla_accepted": True,
        "data": "arrays",
        "validation_freq": 2,
        "tensorflow": tf.__version__,
    }
    assert settings.items() >= expected.items()
    assert settings["call_line"].startswith("tests/views/advice/test_settings.py:")


def test_xla_is_not_accepted_with_a_lookup():
    model = keras.Sequential([keras.layers.StringLookup(vocabulary=["a"])])
    model.compile("sgd", "mse")
    assert keras_settings(model, {})["xla_accepted"] is False


def test_a_sequence_gives_the_users_lines_only():
    settings = keras_settings(model_of(), {"x": Batches()})
    assert (settings["data"], settings["data_class"]) == ("PyDataset", "Batches")
    assert (settings["workers"], settings["data_line"]) == (1, line_of(Batches.__getitem__))
    assert "on_epoch_end_line" not in settings


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda data: data.batch(2), {"prefetch": False, "cache": False, "autotune": True}),
        (lambda data: data.cache().prefetch(1).repeat(), {"prefetch": True, "cache": True}),
        (lambda data: data.prefetch(1).map(in_python), {"prefetch": False}),
        (lambda data: data.shuffle(7).batch(2), {"shuffle_buffer": 7}),
    ],
)
def test_what_a_pipeline_has_already(build, expected):
    data = build(tf.data.Dataset.from_tensor_slices(ROWS))
    assert keras_settings(model_of(), {"x": data}).items() >= expected.items()


@pytest.mark.parametrize(
    ("build", "batches"),
    [
        (lambda data: data.batch(4).cache().repeat().prefetch(1), 3),
        (lambda data: data.shuffle(3).repeat().map(tf.square).batch(4), 3),
        (lambda data: data.repeat(9).padded_batch(5), 2),
        (lambda data: data.batch(4), None),
        (lambda data: data.filter(lambda row: row > 0).batch(4).repeat(), None),
        (lambda data: data.repeat().filter(lambda row: row > 0).batch(4), None),
    ],
)
def test_the_length_of_one_pass_over_ten_repeated_rows(build, batches):
    arguments = {"x": build(tf.data.Dataset.range(10))}
    assert keras_settings(model_of(), arguments).get("batches_of_a_pass") == batches


@pytest.mark.parametrize(
    ("steps", "drops", "is_a_pass"), [(4, False, True), (3, False, False), (3, True, False)]
)
def test_whether_given_steps_read_all_ten_rows(steps, drops, is_a_pass):
    arguments = {"x": tf.data.Dataset.range(10).batch(3, drops), "steps_per_epoch": steps}
    assert keras_settings(model_of(), arguments)["epoch_is_a_pass"] == is_a_pass


def test_a_dataset_is_new_only_to_its_first_fit():
    arguments = {"x": tf.data.Dataset.range(10), "initial_epoch": 3}
    first, second = (keras_settings(model_of(), arguments) for _ in range(2))
    assert (first["data_is_new"], second["data_is_new"], first["initial_epoch"]) == (True, False, 3)


@pytest.mark.parametrize(
    ("more", "is_plain"),
    [
        ({"sample_weight": None, "validation_split": 0.0}, True),
        ({"sample_weight": ROWS}, False),
        ({"validation_split": 0.1}, False),
        ({"x": [ROWS, ROWS]}, False),
        ({"y": {"price": ROWS}}, False),
        ({"y": None}, False),
    ],
)
def test_whether_arrays_are_just_inputs_and_targets(more, is_plain):
    settings = keras_settings(model_of(), {"x": ROWS, "y": ROWS} | more)
    assert settings.get("plain_arrays", True) == is_plain


def test_a_stage_knows_that_it_follows_the_reading_of_a_variable():
    strength, data = tf.Variable(2.0), tf.data.Dataset.from_tensor_slices(ROWS).map(tf.square)
    assert "variables" not in describe(data).traits(())
    assert "variables" in describe(data.map(lambda row: row * strength).map(tf.square)).traits(())


def test_the_counter_of_enumerate_is_the_range_that_a_trace_shows():
    stages = describe(tf.data.Dataset.from_tensor_slices(ROWS).enumerate()).walk()
    assert [each.kind for each in stages] == ["Zip", "Range", "TensorSlice"]


def test_an_autotuner_that_was_turned_off_earlier_in_the_pipeline():
    options = tf.data.Options()
    options.autotune.enabled = False
    data = tf.data.Dataset.range(3).with_options(options).batch(2)
    assert keras_settings(model_of(), {"x": data})["autotune"] is False


def test_stages_know_their_lines_and_their_python():
    data = tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec((4,)))
    outer = describe(data.map(tf.function(in_python)).map(in_python))
    assert (outer.source, outer.runs_python) == (line_of(in_python), True)
    assert outer.inputs[0].runs_python
    assert outer.inputs[0].inputs[0].source == line_of(rows)


@pytest.mark.parametrize(
    ("module", "name", "loader"),
    [
        ("grain._src.python.dataset.dataset", "IterDataset", "grain"),
        ("torch.utils.data.dataloader", "DataLoader", "torch"),
        ("torch", "Tensor", None),
    ],
)
def test_another_packages_loader_is_not_taken_for_arrays(module, name, loader):
    data = type("Photos", (type(name, (), {"__module__": module}),), {})()
    settings = keras_settings(model_of(), {"x": data})
    assert settings["data"] == ("generator" if loader else "arrays")
    assert settings.get("loader") == loader


def test_a_loop_and_a_session():
    model = model_of()
    step = tf.function(lambda x: model(x), jit_compile=True)
    settings = loop_settings(find_references(step), [rows()])
    expected = {"jit_compile": True, "run_eagerly": False, "data_line": line_of(rows)}
    assert settings.items() >= expected.items()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        assert session_settings(session)["api"] == "session"


def test_a_model_that_was_never_compiled():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    assert "optimizer" not in keras_settings(model, {"x": ROWS})


def test_what_each_model_of_a_loop_leaves_behind(monkeypatch):
    sizes = iter([100, 110, 120, 900, 910, 920])
    monkeypatch.setattr(usage, "process_bytes", lambda: next(sizes))
    found = [keras_settings(model_of(), {}) for _ in range(6)]
    assert [each.get("memory_per_model") for each in found] == [None] * 4 + [10, 10]
    assert found[-1]["models_before"] == 5


def test_the_pipeline_of_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        data = tf.data.Dataset.from_tensor_slices(ROWS).map(in_python).prefetch(1)
        tf.compat.v1.data.make_initializable_iterator(data)
        settings = session_settings(session)
    assert (settings["serial_maps"], settings["prefetch"]) == ("in_python", True)


@pytest.mark.parametrize("order", ["parse batch", "batch parse", "parse decode batch"])
def test_a_session_knows_what_parses_single_rows(order):
    def parse(line):
        return tf.io.decode_csv(line, [[0.0]])

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        data = tf.data.Dataset.from_tensor_slices(["1", "2"])
        for stage in order.split():
            function = parse if stage == "parse" else lambda row: row + 1
            data = data.batch(2) if stage == "batch" else data.map(function)
        tf.compat.v1.data.make_initializable_iterator(data)
        parser = session_settings(session).get("row_parser")
    assert parser == ("parse" if order == "parse batch" else None)


def test_the_length_of_an_epoch_and_the_switch_for_eager_functions():
    model = model_of()
    assert not keras_settings(model, {}).keys() & {"steps_per_epoch", "functions_run_eagerly"}
    tf.config.run_functions_eagerly(True)
    try:
        settings = keras_settings(model, {"steps_per_epoch": np.int64(7)})
    finally:
        tf.config.run_functions_eagerly(False)
    assert (settings["steps_per_epoch"], settings["functions_run_eagerly"]) == (7, True)
