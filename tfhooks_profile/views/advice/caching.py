"""Decides whether a slow stage's results can be cached. What is not known counts against it."""

import math
from collections.abc import Sequence
from itertools import islice, takewhile

from tfhooks_profile.model.profile import KERAS, Profile, Stage
from tfhooks_profile.model.run import Run
from tfhooks_profile.views import units
from tfhooks_profile.views.advice import memory
from tfhooks_profile.views.advice.finding import Change, batches_of_a_pass, epochs_of_a_call
from tfhooks_profile.views.advice.slow_stage import (
    arguments_of,
    is_a_map,
    is_repeated,
    may_draw,
    readers,
    stages_of,
    weighs_classes,
)

_METHODS = {
    "Interleave": "interleave",
    "FlatMap": "flat_map",
    "Map": "map",
    "Filter": "filter",
    "PaddedBatch": "padded_batch",
    "Batch": "batch",
}
"""By a part of a stage's kind. The first that fits counts."""
_MOST_BYTES = 2 * 2**30


def caching(run: Run, captures: Sequence[Profile], stage: Stage) -> Change | None:
    """None unless the results are read again, stay the same, and fit in memory."""
    if run.settings.get("data") != "tf.data" or run.settings.get("cache") or memory.growth(run):
        return None
    if weighs_classes(stage := _outermost(captures, stage)):
        return None
    if not _gives_the_same_again(run, captures, stage) or passes(run, captures, stage) < 2:
        return None
    if (size := _bytes_of_a_pass(run, captures)) > _MOST_BYTES:
        return None
    text = "Each repeat of the data does that work again: cache it, if it fits in memory."
    if _stops_early(run):
        if not _known_passes(run):
            text = "If the fit goes over its data several times, and that fits in memory, cache it."
    elif _known_passes(run) <= _epochs(run) and not is_repeated(run, _later_kinds(captures, stage)):
        held = f", about {units.size(size)}" if size else ", if they fit in memory"
        text = f"Every epoch repeats that work, so cache its results{held}."
    if "python" in stage.traits or stage.kind == "Generator":
        text += " That is right only if your Python code draws no random numbers."
    if "variables" in stage.traits:
        text += " The variables that it reads must not change during the training."
    return _placed(run, captures, stage, text)


def passes(run: Run, captures: Sequence[Profile], stage: Stage) -> float:
    """How often the stage is taken to go over its data."""
    if counted := counted_passes(run):
        return counted
    if is_repeated(run, kinds := _later_kinds(captures, stage)):
        return math.inf
    if not _stops_early(run):
        return _epochs(run)
    # Such an epoch stops before the data's end. Only a repeat shows that there may be another pass.
    return min(_epochs(run), 2) if any("Repeat" in kind for kind in kinds) else 1


def counted_passes(run: Run) -> float:
    """0 unless the length of a pass is known."""
    if not (known := _known_passes(run)):
        return 0
    # A take can have each epoch read the same part of the data.
    return max(known, 1 if "steps_per_epoch" in run.settings else _epochs(run))


def _outermost(captures: Sequence[Profile], stage: Stage) -> Stage:
    """A dataset that a function returns is made anew each time, and so would be its cache."""
    openers = [
        each
        for each in readers(captures, stage)
        if each.source and ("Interleave" in each.kind or each.kind == "FlatMap")
    ]
    # Only a dataset that was made outside a function has a line.
    return openers[-1] if openers and not stage.source else stage


def _gives_the_same_again(run: Run, captures: Sequence[Profile], stage: Stage) -> bool:
    if stage.kind == "Generator":
        # TensorFlow wraps it in a FlatMap, which has its traits.
        draws = any("random" in each.traits for each in islice(readers(captures, stage), 1))
        return not draws and "steps_per_epoch" not in run.settings
    if "Batch" in stage.kind and "Map" not in stage.kind:
        # A batch has no traits, so any stage of the pipeline could be the one that it reads from.
        draws = any(map(may_draw, stages_of(captures)))
        repeats = (each for each in stages_of(captures) if "Repeat" in each.kind)
        is_late = any(each.name == stage.name for one in repeats for each in readers(captures, one))
        return not (draws or is_late or run.settings.keys() & {"shuffle_buffer", "steps_per_epoch"})
    return not (may_draw(stage) or "cached" in stage.traits)


def _placed(run: Run, captures: Sequence[Profile], stage: Stage, text: str) -> Change | None:
    """Right after the stage. At the end, a cache would freeze a shuffle or an augmentation."""
    later = _later_kinds(captures, stage)
    in_a_pass = list(takewhile(lambda kind: "Repeat" not in kind, later))
    is_cut_off = any("Take" in kind for kind in in_a_pass)
    if "reordered" in stage.traits and stage.kind != KERAS:
        # Moving a map of whole batches would make each batch keep its rows.
        maps_rows = is_a_map(stage) and any("Batch" in kind for kind in (stage.kind, *later))
        # A take after the last repeat only ends the fit, whose passes are known.
        never_fills = is_cut_off and in_a_pass != later
        if not maps_rows or never_fills or "regrouped" in stage.traits or _known_passes(run) <= 2:
            return None
        shuffle = ".shuffle(buffer_size)" * ("shuffle_buffer" in run.settings)
        text += " For that, the map must come before any shuffle and repeat."
        return Change(text, f"{_code(run, stage)}{shuffle}.repeat(...)  # as it was")
    if is_cut_off:
        between = takewhile(lambda kind: "Take" not in kind, in_a_pass)
        if not all(kind in ("Batch", "PaddedBatch", "Prefetch") for kind in between):
            return None
        return Change(f"{text} A cache before take would never fill.", ".take(count).cache()")
    return Change(text, _code(run, stage), "cache", True)


def _code(run: Run, stage: Stage) -> str:
    kind = stage.kind
    if kind == KERAS:
        # Keras 3 shuffles before it loads, and Keras 2 after. The cache follows either.
        reorders = "reordered" in stage.traits or "shuffled" in stage.traits
        shuffled = reorders and "shuffle_buffer" in run.settings
        again = ".shuffle(len(data))" if shuffled else ""
        return f"data = data.cache(){again}  # right after {stage.name}" + (
            "; this shuffles whole batches" if shuffled else ""
        )
    if kind == "Generator":
        return "tf.data.Dataset.from_generator(...).cache()"
    for part, method in _METHODS.items():
        if part in kind:
            return f".{method}({arguments_of(stage)}).cache()"
    return f".cache()  # right after {stage.name}"


def _later_kinds(captures: Sequence[Profile], stage: Stage) -> list[str]:
    return [each.kind for each in readers(captures, stage)]


def _stops_early(run: Run) -> bool:
    return "steps_per_epoch" in run.settings and not run.settings.get("epoch_is_a_pass")


def _known_passes(run: Run) -> float:
    batches = batches_of_a_pass(run)
    return ((run.steps or 0) + (run.steps_left or 0)) / batches if batches else 0


def _epochs(run: Run) -> int:
    """Over the same data."""
    return epochs_of_a_call(run) * (1 if run.settings.get("data_is_new") else run.calls or 1)


def _bytes_of_a_pass(run: Run, captures: Sequence[Profile]) -> float:
    """At four bytes a value; 0 if no batch was seen. Where a pass is unknown, of an epoch."""
    values = (sum(math.prod(shape or ()) for shape in each.batch_shapes) for each in captures)
    steps = (run.steps or 0) + (run.steps_left or 0)
    times = _known_passes(run)
    if not times or "steps_per_epoch" not in run.settings:
        times = max(times, _epochs(run))
    return 4 * max(values, default=0) * steps / times
