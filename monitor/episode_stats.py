"""The recent score and `info`, and whether the score has reached the target."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..core.experience import Episode, Info, State, info_means

Score: TypeAlias = float | list[float]  # with several tasks, one for each
_Episode = TypeVar("_Episode")
# An episode holds later ones back for this many steps at least, and this many times the longest that has ended.
_LEAST_PATIENCE = 1000
_PATIENCE_FACTOR = 4


def is_no_worse(score: Score, other: Score) -> bool:
    """Whether it wins on as many tasks as it loses, which does not depend on their scales."""
    return bool(np.sign(np.subtract(score, other)).sum() >= 0)


class StartOrder(Generic[_Episode]):
    """Puts episodes in the order in which they began.

    Environments run side by side, so the episodes that end first are the short ones, and their mean is not the agent's
    score. When an episode begins does not depend on how it goes.

    An episode that goes on and on becomes overdue: later ones pass it, and it counts when it ends. If it was not long,
    its environment is slow, as an asynchronous actor's may be. Nothing waits for that environment again.
    """

    def __init__(self, envs: Sequence[int]) -> None:
        self._envs = envs
        self.has_begun = False  # the first episodes begin together, so they count together
        self.starts: deque[int] = deque()  # the environment of each later episode that does not count yet
        self.overdue: dict[int, int] = {}  # by environment, the length that its episode has unless it is slow
        self.passed = 0  # how many have become overdue
        self.longest = 0  # of the others
        self._ended: defaultdict[int, deque[tuple[_Episode, int]]] = defaultdict(deque)  # with their lengths
        self._waiting_steps: Counter[int] = Counter()  # the sum of those, by environment

    @property
    def waiting(self) -> list[_Episode]:
        """The episodes that are over, and do not count yet."""
        return [episode for ended in self._ended.values() for episode, _ in ended]

    def add(self, env: int, episode: _Episode, length: int) -> list[_Episode]:
        """Takes episodes as they end. Returns those that now count: all that began before them are over too."""
        if env in self.overdue:
            if length >= self.overdue[env]:
                del self.overdue[env]
                self.starts.append(env)
            return [episode]
        self.longest = max(self.longest, length)
        self.starts.append(env)
        self.hold(env, episode, length)
        if not self.has_begun:
            if len(self._ended) < len(self._envs) and not self._waits_too_long(env):
                return []
            self.starts.extendleft(reversed(self._envs))
            self.has_begun = True
        counted = self._due()
        while self._waits_too_long(env):
            self.overdue[self.starts.popleft()] = self._patience
            self.passed += 1
            counted += self._due()
        return counted

    def hold(self, env: int, episode: _Episode, length: int) -> None:
        self._ended[env].append((episode, length))
        self._waiting_steps[env] += length

    def _waits_too_long(self, env: int) -> bool:
        """The episode that holds up those of `env` began before them, so it is about as long as all of them."""
        return self._waiting_steps[env] > self._patience

    @property
    def _patience(self) -> int:
        return max(_LEAST_PATIENCE, _PATIENCE_FACTOR * self.longest)

    def _due(self) -> list[_Episode]:
        due = []
        while ended := self._ended[self.starts[0]]:
            episode, length = ended.popleft()
            self._waiting_steps[self.starts.popleft()] -= length
            due.append(episode)
        return due


WINDOW = 20


class Added(NamedTuple):
    ended: list[Episode]  # in the order in which they ended
    counted: list[Episode]  # towards the score, in the order in which they began; some may have ended earlier


class EpisodeStats:
    def __init__(self, target: float | None, scored_envs: range) -> None:
        self._target = target
        self._scored_envs = scored_envs
        self._order: StartOrder[Episode] = StartOrder(scored_envs)
        self._recent: deque[float] = deque(maxlen=WINDOW)
        self._recent_infos: deque[Info] = deque(maxlen=WINDOW)
        self._held_back: deque[Episode] = deque()
        self._in_order = 0  # how many episodes were counted since one was last passed over
        self._overflow_score: float | None = None  # of the last episodes, if more than a window counted together
        self.info: dict[str, float] = {}
        self.score: float | None = None

    @property
    def full_score(self) -> float | None:
        """The score that may reach the target or choose a model: of a full window that has passed over no episode.

        A long episode counts together with the short ones that waited for it, which may push it out of the window at
        once. So their mean has to be as high.
        """
        if self.score is None or self._in_order < WINDOW:
            return None
        return self.score if self._overflow_score is None else min(self.score, self._overflow_score)

    @property
    def target_reached(self) -> bool:
        return self._target is not None and self.full_score is not None and self.full_score >= self._target

    def add(self, episodes: Iterable[Episode]) -> Added:
        """Episodes after the one that reaches the target are held back, so the score stays at the target.

        They are added if the run is continued.
        """
        self._held_back += sorted(episodes, key=attrgetter("agent_steps", "env"))
        added = Added([], [])
        while self._held_back and not self.target_reached:
            episode = self._held_back.popleft()
            added.ended.append(episode)
            if episode.env in self._scored_envs:
                added.counted.extend(self._count(episode))
        self.info = info_means(self._recent_infos)
        return added

    def _count(self, episode: Episode) -> list[Episode]:
        passed = self._order.passed
        counted = self._order.add(episode.env, episode, episode.length)
        self._in_order = 0 if self._order.passed > passed else self._in_order + len(counted)
        if counted:
            for each in counted:
                self._recent.append(each.score)
                self._recent_infos.append(each.info)
            self.score = sum(self._recent) / len(self._recent)
            self._overflow_score = fmean(each.score for each in counted) if len(counted) > WINDOW else None
        return counted

    def state_dict(self) -> State:
        return {
            "recent": list(self._recent),
            "score": self.score,
            "held_back": [_as_row(episode) for episode in self._held_back],
            "recent_infos": [list(info.items()) for info in self._recent_infos],
            "has_begun": self._order.has_begun,
            "starts": list(self._order.starts),
            "uncounted": [_as_row(episode) for episode in self._order.waiting],
            "overdue": [list(pair) for pair in self._order.overdue.items()],
            "longest": self._order.longest,
            "in_order": self._in_order,
            "overflow_score": self._overflow_score,
        }

    def load_state_dict(self, state: State) -> None:
        self._recent = deque(state["recent"], maxlen=WINDOW)
        self.score = state["score"]
        self._held_back = deque(map(_from_row, state["held_back"]))
        self._recent_infos = deque(map(dict, state["recent_infos"]), maxlen=WINDOW)
        self._order = StartOrder(self._scored_envs)
        self._order.has_begun = state["has_begun"]
        self._order.starts.extend(state["starts"])
        for episode in map(_from_row, state["uncounted"]):
            self._order.hold(episode.env, episode, episode.length)
        self._order.overdue = dict(state["overdue"])
        self._order.longest = state["longest"]
        self._in_order = state["in_order"]
        self._overflow_score = state["overflow_score"]


def _as_row(episode: Episode) -> list[Any]:
    """`info` is stored as pairs, since the codec reserves some keys."""
    return [episode.agent_steps, episode.env, episode.score, episode.length, episode.truncated, *episode.info.items()]


def _from_row(row: Sequence[Any]) -> Episode:
    agent_steps, env, score, length, truncated, *info = row
    return Episode(agent_steps, env, score, length, truncated, dict(info))
