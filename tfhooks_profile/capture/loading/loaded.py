from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf


@dataclass(frozen=True, kw_only=True)
class Loaded:
    inputs: Mapping[str, tf.TensorSpec]
    function: Any
    """A `tf.function` that takes one tensor for each input, in order."""
    countable: Callable[..., tuple[Any, ...]]
    """From the same tensors, the arguments of `count_flops`."""

    @property
    def shapes(self) -> dict[str, tuple[int | None, ...] | None]:
        return {
            name: None if spec.shape.rank is None else tuple(spec.shape.as_list())
            for name, spec in self.inputs.items()
        }
