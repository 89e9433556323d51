"""A look at the batches that `fit` would get: how many there are, their shapes, and a sample."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from tfhooks_profile.capture.runtime.private.trials import patched
from tfhooks_profile.tuning.job import Job
from tfhooks_profile.tuning.rounds import run_fit

_FIRST_BATCHES = 8
_TELLING_BATCHES = 32
_MOST_SHAPES = 32
_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Survey:
    spec: Any
    first: list[Any]
    of_each_shape: list[Any]
    """A batch of each of the first shapes."""
    shapes: int
    rare_shapes: int
    """Those that were seen once."""
    sizes: list[int]
    """The number of values in each batch."""
    reached_the_end: bool

    @property
    def batches(self) -> int:
        return len(self.sizes)

    def growth_after(self, steps: int) -> float:
        """The size of the mean batch ÷ that of the first ones."""
        return fmean(self.sizes) / (fmean(self.sizes[: max(steps, _TELLING_BATCHES)]) or 1)

    @property
    def length(self) -> int | None:
        return self.batches if self.reached_the_end else None

    @property
    def shapes_keep_coming(self) -> bool:
        """By Good and Turing, the share of batches with a rare shape is the chance of a new one."""
        return self.shapes > _MOST_SHAPES or self.rare_shapes > max(2, _RARE_SHARE * self.batches)

    def held(self, batches: Sequence[Any]) -> Any:
        """A dataset in memory. It has the original's spec, so it needs no trace of its own."""
        dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=self.spec)
        sized = dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))
        cached = without_autotuning(sized.cache())
        for _ in cached:
            pass
        return cached


class _Found(Exception):
    pass


def dataset_fed(job: Job, arguments: dict[str, Any]) -> Any:
    """What Keras makes of any data, split, cast and weighted. It hands that to the strategy."""
    thread = threading.get_ident()

    def intercept(distribute: Callable[..., Any], dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            raise _Found(dataset)
        return distribute(dataset, *args, **kwargs)

    strategy = job.model.distribute_strategy
    try:
        with patched(strategy, "experimental_distribute_dataset", intercept):
            run_fit(job, job.model, arguments | {"epochs": 1}, [])
    except _Found as found:
        return found.args[0]
    raise RuntimeError("fit did not hand its data to the distribution strategy.")


def survey(dataset: Any, until: float, most: int | None) -> Survey:
    first: list[Any] = []
    examples: dict[object, Any] = {}
    counts: Counter[tuple[tuple[int, ...], ...]] = Counter()
    sizes, reached_the_end = [], False
    for count, batch in enumerate(dataset, 1):
        shapes = shapes_of(batch)
        counts[shapes] += 1
        sizes.append(sum(map(prod, shapes)))
        if len(examples) < _MOST_SHAPES:
            examples.setdefault(shapes, batch)
        if len(first) < _FIRST_BATCHES:
            first.append(batch)
        if count > 1 and (count == most or perf_counter() > until):
            break
    else:
        reached_the_end = True
    # Each bucket of lengths may end the epoch with a short batch, and those come again.
    axes = slice(1 if reached_the_end else 0, None)
    kinds = Counter(tuple(shape[axes] for shape in shapes) for shapes in counts.elements())
    return Survey(
        spec=dataset.element_spec,
        first=first,
        of_each_shape=list(examples.values()),
        shapes=len(counts),
        rare_shapes=sum(times == 1 for times in kinds.values()),
        sizes=sizes,
        reached_the_end=reached_the_end,
    )


def may_vary(dataset: Any) -> bool:
    """In more than the number of rows."""
    shapes = (getattr(spec, "shape", None) for spec in tf.nest.flatten(dataset.element_spec))
    return not all(tf.TensorShape(shape)[1:].is_fully_defined() for shape in shapes)


def shapes_of(batch: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(tensor.shape) for tensor in leaves_of(batch))


def leaves_of(element: Any) -> list[Any]:
    return [each for each in tf.nest.flatten(element, expand_composites=True) if each is not None]


def values_of(elements: Iterable[Any], count: int) -> list[Any]:
    """Copies, since a loader may fill one buffer again and again."""
    if isinstance(elements, tf.data.Dataset):
        # The autotuner reads ahead by chance, and so would run more of the user's code.
        elements = without_autotuning(elements)
    return [
        np.array(leaf) for each in itertools.islice(elements, count) for leaf in leaves_of(each)
    ]


def are_equal(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(
        np.array_equal(this, that, equal_nan=this.dtype.kind == that.dtype.kind == "f")
        for this, that in zip(these, those, strict=True)
    )


def without_autotuning(dataset: Any) -> Any:
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
