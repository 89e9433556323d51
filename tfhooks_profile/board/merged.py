"""The stored traces of many captures as one Chrome trace."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from tfhooks_profile.board.chrome import document, fill, metadata, quoted, templates
from tfhooks_profile.board.profile_tab import SUFFIX, trace_directory
from tfhooks_profile.model.profile import Profile
from tfhooks_profile.store import files, storage
from tfhooks_profile.trace import xplane

_GAP = 0.05
"""The space after each capture, as a share of its length."""


def merged_timeline(profiles: Sequence[Profile]) -> bytes:
    """Lays the captures end to end, with the workers of one step side by side.

    Takes profiles as `load_profiles` gives them, and passes over those that have no trace.
    """
    chart = _Chart()
    ordered = sorted(profiles, key=lambda profile: (profile.step, profile.mode, profile.wall_time))
    for _, same_step in groupby(ordered, key=lambda profile: (profile.step, profile.mode)):
        origin_ns = round(chart.end_ns + _GAP * (chart.end_ns - chart.latest_origin_ns))
        ends: dict[str, int] = {}
        for profile in same_step:
            for path in _trace_files(profile):
                run = os.path.dirname(profile.path)
                try:
                    ends[run] = chart.add(path, profile, ends.get(run, origin_ns))
                except ValueError as error:
                    raise ValueError(f"{path}: {error}") from error
    if not chart.events:
        raise ValueError(
            "none of these captures has a stored trace. A run keeps max_traces of them, and a step "
            "has none if its ops were not timed. Its notes say why."
        )
    return document(chart.events)


def _trace_files(profile: Profile) -> list[str]:
    run, name = os.path.split(profile.path)
    directory = trace_directory(run, name.removesuffix(storage.SUFFIX))
    if not profile.path or not files.exists(directory):
        return []
    return [path for path in files.walk(directory) if path.endswith(SUFFIX)]


class _Chart:
    """A process for each device of each run, which all of the run's captures share."""

    def __init__(self) -> None:
        self.events: list[bytes] = []
        self.end_ns = 0
        self.latest_origin_ns = 0
        self._pids: dict[tuple[str, str], int] = {}
        self._tids: dict[tuple[int, int], int] = {}

    def add(self, path: str, profile: Profile, origin_ns: int) -> int:
        """Returns the time at which the capture ends."""
        self.latest_origin_ns = end_ns = origin_ns
        for events in _read(path):
            pid = self._process(profile, str(events.plane.message.name))
            texts = {key: _template(events.plane, key, pid) for key in events.plane.names}
            tids = [self._thread(pid, line) for line in events.plane.message.lines]
            self.events.append(_fill(texts, events, tids, origin_ns))
            end_ns = max(end_ns, origin_ns + int(events.end_ns.max()))
        self.end_ns = max(self.end_ns, end_ns)
        return end_ns

    def _process(self, profile: Profile, plane: str) -> int:
        key = (os.path.dirname(profile.path), plane)
        if key not in self._pids:
            self._pids[key] = pid = len(self._pids) + 1
            name = " ".join(filter(None, [profile.mode, profile.worker, plane]))
            self.events.append(metadata("process_name", {"name": name}, pid=pid))
        return self._pids[key]

    def _thread(self, pid: int, line: Any) -> int:
        if (pid, line.id) not in self._tids:
            self._tids[pid, line.id] = tid = len(self._tids) + 1
            place = {"pid": pid, "tid": tid}
            position = 0 if line.name == "Steps" else tid
            self.events.append(metadata("thread_name", {"name": str(line.name)}, **place))
            self.events.append(metadata("thread_sort_index", {"sort_index": position}, **place))
        return self._tids[pid, line.id]


def _read(path: str) -> Iterator[xplane.Events]:
    planes = map(xplane.Plane, xplane.parse(files.read(path)).planes)
    return (events for events in map(xplane.read_events, planes) if events.raw)


def _template(plane: xplane.Plane, key: int, pid: int) -> str:
    kind = plane.kind(key)
    args = f'"name":{quoted(str(kind.name))}'
    if flops := plane.read_stats(kind).get("FLOPs"):
        args += f',"FLOPs":{quoted(str(flops))}'
    name = quoted(str(kind.display_name or kind.name))
    return (
        f'{{"ph":"X","name":{name},"pid":{pid},"tid":%d,"ts":%d.%03d,"dur":%d.%03d,'
        f'"args":{{{args}}}}}'
    )


def _fill(texts: dict[int, str], events: xplane.Events, tids: list[int], origin_ns: int) -> bytes:
    kinds, which = np.unique(events.kind, return_inverse=True)
    if not texts.keys() >= set(kinds.tolist()):
        raise ValueError("damaged (an event has no name)")
    start = divmod(origin_ns + events.start_ns, 1000)
    duration = divmod(events.end_ns - events.start_ns, 1000)
    chosen = templates(texts[kind] for kind in kinds.tolist())
    return fill(chosen, which, np.array(tids, np.int64)[events.line], *start, *duration)
