"""Finds the stage of the input pipeline that the steps wait for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from tfhooks_profile.model.profile import KERAS, Profile, Stage
from tfhooks_profile.model.run import Run
from tfhooks_profile.views import units
from tfhooks_profile.views.advice import python

_WITH_FUNCTIONS = ("Map", "Filter", "Interleave", "Generator", KERAS)
_HANDS_ON = ("TensorSlice", "MemoryCache", "Repeat", "Zip", "Take")
"""Parts of the kinds of stages that only hand on what is in memory already."""
_SAMPLED_SECONDS = 1.0


def slow_stage(run: Run, captures: Sequence[Profile], wait: float) -> tuple[Stage | None, str]:
    """With a sentence that says how far the evidence goes."""
    if run.settings.get("data") in ("PyDataset", "generator"):
        name = run.settings.get("data_class", "your generator")
        return Stage(name="Generator", kind="Generator"), f" They come from {name}, in Python."
    # A step that happened not to wait shows only crumbs of the pipeline's work.
    telling = [each for each in captures if 2 * sum(s.seconds for s in _working(each)) >= wait]
    if stages := mean_stages(telling):
        slowest, work = max(stages, key=attrgetter("seconds")), sum(s.seconds for s in stages)
        rows = [each for each in stages if hands_on_rows(telling, each)]
        if slowest in rows:
            part = units.percent(sum(each.seconds for each in rows) / work)
            names = ", ".join(each.name for each in rows)
            return slowest, f" Handing on single rows is {part} of the pipeline's work: {names}."
        share = slowest.seconds / work
        return slowest, f" {slowest.name} does {units.percent(share)} of the pipeline's work."
    seen = {each.name: each for each in stages_of(captures)}.values()
    suspects = [each for each in seen if _runs_a_function(each)]
    if waits_at_the_start(run):
        before = [s for s in suspects if "shuffled" in s.traits or is_skipped(captures, s)]
        after = bool(suspects) and all("reordered" in each.traits for each in suspects)
        if "shuffle_buffer" in run.settings and after and not before:
            return Stage(name="Shuffle", kind="Shuffle"), " No function of yours comes before it."
        suspects = before or suspects
    if len(suspects) == 1:
        return suspects[0], f" The one stage that can be that slow is {suspects[0].name}."
    if not suspects:
        return None, " No capture shows which stage is slow."
    listed = ", ".join(each.name for each in suspects)
    likeliest = max(suspects, key=lambda each: ("python" in each.traits, each.seconds))
    return likeliest, f" No capture shows which of these stages is the slow one: {listed}."


def busy_line(run: Run) -> python.Culprit | None:
    beside = run.in_validation.get("input", 0)
    return python.culprit(run, "input", run.time.get("input", 0), beside)


def keeps_samples_out(run: Run) -> bool:
    """A loader of the user's that gave up Python's lock would be seen at work nearly always."""
    settings, waited = run.settings, run.time.get("input", 0)
    # A validation has no samples, and workers may be processes.
    is_watched = "inside_fit" not in settings and settings.get("workers", 1) == 1
    seen = sum(each.seconds for each in run.busy_lines if each.part == "input")
    return is_watched and "data_line" in settings and waited >= max(4 * seen, _SAMPLED_SECONDS)


def waits_at_the_start(run: Run) -> bool:
    return 2 * run.epoch_start_wait > run.time.get("input", 0)


def is_skipped(captures: Sequence[Profile], stage: Stage) -> bool:
    return any("Skip" in each.kind for each in readers(captures, stage))


def hands_on_rows(captures: Sequence[Profile], stage: Stage) -> bool:
    """It costs time only because it comes before the batch."""
    others = (each for each in readers(captures, stage) if not _hands_on(each))
    # A function or a window on the way needs single rows.
    reader = next((each.kind for each in others if "Shuffle" not in each.kind), "")
    return _hands_on(stage) and reader in ("Batch", "ParallelBatch")


def serial_interleave(captures: Sequence[Profile], stage: Stage) -> Stage | None:
    """The one that opened this stage's dataset. Each such dataset may have just one element."""
    # Only a dataset that was made inside a function has no line.
    opened = stage.kind in ("FlatMap", "Generator") and not stage.source
    above = readers(captures, stage) if opened else ()
    return next((each for each in above if each.kind == "Interleave"), None)


def is_repeated(run: Run, kinds: Sequence[str]) -> bool:
    """By stages of these kinds. A repeat that is endless or cut off may never end a first pass."""
    is_cut_off = "steps_per_epoch" in run.settings or any("Take" in each for each in kinds)
    # Fused with a shuffle, it does not say whether it is finite, but a fit must end somehow.
    is_fused = "ShuffleAndRepeat" in kinds and "epochs" in run.settings
    return ("FiniteRepeat" in kinds or is_fused) and not is_cut_off


def is_a_map(stage: Stage) -> bool:
    return "Map" in stage.kind and stage.kind != "FlatMap"


def weighs_classes(stage: Stage) -> bool:
    """Keras adds that map for `class_weight`, so the user cannot change it."""
    return function_of(stage).endswith("weights_map_fn")


def may_draw(stage: Stage) -> bool:
    """A stage whose dataset was not found has no traits, and no function in its name."""
    has_a_function = stage.kind != "FlatMap" and any(
        part in stage.kind for part in ("Map", "Filter", "Interleave")
    )
    return "random" in stage.traits or (has_a_function and not (stage.traits or "(" in stage.name))


def function_of(stage: Stage) -> str:
    return as_code(stage.name.partition("(")[2].rpartition(")")[0])


def arguments_of(stage: Stage) -> str:
    """Of the call that makes it. One that is parallel must stay so when it is moved."""
    is_fused = stage.kind == "MapAndBatch" and "serial" not in stage.traits
    return function_of(stage) + ", num_parallel_calls=..." * ("Parallel" in stage.kind or is_fused)


def as_code(name: str) -> str:
    return name if name.isidentifier() and "lambda" not in name else "..."


def stages_of(captures: Sequence[Profile]) -> list[Stage]:
    return [each for profile in captures for each in profile.pipeline]


def mean_stages(captures: Sequence[Profile]) -> list[Stage]:
    stages: dict[str, Stage] = {}
    for stage in (each for profile in captures for each in _working(profile)):
        before = stages[stage.name].seconds if stage.name in stages else 0.0
        stages[stage.name] = replace(stage, seconds=before + stage.seconds / len(captures))
    return list(stages.values())


def readers(captures: Sequence[Profile], stage: Stage) -> Iterator[Stage]:
    """The stages between it and the step."""
    stages = {each.name: each for each in stages_of(captures)}
    while reader := stages.pop(stage.parent or "", None):
        yield (stage := reader)


def _hands_on(stage: Stage) -> bool:
    return any(part in stage.kind for part in _HANDS_ON)


def _runs_a_function(stage: Stage) -> bool:
    # tf.data wraps a generator in a FlatMap of its own.
    return stage.name != "FlatMap" and any(kind in stage.kind for kind in _WITH_FUNCTIONS)


def _working(profile: Profile) -> list[Stage]:
    return [each for each in profile.pipeline if each.seconds and "Prefetch" not in each.kind]
