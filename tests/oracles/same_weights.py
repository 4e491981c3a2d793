"""Checks that two commits train to the same weights, bit for bit, in short runs of every preset and switch.

    python -m tests.oracles.same_weights HEAD                  # against the working tree
    python -m tests.oracles.same_weights HEAD~3 HEAD -k dqn pong
    python -m tests.oracles.same_weights HEAD -x two-learners  # without Ray

It also compares the number of updates, and all that OLD logs except timings. It exits with 1 if a case differs, or if
NEW cannot run one. Both sides use OLD's examples and the working tree's toy environments. A commit's outcomes are
cached under runs/.
"""

import argparse
import contextlib
import hashlib
import json
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import frozen
from tests.oracles.same_weights_cases import CASES, Case

ROOT = Path(__file__).resolve().parents[2]
WORKER = Path(__file__).with_name("same_weights_worker.py")
CACHE = ROOT / "runs" / "same-weights"
TOYS = Path("tests/toys.py")
LIBRARIES = ("torch", "numpy", "numba", "ale-py", "gymnasium", "opencv-python-headless")

Outcome = dict[str, Any]
Outcomes = Generator[Outcome, None, None]


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def run_cases(cases: Sequence[Case], cwd: Path, installed: Path | None = None) -> Outcomes:
    """The outcome of each case, under the Joyride in `installed` or else the working tree's."""
    env = os.environ | ({"PYTHONPATH": str(installed)} if installed else {})
    command = [sys.executable, "-P", str(WORKER), str(installed or ROOT)]
    done = 0
    while done < len(cases):  # a crash costs one case, and a new worker takes the rest
        with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as log:
            json.dump(cases[done:], given)
            given.seek(0)
            with subprocess.Popen(command, cwd=cwd, env=env, stdin=given, stdout=subprocess.PIPE, stderr=log) as worker:
                assert worker.stdout is not None
                try:
                    for line in worker.stdout:
                        done += 1
                        yield json.loads(line)
                except BaseException:
                    worker.kill()
                    raise
            if done < len(cases):
                done += 1
                log.seek(0)
                last_line = log.read().strip().rpartition("\n")[2]
                yield {"error": f"the worker exited with {worker.returncode}: {last_line}"}


def run_commit(commit: str, cases: Sequence[Case], cwd: Path) -> Outcomes:
    """As `run_cases`, through the cache. Errors are not cached, as they may come from the machine."""
    sources = [path.read_text() for path in (WORKER, *sorted(cwd.rglob("*.py")))]
    context = [platform.node(), sys.version, [metadata.version(name) for name in LIBRARIES], sources]
    keys = [hashlib.sha256(json.dumps([case, context], sort_keys=True).encode()).hexdigest() for case in cases]
    files = [CACHE / commit / f"{key}.json" for key in keys]
    cached = {file: json.loads(file.read_text()) for file in files if file.exists()}
    missing = [case for case, file in zip(cases, files, strict=True) if file not in cached]
    with contextlib.closing(run_cases(missing, cwd, frozen.install(commit) if missing else None)) as fresh:
        for file in files:
            outcome = cached.get(file) or next(fresh)
            if file not in cached and "error" not in outcome:
                file.parent.mkdir(parents=True, exist_ok=True)
                partial = file.with_suffix(f".{os.getpid()}")
                partial.write_text(json.dumps(outcome))
                partial.replace(file)
            yield outcome


def is_close(old: Any, new: Any) -> bool:
    """Up to the rounding of a float32 mean that is summed in another order."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_close, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-5, abs_tol=1e-7)
    return bool(old == new)


def compare(old: Outcome, new: Outcome) -> tuple[str, str]:
    """A verdict, and its details. What only NEW logs is no difference, and nor is rounding in a log."""
    for verdict, outcome in (("NEW CANNOT RUN", new), ("old cannot run", old)):
        if "error" in outcome:
            return verdict, " ".join(outcome["error"].split())
    differences = [key for key in ("weights", "updates") if old[key] != new[key]]
    changed = [key for key, values in old["logs"].items() if new["logs"].get(key) != values]
    differences += [
        key for key in changed if not is_close(json.loads(old["logs"][key]), json.loads(new["logs"].get(key, "null")))
    ]
    if differences:
        more = f" and {len(differences) - 5} more" if len(differences) > 5 else ""
        return "DIFFERENT", ", ".join(differences[:5]) + more
    added = [key for key in new["logs"] if key not in old["logs"]]
    details = f"{new['weights'][:8]} {new['updates']:3} updates {new['cpu_seconds']:4.1f} CPU s"
    details += "  logs differ in rounding" if changed else ""
    return "same", details + (f"  also logs {', '.join(added)}" if added else "")


def report(names: Sequence[str], old: Iterable[Outcome], new: Iterable[Outcome], needs_old: bool = False) -> int:
    """Prints a line for each case, and returns the exit status. A case that is newer than OLD fails if `needs_old`."""
    verdicts: Counter[str] = Counter()
    for name, before, after in zip(names, old, new, strict=True):
        verdict, details = compare(before, after)
        verdicts[verdict] += 1
        print(f"{name:{max(map(len, names))}}  {verdict}  {details}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return int(bool(verdicts["DIFFERENT"] or verdicts["NEW CANNOT RUN"] or (needs_old and verdicts["old cannot run"])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", metavar="OLD", help="a commit")
    parser.add_argument("new", metavar="NEW", nargs="?", help="a commit; by default, the working tree")
    parser.add_argument("-k", "--only", nargs="+", default=[""], metavar="TEXT", help="cases with one in their name")
    parser.add_argument("-x", "--skip", nargs="+", default=[], metavar="TEXT", help="cases to leave out, likewise")
    options = parser.parse_args()
    if unknown := [text for text in options.only + options.skip if not any(text in name for name in CASES)]:
        parser.error(f"no case has {unknown[0]!r} in its name; the cases are {', '.join(CASES)}")
    names = [name for name in CASES if any(text in name for text in options.only)]
    names = [name for name in names if not any(text in name for text in options.skip)]
    if not names:
        parser.error("--skip leaves no case")
    cases = [CASES[name] for name in names]

    def resolved(revision: str) -> str:
        try:
            return git("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}").decode().strip()
        except subprocess.CalledProcessError:
            parser.error(f"{revision!r} is not a commit; cases are chosen with -k")

    old, new = resolved(options.old), options.new and resolved(options.new)
    with tempfile.TemporaryDirectory() as folder:
        cwd = Path(folder)
        subprocess.run(["tar", "-x"], cwd=cwd, input=git("archive", old, "examples"), check=True)
        (cwd / TOYS).parent.mkdir()
        shutil.copy(ROOT / TOYS, cwd / TOYS)
        before, after = run_commit(old, cases, cwd), run_commit(new, cases, cwd) if new else run_cases(cases, cwd)
        with contextlib.closing(before), contextlib.closing(after):
            return report(names, before, after)


if __name__ == "__main__":
    sys.exit(main())
