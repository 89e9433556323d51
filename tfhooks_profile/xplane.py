"""XSpace, the profiler's trace format, read and written without TensorFlow or XProf.

A line's events stay serialized, and are read and changed a whole column at a time. That rests on
two rules of protobuf: messages laid end to end merge, and the last value of a field wins.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, filterfalse
from operator import methodcaller
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

STEP_EVENT = "tfhooks_profile/step"
OWN_WORK_EVENT = "tfhooks_profile/own_work"

HOST_PLANE = "/host:CPU"
METADATA_PLANE = "/host:metadata"
GPU_PLANE_PREFIX = "/device:GPU:"
STREAM_LINE_PREFIX = "Stream #"
STEP_LINE = 1
"""The id of the host line that holds the step. Lines that we add follow it; threads have hashes."""
HLO_STAT = "Hlo Proto"
GROUP_STAT = "group_id"
"""XProf takes the events that have this stat to be those of a step."""
LABEL_STAT = "tfhooks_label"
"""On the metadata of an op's events: its index in `Trace.labels`."""

Column = NDArray[np.int64]
Schema = Mapping[str, Mapping[str, tuple[int, str]]]

_SCHEMA: Schema = {
    "XSpace": {
        "planes": (1, "XPlane*"),
        "errors": (2, "string*"),
        "warnings": (3, "string*"),
        "hostnames": (4, "string*"),
    },
    "XPlane": {
        "id": (1, "int64"),
        "name": (2, "string"),
        "lines": (3, "XLine*"),
        "event_metadata": (4, "EventEntry*"),
        "stat_metadata": (5, "StatEntry*"),
        "stats": (6, "XStat*"),
    },
    "XLine": {
        "id": (1, "int64"),
        "name": (2, "string"),
        "timestamp_ns": (3, "int64"),
        "events": (4, "bytes*"),
        "duration_ps": (9, "int64"),
    },
    "XStat": {
        "metadata_id": (1, "int64"),
        "double_value": (2, "double"),
        "uint64_value": (3, "uint64"),
        "int64_value": (4, "int64"),
        "str_value": (5, "string"),
        "bytes_value": (6, "bytes"),
        "ref_value": (7, "uint64"),
    },
    "EventEntry": {"key": (1, "int64"), "value": (2, "Metadata")},
    "StatEntry": {"key": (1, "int64"), "value": (2, "Metadata")},
    "Metadata": {
        "id": (1, "int64"),
        "name": (2, "string"),
        "display_name": (4, "string"),
        "stats": (5, "XStat*"),
    },
    "EventTimes": {"kind": (1, "int64*"), "offset": (2, "int64*"), "duration": (3, "int64*")},
    "EventStats": {"stats": (4, "XStat*")},
    "RawEventStats": {"stats": (4, "bytes*")},
}
_END_OF_EVENT = 2**63 - 1


def message_classes(schema: Schema) -> dict[str, Any]:
    """Classes from {message: {field: (number, type)}}, where `type*` is repeated.

    They live in a pool of their own, and so clash with nobody's copy of the same messages.
    """
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfhooks.proto", package="tfhooks")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            kind = declared.removesuffix("*")
            label = field_type.LABEL_OPTIONAL if kind == declared else field_type.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in schema:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".tfhooks.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    # GetMessageClass came in protobuf 4.22, and GetPrototype went in 6.
    build = getattr(message_factory, "GetMessageClass", None)
    build = build or message_factory.MessageFactory(pool).GetPrototype
    return {name: build(pool.FindMessageTypeByName(f"tfhooks.{name}")) for name in schema}


_MESSAGES = message_classes(_SCHEMA)
XSpace = _MESSAGES["XSpace"]


def parse(data: bytes, message: Any = XSpace) -> Any:
    try:
        return message.FromString(data)
    except DecodeError as error:
        raise ValueError(f"not a profiler trace, or cut short ({error})") from error


class Plane:
    """Reads and adds to the two tables of names that a plane's events refer to."""

    def __init__(self, message: Any) -> None:
        self.message = message
        self.kinds: dict[int, Any] = {entry.key: entry.value for entry in message.event_metadata}
        self._stat_names = {entry.key: entry.value.name for entry in message.stat_metadata}
        self._stat_ids = {name: key for key, name in self._stat_names.items()}
        self._last_kind = max(self.kinds, default=0)
        self._last_stat = max(self._stat_names, default=0)

    def add_kind(self, name: str, display_name: str = "") -> Any:
        self._last_kind += 1
        kind = self.message.event_metadata.add(key=self._last_kind).value
        kind.id, kind.name, kind.display_name = self._last_kind, name, display_name
        self.kinds[kind.id] = kind
        return kind

    def stat_id(self, name: str) -> int:
        """Adds the name if it is new."""
        if name not in self._stat_ids:
            self._last_stat += 1
            value = self.message.stat_metadata.add(key=self._last_stat).value
            value.id, value.name = self._last_stat, name
            self._stat_ids[name], self._stat_names[value.id] = value.id, name
        return int(self._stat_ids[name])

    def add_stat(self, owner: Any, name: str, value: int | str) -> None:
        if isinstance(value, str):
            owner.stats.add(metadata_id=self.stat_id(name), str_value=value)
        else:
            owner.stats.add(metadata_id=self.stat_id(name), int64_value=value)

    def encode_stats(self, values: Mapping[str, int | str]) -> bytes:
        """What to append to a serialized event to give it these stats."""
        event = _MESSAGES["EventStats"]()
        for name, value in values.items():
            self.add_stat(event, name, value)
        return bytes(event.SerializeToString())

    def read_stat(self, stat: Any) -> tuple[str, Any]:
        name = self._stat_names.get(stat.metadata_id, "")
        if stat.HasField("ref_value"):
            return name, self._stat_names.get(stat.ref_value, "")
        field, value = (stat.ListFields() or [(None, None)])[-1]
        return name, None if field is None or field.name == "metadata_id" else value

    def read_stats(self, owner: Any) -> dict[str, Any]:
        return dict(map(self.read_stat, owner.stats))


@dataclass(frozen=True)
class Events:
    """A plane's events in columns, by line, then by start, with outer events first."""

    plane: Plane
    raw: list[bytes]
    kind: Column
    line: Column
    start_ns: Column
    end_ns: Column

    @cached_property
    def names(self) -> dict[int, str]:
        return {key: str(kind.name) for key, kind in self.plane.kinds.items()}

    def named(self, test: Callable[[str], object]) -> Column:
        """The indices of the events whose name passes the test."""
        return np.flatnonzero(np.isin(self.kind, [k for k, n in self.names.items() if test(n)]))

    def stats(self, indices: Column, *names: str) -> list[list[Any]]:
        """For each name, that stat of each of the events, or None."""
        columns: dict[str, list[Any]] = {name: [None] * len(indices) for name in names}
        # An empty stat closes each event.
        joined = b"\x22\x00".join([*(self.raw[index] for index in indices.tolist()), b""])
        decode = cache(lambda stat: self.plane.read_stat(_MESSAGES["XStat"].FromString(stat)))
        wanted = _starts_of(map(self.plane.stat_id, names))
        row = 0
        for stat in _MESSAGES["RawEventStats"].FromString(joined).stats[:]:
            if not stat:
                row += 1
            elif stat.startswith(wanted):
                name, value = decode(stat)
                columns[name][row] = value
        return list(columns.values())


def read_events(plane: Plane, skip: tuple[str, ...] = ()) -> Events:
    """Leaves out the events whose names start with one of `skip`."""
    lines = plane.message.lines
    skipped = _starts_of(
        key for key, kind in plane.kinds.items() if str(kind.name).startswith(skip)
    )
    kept = [
        list(filterfalse(methodcaller("startswith", skipped), line.events[:])) for line in lines
    ]
    raw = list(chain.from_iterable(kept))
    line = np.repeat(np.arange(len(lines), dtype=np.int64), list(map(len, kept)))
    # A field that is 0 is left out, so a mark after each event keeps the columns in step.
    mark = [_END_OF_EVENT]
    closing = _MESSAGES["EventTimes"](kind=mark, offset=mark, duration=mark).SerializeToString()
    times = parse(closing.join([b"", *raw, b""]), _MESSAGES["EventTimes"])
    kind, offset, duration = map(_before_marks, (times.kind, times.offset, times.duration))
    origin = np.array([line.timestamp_ns for line in lines], np.int64)[line]
    start, end = origin + offset // 1000, origin + (offset + duration) // 1000
    order = np.lexsort((-end, start, line))
    raw = [raw[index] for index in order.tolist()]
    return Events(plane, raw, kind[order], line[order], start[order], end[order])


def _starts_of(metadata_ids: Iterable[int]) -> tuple[bytes, ...]:
    """An event or a stat begins with its metadata id."""
    return tuple(b"\x08" + _varint(key) for key in metadata_ids)


def _before_marks(field: Sequence[int]) -> Column:
    values = np.array(field[:], np.int64)
    last = values[np.flatnonzero(values == _END_OF_EVENT)[1:] - 1]
    return np.where(last == _END_OF_EVENT, 0, last)


def encode_events(kind: Column, start_ns: Column, end_ns: Column, stats: bytes) -> list[bytes]:
    """Whole events, or what to append to existing ones. No value may be negative."""
    if not len(kind):
        return []
    columns = (kind, start_ns * 1000, (end_ns - start_ns) * 1000)
    parts = [_varint_rows(number, column) for number, column in enumerate(columns, 1)]
    rows = np.hstack([*parts, np.tile(np.frombuffer(stats, np.uint8), (len(kind), 1))])
    encoded: list[bytes] = rows.view(f"V{rows.shape[1]}").ravel().tolist()
    return encoded


def _varint_rows(number: int, values: Column) -> NDArray[np.uint8]:
    """A field's tag and value in each row. Varints may be padded, so all get one width."""
    width = len(_varint(int(values.max())))
    rows = np.full((len(values), 1 + width), number << 3, np.uint8)
    for place in range(width):
        rows[:, 1 + place] = (values >> 7 * place) & 0x7F | (0x80 if place < width - 1 else 0)
    return rows


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
