"""Interleaved timing, reported as ratios with their spread."""

import gc
import random
from collections import defaultdict
from time import perf_counter

import numpy as np

from tfhooks_profile import background


def timed(action):
    started = perf_counter()
    action()
    return perf_counter() - started


def held_and_total(action):
    """How long `action` held this thread, and that with all our work on other threads."""
    held = timed(action)
    return held, held + timed(background.finish_all)


def interleaved(contenders, rounds):
    """Each round runs every contender once, in a new order. A contender returns its seconds."""
    order, draw = list(contenders), random.Random(0)
    results = defaultdict(list)
    for _ in range(rounds):
        draw.shuffle(order)
        for name in order:
            gc.collect()
            results[name].append(contenders[name]())
    return {name: np.array(results[name]) for name in contenders}


def spread(ratios, digits=2):
    low, middle, high = np.percentile(ratios, [25, 50, 75])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def report(title, rows):
    print(f"\n{title}")
    for name, text in rows.items():
        print(f"  {name:<58}{text}", flush=True)
