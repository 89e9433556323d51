"""Simulated runs whose work depends on values, and so is known only for a sample of the steps."""

import random

import pytest

from tests.recording.compute.made import Graphs, add, capture, dense, flops_of, work_of
from tfhooks_profile.capture.taps.draws import ValueDraws
from tfhooks_profile.model.steps import GraphWalk, ValueSample
from tfhooks_profile.recording.compute import ledger as notes
from tfhooks_profile.recording.compute.estimator import Sample, estimate
from tfhooks_profile.recording.compute.ledger import Ledger

PEAK = 1e6
STEPS = 500

WORK = {
    "noisy": lambda step, draw: draw.randint(50, 150),
    "periodic": lambda step, draw: 10 + 400 * (step % 5 == 4),
    "drifting up": lambda step, draw: 10 + step,
    "drifting down": lambda step, draw: 10 + STEPS - step,
    "rarely light": lambda step, draw: draw.randint(90, 110) * (draw.random() > 0.03),
    "rarely heavy": lambda step, draw: (
        draw.randint(90, 110) * (100 if draw.random() < 0.004 else 1)
    ),
}


def simulated(work, seed, capture_every=None, is_random=True):
    """Steps are drawn as the taps draw them, or else captured. Half of the peak is reached."""
    draw, graphs, ledger, draws = random.Random(seed), Graphs(settled=False), Ledger(), ValueDraws()
    draws._random = random.Random(seed + 10**6)
    truth, records = 0, []
    for step in range(STEPS):
        products = [*dense(4, 5), (1, work(step, draw), 8, 8)]
        truth += (flops := flops_of(products))
        seconds = (0.001 + 2 * flops / PEAK) * draw.uniform(1, 1.2)
        records.append(record := graphs.record(4, 5, seconds=seconds))
        if capture_every is None and (weight := draws.weight()):
            record.values = ValueSample(lambda p=products: GraphWalk(work_of(p), True), weight)
        elif capture_every and (
            draw.random() * capture_every < 1 if is_random else step % capture_every == 1
        ):
            add(ledger, records)
            capture(ledger, record, flops, is_random=is_random)
            records = []
    add(ledger, records)
    ledger.count(0)
    return ledger.total(PEAK), truth


@pytest.mark.parametrize("capture_every", [None, 15], ids=["drawn", "captured"])
@pytest.mark.parametrize("kind", WORK)
def test_an_interval_holds_the_truth_99_times_in_100(kind, capture_every):
    results = [simulated(WORK[kind], seed, capture_every) for seed in range(100)]
    assert not any(total.exact for total, _ in results)
    bounded = [(total.interval, truth) for total, truth in results if total.interval]
    assert len(bounded) >= 80
    # Were it right just 99 times in 100, it would miss 4 or more once in 50 such tests.
    assert sum(not low <= truth <= high for (low, high), truth in bounded) <= 3


@pytest.mark.parametrize("kind", ["noisy", "periodic", "drifting up"])
def test_the_estimate_is_right_on_average(kind):
    ratios = [total.flops / truth for total, truth in (simulated(WORK[kind], s) for s in range(60))]
    assert sum(ratios) / 60 == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("capture_every", [None, 15])
def test_samples_that_nearly_agree_give_no_interval(capture_every):
    total, _ = simulated(lambda step, draw: 10_000 + draw.randrange(2), 0, capture_every)
    assert (total.exact, total.interval) == (False, None)
    assert total.notes == (notes.SAMPLED, notes.NO_INTERVAL)


def test_captures_in_step_with_the_work_give_no_interval_and_say_why():
    total, _ = simulated(WORK["noisy"], 0, 5, is_random=False)
    assert (total.exact, total.interval) == (False, None)
    assert total.notes == (notes.SAMPLED, notes.IN_STEP, notes.NO_INTERVAL)


def test_an_interval_allows_for_the_one_capture_that_stands_in_for_a_missed_step():
    """The total is off by the difference of two steps, whose variance is twice that of one."""
    draw, step = random.Random(0), Graphs(settled=False).record(4, 5).inputs[0]
    misses = 0
    for _ in range(1000):
        missed, *seen = (draw.gauss(0, 1) for _ in range(40))
        samples = [Sample(step, flops, 1 + (at == 0)) for at, flops in enumerate(seen)]
        rate = estimate(samples, 40, is_random=True)
        misses += (rate.bounds[1] - rate.mean) * 40 * rate.size(step) < missed - seen[0]
    # 5 are due on this side of a 99% interval, and 12 or more come once in 200 such tests.
    assert misses < 12


def test_capturing_every_step_leaves_little_doubt():
    total, truth = simulated(WORK["periodic"], 0, 1)
    assert (total.flops, total.notes) == (truth, (notes.SAMPLED,))
    assert 0.95 * truth < total.interval[0] < total.interval[1] < 1.05 * truth
