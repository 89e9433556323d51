import inspect
import pickle
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.tuning.jobs import X, Y, mlp, trial, tried
from tfhooks_profile import tune
from tfhooks_profile.tuning import arrays, candidates, feeding, pipelines, precision, runner
from tfhooks_profile.tuning.batches import values_of
from tfhooks_profile.tuning.changes import Change
from tfhooks_profile.tuning.input_checks import InputChecks
from tfhooks_profile.tuning.job import Job
from tfhooks_profile.tuning.sources import line_of_call


def test_the_kept_arguments_train_to_the_same_weights(monkeypatch):
    monkeypatch.setattr(runner.Round, "_step_seconds", lambda _: 1e-3)
    data = tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda x, y: True)
    data = data.shuffle(22, seed=1).map(lambda x, y: (x / 2, y)).batch(3)
    model = mlp()
    weights = model.get_weights()
    settings = "jit_compile steps_per_execution cache prefetch autotune in_memory batch_size"
    tuning = tried(settings, model, data, profiled=True, epochs=2)
    assert tuning.compile_arguments == {"jit_compile": True, "steps_per_execution": 8}
    assert trial(tuning, "prefetch").source.startswith("tests/tuning/")
    assert trial(tuning, "batch_size=12").note.startswith("A larger batch")
    assert trial(tuning, "batches held").note.startswith("The most")
    model.fit(data, epochs=2, verbose=0)
    expected = model.get_weights()
    model.set_weights(weights)
    model.compile("sgd", "mse", **tuning.compile_arguments)
    model.fit(**tuning.fit_arguments, verbose=0)
    for found, weight in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_allclose(found, weight, atol=1e-5)


def test_a_model_that_needs_its_callback_is_told_that_tune_runs_none():
    class Pruned(keras.layers.Layer):
        def call(self, x):
            tf.debugging.assert_positive(-tf.size(x), "It requires the UpdatePruningStep callback")
            return x

        def compute_output_shape(self, shape):
            return shape

    model = keras.Sequential([mlp(), Pruned()])
    model.compile("sgd", "mse", jit_compile=False)
    with pytest.raises(ValueError, match=r"tune runs no callbacks: .*UpdatePruningStep"):
        tune(model, X, Y, seconds=5, callbacks=[keras.callbacks.TerminateOnNaN()])


def test_a_fit_that_prepares_its_data_is_not_given_prepared_batches():
    class Preparing(keras.Sequential):
        def fit(self, x, **arguments):
            self.is_fitting = True
            try:
                return super().fit(x.map(lambda rows: (rows["x"], rows["y"])), **arguments)
            finally:
                self.is_fitting = False

        def train_step(self, batch):
            assert self.is_fitting
            return super().train_step(batch)

    model = Preparing([mlp()])
    model.compile("sgd", "mse", jit_compile=False)
    data = tf.data.Dataset.from_tensor_slices({"x": X, "y": Y}).batch(3)
    tuning = tried("jit_compile in_memory", model, data, profiled=True, epochs=2)
    assert tuning.compile_arguments == {"jit_compile": True}
    assert trial(tuning, "batches held").note.startswith("The most")


class PythonNoise(keras.layers.Layer):
    def call(self, x):
        return x + np.float32(np.random.rand())


class NotForXla(keras.layers.Layer):
    def call(self, x):
        return x + tf.strings.to_number(tf.strings.as_string(x))


class OwnStep(keras.Sequential):
    def train_step(self, batch):
        return {"loss": tf.reduce_mean(self(batch[0]) ** 2)}


@pytest.mark.parametrize("kind", [keras.Sequential, OwnStep])
def test_a_graph_that_would_freeze_pythons_random_numbers_is_not_kept(kind):
    np.random.seed(0)
    model = kind([keras.Input((3,)), PythonNoise(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    model.set_weights([np.ones((3, 1)), np.zeros(1)])
    tuning = tried("run_eagerly", model, X, Y, batch_size=11)
    assert "freezes" in trial(tuning, "run_eagerly").note


def test_an_error_and_a_batch_too_large_are_rows_with_their_reasons(monkeypatch):
    monkeypatch.setattr(candidates.headroom, "free_bytes", lambda: 1)
    tuning = tried("jit_compile batch_size", mlp(NotForXla()), X, Y, batch_size=4, profiled=True)
    assert trial(tuning, "jit_compile").note.startswith(
        "It raised InvalidArgumentError: Detected uns"
    )
    assert trial(tuning, "batch_size").note.startswith("It needs about")


def test_xla_is_not_kept_where_shapes_keep_coming():
    data = tf.data.Dataset.range(1, 9).map(
        lambda rows: (tf.ones((2, rows, 3)), tf.ones((2, rows, 1)))
    )
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    assert "8 batches had 8 shapes" in trial(tried("jit_compile", model, data), "jit").note


def test_steps_per_execution_divides_a_given_epoch(monkeypatch):
    monkeypatch.setattr(runner.Round, "_step_seconds", lambda _: 1e-3)
    data = tf.data.Dataset.from_tensors((X, Y)).repeat()
    assert trial(tried("", mlp(), data, steps_per_epoch=70), "steps").name.endswith("=35")


def test_a_copy_in_mixed_precision_keeps_its_output_in_full():
    model = mlp(keras.layers.Dense(4))
    copy = precision.in_mixed_precision(Job(model, None, {}, ()), "mixed_bfloat16")
    assert [layer.compute_dtype for layer in copy.layers] == ["bfloat16", "float32"]
    assert [layer.compute_dtype for layer in model.layers] == ["float32", "float32"]


@pytest.mark.parametrize("shuffle", [True, False])
def test_sliced_arrays_and_their_code_give_each_row_once_in_each_epoch(shuffle):
    x, y = np.arange(22.0)[:, None], np.arange(22)
    job = Job(mlp(), None, {"x": x, "y": y, "batch_size": 8, "shuffle": shuffle}, ())
    pasted = {"tf": tf, "x": x, "y": y}
    tf.random.set_seed(1)
    exec(arrays.code(job).rpartition("\n")[0], pasted)
    for dataset in (arrays.sliced(job)["x"], pasted["dataset"]):
        epochs = [list(dataset.as_numpy_iterator()) for _ in range(2)]
        assert [(len(rows), rows.dtype) for rows, _ in epochs[0]] == [
            (n, "float32") for n in (8, 8, 6)
        ]
        assert all((rows[:, 0] == labels).all() for rows, labels in epochs[0])
        first, second = (np.concatenate([labels for _, labels in each]).tolist() for each in epochs)
        assert sorted(first) == sorted(second) == list(range(22))
        assert (first != second) == shuffle
    tf.random.set_seed(None)


def two_outputs():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, [keras.layers.Dense(1)(inputs) for _ in range(2)])
    model.compile("sgd", ["mse", "mse"])
    return model


@pytest.mark.parametrize(
    ("make", "given"),
    [
        (mlp, {"y": np.arange(22) % 3, "class_weight": {0: 1.0, 1: 5.0, 2: 0.2}}),
        (two_outputs, {"y": [Y, 2 * Y], "sample_weight": np.linspace(0, 3, 22)}),
    ],
)
def test_sliced_arrays_keep_the_weights_of_classes_and_samples(make, given):
    model, given = make(), {"x": X, "batch_size": 11, "shuffle": False, "verbose": 0} | given
    first = model.get_weights()
    expected = model.fit(**given).history["loss"]
    model.set_weights(first)
    found = model.fit(**arrays.sliced(Job(model, None, given, ()))).history["loss"]
    assert found == pytest.approx(expected, rel=1e-5)


def test_a_check_reads_no_further_than_it_looks():
    made = []

    def numbers():
        while True:
            made.append(len(made))
            yield made[-1]

    data = tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec((), tf.int32))
    assert values_of(data, 32) == made == list(range(32))


def test_a_generator_that_shuffles_at_its_end_is_not_cached(monkeypatch):
    # That earlier check sees the shuffle only if a fit's prefetching reaches the end meanwhile.
    monkeypatch.setattr(InputChecks, "repeats", lambda *_: True)
    order = np.arange(40) % 22

    def batches():
        yield from ((X[[row]], Y[[row]]) for row in order)
        np.random.default_rng(0).shuffle(order)

    spec = tf.TensorSpec((1, 3)), tf.TensorSpec((1, 1))
    data = tf.data.Dataset.from_generator(batches, output_signature=spec)
    assert "in the next epoch" in trial(tried("cache", mlp(), data), "cache").note


class Curriculum(keras.utils.Sequence):
    def __init__(self):
        super().__init__()
        self.level = 0

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return X + self.level, Y


def test_a_loader_with_workers_sees_what_a_callback_sets_on_the_original():
    loader = Curriculum()
    given = feeding.with_workers(Job(mlp(), None, {"x": loader}, ()), 4)
    loader.level = 3
    for fed in (given["x"], pickle.loads(pickle.dumps(given["x"]))):
        assert (fed[0][0] == X + 3).all()
        assert (given.get("workers") or fed.workers) == 4
    assert getattr(loader, "workers", 1) == 1


@pytest.mark.parametrize("steps", [None, 2])
def test_workers_are_charged_the_wait_that_keras_2_has_after_each_epoch(monkeypatch, steps):
    def noting(self, changes, against):
        seconds[bool(changes)] = time_round(self, changes, against)
        return 1.0

    seconds, time_round = {}, runner.KerasRunner.time_round
    monkeypatch.setattr(runner.Round, "run", lambda *_: 0.5)
    monkeypatch.setattr(runner.KerasRunner, "time_round", noting)
    tried("workers", mlp(), Curriculum(), steps_per_epoch=steps)
    # Its queue has a timeout of 5 s, and an epoch has two steps.
    assert seconds == {False: 0.5, True: 3.0 if keras.__version__.startswith("2") else 0.5}


def test_an_error_on_several_replicas_gives_its_first_cause():
    message = (
        "Graph execution error:\n\nDetected at node cond\n2 root error(s) found.\n"
        "  (0) INVALID_ARGUMENT:  No value.\n\t [[{{node cond}}]]\n"
        "  (1) CANCELLED:  Stopped.\n0 successful operations."
    )
    assert runner._reason(ValueError(message)) == "No value."


def test_a_cache_inside_a_loader_is_placed_there_and_not_behind_the_augmentation(tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats" / "a.txt").write_text("a")
    (script := tmp_path / "train.py").write_text(
        "data = keras.utils.text_dataset_from_directory(folder)\n"
        "data = data.map(lambda x, y: (x, tf.random.shuffle(y)))\n"
        "model.fit(data)\n"
    )
    data = keras.utils.text_dataset_from_directory(str(tmp_path))
    data = data.map(lambda x, y: (x, tf.random.shuffle(y)))
    job = Job(None, None, {"x": data}, ((str(script), 3),))
    assert candidates._cache(job, pipelines.cache_place(data, bool)).source.endswith("train.py:1")


def test_the_lines_for_a_cache_keep_a_shuffle_that_the_user_did_not_write(tmp_path):
    def code(data):
        job = Job(None, None, {"x": data}, ())
        return candidates._cache(job, pipelines.cache_place(data, bool)).code

    (tmp_path / "cats").mkdir()
    for name in "abc":
        (tmp_path / "cats" / f"{name}.txt").write_text(name)
    texts = code(keras.utils.text_dataset_from_directory(str(tmp_path), batch_size=2))
    assert "batch_size=None, and put .shuffle(16).batch(2) after the cache." in texts
    assert texts.endswith("batch the validation data too.")
    files = tf.data.Dataset.list_files(str(tmp_path / "cats" / "*")).map(tf.io.read_file)
    assert code(files).endswith("add .shuffle(3) after the cache.")


def test_a_cache_among_several_lambdas_has_the_line_of_its_own():
    data = tf.data.Dataset.from_tensor_slices(X).map(lambda x: x + 1)
    data, line = data.map(lambda x: x / 2), inspect.currentframe().f_lineno
    data = data.map(lambda x: x + tf.random.normal(())).batch(2)
    job = Job(None, None, {"x": data}, ((__file__, 1),))
    cache = candidates._cache(job, pipelines.cache_place(data, bool))
    assert cache.source == f"tests/tuning/test_tune.py:{line}"


def test_a_cache_among_the_lambdas_of_one_line_says_which():
    data = tf.data.Dataset.from_tensors(X).map(lambda x: x + 1).map(lambda y: tf.random.shuffle(y))
    job = Job(None, None, {"x": data}, ((__file__, 1),))
    assert "number 1 of the 2" in candidates._cache(job, pipelines.cache_place(data, bool)).code


def test_several_steps_in_a_call_are_a_doubt_for_checkpoints_and_later_fits(tmp_path):
    (script := tmp_path / "train.py").write_text("m.fit(a)\nm.fit(b, steps_per_epoch=10)")
    saving = keras.callbacks.ModelCheckpoint("model.keras", save_freq=10)
    job = Job(None, None, {"callbacks": [saving]}, ((str(script), 1),), is_disposable=True)
    assert "once in 16 steps, not 10" in candidates._checkpoints(job, 8)
    assert not candidates._checkpoints(job, 5)
    assert "other calls" in candidates._later_calls(job)
    assert not candidates._later_calls(replace(job, arguments={"steps_per_epoch": 10}))


def test_validation_batches_of_any_length_are_a_doubt_about_xla():
    rows = tf.data.Dataset.range(1, 9).map(tf.range)
    fixed, padded = rows.padded_batch(3, 8), rows.padded_batch(3)

    def minded(x, validation):
        job = Job(None, None, {"x": x, "validation_data": validation}, ())
        xla = candidates._minding_validation(Change(name="XLA", setting="jit_compile"), job)
        return bool(xla.apart), bool(xla.confirm)

    assert minded(X, (X, Y)) == minded(X, fixed) == (False, False)
    assert minded(X, padded) == minded(fixed, padded) == (True, False)
    assert minded(padded, padded) == (False, True)


def test_a_graph_that_would_break_the_validation_is_not_kept():
    class Eager(keras.Sequential):
        def test_step(self, batch):
            return {"error": self(batch[0]).numpy().mean()}

    model = Eager([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    tuning = tried("run_eagerly", model, X, Y, batch_size=11, validation_data=(X, Y))
    assert trial(tuning, "run_eagerly").note.startswith("It raised AttributeError")
    assert (model.test_function, model.run_eagerly) == (None, True)


def test_an_installed_callback_with_batch_hooks_is_named():
    library = {"Callback": keras.callbacks.Callback}
    source = "class Cyclic(Callback):\n    def on_train_batch_end(self, batch, logs): pass"
    exec(compile(source, "/lib/site-packages/schedules.py", "exec"), library)
    callbacks = [library["Cyclic"](), keras.callbacks.TerminateOnNaN()]
    job = Job(None, None, {"callbacks": callbacks}, ())
    assert "that Cyclic will be called once in 8" in candidates._installed_batch_callbacks(job, 8)


@pytest.mark.parametrize(("given", "is_apart"), [({}, False), ({"validation_split": 0.2}, True)])
def test_a_hook_of_the_validations_batches_is_not_called_less_often(given, is_apart):
    class Counting(keras.callbacks.Callback):
        def on_test_batch_end(self, batch, logs=None):
            pass

    job = Job(None, None, {"callbacks": [Counting()], **given}, ())
    assert ("your Counting" in candidates._batch_callback(job)) == is_apart


def test_the_calls_after_the_fit_work_with_the_lines_for_several_steps_in_a_call(monkeypatch):
    monkeypatch.setattr(runner.Round, "_step_seconds", lambda _: 1e-3)
    model = mlp()
    lines = trial(tried("", model, X, Y, batch_size=2), "steps_per_execution=11").code.splitlines()
    model.compile("sgd", "mse", steps_per_execution=11)
    model.fit(X, Y, batch_size=2, verbose=0)
    exec("\n".join(lines[1:]), {"model": model})
    assert model.predict_on_batch(X).shape == Y.shape
    error = np.mean((model(X) - Y) ** 2)
    assert model.evaluate(((X, Y) for _ in range(3)), verbose=0) == pytest.approx(error, 1e-4)


@pytest.mark.parametrize(
    ("lengths", "caveat"), [([1] * 32 + [9] * 32, "5 times"), ([1, 9] * 32, "")]
)
def test_batches_in_order_of_size_are_told_from_those_that_were_timed(monkeypatch, lengths, caveat):
    monkeypatch.setattr(runner.Round, "_step_seconds", lambda _: 1.0)
    data = tf.data.Dataset.from_tensor_slices(lengths)
    data = data.map(lambda length: (tf.ones((2, length, 3)), tf.ones((2, length, 1))))
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    tuning = tried("", model, data)
    assert (bool(tuning.caveat), caveat in tuning.caveat) == (bool(caveat), True)


def test_a_line_is_given_only_where_one_call_fits(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("re.compile('a')\nmodel.compile()\nd = (d.map(parse)\n  .map(lambda x: x))\n")
    assert line_of_call([str(script)], "compile") == "train.py:2"
    assert line_of_call([str(script)], "map", "lambda") == "train.py:4"
    assert line_of_call([str(script)], "map") is None


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "120", True, None])
def test_bad_seconds_are_refused(seconds):
    with pytest.raises((TypeError, ValueError), match="seconds must be"):
        tune(None, X, Y, seconds=seconds)


def test_a_job_that_cannot_train_is_refused():
    with pytest.raises(TypeError, match="compiled Keras model"):
        tune(len, X, Y)
    with pytest.raises(ValueError, match=r"Call compile\(\) first"):
        tune(keras.Sequential([keras.layers.Dense(1)]), X, Y)
    with pytest.raises(TypeError, match="batchsize"):
        tune(mlp(), X, Y, batchsize=4)
    with pytest.raises(TypeError, match="epochs must be a number"):
        tune(mlp(), X, Y, epochs="3")
    with pytest.raises(ValueError, match="holds no batch"):
        tune(mlp(metrics=["mae"]), X[:0], Y[:0])


@pytest.mark.parametrize(("given", "batches", "steps"), [(500, 8, 24), (5, 8, 15), (5, None, 15)])
def test_an_epoch_ends_with_the_data(given, batches, steps):
    job = Job(None, None, {"epochs": 4, "initial_epoch": 1, "steps_per_epoch": given}, ())
    assert job.total_steps(batches) == steps
