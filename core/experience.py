"""The data that actors and the learner exchange: weights, episodes and rollouts."""

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import zstandard

from .rollout_summary import RolloutSummary
from .spaces import Array
from .stopwatch import Seconds

# A tree of dicts, lists, numbers, text, bytes and arrays: what `codec` can store.
State: TypeAlias = dict[str, Any]
Info: TypeAlias = Mapping[str, float | str]  # what is logged of an episode's last `info`
# Decompressing would be half of what a rollout costs the learner's thread. Threads start only when there is work.
_UNPACKERS = ThreadPoolExecutor(8, thread_name_prefix="joyride-unpack")


@dataclass(frozen=True)
class Weights:
    """A network's weights. Version v is the network after v rounds of learning."""

    version: int
    arrays: dict[str, Array]
    on_gpu: Mapping[str, Any] | None = None  # the same as tensors, for a policy on the learner's GPU

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(name.encode())
            digest.update(self.arrays[name].tobytes())
        return digest.hexdigest()

    def state_dict(self) -> State:
        return {"version": self.version, "arrays": self.arrays}

    @staticmethod
    def from_state(state: State) -> "Weights":
        return Weights(state["version"], state["arrays"])


class Episode(NamedTuple):
    """A complete episode and its raw score."""

    agent_steps: int  # of the whole run, when the episode ended
    env: int
    score: float
    length: int
    truncated: bool
    info: Info = {}  # noqa: RUF012, since it is only read


def info_means(infos: Iterable[Info]) -> dict[str, float]:
    """Each key's mean over the episodes in which it is a number."""
    numbers = defaultdict(list)
    for info in infos:
        for key, value in info.items():
            if isinstance(value, int | float):
                numbers[key].append(value)
    return {key: sum(values) / len(values) for key, values in numbers.items()}


@dataclass(frozen=True)
class Rollout:
    """T steps of B environments. Each frame is held once: an observation is `frames[index[t, b]]`."""

    frames: Array  # [N, *frame_shape]
    index: Array  # [T, B, stack]
    next_index: Array  # [T, B, stack]; where an episode ended, its final observation and not the next one's first
    actions: Array  # [T, B], or [T, B, size] where they are continuous or have a head for each part
    rewards: Array  # [T, B], like every field down to `extras`
    terminated: Array  # no bootstrapping: the episode reached a terminal state, or a life was lost
    episode_over: Array  # the environment was reset; without `terminated`, by a time limit
    first: Array  # these three are the policy's inputs beside the observation
    previous_actions: Array
    previous_rewards: Array
    extras: Mapping[str, Array]  # what the policy recorded
    envs: Array  # [B]: global indices
    policy_state: Mapping[str, Array] = field(default_factory=dict)  # [B, ...], before the first step
    # Only for an algorithm that learns from sequences. Replay's writer gets the state after each step, [T, B, ...]. A
    # learner gets only those after the steps that it bootstraps from, environment by environment.
    next_states: Mapping[str, Array] = field(default_factory=dict)
    bootstrap_states: Mapping[str, Array] = field(default_factory=dict)

    @property
    def bootstraps(self) -> Array:
        """Whether a step's next observation is no later step's observation, and needs a value."""
        needed: Array = self.episode_over & ~self.terminated
        needed[-1] = True
        return needed

    def packed(self) -> "PackedRollout":
        data = zstandard.compress(np.ascontiguousarray(self.frames).data, level=1)
        return PackedRollout(replace(self, frames=self.frames[:0]), len(self.frames), data)

    def without_frames(self) -> "Rollout":
        return replace(self, frames=self.frames[:0], index=self.index[..., :0], next_index=self.next_index[..., :0])

    def with_frames_of(self, part: "Rollout", envs: Array) -> "Rollout":
        """Gives a rollout without frames those of some of its environments. The others' indices mean nothing."""
        index, next_index = np.zeros((2, *self.rewards.shape, part.index.shape[2]), part.index.dtype)
        index[:, envs], next_index[:, envs] = part.index, part.next_index
        return replace(self, frames=part.frames, index=index, next_index=next_index)

    @staticmethod
    def concatenate(shipped: Sequence["Rollout | PackedRollout"]) -> "Rollout":
        """Concatenates rollouts along the environment axis."""
        rollouts = [part.rest if isinstance(part, PackedRollout) else part for part in shipped]
        counts = [part.frame_count if isinstance(part, PackedRollout) else len(part.frames) for part in shipped]
        offsets = np.cumsum([0, *counts[:-1]])
        frames = np.empty((sum(counts), *rollouts[0].frames.shape[1:]), rollouts[0].frames.dtype)
        unpacking = []
        for part, place in zip(shipped, np.split(frames, offsets[1:]), strict=True):
            if isinstance(part, PackedRollout):
                unpacking.append(_UNPACKERS.submit(part.unpack_into, place))
            else:
                place[:] = part.frames
        joined: dict[str, Any] = {"frames": frames}
        for name in (each.name for each in fields(Rollout)[1:]):
            parts = [getattr(rollout, name) for rollout in rollouts]
            axis = 0 if name in ("envs", "policy_state", "bootstrap_states") else 1
            if name.endswith("index"):
                parts = [part + offset for part, offset in zip(parts, offsets, strict=True)]
            if isinstance(parts[0], Mapping):
                joined[name] = {key: np.concatenate([part[key] for part in parts], axis) for key in parts[0]}
            else:
                joined[name] = np.concatenate(parts, axis)
        for work in unpacking:
            work.result()
        return Rollout(**joined)


@dataclass(frozen=True)
class PackedRollout:
    """A rollout with its frames compressed, for crossing a network."""

    rest: Rollout
    frame_count: int
    data: bytes

    def unpack_into(self, frames: Array) -> None:
        if zstandard.ZstdDecompressor().stream_reader(self.data).readinto(frames.data.cast("B")) != frames.nbytes:
            raise ValueError("a rollout holds fewer frames than it says")


@dataclass(frozen=True)
class PackedSnapshot:
    """A snapshot compressed for crossing a network. The driver opens only those that go into a checkpoint."""

    data: bytes

    @staticmethod
    def of(snapshot: State) -> "PackedSnapshot":
        return PackedSnapshot(zstandard.compress(pickle.dumps(snapshot), level=1))

    def unpacked(self) -> State:
        return pickle.loads(zstandard.decompress(self.data))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class GroupResult:
    """The result of one round of one group."""

    group: int
    round_index: int  # in asynchronous mode, counted per group
    weights_version: int
    actions: Array
    summary: RolloutSummary
    episodes: list[Episode]
    rollout: Rollout | PackedRollout | None  # None where the experience went to replay, or was returned apart
    inserted: int  # transitions or sequences sent to replay
    policy_state: Mapping[str, Array]  # after this round
    snapshot: State | PackedSnapshot | None  # the group's state after this round; taken only every few rounds
    seconds: float
    repeats: bool = True  # false once the environments were seen not to repeat themselves for a seed
    warnings: tuple[str, ...] = ()  # all that the actor has had so far
    apart: Any = None  # the driver's handle on a rollout that was returned apart
    images: Array | None = None  # that the run's first environment showed, for a clip
    time_split: Seconds = field(default_factory=dict)  # an even share of the actor's time for all the groups of a call
