"""Times Joyride and its peers in turn with the same hyperparameters. `make bench` runs it, on an idle machine.

python -m benchmarks.peers.versus                     # on the CPU, beside the fastest peer
python -m benchmarks.peers.versus --against COMMIT    # on the CPU, beside another commit of Joyride
python -m benchmarks.peers.versus --device cuda       # on one card; also writes bench.json, in $OUT or else in runs
python -m benchmarks.peers.versus --rehearse          # that, on the CPU with tiny budgets

Both sides use the preset's network, float32, batch, epochs and replay ratio, and get every core. They take turns to
run first. This process keeps the time from their progress lines, after start-up and warm-up, and fails if their updates
per step differ. The peer is the fastest arrangement in one short run of each on the first game.

On a CPU only a game's opening is timed, for the steps in `TRIALS`. DQN's short warm-up makes its batches more alike
than in a long run, which favours Joyride. Stable-Baselines3's DQN has fused Adam, and always takes the Huber loss and
clips gradients. Joyride's actor runs a round ahead of its learner, and its replay is compressed.

The column "Limit" is a roofline estimate: the rate if only the emulator and the network's arithmetic took time, at the
speed of a large matrix product. The CPU kernels skip some of that arithmetic, and so can pass it.

versus_gpu.py has the method on a GPU. `make bench` installs the peers; this script only names those that are missing.
"""

import argparse
import signal
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks.gpu.steps import results_folder
from benchmarks.peers import versus_gpu
from benchmarks.peers.sides import (
    OWN,
    RL_GAMES,
    SB3,
    SB3_ON_ONE_THREAD,
    Side,
    Task,
    compile_kernels,
    in_turns,
    print_row,
    require_same_updates,
    run,
)
from benchmarks.speed.floor import floor

GAMES = ("pong", "breakout", "space_invaders", "enduro", "battle_zone")
ARRANGEMENTS = ("DummyVecEnv", "SubprocVecEnv", "AtariVectorEnv", "rl_games", "rl_games-compiled")
VECTOR_ARRANGEMENTS = ("DummyVecEnv", SB3_ON_ONE_THREAD, "SubprocVecEnv")
CONTROL = ("CartPole-v1", "Acrobot-v1")
MUJOCO = ("Hopper-v5", "Ant-v5")


class Trial(NamedTuple):
    marks: range
    settings: dict[str, float]


TRIALS = {
    "ppo": Trial(range(1024, 4097, 1024), {}),
    "a2c": Trial(range(1600, 6401, 800), {}),
    # With a low ε an untrained network repeats one action, and the still screens would favour Joyride's kernels.
    "dqn": Trial(range(1280, 2049, 256), {"replay.warmup_steps": 1024, "algo.epsilon": 0.5}),
}


# With the environments that each is timed on.
VECTOR_TRIALS = {
    "ppo-vector": (Trial(range(4096, 32769, 4096), {}), CONTROL),
    "ppo-continuous": (Trial(range(4096, 16385, 2048), {}), MUJOCO),
    "ppo-mujoco": (Trial(range(2048, 8193, 2048), {}), MUJOCO),
    "sac": (Trial(range(1280, 1793, 256), {}), MUJOCO),
}


def compare(task: Task, own: Side, peer: Side, repeats: int) -> tuple[float, list[str]]:
    """The median ratio, and the cells of a row."""
    ours, theirs = [], []
    for side in in_turns([own, peer], repeats):
        (ours if side is own else theirs).append(run(task, side))
    pairs = list(zip(ours, theirs, strict=True))
    for pair in pairs:
        require_same_updates(*pair)
    rates = [f"{statistics.median(each.steps for each in side):,.0f}" for side in (ours, theirs)]
    ratios = sorted(first.steps / second.steps for first, second in pairs)
    ratio = statistics.median(ratios)
    limit = f"{floor(task.config):,.0f}" if task.preset in TRIALS else ""
    return ratio, [*rates, f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", limit]


def fastest(task: Task, peers: Sequence[Side]) -> Side:
    if len(peers) == 1:
        return peers[0]
    short = replace(task, marks=task.marks[: len(task.marks) // 2 + 1])
    return max(peers, key=lambda peer: run(short, peer).steps)


def on_cpu(options: argparse.Namespace, own: Mapping[str, Any]) -> int:
    for commit in {None, options.against}:
        compile_kernels(commit)
    print_row("Preset", "Game", "Peer", "Joyride's steps a second", "The peer's", "Ratio", "Limit")
    print_row(*["---"] * 7)
    for preset in options.presets or [*TRIALS, *VECTOR_TRIALS]:
        (marks, settings), games = VECTOR_TRIALS.get(preset) or (TRIALS[preset], options.games or GAMES)
        tasks = [Task(game, preset, "cpu", settings, marks) for game in games]
        arrangements = options.arrangements or (ARRANGEMENTS if preset in TRIALS else VECTOR_ARRANGEMENTS)
        peers = [Side(name) for name in arrangements if name not in RL_GAMES or preset == "ppo"]
        if options.against:
            peers = [Side(f"{OWN} at {options.against}", commit=options.against)]
        if not peers:
            sys.exit(f"rl_games has no {preset}; add an arrangement of Stable-Baselines3")
        peer, ratios = fastest(tasks[0], peers), []
        for task in tasks:
            ratio, cells = compare(task, Side(OWN, own), peer, options.repeats or 3)
            ratios.append(ratio)
            print_row(f"`{preset}`", task.game, peer.name, *cells)
        print_row(f"`{preset}`", "geometric mean", peer.name, "", "", f"{statistics.geometric_mean(ratios):.2f}", "")
    return 0


def on_gpu(options: argparse.Namespace, own: Mapping[str, Any]) -> int:
    games, path = options.games or GAMES[:1], results_folder() / "bench.json"
    table = versus_gpu.Table(path, options.rehearse)
    table.start(games)
    for preset in options.presets or versus_gpu.TRIALS:
        for game in games:
            task = versus_gpu.task_of(game, preset, options.seconds, options.rehearse)
            sides = versus_gpu.sides_of(task, options.layouts, options.arrangements or versus_gpu.ARRANGEMENTS, own)
            table.add(task, sides, options.repeats or 1)
    print(f"\nThe figures are in {path}.")
    if table.failed:
        print(f"Failed: {', '.join(table.failed)}.")
    return 1 if table.failed else 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--games", "--game", nargs="+", help="for the Atari presets; default: five, and on a GPU pong")
    parser.add_argument("--presets", nargs="+", choices=[*versus_gpu.TRIALS, *VECTOR_TRIALS])
    parser.add_argument("--repeats", type=int, help="default: 3, and on a GPU 1")
    parser.add_argument("--set", action="append", default=[], help="for Joyride alone, as init_from=MODEL")
    peers = parser.add_mutually_exclusive_group()
    about = f"on a CPU the fastest on the first game is the peer; {OWN} runs without --set, to show a setting's gain"
    peers.add_argument("--arrangements", nargs="+", choices=(*SB3, SB3_ON_ONE_THREAD, *RL_GAMES, OWN), help=about)
    peers.add_argument("--against", metavar="COMMIT", help="that commit of Joyride is the peer")
    gpu = parser.add_argument_group("on a GPU")
    gpu.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    gpu.add_argument("--rehearse", action="store_true")
    gpu.add_argument("--layouts", nargs="+", choices=versus_gpu.LAYOUTS, default=list(versus_gpu.LAYOUTS))
    gpu.add_argument("--seconds", type=float, default=versus_gpu.SECONDS, help="of each window; default: %(default)s")
    options = parser.parse_args(arguments)
    is_for_gpu = options.device == "cuda" or options.rehearse
    if is_for_gpu and (options.against or OWN in (options.arrangements or ())):
        parser.error(f"--against and the arrangement {OWN} are for the CPU")
    if is_for_gpu and (others := set(options.presets or ()) & VECTOR_TRIALS.keys()):
        parser.error(f"{min(others)} is timed only on the CPU")
    if not is_for_gpu and (others := set(options.presets or ()) - TRIALS.keys() - VECTOR_TRIALS.keys()):
        parser.error(f"{min(others)} is timed only with --device cuda")
    for number in (signal.SIGTERM, signal.SIGHUP):  # the running side is in another group, and has to be ended
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    own = dict(each.split("=", 1) for each in options.set)
    return on_gpu(options, own) if is_for_gpu else on_cpu(options, own)


if __name__ == "__main__":
    sys.exit(main())
