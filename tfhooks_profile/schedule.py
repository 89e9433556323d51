"""Decides which steps are captured."""

COST_SHARE = 0.008
"""The share of step time that self-pacing spends: under the promised 1%, as costs fluctuate."""


class Schedule:
    """Never the first execution, always the second, then by steps, by seconds or by cost."""

    def __init__(self, save_steps: int | None, save_secs: float | None) -> None:
        self._save_steps = save_steps
        self._save_secs = save_secs
        self.executions = 0
        self.steps = 0
        self._captured_steps = 0
        self._captured_at: float | None = None
        self._seconds_since = 0.0
        self._cost: float | None = None

    def due(self, now: float, steps: int = 1) -> bool:
        """Whether to capture an execution of `steps` steps that starts at `now`."""
        if self._captured_at is None:
            return self.executions > 0
        if self._save_steps is not None:
            return self.steps + steps - self._captured_steps >= self._save_steps
        if self._save_secs is not None:
            return now - self._captured_at >= self._save_secs
        return self._cost is not None and self._seconds_since * COST_SHARE >= self._cost

    def ran(self, seconds: float, steps: int = 1) -> None:
        self.executions += 1
        self.steps += steps
        self._seconds_since += seconds

    def captured(self, now: float) -> None:
        self._captured_at = now
        self._captured_steps = self.steps
        self._seconds_since = 0.0
        self._cost = None

    def charge(self, seconds: float) -> None:
        """Records all that the last capture cost, once its files are written."""
        self._cost = seconds
