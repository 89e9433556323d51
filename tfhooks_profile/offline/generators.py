"""Saves the state of Python's and NumPy's generators of random numbers."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def is_generator(thing: Any) -> bool:
    kinds = random.Random | np.random.RandomState | np.random.Generator
    return isinstance(thing, kinds) and not isinstance(thing, random.SystemRandom)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)


def saved_generator(generator: Any) -> Callable[[], object]:
    state = state_of(generator)
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", state)
    return partial(getattr(generator, "setstate", None) or generator.set_state, state)
