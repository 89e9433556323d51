"""The division of time, on made-up clocks."""

import random

import pytest

from tfhooks_profile.model.steps import CaptureCost, StepRecord
from tfhooks_profile.recording.events import THE_REST, Span
from tfhooks_profile.recording.timeline import Timeline


class Training:
    def __init__(self):
        self.timeline, self.now, self.steps = Timeline(), 0.0, 0
        self.timeline.resume(0.0)

    def step(self, seconds, times=1, waited=0.0, **fields):
        for _ in range(times):
            self.steps += 1
            record = StepRecord(self.now, self.now + seconds, waited=waited, **fields)
            self.timeline.add_step(record, self.steps)
            self.now += seconds

    def gap(self, seconds, *spans):
        self.now += seconds
        for span in spans:
            self.timeline.add_span(span)

    def time(self):
        self.timeline.pause(self.now)
        return {part: round(s, 6) for part, s in self.timeline.times().time.items() if s > 1e-9}

    def slow(self):
        slow = self.timeline.times().slow_steps
        return [(s.step, round(s.seconds, 6), s.cause, s.detail) for s in slow]


@pytest.fixture
def run():
    return Training()


def test_compiling_and_capturing_leave_a_steps_usual_work_to_the_steps(run):
    run.step(5, compiled=True)
    traced = CaptureCost(known=True, traced_seconds=1.5, tracing_seconds=1)
    run.step(3, captured=True, cost=traced)
    run.step(1, times=8)
    assert run.time() == {"compile": 4, "profiler": 2, "steps": 10}


def test_a_step_that_is_slow_by_itself_is_not_blamed_on_its_capture(run):
    run.step(1, times=8)
    traced = CaptureCost(known=True, traced_seconds=9, tracing_seconds=0.5)
    run.step(10, captured=True, cost=traced)
    assert run.time() == {"profiler": 1.5, "steps": 16.5}
    assert run.slow() == [(9, 10, "steps", "")]


def test_what_an_analysis_takes_from_a_step_is_the_profilers(run):
    run.step(1, times=8)
    run.step(4, cost=CaptureCost(known=True, analysis_seconds=2))
    assert run.time() == {"profiler": 2, "steps": 10}


def test_a_delay_belongs_to_the_step_that_it_follows_or_leads_up_to(run):
    run.step(1, times=10)
    run.gap(7, Span("between_steps", 3, "Saver"), Span("input", 4, ahead=True))
    run.step(1, times=10)
    assert run.slow() == [(11, 5, "input", ""), (10, 4, "between_steps", "Saver")]
    assert run.timeline.times().between_steps == {"Saver": 3}


def test_a_delay_before_the_first_step_is_that_steps(run):
    run.gap(7)
    run.step(1, times=10)
    assert run.slow() == [(1, 8, "between_steps", "")]
    assert run.time() == {"between_steps": 7, "steps": 10}


def test_the_cause_is_the_part_that_grew_and_not_the_largest(run):
    run.step(10, times=10, waited=1)
    run.step(17, waited=8)
    assert run.slow() == [(11, 17, "input", "")]


def test_many_validations_do_not_hide_one_stall(run):
    for epoch in range(50):
        run.step(1, times=20)
        run.step(3 if epoch == 7 else 1)
        run.step(1)
        run.gap(30, Span("validation", 30))
    assert [cause for _, _, cause, _ in run.slow()] == ["validation"] * 10 + ["steps"]


def test_a_validation_inside_a_callback_is_not_counted_twice(run):
    run.step(1)
    run.gap(5, Span("validation", 4), Span("between_steps", 5, "Evaluator"))
    assert run.time() == {"steps": 1, "validation": 4, "between_steps": 1}


def test_many_checkpoints_do_not_hide_one_stall_between_steps(run):
    for epoch in range(50):
        run.step(1, times=20)
        run.gap(2 * (epoch == 7))
        run.step(1)
        run.gap(30, Span("between_steps", 30, "Checkpoint"))
    assert [detail for _, _, _, detail in run.slow()] == ["Checkpoint"] * 10 + [""]


def test_the_rest_of_a_gap_is_what_no_other_span_explains(run):
    run.gap(9, Span("between_steps", THE_REST, "start"), Span("between_steps", 2, "Logger"))
    run.step(1)
    run.gap(1)
    assert run.time() == {"steps": 1, "between_steps": 10}
    assert run.timeline.times().between_steps == {"start": 7, "Logger": 2}


def test_time_between_two_calls_is_left_out(run):
    run.step(1)
    run.timeline.pause(2)
    run.timeline.resume(100)
    run.now = 103
    run.step(1)
    assert run.time() == {"steps": 2, "between_steps": 4}


@pytest.mark.parametrize(("plain", "expected"), [(1, 0), (3, 20), (60, 490)])
def test_a_traced_wait_counts_only_where_plain_steps_have_room_for_it(run, plain, expected):
    run.timeline.add_trace(work=1, waited=49)
    run.step(plain, times=10, waited=None)
    assert run.time().get("input", 0) == expected


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_sum_to_the_wall_time_whatever_overlaps(seed):
    draw, timeline, now, end = random.Random(seed), Timeline(), 0.0, 0.0
    timeline.resume(now)
    for step in range(200):
        now += draw.random()
        for part in draw.sample(["input", "validation", "between_steps", "profiler"], 2):
            timeline.add_span(Span(part, draw.random(), ahead=draw.random() < 0.5))
        cost = CaptureCost(draw.random() < 0.9, draw.choice([None, draw.random()]), 0.1, 0.1)
        record = StepRecord(
            now,
            now + 2 * draw.random(),
            steps=draw.randrange(3),
            own=draw.random() / 4,
            waited=draw.choice([None, draw.random()]),
            compiled=draw.random() < 0.1,
            captured=draw.random() < 0.5,
            cost=draw.choice([None, None, cost]),
        )
        timeline.add_step(record, step)
        end = max(end, record.ended)
    time = timeline.times().time
    assert sum(time.values()) == pytest.approx(end)
