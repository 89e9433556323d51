"""The step's ops among the events of the host's threads."""

import re
from functools import cache

import numpy as np

from tfhooks_profile.analysis.timing.hlo import XLA, Modules
from tfhooks_profile.analysis.timing.spans import (
    Labels,
    Mask,
    Ops,
    Union,
    holds_any,
    one_axis,
    time_in_children,
)
from tfhooks_profile.observation import Label
from tfhooks_profile.xplane import Column, Events

HOST = "CPU:0"
OP_EVENT = re.compile(r"([\w.][^:\s]*):([A-Z_][\w>]*)")

_EAGER_CALL = "EagerLocalExecute: "
_EAGER_OP = re.compile(_EAGER_CALL + r"_?[A-Z][\w>]*")
_FUNCTION = re.compile(r"__(?:inference|forward|backward)_(.*?)_*\d*")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall", "XlaLaunch", "XlaLaunchV2", "_XlaRun")
_RECEIVES = ("_Recv", "_HostRecv")
_THUNK_END = "end: "
_DATASET_CODE = ("Iterator::", "InstantiatedCapturedFunction::", "IteratorGetNextOp::DoCompute")
_NO_OP = -1


def host_ops(events: Events, in_step: Mask, labels: Labels, modules: Modules) -> Ops:
    at, until = one_axis(events)
    ours = in_step & ~_in_input_pipeline(events, at, until)
    label = np.full(len(at), _NO_OP, np.int64)
    finish = events.end_ns.copy()
    _mark_kernels(events, labels, label)
    _mark_asynchronous(events, labels, label, finish)
    thunks = _mark_thunks(events, labels, label, finish, modules)
    label[~ours] = _NO_OP
    _mark_eager(events, labels, label, ours)

    index = np.flatnonzero(label != _NO_OP)
    runs = events.named(lambda name: name == "FunctionRun")
    calls = holds_any(at[index], until[index], at[runs[ours[runs]]])
    label, compiled = _label_compiled_calls(labels, label[index], calls)
    children = time_in_children(at[index], until[index])
    start = events.start_ns[index]
    # Once an op has handed its work to other ops, the rest of its span is theirs.
    end = np.where(calls | (children > 0), events.end_ns[index], finish[index])
    own = end - start - children
    # A call also waits for ops on other threads.
    for waiting, working in ((compiled, np.isin(index, thunks)), (calls, ~calls)):
        work = Union(start[working], end[working])
        idle = end - start - (work.before(end) - work.before(start))
        own = np.where(waiting, np.minimum(own, idle), own)
    return Ops(events=events, index=index, label=label, end_ns=end, self_ns=own)


def _mark_kernels(events: Events, labels: Labels, label: Column) -> None:
    index = events.named(OP_EVENT.fullmatch)
    kinds, which = np.unique(events.kind[index], return_inverse=True)
    found = (events.names[kind].split(":") for kind in kinds.tolist())
    label[index] = labels.number(Label(name, op_type, HOST) for name, op_type in found)[which]


def _mark_asynchronous(events: Events, labels: Labels, label: Column, finish: Column) -> None:
    """Ops such as IteratorGetNext and the collectives leave an event at each of their ends."""
    index = events.named(lambda name: name == "ExecutorState::ProcessAsync::Start")
    names, op_types, links = events.stats(index, "name", "kernel_type", "_p")
    found = zip(map(str, names), map(str, op_types), strict=True)
    number = labels.number(Label(name, op_type, HOST) for name, op_type in found)
    # In a detailed trace, the op's own event lies around this one.
    index -= (label[index - 1] == number) & (events.end_ns[index - 1] >= events.end_ns[index])
    label[index] = number
    # A receive only waits for ops that are counted where they ran.
    label[index[np.array([op_type in _RECEIVES for op_type in op_types], bool)]] = _NO_OP
    done = events.named(lambda name: name == "ExecutorState::ProcessAsync::Done")
    _extend(events, finish, index, links, done)


def _mark_thunks(
    events: Events, labels: Labels, label: Column, finish: Column, modules: Modules
) -> Column:
    """XLA's instructions on a CPU. All events of one name are such, or none is."""
    kinds, first = np.unique(events.kind, return_index=True)
    is_thunk = np.array([found is not None for found in events.stats(first, "hlo_op")[0]], bool)
    index = np.flatnonzero(np.isin(events.kind, kinds[is_thunk]))
    instructions, module_names, programs, links = events.stats(
        index, "hlo_op", "hlo_module", "program_id", "_p"
    )
    find = cache(modules.label)
    found = zip(instructions, module_names, programs, strict=True)
    label[index] = labels.number(find(*key, HOST) for key in found)
    _extend(events, finish, index, links, events.named(lambda name: name.startswith(_THUNK_END)))
    return index


def _extend(
    events: Events, finish: Column, index: Column, links: list[int | None], done: Column
) -> None:
    ends = dict(zip(events.stats(done, "_c")[0], events.start_ns[done].tolist(), strict=True))
    ends.pop(None, None)
    finish[index] = np.maximum(finish[index], [ends.get(link, 0) for link in links])


def _mark_eager(events: Events, labels: Labels, label: Column, ours: Mask) -> None:
    """An eager op has only a type, on the event around that of its kernel."""
    calls = events.named(lambda name: name.startswith(_EAGER_CALL))
    kernels = events.named(lambda name: name == "EagerKernelExecute")
    kernels = kernels[ours[kernels] & (kernels > calls.min(initial=len(label)))]
    call = calls[np.searchsorted(calls, kernels) - 1]
    is_op = np.isin(call, events.named(_EAGER_OP.fullmatch))
    is_op &= events.line[call] == events.line[kernels]
    kernels, kinds = kernels[is_op], events.kind[call[is_op]]
    marked = np.flatnonzero(label != _NO_OP)
    for kind in np.unique(kinds).tolist():
        op_type = events.names[kind].removeprefix(_EAGER_CALL)
        (number,) = labels.number([Label(op_type, op_type, HOST)])
        alike = kernels[kinds == kind]
        # Some eager ops run as a function of one node, which then has an event of its own.
        inner = events.start_ns[marked[label[marked] == number]]
        label[alike[~holds_any(events.start_ns[alike], events.end_ns[alike], inner)]] = number


def _label_compiled_calls(labels: Labels, label: Column, calls: Mask) -> tuple[Column, Mask]:
    """A call that starts no executor is compiled."""
    known = labels.all()
    renamed = labels.number(map(_as_compiled, known))[label]
    compiled = (renamed != label) & ~calls
    return np.where(compiled, renamed, label), compiled


def _as_compiled(label: Label) -> Label:
    function = _FUNCTION.fullmatch(label.op_type)
    if function and label.name == label.op_type:
        # The number in a function's name differs from one run to the next.
        return Label(f"xla/{function[1]}", XLA, label.device)
    return label._replace(op_type=XLA) if function or label.op_type in _CALLS else label


def _in_input_pipeline(events: Events, at: Column, until: Column) -> Mask:
    threads = [
        # The step's own ops can follow its IteratorGetNext on that op's thread.
        line.name.startswith("tf_data_") and not line.name.startswith("tf_data_iterator_get_next")
        for line in events.plane.message.lines
    ]
    code = np.concatenate(
        [events.named(lambda name: name.startswith(_DATASET_CODE)), _dataset_executors(events)]
    )
    on_own_thread: Mask = np.array(threads, bool)[events.line]
    return on_own_thread | Union(at[code], until[code]).holds(at)


def _dataset_executors(events: Events) -> Column:
    """tf.data's functions can run on the step's threads, though under ids of their own."""
    (started,) = events.stats(
        events.named(lambda name: name in ("FunctionRun", "SessionRun")), "id"
    )
    (datasets,) = events.stats(events.named(lambda name: name.startswith(_DATASET_CODE[1])), "id")
    # A function whose start is not in the trace was running before the step.
    ours = set(started) - set(datasets)
    executors = events.named(lambda name: name == "ExecutorState::Process")
    if not started:
        return executors[:0]
    (runs,) = events.stats(executors, "id")
    return np.compress([run not in ours for run in runs], executors)
