"""What `tune` returns."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tfhooks_profile.report.blocks import CODE_INDENT, Block, Lines, Table, as_html, as_text
from tfhooks_profile.tuning.changes import Change, compile_arguments, compile_call, names
from tfhooks_profile.tuning.search import TOO_SHORT, Outcome, SearchResult
from tfhooks_profile.views import units

_WIDTH = 100
_LONGEST_RESULT = 16
_NOTABLE_STARTUP = 0.05
_HEADINGS = ("Change", "Result", "Speed-up", "95% interval", "Startup", "Pays back in")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One change, and what was measured of it."""

    name: str
    speedup: float | None
    """Of the steps, without the startup. None if it did not run."""
    interval: tuple[float, float] | None
    """At 95%."""
    kept: bool
    note: str
    """Why it is not kept."""
    code: str
    source: str | None
    """`path:line` where the code belongs."""
    confirm: str
    """What no trial can check, and you must."""
    apart: bool
    """It changes the result, or is only a bound, so it is never kept."""
    beside: str
    """Other changes that both sides of the measurement had. Empty for the plain original."""
    startup_seconds: float | None
    """What it adds once to a fit, by compiling or by filling a cache."""
    payback_steps: int | None
    """After how many steps that is won back. None if it never is."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tuning:
    """The changes that `tune` tried, and the arguments that apply those that it kept."""

    speedup: float
    """Of all kept changes together against the original, without the startup. Else 1.0."""
    interval: tuple[float, float]
    """At 95%."""
    trials: tuple[Trial, ...]
    """The kept ones first, and then the best."""
    compile_arguments: dict[str, Any]
    fit_arguments: dict[str, Any]
    step_seconds: tuple[float, float] | None
    """Before and after the kept changes."""
    startup_seconds: float
    payback_steps: int | None
    fit_speedup: float | None
    """Of the whole fit, startup included. None unless its length is known."""
    caveat: str = ""
    """Why the figures may not hold for the whole fit. `fit_speedup` is then None."""

    def __str__(self) -> str:
        return text_of(self, _WIDTH)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(_blocks(self))


def tuning_of(found: SearchResult, fit_arguments: dict[str, Any]) -> Tuning:
    trials = [_trial(each, outcome, each in found.kept) for each, outcome in found.outcomes.items()]
    trials.sort(key=lambda trial: (trial.apart, not trial.kept, -(trial.speedup or 0)))
    total = found.confirmation
    return Tuning(
        speedup=total.speedup or 1.0,
        interval=total.interval or (1.0, 1.0),
        trials=tuple(trials),
        compile_arguments=compile_arguments(found.kept),
        fit_arguments=fit_arguments,
        step_seconds=total.step_seconds if total.pairs else None,
        startup_seconds=max(total.extra_startup, 0),
        payback_steps=total.payback_steps,
        fit_speedup=found.fit_speedup,
        caveat=found.caveat,
    )


def text_of(tuning: Tuning, width: int | None) -> str:
    return as_text(_blocks(tuning), width)


def record_of(tuning: Tuning) -> dict[str, Any]:
    """For JSON, which cannot hold the data among the arguments of `fit`."""
    plain = {name: value for name, value in vars(tuning).items() if name != "fit_arguments"}
    return plain | {"trials": list(map(asdict, tuning.trials))}


def _trial(change: Change, outcome: Outcome, kept: bool) -> Trial:
    measured = outcome.comparison
    return Trial(
        name=change.name,
        speedup=measured.speedup,
        interval=measured.interval,
        kept=kept,
        note="" if kept else outcome.objection,
        code=change.code,
        source=change.source,
        confirm=change.confirm,
        apart=bool(change.apart),
        beside=names(outcome.base),
        startup_seconds=max(measured.extra_startup, 0) if measured.pairs else None,
        payback_steps=measured.payback_steps,
    )


def _blocks(tuning: Tuning) -> Iterator[Block]:
    yield Lines([" ".join(_verdict(tuning))], prose=True)
    footnotes: dict[str, int] = {}
    for apart in (False, True):
        if trials := [trial for trial in tuning.trials if trial.apart == apart]:
            yield _table(trials, "Listed apart" if apart else _HEADINGS[0], footnotes)
    yield Lines([f"[{number}] {note}" for note, number in footnotes.items()], prose=True)
    kept = [trial for trial in tuning.trials if trial.kept]
    for source in sorted({trial.source for trial in kept}, key=_position):
        code = [line for each in kept if each.source == source for line in each.code.splitlines()]
        # A second call of compile would undo the first.
        calls = [line for line in code if line.startswith("model.compile(")]
        merged = [compile_call(tuning.compile_arguments)] if calls else []
        code = merged + [line for line in code if line not in calls]
        heading = f"At {source}:" if source else "In your code:"
        yield Lines([heading, *(CODE_INDENT + line for line in code)])
    yield Lines([f"Check: {trial.confirm}" for trial in kept if trial.confirm], prose=True)


def _position(source: str | None) -> tuple[str, int]:
    path, _, line = (source or ":0").rpartition(":")
    return path, int(line)


def _verdict(tuning: Tuning) -> Iterator[str]:
    if tuning.step_seconds is None:
        yield "No change was shown to be faster."
    else:
        before, after = map(units.seconds, tuning.step_seconds)
        yield f"{_times(tuning.speedup)} as fast ({_range(tuning.interval)}):"
        yield f"a step takes {after}, down from {before}."
        if tuning.startup_seconds >= _NOTABLE_STARTUP and tuning.payback_steps:
            yield f"Starting takes {units.seconds(tuning.startup_seconds)} longer, which pays back"
            yield f"in {units.plural(tuning.payback_steps, 'step')}."
        if tuning.fit_speedup:
            yield f"The whole fit should be about {_times(tuning.fit_speedup)} as fast,"
            yield "leaving out validation and callbacks."
    if tuning.caveat:
        yield tuning.caveat
    if any(TOO_SHORT in trial.note and not trial.apart for trial in tuning.trials):
        yield "The time was too short to tell for some changes: allow more seconds."


def _table(trials: list[Trial], title: str, footnotes: dict[str, int]) -> Table:
    """A note that does not fit in its row is added to `footnotes`, with its number."""
    rows = []
    for trial in trials:
        result, note = "Kept" if trial.kept else "Not kept", trial.note
        if note == TOO_SHORT:
            result, note = "Out of time", ""
        elif 0 < len(note) <= _LONGEST_RESULT:
            result, note = note.removesuffix("."), ""
        if trial.beside and trial.speedup:
            note = f"{note} Measured beside {trial.beside}.".strip()
        if note:
            result += f" [{footnotes.setdefault(note, len(footnotes) + 1)}]"
        startup = [units.MISSING] * 2
        if (trial.startup_seconds or 0) >= _NOTABLE_STARTUP:
            payback = units.plural(trial.payback_steps, "step") if trial.payback_steps else "never"
            startup = [f"+{units.seconds(trial.startup_seconds)}", payback]
        rows.append([trial.name, result, _times(trial.speedup), _range(trial.interval), *startup])
    return Table(
        (title, *_HEADINGS[1:]), rows, text_columns=2, optional=("Startup", "95% interval")
    )


def _times(ratio: float | None) -> str:
    return units.MISSING if ratio is None else f"{ratio:.2f}×"


def _range(interval: tuple[float, float] | None) -> str:
    return units.MISSING if interval is None else "{:.2f} to {:.2f}".format(*interval)
