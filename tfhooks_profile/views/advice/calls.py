"""The rule for many short calls of `fit`, `evaluate`, `predict` or `train`."""

from dataclasses import replace

from tfhooks_profile.model.run import CALL_OVERHEAD, DATA_RESTART, ITERATOR_DROP, Run
from tfhooks_profile.views import units
from tfhooks_profile.views.advice.finding import (
    Change,
    Finding,
    epochs_of_a_call,
    finding,
    is_keras_2,
    judged_seconds,
    keras_step_name,
)

_SHARE = 0.3
_LEAST_SECONDS = 0.5
_LEAST_CALLS, _LEAST_LONG_CALLS = 10, 3
_KERAS_SETUP_SECONDS, _LONGEST_GAP_SECONDS = 0.3, 60.0
"""Beyond the first, a gap between calls is the user's own code, or in a notebook a pause."""
_MOST_SETUP = 2.5
"""Keras's set-up comes before any callback, and takes 0.5 to 2 times as long as the rest of a
call's start and end."""
_OTHER_CALLS = Change(
    "If that code calls predict or evaluate, use predict_on_batch or test_on_batch, which start "
    "far sooner. Otherwise run it less often."
)
_WORK_AHEAD = Change(
    "If that code loads the next data, make one call with a dataset that loads it during the "
    "steps. Otherwise run it less often.",
    "data = files.map(load, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)",
)
_ESTIMATOR_CHANGES = {
    "train": Change(
        "Train in one call, and evaluate from time to time within it.",
        "tf.estimator.train_and_evaluate(estimator, train_spec, eval_spec)",
    ),
    "evaluate": Change("Evaluate less often: raise the steps of each train, or throttle_secs."),
    "predict": Change(
        "Give one predict all the inputs, or export the model and load it once.",
        "tf.saved_model.load(estimator.export_saved_model(folder, serving_input_fn))",
    ),
}


def short_calls(run: Run) -> Finding | None:
    calls, in_sessions = run.calls or 0, "api" in run.settings
    between, inside = seconds_between(run), sum(seconds_per_call(run).values())
    long_gaps = not in_sessions and between > max(inside, _KERAS_SETUP_SECONDS * (calls - 1))
    long_ones = (in_sessions or long_gaps) and "interactive" not in run.settings
    few = _LEAST_LONG_CALLS if long_ones else _LEAST_CALLS
    if calls < few or run.function or "inside_fit" in run.settings:
        return None
    if in_sessions:
        inside += run.time.get("compile", 0) * (calls - 1) / calls
    elif epochs_of_a_call(run) == 1:
        inside += run.epoch_start_wait
    setup = between if in_sessions or between <= _MOST_SETUP * inside else inside
    if between + inside < max(_SHARE * (between + judged_seconds(run)), _LEAST_SECONDS):
        return None
    name = "fit" if run.mode == "train" and not in_sessions else run.mode
    evidence = (
        f"{calls:,} calls ran {run.steps:,} steps in all. Starting and "
        f"ending them took {units.duration(inside)}"
    )
    if between:
        gaps = units.duration(between)
        evidence += f", and without pauses {gaps} passed between them, on set-up and your code"
        evidence += ", mostly the latter" * (setup < between)
    work = run.time.get("steps")
    evidence += f". The steps took {units.duration(work)}." if work else "."
    change = _fewer_calls(run, name)
    if run.settings.get("api") == "Estimator":
        evidence += " Each call builds the graph and loads the checkpoint again."
        change = _ESTIMATOR_CHANGES[run.mode]
    elif in_sessions:
        name, change = "session", Change("Keep one session open for all the steps.")
    share = "much" if setup < between else "most"
    title = f"Each {name} is so short that starting it takes {share} of the time"
    seconds, whole = inside + setup, between + (run.seconds or 0)
    if between - setup > seconds:
        title = f"Your code between the calls of {name} takes much of the time"
        seconds, change = between - setup, _WORK_AHEAD if long_gaps else _OTHER_CALLS
    found = finding("short_calls", title, evidence, change, run.settings.get("call_line"))
    return replace(found, total_seconds=seconds, saving_share=seconds / whole)


def _fewer_calls(run: Run, name: str) -> Change:
    method = f"{keras_step_name(run.mode)}_on_batch"
    text = f"Pass all the data to one {name}. Where it arrives in parts, use {method}"
    text += ", once for each batch." if (run.steps or 0) > (run.calls or 0) else "."
    if run.mode == "predict":
        return Change(text, f"model.{method}(x)")
    # Keras 2 resets them by itself.
    reset = "model.reset_metrics()  # early Keras 3 returns a running mean\n"
    return Change(text, f"{reset * (not is_keras_2(run.settings))}model.{method}(x, y)")


def seconds_between(run: Run) -> float:
    """The time between calls that is the program's, and no pause."""
    gaps, total = (run.calls or 1) - 1, run.seconds_between_calls or 0.0
    usual = total / max(gaps, 1) if run.usual_call_gap is None else run.usual_call_gap
    may_be_a_pause = "interactive" in run.settings and "api" not in run.settings
    longest = _KERAS_SETUP_SECONDS if may_be_a_pause else _LONGEST_GAP_SECONDS
    return min(usual * gaps, total) if usual <= longest else 0.0


def seconds_per_call(run: Run) -> dict[str, float]:
    """The entries of `Run.between_steps` that each call pays, however few its steps."""
    names = {CALL_OVERHEAD}
    if "api" in run.settings:
        # Estimator's own hooks start the data and save a checkpoint in every call.
        names |= {name for name in run.between_steps if name.startswith(("_", "CheckpointSaver"))}
    elif epochs_of_a_call(run) == 1:
        names |= {DATA_RESTART, ITERATOR_DROP}
    return {name: seconds for name, seconds in run.between_steps.items() if name in names}
