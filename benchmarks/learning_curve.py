"""Tabulates runs, and draws the mean of their last 20 episodes against time. Needs the `benchmarks` extra.

python benchmarks/learning_curve.py docs/pong.png runs/pong-ppo-fast-seed*
"""

import json
import sys
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt


def main(image: str, *folders: str) -> None:
    figure, (by_time, by_steps) = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    for folder in map(Path, folders):
        config = tomllib.loads((folder / "config.toml").read_text())
        rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        rows = [row for row in rows if "score_last20" in row]
        scores, last = [row["score_last20"] for row in rows], rows[-1]
        by_time.plot([row["seconds"] / 60 for row in rows], scores, label=f"seed {config['seed']}")
        by_steps.plot([row["agent_steps"] / 1000 for row in rows], scores)
        print(f"seed {config['seed']}: {scores[-1]:.2f} at {last['agent_steps']:,} steps, {last['seconds']:.0f} s")
    by_time.set(xlabel="minutes", ylabel="mean of the last 20 episodes")
    by_steps.set(xlabel="thousands of agent steps")
    for axes in (by_time, by_steps):
        axes.grid(alpha=0.3)
    by_time.legend(frameon=False)
    figure.suptitle(f"{config['env']['id']} with {config['preset']}")
    figure.savefig(image, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
