"""Shows us the batches that a function will read from its iterators, without losing one.

They are read just before the call, and the call gets an iterator that gives them again. The
function, its kernels and their random state stay the same.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import tensorflow as tf

from tfhooks_profile.capture import private
from tfhooks_profile.capture.graph.kernel import Kernel
from tfhooks_profile.capture.graph.values import Unknowable

MAX_BYTES = 256 * 2**20
"""Reading ahead stops here, for an execution of many steps."""


class InputError(BaseException):
    """The user's pipeline raised. It passes our guards, since the step would have raised it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


@cache
def _as_written() -> bytes:
    """tf.data would otherwise add a prefetch, which takes batches that the step never reads."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    return private.serialized_options(options)


@dataclass
class ReadAhead:
    """The batches taken from one iterator."""

    handle: Any
    spec: dict[str, Any]
    substitute: Any
    batches: list[Sequence[Any]] = field(default_factory=list)
    ended: bool = False

    @classmethod
    def begin(cls, handle: Any, kernel: Kernel) -> "ReadAhead":
        # The datasets that give a batch back exist only on the CPU.
        if "CPU" not in handle.device:
            raise Unknowable
        spec = {name: kernel.eager_attrs[name] for name in ("output_types", "output_shapes")}
        with tf.device(handle.device):
            return cls(handle, spec, tf.raw_ops.AnonymousIteratorV3(**spec))

    @property
    def bytes(self) -> int:
        """About what the newest batch holds."""
        newest = self.batches[-1] if self.batches else ()
        return sum(math.prod(private.eager_shape(part)) * part.dtype.size for part in newest)

    def read(self) -> None:
        try:
            with tf.device(self.handle.device):
                self.batches.append(tf.raw_ops.IteratorGetNext(iterator=self.handle, **self.spec))
        except tf.errors.OutOfRangeError:
            self.ended = True
        except tf.errors.OpError as error:
            raise InputError(error) from None

    def give_back(self, *, and_the_rest: bool) -> Any:
        """An iterator over the batches, which may go on to those still in the real iterator."""
        if not self.batches:
            return self.handle
        shapes = self.spec["output_shapes"]
        with tf.device(self.handle.device):
            parts = [
                tf.raw_ops.TensorDataset(components=batch, output_shapes=shapes)
                for batch in self.batches
            ]
            if and_the_rest and not self.ended:
                parts.append(self._rest())
            dataset = tf.raw_ops.OptionsDataset(
                input_dataset=self._joined(parts), serialized_options=_as_written(), **self.spec
            )
            tf.raw_ops.MakeIterator(dataset=dataset, iterator=self.substitute)
        return self.substitute

    def _joined(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        return tf.raw_ops.ConcatenateDataset(
            input_dataset=self._joined(parts[:half]),
            another_dataset=self._joined(parts[half:]),
            **self.spec,
        )

    def _rest(self) -> Any:
        def read(_: Any) -> Any:
            return tf.raw_ops.IteratorGetNext(iterator=self.handle, **self.spec)

        # The dataset names the function but does not own it.
        self._reader = tf.function(read, autograph=False).get_concrete_function(
            tf.TensorSpec((), tf.int64)
        )
        counter = tf.raw_ops.RangeDataset(
            start=0, stop=2**62, step=1, output_types=[tf.int64], output_shapes=[()]
        )
        return tf.raw_ops.MapDataset(
            input_dataset=counter,
            other_arguments=self._reader.captured_inputs,
            f=self._reader,
            **self.spec,
        )
