"""One side of same_weights.py: reads a JSON list of cases, and writes a JSON line with the outcome of each.

It runs under any commit of Joyride, so it uses only the public API. Its argument is the folder that holds that commit.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import joyride

TIMINGS = {"seconds", "seconds_left", "steps_per_second", "acting", "learning", "waiting"}
IGNORED = TIMINGS | {"replay_bytes"}  # which measures the allocator and the compressor


def train(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    arguments, started = dict(case), time.process_time()
    resume_steps = arguments.pop("resume_steps", None)
    result = joyride.train(**arguments, run_dir=folder, device="cpu", quiet=True)
    if resume_steps:
        result = joyride.resume(folder, steps=resume_steps, actors=case["actors"], device="cpu", quiet=True)
    if not result.updates:
        raise ValueError("the run made no update")
    logs = {}
    for path in sorted(folder.glob("*.jsonl")):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        for key in sorted(key for key in set().union(*rows) - IGNORED if not key.startswith("time_split/")):
            logs[f"{path.stem}.{key}"] = json.dumps([row.get(key) for row in rows])  # as text, NaN equals NaN
    seconds = time.process_time() - started
    return {"weights": result.weights_sha256, "updates": result.updates, "logs": logs, "cpu_seconds": seconds}


def main() -> None:
    if not Path(joyride.__file__).resolve().is_relative_to(Path(sys.argv[1]).resolve()):
        sys.exit(f"joyride was imported from {joyride.__file__}, and not from {sys.argv[1]}")
    outcomes = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing that a run prints is taken for an outcome
    for case in json.load(sys.stdin):
        with tempfile.TemporaryDirectory() as folder:
            try:
                outcome = train(case, Path(folder))
            except Exception as error:
                outcome = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(outcome), file=outcomes, flush=True)


if __name__ == "__main__":
    main()
