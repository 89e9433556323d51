from collections.abc import Iterator, Sequence
from fractions import Fraction

import click

from tfhooks_profile.cli import gates, options, terminal, values
from tfhooks_profile.cli.captures import Captures, listed, place_of, places
from tfhooks_profile.cli.errors import BadInput
from tfhooks_profile.model.profile import Profile
from tfhooks_profile.report.changes import diff_text
from tfhooks_profile.report.data import diff_csv, diff_json
from tfhooks_profile.views.alike import Pair, StepFacts, alike_pair
from tfhooks_profile.views.compare import Diff, compare, compare_runs

_FORMATS = ("text", "json", "csv")
_CAPTURES_SEARCHED = 200
_PERCENT = options.Parsed("PERCENT", values.percentage)


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--fail-above", type=_PERCENT, help="Exit 1 if FLOPs grew by more, such as 5%.")
@click.option("--fail-slower", type=_PERCENT, help="Exit 1 if the step time grew by more.")
@click.option("--allow-uncounted", is_flag=True, help="Let a lower bound pass --fail-above.")
@click.option("--all", "unchanged", is_flag=True, help="Also list layers that did not change.")
@options.mode
@options.worker
@options.depth
@options.output_format(*_FORMATS)
@options.output
def diff(
    a: str,
    b: str,
    fail_above: Fraction | None,
    fail_slower: Fraction | None,
    allow_uncounted: bool,
    unchanged: bool,
    mode: str | None,
    worker: str | None,
    depth: int | None,
    form: str | None,
    output: str | None,
) -> None:
    """Show what changed from A to B: in the whole run, in a step, and by layer.

    Each is a profile file or a log directory. Of directories, steps that are alike are compared.
    """
    form = options.chosen_format(form, output)
    if form not in _FORMATS:
        raise BadInput(
            f"{output}: diff writes {listed(_FORMATS)}; the FLOPs tab compares as a page"
        )
    gated = fail_above is not None or fail_slower is not None
    old, new = (_Side(path, mode, worker, gated) for path in (a, b))
    changes, pair = _changes(old, new, depth, unchanged=unchanged)
    steps = changes.steps
    if form == "csv" and steps:
        for warning in steps.warnings:
            terminal.tell(f"warning: {warning}")
        terminal.emit(diff_csv(steps.total, changes.layers), output)
    elif form == "csv" or not (steps or changes.runs):
        raise BadInput(f"{b if old.profile(()) else a}: has no capture to compare")
    else:
        text = diff_json(changes) if form == "json" else diff_text(changes, terminal.width(output))
        terminal.emit(text, output)

    def hold(old: _Side, new: _Side, changes: Diff, pair: Pair | None) -> None:
        if fail_above is not None:
            steps = gates.alike_steps(changes)
            assert pair is not None
            gates.hold_flops(steps, pair, fail_above, allow_uncounted)
            if old.account and new.account:
                gates.hold_run_flops(old.account, new.account, fail_above)
        if fail_slower is not None:
            gates.hold_step_time(changes, fail_slower)

    hold(old, new, changes, pair)
    for name in sorted(old.others.keys() & new.others.keys()) if gated else ():
        terminal.tell(f"holding {new.others[name]} to the bounds too")
        before, after = (_Side(side.others[name], mode, worker, gated) for side in (old, new))
        hold(before, after, *_changes(before, after, depth, unchanged=unchanged))


def _changes(
    old: "_Side", new: "_Side", depth: int | None, *, unchanged: bool
) -> tuple[Diff, Pair | None]:
    pair = alike_pair(old.profiles(), new.profiles())
    before = old.profile(pair.before if pair else ())
    after = new.profile(pair.after if pair else ())
    steps = compare(before, after) if before and after else None
    changes = Diff(
        runs=compare_runs(old.account, new.account) if old.account and new.account else None,
        steps=steps,
        paths=[profile.path for profile in (before, after) if profile],
        layers=[
            change
            for change in (steps.layers if steps else ())
            if change.depth <= (depth or change.depth) and (unchanged or change.differs)
        ],
    )
    return changes, pair


class _Side:
    """One run, or one profile file."""

    def __init__(self, path: str, mode: str | None, worker: str | None, gated: bool) -> None:
        self._captures, self._gated = Captures(path), gated
        self._choice = self._captures.choose(mode, worker)
        if self._choice.other_runs and not self._choice.is_own_run:
            runs = listed(places([self._choice.run, *self._choice.other_runs]))
            raise BadInput(f"{path}: holds several runs; give one of {runs}")
        self._captures.tell_others(self._choice)
        self._entries = self._choice.run.captures[-_CAPTURES_SEARCHED:]
        self.account = self._captures.account(self._choice)
        own, paths = place_of(self._choice.run), map(place_of, self._choice.other_runs)
        self.others = {each.removeprefix(own).lstrip("/\\"): each for each in paths}
        """The paths of the other runs in its directory, such as a script's second model's."""

    def profiles(self) -> Iterator[Profile]:
        yield from self._captures.load_each(self._entries)
        if self._gated and self._captures.damaged:
            path = self._captures.path
            raise BadInput(f"{path}: the capture to compare may be one that cannot be read")

    def profile(self, alike: Sequence[StepFacts]) -> Profile | None:
        """The first of `alike`, or else the latest."""
        readable = [entry for entry in self._entries if entry.path not in self._captures.damaged]
        return (
            self._captures.load(readable[alike[0].position if alike else -1]) if readable else None
        )
