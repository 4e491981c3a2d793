import pytest

from joyride.core import stopwatch
from tests.runtime.timing.costly import Clock


@pytest.fixture
def clock(monkeypatch):
    """Time passes only by `costly.spend`, as far as the stopwatch can tell."""
    monkeypatch.setattr(stopwatch, "time", Clock())
    monkeypatch.setattr(stopwatch._of_thread, "watch", stopwatch.Stopwatch(), raising=False)
