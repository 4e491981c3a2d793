"""Traces this process with torch.profiler, with a named span for each part of the stopwatch."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function, supported_activities

from ..core.machine import variables_set
from ..core.stopwatch import Part, stopwatch


class Profiler:
    """It runs from its creation until `stop`, which the same thread has to call."""

    def __init__(self, process_name: str, cuda: bool) -> None:
        self._process_name = process_name
        wanted = {ProfilerActivity.CPU, ProfilerActivity.CUDA} if cuda else {ProfilerActivity.CPU}
        self._profile = profile(activities=wanted & supported_activities())
        # Or the profiler logs its start and stop, and warns of schedules, which this one has not.
        with variables_set({"KINETO_LOG_LEVEL": "6"}), warnings.catch_warnings(action="ignore"):
            self._profile.start()
        self._span: record_function | None = None
        self._begin_span(stopwatch().part)
        stopwatch().on_switch = self._begin_span

    def stop(self) -> dict[str, Any]:
        """Returns the Chrome trace."""
        stopwatch().on_switch = None
        self._end_span()
        self._profile.stop()
        with tempfile.TemporaryDirectory(prefix="joyride") as folder:
            path = Path(folder) / "trace.json"
            self._profile.export_chrome_trace(str(path))
            trace: dict[str, Any] = json.loads(path.read_bytes())
        for event in trace["traceEvents"]:
            if event.get("name") == "process_name":
                event["args"]["name"] = self._process_name
        return trace

    def _begin_span(self, part: Part) -> None:
        self._end_span()
        self._span = record_function(part)
        self._span.__enter__()

    def _end_span(self) -> None:
        if self._span:
            self._span.__exit__(None, None, None)
