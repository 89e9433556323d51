"""The peak memory of a step, from the best source on offer. docs/memory.md lists the sources.

Each becomes blocks that come and go, and one summary finds and splits the peak. Variables and the
batch are measured apart, so they are exact whatever the source.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from tfhooks_profile.analysis.counts import NodeCount, tensor_bytes
from tfhooks_profile.analysis.layers import Attribution
from tfhooks_profile.analysis.memory.blocks import Block, peak_of, summarise
from tfhooks_profile.analysis.memory.eager import eager_blocks
from tfhooks_profile.analysis.memory.held import held_tensors, main_device
from tfhooks_profile.analysis.memory.lifetimes import Lifetimes
from tfhooks_profile.analysis.memory.measured import HeapReader
from tfhooks_profile.model.memory import LiveTensor, Memory
from tfhooks_profile.model.observation import BEFORE, Heap, Observation

_NEARLY_ALL = 0.9

_Peak = tuple[list[LiveTensor], tuple[int, ...]]
"""What is live at the peak besides what is held all along, and its curve."""


class StepMemory:
    """Serves all steps that have the same work and the same residents, and estimates once."""

    def __init__(
        self, observation: Observation, counts: Sequence[NodeCount], attribution: Attribution
    ) -> None:
        self._work, self._attribution = observation.work, attribution
        self._main = main = main_device(observation)
        self._lifetimes = lifetimes = Lifetimes(
            observation.work, counts, attribution, main, one_dnn=observation.one_dnn
        )
        self._unsized = any(
            tensor_bytes(each.tensor) is None and each.tensor.dtype != "string"
            for each in observation.residents
        )
        self._incomplete = lifetimes.incomplete
        self.held: dict[str, list[LiveTensor]] = defaultdict(list, {main: []})
        """By device, as are `blocks`."""
        self.blocks: dict[str, list[Block]] = defaultdict(list)
        for device, tensor in held_tensors(observation, attribution):
            self.held[self._place(device, tensor)].append(tensor)
        for device, block in lifetimes.usual():
            if block.whole_step:
                self.held[self._place(device, block.tensor)].append(block.tensor)
            else:
                self.blocks[device].append(block)
        self._prefer(eager_blocks(observation, attribution))
        self._peaks = {device: peak_of(self.blocks[device]) for device in self.held | self.blocks}
        self.estimate = _fullest([self._memory(each, "estimate") for each in self._peaks])

    def of(self, observation: Observation) -> Memory:
        trace, found = observation.trace, []
        compiled = self._compiled(trace.compiled_heaps) if trace else None
        heaps, named = trace.heaps if trace else (), None
        if heaps and compiled and _names_ops(compiled):
            named = self._reader.peak_of(compiled, ())
        for heap in heaps:
            if device := self._device_of(heap):
                stand_in = named or self._peaks[device]
                found.append(self._measured(heap, device, stand_in[0]))
        if compiled and not found:
            found.append(self.of_program(compiled))
        # An allocator that keeps no record leaves its device to the estimate.
        if self.estimate.device not in {each.device for each in found}:
            found.append(self.estimate)
        memory = _fullest(found)
        limit = observation.memory_limits.get(memory.device)
        return memory if limit is None else replace(memory, limit_bytes=limit)

    def unlucky_blocks(self, device: str) -> list[Block]:
        """As `blocks`, if the threads' races all go badly. A GPU has one queue, and so no races."""
        if "GPU" in self._main:
            return self.blocks[device]
        blocks = self._lifetimes.unlucky()
        return [block for place, block in blocks if place == device and not block.whole_step]

    def of_program(self, heap: Heap) -> Memory:
        """XLA's figure, from the buffers of the program that it compiled this step to."""
        live, heights, _ = self._reader.peak_of(heap, ())
        if _names_ops(heap):
            return self._memory(self._main, "xla", (live, heights))
        return self._split_like(self._peaks[self._main][0], heights, self._main, "xla")

    def of_buffer(self, size: int) -> Memory:
        """The estimate, raised if need be to the one buffer that XLA asked for."""
        live, heights = self._peaks[self.estimate.device]
        if size <= max(heights):
            return self.estimate
        return self._memory(self.estimate.device, "xla", (_resized(live, size), (size,)))

    def _prefer(self, seen: Iterable[tuple[str, Block]]) -> None:
        """Python's tensors show all of an eager step, but not the inside of a function."""
        by_device: dict[str, list[Block]] = defaultdict(list)
        for device, block in seen:
            by_device[device].append(block)
        no_function = not any(node.runtime_name for node in self._work.nodes)
        for device, blocks in by_device.items():
            if no_function or max(peak_of(blocks)[1]) > max(peak_of(self.blocks[device])[1]):
                self.blocks[device] = blocks

    @cached_property
    def _reader(self) -> HeapReader:
        return HeapReader(self._work, self._attribution)

    def _place(self, device: str, tensor: LiveTensor) -> str:
        """A batch is copied to the GPU that trains on it."""
        copied = tensor.part == "input" and "GPU" in self._main and "GPU" not in device
        return self._main if copied or not device else device

    def _device_of(self, heap: Heap) -> str | None:
        """None where one allocator serves several of the step's devices."""
        devices = [each for each in self._peaks if heap.device in (each, each.partition(":")[0])]
        return devices[0] if len(devices) == 1 else None

    def _compiled(self, heaps: Sequence[Heap]) -> Heap | None:
        """That of XLA's programs which is the whole step."""
        if not self._work.compiled or len(self._peaks) > 1:
            return None
        updates = "optimizer" in self._attribution.phase.values()
        parts = ("weights", "input", "optimizer") if updates else ("weights",)
        held = self.held[self._main]
        needed = sum(tensor.bytes for tensor in held if tensor.part in parts)
        sizes = Counter(tensor.bytes for tensor in held)
        fitting = []
        for heap in heaps:
            arguments = [size for size in heap.size[heap.start == BEFORE].tolist() if size > 8]
            if Counter(arguments) <= sizes and sum(arguments) >= _NEARLY_ALL * needed:
                fitting.append(heap)
        best = max(fitting, key=self._reader.likeness, default=None)
        return best if best is not None and self._reader.likeness(best) >= 0 else None

    def _measured(self, heap: Heap, device: str, stand_in: Sequence[LiveTensor]) -> Memory:
        live, heights, unknown = self._reader.peak_of(heap, self.held[device])
        if 2 * unknown <= max(heights):
            return self._memory(device, "allocator", (live, heights))
        # The allocator has no names for eager ops, and XLA asks it for one large buffer.
        return self._split_like(stand_in, heights, device, "allocator")

    def _split_like(
        self, stand_in: Sequence[LiveTensor], heights: tuple[int, ...], device: str, source: str
    ) -> Memory:
        memory = self._memory(device, source, (_resized(stand_in, max(heights)), heights))
        named = self._memory(device, source, (list(stand_in), heights))
        return replace(memory, tensors=named.tensors)

    def _memory(self, device: str, source: str, peak: _Peak | None = None) -> Memory:
        live, heights = peak or self._peaks[device]
        memory = summarise(self.held[device], live, heights, device=device, source=source)
        return replace(memory, lower_bound=self._unsized or (not peak and self._incomplete))


def _names_ops(program: Heap) -> bool:
    """TensorFlow 2.21 stores a program's size without the lives of its buffers."""
    return not all(owner.startswith("xla/") for owner in program.owners)


def _fullest(found: Sequence[Memory]) -> Memory:
    """A GPU comes before its host, which has far more room."""
    return max(found, key=lambda memory: ("GPU" in memory.device, memory.peak_bytes))


def _resized(tensors: Sequence[LiveTensor], total: int) -> list[LiveTensor]:
    """The tensors shrunk to fit `total`, and what they leave of it."""
    whole = max(sum(tensor.bytes for tensor in tensors), total, 1)
    shrunk = [replace(tensor, bytes=tensor.bytes * total // whole) for tensor in tensors]
    rest = total - sum(tensor.bytes for tensor in shrunk)
    return [*shrunk, LiveTensor(name="(unnamed)", part="temporary", bytes=rest)]
