"""Saves all that a training can change, and puts it back."""

import contextlib
import io
import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfhooks_profile.capture.runtime import capacity, headroom, private
from tfhooks_profile.capture.runtime.private.memory import put_off_restores
from tfhooks_profile.offline.generators import is_generator, saved_generator, state_of
from tfhooks_profile.offline.references import Binding, contents_of, reachable
from tfhooks_profile.offline.untouched import put_back

Restorer = Callable[[], object]

_TABLES = (tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable)
_LARGEST_SEED = 4


class Snapshot:
    def __init__(self, roots: Iterable[Any]) -> None:
        found = list(reachable(roots))
        things = list({id(thing): thing for thing, _ in found}.values())
        self._generators = [random, np.random, *filter(is_generator, things)]
        self.lost_files = [each for each, ours in found if ours and _hides_its_position(each)]
        """Their positions cannot be put back."""
        self._restorers = [
            *filter(None, (_saved_object(thing) for thing, is_ours in found if is_ours)),
            *map(saved_generator, self._generators),
            *(_saved_table(thing) for thing in things if isinstance(thing, _TABLES)),
            *_saved_variables(things),
        ]
        self._save_arrays([each for each, ours in found if ours and isinstance(each, np.ndarray)])
        self._restorers.append(put_off_restores(things))

    def restore(self) -> None:
        """One failure does not keep the rest from being put back."""
        with contextlib.ExitStack() as stack:
            for restorer in reversed(self._restorers):
                stack.callback(restorer)

    def random_state(self) -> bytes:
        """It differs after any draw from Python's or NumPy's generators."""
        return pickle.dumps(list(map(state_of, self._generators)))

    def _save_arrays(self, arrays: Sequence[Any]) -> None:
        """One that is too large to copy is read-only meanwhile, so that a write fails loudly."""
        room = free_host_bytes() // 4
        copies, locked = [], []
        for array in sorted(arrays, key=lambda each: each.nbytes):
            if array.flags.writeable:
                room -= array.nbytes
                if room < 0 or isinstance(array, np.memmap):
                    locked.append(array)
                else:
                    copies.append(partial(np.copyto, array, array.copy()))
        # A view can only be made writeable after its base.
        for array in sorted(locked, key=lambda each: isinstance(each.base, np.ndarray)):
            array.setflags(write=False)
            self._restorers.append(partial(array.setflags, write=True))
        self._restorers += copies


def saved_weights(model: Any) -> list[Restorer]:
    """The state of seed generators is left to move on, so that each run draws other numbers."""

    def is_seed(thing: Any) -> bool:
        is_integer = isinstance(thing, tf.Variable) and thing.dtype.is_integer
        return is_integer and thing.shape.rank == 1 and thing.shape[0] <= _LARGEST_SEED

    return _saved_variables([thing for thing, _ in reachable([model]) if not is_seed(thing)])


def free_host_bytes() -> int:
    """Where the system does not tell, half of all memory is taken to be free."""
    return min(headroom.host_limits(), default=capacity.memory_limits().get("CPU:0", 2**32) // 2)


def _saved_object(thing: Any) -> Restorer | None:
    if isinstance(thing, dict):
        return partial(put_back, thing, dict(thing))
    if isinstance(thing, list | set):
        return partial(put_back, thing, list(thing))
    if isinstance(thing, deque):
        return partial(deque.__init__, thing, list(thing), thing.maxlen)
    if isinstance(thing, io.IOBase):
        return _saved_position(thing)
    if isinstance(thing, types.CellType) and (contents := contents_of(thing)):
        return partial(setattr, thing, "cell_contents", *contents)
    return partial(_rebind, thing) if isinstance(thing, Binding) else None


def _saved_position(file: io.IOBase) -> Restorer | None:
    """Going back in a file that has grown would overwrite what others have added since."""
    with contextlib.suppress(OSError, ValueError):
        if file.seekable() and file.readable():
            position, size = file.tell(), _size_if_writable(file)
            file.seek(position)
            return lambda: file.closed or _size_if_writable(file) != size or file.seek(position)
    return None


def _size_if_writable(file: io.IOBase) -> int | None:
    return file.seek(0, io.SEEK_END) if file.writable() else None


def _hides_its_position(thing: Any) -> bool:
    """A text file does so from its first `next` on."""
    if not isinstance(thing, io.TextIOBase) or thing.closed or not thing.seekable():
        return False
    try:
        thing.tell()
    except OSError:
        return True
    return False


def _rebind(binding: Binding) -> None:
    if isinstance(binding.owner, dict):
        binding.owner[binding.name] = binding.value
    elif vars(binding.owner).get(binding.name) is not binding.value:
        setattr(binding.owner, binding.name, binding.value)


def _saved_table(table: Any) -> Restorer:
    keys, values = table.export()
    handle = table.resource_handle
    return partial(tf.raw_ops.LookupTableImportV2, table_handle=handle, keys=keys, values=values)


def _saved_variables(things: Iterable[Any]) -> list[Restorer]:
    """Each replica has its own value. The copies are on the host, where they leave a GPU free."""
    variables = (thing for thing in things if isinstance(thing, tf.Variable))
    handles = {
        private.tensor_id(handle): (handle, variable.dtype)
        for variable in variables
        for handle in private.variable_handles(variable)
    }
    return [_saved_value(handle, dtype) for handle, dtype in handles.values()]


def _saved_value(handle: Any, dtype: Any) -> Restorer:
    with tf.device(handle.device):
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype).numpy()

    def assign() -> None:
        with tf.device(handle.device):
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant(value, dtype))

    return assign
