import json
import subprocess
import sys

import pytest

TRAINING = """\
import atexit, pathlib, sys
assert "tensorflow" not in sys.modules, "too early for the script to configure"
import keras, numpy as np
print("loading", sys.argv[1:])
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
atexit.register(pathlib.Path("at-exit").touch)
try:
    model.fit(np.ones((8, 3)), np.ones(8), 2, callbacks=[keras.callbacks.CSVLogger("log.csv")])
finally:
    pathlib.Path("finally").touch()
"""


@pytest.fixture
def tune(tmp_path):
    def invoke(source, *options):
        (tmp_path / "train.py").write_text(source)
        command = [sys.executable, "-m", "tfhooks_profile", "tune", *options, "train.py", "--help"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)

    return invoke


def test_the_first_fit_is_tuned_and_nothing_after_it_runs(tune, tmp_path):
    result = tune(TRAINING, "--seconds", "0.01", "--format", "json")
    assert result.returncode == 0, result.stderr
    trials = {trial["name"]: trial for trial in json.loads(result.stdout)["trials"]}
    assert trials["jit_compile=True"]["note"] == "The time was too short to tell."
    assert trials["jit_compile=True"]["source"] == "train.py:6"
    assert trials["sliced arrays"]["source"] == "train.py:9"
    assert "loading ['--help']" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


def test_the_lines_to_change_are_the_scripts_and_not_a_librarys(tune, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "hub.py").write_text(
        "def call(method, *args, **options):\n    return method(*args, **options)\n"
    )
    source = TRAINING.replace("import keras", "sys.path.append('site-packages'); import hub, keras")
    for method in ("model.compile", "model.fit"):
        source = source.replace(f"{method}(", f"hub.call({method}, ")
    trials = json.loads(tune(source, "--seconds", "0.01", "--format", "json").stdout)["trials"]
    sources = {trial["name"]: trial["source"] for trial in trials}
    assert (sources["jit_compile=True"], sources["sliced arrays"]) == ("train.py:6", "train.py:9")


def test_a_script_may_load_its_model_and_leave_a_pool_open(tune):
    """A worker that lived on would hold our pipe open."""
    pool = (
        "import concurrent.futures, multiprocessing\n"
        "pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('fork'))\n"
        "pool.submit(int).result()\n"
    )
    loading = 'model.save("m.keras"); model = keras.models.load_model("m.keras")\ntry:'
    result = tune(pool + TRAINING.replace("try:", loading), "--seconds", "0.01")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("source", ["print('done')", "raise SystemExit"])
def test_a_script_without_a_fit_is_pointed_to_run(tune, source):
    result = tune(source)
    assert (result.returncode, result.stdout) == (2, "")
    assert "never called Model.fit" in result.stderr
    assert "tfhooks-profile run" in result.stderr


def test_a_scripts_own_failure_is_shown(tune):
    result = tune("open('absent')")
    assert (result.returncode, "FileNotFoundError" in result.stderr) == (1, True)


def test_a_missing_script_or_a_bad_time_is_refused(cli):
    assert cli("tune", "absent.py").refused("absent.py", "No such file")
    assert cli("tune", "--seconds", 0, __file__).refused("--seconds")
