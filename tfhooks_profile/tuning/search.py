"""Decides what to measure, for how long, and what to keep. It knows no framework.

A change that is under 0.7× twice is dropped at once. One that was too noisy to tell gets spare time
while its interval allows a gain of 11%. The final set is confirmed in 10 fresh pairs of rounds, or
in up to 60 for a small gain on a noisy machine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tfhooks_profile.tuning.changes import ORIGINAL, Change, Changes, Rejected, names, with_change
from tfhooks_profile.tuning.comparison import Comparison

LEAST_GAIN = 1.03
"""A smaller gain is not worth a change to the user's code."""
TOO_SHORT = "The time was too short to tell."
_UNCLEAR = "No clear gain."

_SEARCH_SHARE = 0.8
"""Of the time. The rest is for confirming, and then for the changes that are listed apart."""
_FEWEST_PAIRS = 3
_USUAL_PAIRS = 6
_MOST_PAIRS = 16
_CONFIRMING_PAIRS = 10
_MOST_PATIENT_PAIRS = 60
_HOPELESS = 0.7
_PROMISING = 1.06
_PLAIN_GAIN = 1.25
_WORTH_WAITING = 1 / 0.9
"""To miss such a gain is to miss the goal: nine tenths of the best speed."""


class Runner(Protocol):
    """Both methods raise `Rejected` for a candidate that fails."""

    @property
    def fixed_seconds(self) -> float:
        """What a fit pays once, whatever is changed."""

    def prepare(self, changes: Changes) -> float:
        """Compiles and checks a candidate, and returns the seconds that a fit would pay once."""

    def time_round(self, changes: Changes, against: Changes) -> float:
        """Trains briefly, and returns the seconds of a step. `against` is the other side."""


@dataclass(frozen=True)
class Outcome:
    comparison: Comparison
    base: Changes = ORIGINAL
    objection: str = ""
    """Why the candidate is not better than the base. Empty if it is."""


@dataclass(frozen=True)
class SearchResult:
    kept: Changes
    confirmation: Comparison
    """Of all that is kept against the original, in rounds that played no part in choosing it."""
    outcomes: dict[Change, Outcome]
    fit_speedup: float | None = None
    """Of all steps of the fit and its startup, where their number is known."""
    caveat: str = ""


class Search:
    def __init__(
        self,
        runner: Runner,
        clock: Callable[[], float],
        deadline: float,
        total_steps: int | None = None,
        show: Callable[[str], None] = lambda doing: None,
    ) -> None:
        """With `total_steps`, a change must win its startup back within that many."""
        self._runner, self._clock, self._show = runner, clock, show
        self._deadline = deadline
        self._end_of_search: float | None = None
        self._total_steps = total_steps
        self._startups: dict[Changes, float] = {}
        self._round_costs: dict[Changes, float] = {}
        self._outcomes: dict[Change, Outcome] = {}
        self._pairs: dict[tuple[Changes, Changes], tuple[tuple[float, float], ...]] = {}
        self._kept = ORIGINAL
        self._is_decided = _is_decided

    def run(self, changes: Sequence[Change]) -> SearchResult:
        """Tries the changes in the order given."""
        self._outcomes = {
            change: Outcome(Comparison(), objection=change.obstacle or TOO_SHORT)
            for change in changes
        }
        if self._clock() >= self._deadline:
            return SearchResult(ORIGINAL, Comparison(), self._outcomes)
        self._startups[ORIGINAL] = self._runner.prepare(ORIGINAL)
        now = self._clock()
        self._end_of_search = now + _SEARCH_SHARE * (self._deadline - now)
        possible = [change for change in changes if not change.obstacle]
        ordinary = [change for change in possible if not change.apart]
        self._try_alone([change for change in ordinary if not change.needs])
        hopeful = sorted(filter(self._may_help, ordinary), key=self._rank)
        self._combine(hopeful)
        self._try_together(hopeful)
        # What time is left goes to the comparisons that were cut short.
        self._try_adding_each(
            [each for each in hopeful if TOO_SHORT in self._outcomes[each].objection]
        )
        apart = [change for change in possible if change.apart]
        reserve = len(apart) * self._least_trial_seconds
        confirming = 2 * _CONFIRMING_PAIRS * self._cost(ORIGINAL)
        self._end_of_search = min(self._end_of_search, self._deadline - reserve - confirming)
        self._settle(hopeful)
        self._end_of_search = None
        confirmation = self._confirm(reserve)
        for change in apart:
            alone = frozenset(filter(None, (change, change.needs)))
            outcome = self._compare(ORIGINAL, alone, self._deadline)
            reason = change.apart if outcome.comparison.pairs else outcome.objection
            self._outcomes[change] = replace(outcome, objection=reason)
        return SearchResult(self._kept, confirmation, self._outcomes, self._of_fit(confirmation))

    def _of_fit(self, measured: Comparison) -> float | None:
        if not (measured.pairs and self._total_steps):
            return None
        startup = self._startups[ORIGINAL] + self._runner.fixed_seconds
        before, after = (startup + self._total_steps * step for step in measured.step_seconds)
        return before / (after + max(measured.extra_startup, 0))

    def _try_alone(self, changes: Sequence[Change]) -> None:
        for done, change in enumerate(changes):
            # Each gets an even share of the time, and as much again is left for combining.
            share = self._share(2 * len(changes) - done)
            self._outcomes[change] = self._compare(ORIGINAL, frozenset({change}), share)

    def _may_help(self, change: Change) -> bool:
        speedup = self._outcomes[change].comparison.speedup
        return change.needs is not None or (speedup or 0) >= _HOPELESS

    def _rank(self, change: Change) -> tuple[bool, float]:
        outcome = self._outcomes[change]
        return bool(outcome.objection), -(outcome.comparison.speedup or 1)

    def _combine(self, changes: Sequence[Change]) -> None:
        """Adds each change that improves on those before it, until none does."""
        if changes and not self._outcomes[changes[0]].objection:
            self._kept = frozenset(changes[:1])
        before = ORIGINAL
        while self._kept != before:
            before = self._kept
            changes = [change for change in changes if change not in self._kept]
            self._try_adding_each(changes)
        for change in changes:
            if change.needs and change.needs not in self._kept:
                self._object(change, f"It needs {change.needs.name}.")

    def _try_adding_each(self, changes: Sequence[Change]) -> None:
        for done, change in enumerate(changes):
            if change not in self._kept and change.needs in (None, *self._kept):
                self._try_adding(change, self._share(len(changes) - done + 1))

    def _try_adding(self, change: Change, until: float) -> None:
        candidate = with_change(self._kept, change)
        outcome = self._compare_beside(self._kept, candidate, change, until)
        alone = self._outcomes[change]
        if not outcome.objection:
            for replaced in self._kept - candidate:
                self._object(replaced, f"{change.name} is faster.")
            self._accept(change, outcome)
            self._kept = candidate
        elif not (alone.comparison.pairs and self._kept) or alone.base:
            self._outcomes[change] = outcome
        elif not alone.objection or TOO_SHORT in alone.objection:
            self._object(change, f"Beside {names(self._kept)}: {outcome.objection}")

    def _try_together(self, changes: Sequence[Change]) -> None:
        """Input and step overlap. Where both are slow, a change to just one shows no gain."""
        together = self._kept
        for change in changes:
            interval = self._outcomes[change].comparison.interval
            is_new = all(change.setting != each.setting for each in together)
            if is_new and interval and interval[1] >= 1 and change.needs in (None, *together):
                together |= {change}
        added = [change for change in reversed(changes) if change in together - self._kept]
        if len(added) < 2 or self._compare(self._kept, together, self._share(2)).objection:
            return
        for done, change in enumerate(added):
            until = self._share(len(added) - done)
            outcome = self._compare_beside(together - {change}, together, change, until)
            if outcome.objection:
                together -= {change}
            else:
                self._accept(change, outcome)
        self._kept = together

    def _settle(self, changes: Sequence[Change]) -> None:
        """Spare time goes to the comparisons that were too noisy to tell."""
        self._is_decided, pairs = _is_settled, None
        while pairs != self._pairs and self._clock() < self._end_of_phase:
            pairs = dict(self._pairs)
            self._try_adding_each([change for change in changes if self._is_open(change)])
        self._is_decided = _is_decided

    def _is_open(self, change: Change) -> bool:
        return self._outcomes[change].objection.endswith((TOO_SHORT, _UNCLEAR))

    def _confirm(self, reserve: float) -> Comparison:
        """The winner of many comparisons has had luck, so only fresh rounds give its true gain.

        A small gain on a noisy machine gets more of them, until only `reserve` seconds are left.
        """
        if not self._kept:
            return Comparison()
        expected = max(self._outcomes[change].comparison.speedup or 1 for change in self._kept)

        def is_done(measured: Comparison) -> bool:
            if len(measured.pairs) < _CONFIRMING_PAIRS:
                return False
            return _is_narrow(measured, expected) or self._clock() + reserve > self._deadline

        outcome = self._compare(ORIGINAL, self._kept, self._deadline, confirmed=is_done)
        if not outcome.objection:
            return outcome.comparison
        for change in self._kept:
            self._object(change, f"Not confirmed in fresh rounds: {outcome.objection}")
        self._kept = ORIGINAL
        return Comparison()

    def _compare_beside(
        self, base: Changes, candidate: Changes, added: Change, until: float
    ) -> Outcome:
        """A change that has already proved itself only has to look worthwhile beside the others."""
        outcome = self._compare(base, candidate, until)
        measured = outcome.comparison
        looks_good = len(measured.pairs) >= _FEWEST_PAIRS and (measured.speedup or 0) >= _PROMISING
        if looks_good and _is_faster(self._outcomes[added].comparison):
            return replace(outcome, objection=self._too_late(measured))
        return outcome

    def _accept(self, change: Change, outcome: Outcome) -> None:
        """Its row shows the first comparison that proved it."""
        earlier = self._outcomes[change]
        proof = earlier if _is_faster(earlier.comparison) else outcome
        self._outcomes[change] = replace(proof, objection="")

    def _object(self, change: Change, objection: str) -> None:
        self._outcomes[change] = replace(self._outcomes[change], objection=objection)

    @property
    def _end_of_phase(self) -> float:
        """However slow the rounds are, the search leaves time for enough of them to confirm."""
        if self._end_of_search is None:
            return self._deadline
        confirming = 2 * (_FEWEST_PAIRS + 1) * self._cost(ORIGINAL)
        return min(self._end_of_search, self._deadline - confirming)

    def _share(self, parts: int) -> float:
        now = self._clock()
        return now + (self._end_of_phase - now) / parts

    def _compare(
        self,
        base: Changes,
        candidate: Changes,
        until: float,
        confirmed: Callable[[Comparison], bool] | None = None,
    ) -> Outcome:
        """Only the first few pairs may run past `until`. `confirmed` ends fresh rounds."""
        doing = f"{'Confirming' if confirmed else 'Trying'} {names(candidate)}"
        self._show(doing)
        try:
            if not (self._prepare(base) and self._prepare(candidate)):
                return Outcome(Comparison(), base, TOO_SHORT)
            earlier = () if confirmed else self._pairs.get((base, candidate), ())
            measured = Comparison(earlier, self._startups[candidate] - self._startups[base])
            is_done = confirmed or self._is_decided
            while not is_done(measured):
                end = until if len(measured.pairs) >= _FEWEST_PAIRS else self._end_of_phase
                if self._clock() + self._cost(base) + self._cost(candidate) > end:
                    return Outcome(measured, base, self._objection(measured, cut_short=True))
                pair = self._time_pair(base, candidate, swapped=len(measured.pairs) % 2 == 1)
                measured = replace(measured, pairs=(*measured.pairs, pair))
                self._pairs[base, candidate] = measured.pairs
                self._show(doing)
        except Rejected as rejection:
            return Outcome(Comparison(), base, str(rejection))
        return Outcome(measured, base, self._objection(measured, cut_short=False))

    def _prepare(self, changes: Changes) -> bool:
        """Compiling cannot be interrupted, so it begins only with time to spare."""
        if changes not in self._startups:
            alone = [self._startups.get(frozenset({change}), 0) for change in changes]
            startup = max([2 * self._startups[ORIGINAL], *alone])
            needed = startup + 2 * _FEWEST_PAIRS * self._cost(ORIGINAL)
            if self._clock() + needed > self._end_of_phase:
                return False
            self._startups[changes] = self._runner.prepare(changes)
        return True

    @property
    def _least_trial_seconds(self) -> float:
        return 2 * self._startups[ORIGINAL] + 2 * (_FEWEST_PAIRS + 1) * self._cost(ORIGINAL)

    def _cost(self, changes: Changes) -> float:
        return self._round_costs.get(changes, self._round_costs.get(ORIGINAL, 0.0))

    def _time_pair(self, base: Changes, candidate: Changes, swapped: bool) -> tuple[float, float]:
        """Swapping the order cancels a steady drift, and what one round leaves to the next."""
        seconds = {}
        sides = [(base, candidate), (candidate, base)]
        for changes, against in reversed(sides) if swapped else sides:
            began = self._clock()
            seconds[changes] = self._runner.time_round(changes, against)
            self._round_costs[changes] = self._clock() - began
        return seconds[base], seconds[candidate]

    def _objection(self, measured: Comparison, cut_short: bool) -> str:
        if _is_hopeless(measured):
            return "Slower."
        low, high = measured.interval or (0, float("inf"))
        if high < 1:
            return "Slower."
        if not _is_faster(measured):
            if high < _PROMISING or low > 1:
                return TOO_SHORT if len(measured.pairs) < _FEWEST_PAIRS else "No gain."
            return TOO_SHORT if cut_short else _UNCLEAR
        return self._too_late(measured)

    def _too_late(self, measured: Comparison) -> str:
        if self._total_steps is not None and (measured.payback_steps or 0) >= self._total_steps:
            return f"It does not pay back in the {self._total_steps:,} steps of this fit."
        return ""


def _is_narrow(measured: Comparison, expected: float) -> bool:
    """Only the width counts. Stopping at a good result would let luck pass for a gain."""
    low, high = measured.interval or (1, float("inf"))
    return high / low <= expected ** (2 / 3) or len(measured.pairs) >= _MOST_PATIENT_PAIRS


def _is_settled(measured: Comparison) -> bool:
    if not _is_decided(measured):
        return False
    is_small = (measured.interval or (0, 0))[1] < _WORTH_WAITING
    is_clear = is_small or _is_faster(measured) or _is_hopeless(measured)
    return is_clear or len(measured.pairs) >= _MOST_PATIENT_PAIRS


def _is_decided(measured: Comparison) -> bool:
    if _is_hopeless(measured):
        return True
    if _is_faster(measured):
        # Looking after each pair gives chance many tries, and chance makes only small gains.
        return (measured.speedup or 0) >= _PLAIN_GAIN or len(measured.pairs) >= _USUAL_PAIRS
    if len(measured.pairs) < _FEWEST_PAIRS or not measured.interval:
        return False
    most = _MOST_PAIRS if (measured.speedup or 0) >= _PROMISING else _USUAL_PAIRS
    return measured.interval[1] < LEAST_GAIN or len(measured.pairs) >= most


def _is_hopeless(measured: Comparison) -> bool:
    """One slow round may be the machine's doing."""
    return len(measured.pairs) >= 2 and max(measured.ratios) < _HOPELESS


def _is_faster(measured: Comparison) -> bool:
    if len(measured.pairs) < _FEWEST_PAIRS or not measured.interval:
        return False
    return measured.interval[0] > 1 and (measured.speedup or 0) >= LEAST_GAIN
