"""What `make gpu` trains, and for how long: on a card, and in a rehearsal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Settings = Mapping[str, object]


class Family(NamedTuple):
    preset: str
    settings: Settings
    env: str = "pong"
    repeats_its_bits: bool = True  # in asynchronous mode a run does not


# The size of a group changes the bits, and its default follows the layout.
SHORT: Settings = {"env.count": 8, "env.group_size": 4, "log.every_steps": 1, "learner.threads": 1}
EVALUATED: Settings = {"eval.every_steps": 2048, "eval.episodes": 2, "eval.max_episode_frames": 200}
_REPLAY: Settings = {"replay.capacity": 20_000, "replay.warmup_steps": 1024, "algo.steps_per_update": 16}
_R2D2: Settings = {"algo.pacing": "synchronous", "algo.rollout_steps": 16, "algo.sequence_length": 16}
_R2D2 |= {"algo.burn_in": 4, "algo.minibatch_size": 16, "algo.steps_per_update": 128}
# No schedule follows a run's length, so one that is stopped anywhere can be compared with one of any length.
_FALLING = [[0, 2.5e-4], [20_000, 0]]
FAMILIES = {
    "ppo": Family("ppo", {"algo.lr": _FALLING}),
    "rainbow": Family("rainbow", {**_REPLAY, "layout.shards": 2, "replay.beta": 0.5}),
    "btr": Family("btr", {**_REPLAY, "algo.steps_per_update": 64, "algo.epsilon": 0.5}),
    "a2c": Family("a2c", {}),
    "dqn": Family("dqn", _REPLAY),
    "qr-dqn": Family("qr-dqn", _REPLAY),
    "pqn": Family("pqn", {}),
    "ppo-lstm": Family("ppo-lstm", {}),
    "r2d2": Family("r2d2", {**_REPLAY, **_R2D2}),
    "impala": Family("impala", {"algo.batch_envs": 4}, repeats_its_bits=False),
    "drq-icm": Family("ppo", {"drq.enabled": True, "algo.bonus": "icm"}),
    "masked": Family("ppo-vector", {"env.action_mask": True}, "Taxi-v4"),
    "gaussian": Family("ppo-continuous", {"algo.rollout_steps": 64}, "Pendulum-v1"),
    "sac": Family("sac", _REPLAY, "Pendulum-v1"),
}


@dataclass(frozen=True)
class Budget:
    device: str = "cuda"
    steps: int = 4096
    steps_after_resume: int = 1024
    families: Mapping[str, Family] = field(default_factory=lambda: FAMILIES)
    evaluation: Settings = field(default_factory=lambda: EVALUATED)
    against_eager: Sequence[str] = tuple(name for name, family in FAMILIES.items() if family.repeats_its_bits)
    across_layouts: Sequence[str] = ("ppo", "rainbow")
    memory_steps: Mapping[str, int] = field(default_factory=lambda: {"ppo-gpu": 200_000, "rainbow": 16_000})
    timed_presets: Sequence[str] = ("ppo-gpu", "ppo", "a2c", "dqn", "rainbow", "btr")
    timed_rounds: int = 10
    speed_flags: Sequence[object] = ("--device", "cuda", "--seconds", 3)
    score: float = 18
    settings: Mapping[str, Settings] = field(default_factory=dict)  # by preset, for memory and for Pong
    pytest_flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


def _tiny(family: Family) -> Family:
    settings = {**family.settings, "env.count": 4, "env.group_size": 2, "net.hidden": 16, "algo.rollout_steps": 8}
    if family.env == "pong":
        settings["env.size"] = 52
    if "replay.warmup_steps" in settings:
        settings |= {"replay.warmup_steps": 32, "algo.steps_per_update": 16, "algo.minibatch_size": 2}
    if "algo.sequence_length" in settings:
        settings |= {"algo.sequence_length": 8, "net.recurrent_size": 16, "net.stream_hidden": 16}
    return family._replace(settings=settings)


_TINY_PONG = {**SHORT, **_tiny(Family("ppo-gpu", {})).settings, "env.max_episode_frames": 80}
_TINY_PONG |= {"algo.epochs": 1, "layout.actors": 0, "layout.env_workers": 2}
REHEARSAL = Budget(
    device="cpu",
    steps=96,
    steps_after_resume=32,
    families={name: _tiny(family) for name, family in FAMILIES.items()},
    evaluation={"eval.every_steps": 64, "eval.episodes": 1, "eval.max_episode_frames": 60},
    against_eager=["rainbow"],
    across_layouts=["rainbow"],
    memory_steps={"ppo-gpu": 2048},
    timed_presets=["a2c"],
    timed_rounds=1,
    speed_flags=["--rehearse", "--presets", "ppo-gpu", "dqn"],
    score=-21,
    settings={"ppo-gpu": _TINY_PONG},
    pytest_flags=["--collect-only"],
    # Compiling for a CPU takes longer than all the rest, and so do threads that spin on a busy machine.
    variables={"TORCHDYNAMO_DISABLE": "1", "OMP_WAIT_POLICY": "PASSIVE"},
)
