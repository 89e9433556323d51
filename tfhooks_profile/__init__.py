"""FLOPs, time and memory of real TensorFlow steps, shown in TensorBoard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfhooks_profile.callback import ProfilerCallback
    from tfhooks_profile.count import count_flops
    from tfhooks_profile.flops import register_flops
    from tfhooks_profile.hook import ProfilerHook
    from tfhooks_profile.loop import Profiler
    from tfhooks_profile.profile import Profile
    from tfhooks_profile.storage import load_profiles

__all__ = [
    "Profile",
    "Profiler",
    "ProfilerCallback",
    "ProfilerHook",
    "count_flops",
    "load_profiles",
    "register_flops",
]

# TensorBoard imports this package at every start, so nothing loads until it is asked for.
_MODULES = {
    "Profile": "profile",
    "Profiler": "loop",
    "ProfilerCallback": "callback",
    "ProfilerHook": "hook",
    "count_flops": "count",
    "load_profiles": "storage",
    "register_flops": "flops",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
