"""Measures `joyride dashboard` on 200 made-up runs, of which one has 500,000 episodes and eight are running.

python -m benchmarks.speed.dashboard [--refreshes 150]

It needs Playwright, and Chromium on the PATH. The browser is open before the command starts.
"""

import argparse
import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

from joyride.config import layers, presets
from joyride.storage.run_folder import RunFolder
from joyride.storage.run_info import run_info, store_info

RUNS = 200
SEEDS = 5
RUNNING = 8
LINE_STEPS = 2000
LINE_EPISODES = 10
LINES = 500  # of metrics.jsonl in each run
LONG_LINES = 5000  # and in the long one, which has ten times the episodes in each
METRICS = ["loss", "entropy", "kl", "grad_norm", *(f"term_{index}" for index in range(24))]
ALL_ROWS = f"document.querySelectorAll('a.run').length == {RUNS}"
LARGE_CHART = "document.querySelector('curve-chart:has(h2) plot-area')"


class MadeUpRun:
    def __init__(self, folder: Path, index: int) -> None:
        self.folder = RunFolder(folder / f"run{index:03}")
        self._episodes = LINE_EPISODES * (10 if index == 0 else 1)
        self._state = "running" if index < RUNNING else "finished"
        self._random = random.Random(index)
        self._steps = 0
        given = {"env.id": "pong", "env.kind": "atari", "preset": "ppo", "steps": 20_000_000}
        given |= {"seed": index % SEEDS, "algo.lr": (1 + index // SEEDS) / 1e5}
        config = presets.new_config([layers.Layer.of("the benchmark", given)])
        with self.folder.claimed():
            self.folder.store_config(config)
            store_info(self.folder.path, run_info(config))
        self.go_on(LONG_LINES if index == 0 else LINES)

    def go_on(self, lines: int) -> int:
        """Returns the bytes that it has added to the logs."""
        logs: dict[str, list[dict]] = {"metrics": [], "episodes": []}
        for _ in range(lines):
            self._steps += LINE_STEPS
            now = {"agent_steps": self._steps, "seconds": self._steps / 1000}
            score = {"score_last20": -21 + 40 * self._steps / (self._steps + 1e6) + self._random.random()}
            logs["metrics"].append(now | score | {name: self._random.random() for name in METRICS})
            for episode in range(self._episodes):
                outcome = {"score": self._random.gauss(score["score_last20"], 3), "length": 160, "truncated": False}
                logs["episodes"].append(now | {"env": episode % 8} | outcome)
        written = 0
        for name, rows in logs.items():
            with (self.folder.path / f"{name}.jsonl").open("a") as file:
                written += file.write("".join(json.dumps(row) + "\n" for row in rows))
        status = now | score | {"state": self._state, "steps_per_second": 1000, "health": []}
        (self.folder.path / "status.new").write_text(json.dumps(status))
        (self.folder.path / "status.new").replace(self.folder.path / "status.json")
        return written


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[tuple[psutil.Process, str]]:
    command = [sys.executable, "-m", "joyride", "dashboard", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield psutil.Process(server.pid), server.stdout.readline().strip()
        finally:
            server.terminate()


def painted(page: Page, condition: str) -> float:
    """Waits for a frame that meets the condition, and returns the time."""
    page.wait_for_function(f"() => {condition}")
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return time.perf_counter()


def timed(what: str, page: Page, action: Callable[[], object], condition: str) -> None:
    started = time.perf_counter()
    action()
    print(f"{what}: {painted(page, condition) - started:.2f} s")


def refresh(page: Page, runs: list[MadeUpRun]) -> int:
    """Lets the running runs go on, and has the page refresh without its pause. Returns the bytes that they logged."""
    written = sum(run.go_on(1) for run in runs[:RUNNING])
    has_charts = page.locator("curve-chart").count()
    with page.expect_response("**/api/curves?*" if has_charts else "**/api/runs?*") as response:
        page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")
    response.value.finished()
    painted(page, "true")
    return written


def memory(page: Page, server: psutil.Process) -> str:
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    heap = session.send("Runtime.getHeapUsage")["usedSize"]
    nodes = session.send("Memory.getDOMCounters")["nodes"]
    session.detach()
    return f"server {server.memory_info().rss / 1e6:.0f} MB, page {heap / 1e6:.1f} MB and {nodes:,} nodes"


def follow(page: Page, server: psutil.Process, runs: list[MadeUpRun], refreshes: int) -> None:
    refresh(page, runs)
    read = server.io_counters().read_chars
    seconds = sum(server.cpu_times()[:2])
    written = 0
    for count in range(1, refreshes + 1):
        written += refresh(page, runs)
        if count % max(refreshes // 3, 1) == 0:
            print(f"  after {count} refreshes: {memory(page, server)}")
    read = server.io_counters().read_chars - read
    seconds = sum(server.cpu_times()[:2]) - seconds
    print(f"  in each, the runs log {written / refreshes / 1e3:.0f} kB")
    print(f"  and the server reads {read / refreshes / 1e3:.0f} kB, in {1e3 * seconds / refreshes:.0f} ms of CPU")


def measure(page: Page, folder: Path, runs: list[MadeUpRun], refreshes: int) -> None:
    started = time.perf_counter()
    with serving(folder) as (server, address):
        timed("Overview, from the first request", page, lambda: page.goto(address), ALL_ROWS)
        print(f"Overview, from the command: {time.perf_counter() - started:.2f} s")
        timed("Overview, on a reload", page, page.reload, ALL_ROWS)
        follow(page, server, runs, refreshes)
        timed("The long run's curve", page, page.get_by_text("run000").click, f"{LARGE_CHART}?.data")
        before = page.evaluate(f"() => {LARGE_CHART}.data.at(-1).y.at(-1)")
        smooth = page.get_by_label("Smoothing")
        is_new = f"{LARGE_CHART}.data.at(-1).y.at(-1) != {before}"
        timed("That curve from all its episodes", page, lambda: smooth.select_option("100"), is_new)
        follow(page, server, runs, refreshes)
        smooth.select_option("")
        curves = page.get_by_role("navigation").get_by_text("Curves")
        timed("The curves of all runs", page, curves.click, f"{LARGE_CHART}?.data?.length > {RUNS // SEEDS}")
        follow(page, server, runs, refreshes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--refreshes", type=int, default=150, help="of each view")
    refreshes = parser.parse_args().refreshes
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        runs = [MadeUpRun(folder, index) for index in range(RUNS)]
        print(f"{sum(log.stat().st_size for log in folder.glob('*/*.jsonl')) / 1e6:.0f} MB of logs")
        for run in runs[:RUNNING]:
            stack.enter_context(run.folder.claimed())
        playwright = stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(300_000)
        measure(page, folder, runs, refreshes)


if __name__ == "__main__":
    main()
