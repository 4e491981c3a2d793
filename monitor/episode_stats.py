"""The recent score and `info`, and whether the score has reached the target."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..core.experience import Episode, Info, State, info_means
from .start_order import StartOrder

WINDOW = 20


class Added(NamedTuple):
    ended: list[Episode]  # in the order in which they ended
    counted: list[Episode]  # towards the score, in the order in which they began; some may have ended earlier


class EpisodeStats:
    def __init__(self, target: float | None, scored_envs: range) -> None:
        self._target, self._scored_envs = target, scored_envs
        self._order: StartOrder[Episode] = StartOrder(scored_envs)
        self._recent: deque[float] = deque(maxlen=WINDOW)
        self._recent_infos: deque[Info] = deque(maxlen=WINDOW)
        self._held_back: deque[Episode] = deque()
        self.info: dict[str, float] = {}
        self.score: float | None = None

    @property
    def full_score(self) -> float | None:
        """The mean score, or None until the window is full."""
        return self.score if len(self._recent) == WINDOW else None

    @property
    def target_reached(self) -> bool:
        return self._target is not None and self.full_score is not None and self.full_score >= self._target

    def add(self, episodes: Iterable[Episode]) -> Added:
        """Episodes after the one that reaches the target are held back, so the score stays at the target.

        They are added if the run is continued.
        """
        self._held_back += sorted(episodes, key=lambda episode: (episode.agent_steps, episode.env))
        added = Added([], [])
        while self._held_back and not self.target_reached:
            added.ended.append(episode := self._held_back.popleft())
            if episode.env in self._scored_envs and (counted := self._order.add(episode.env, episode)):
                added.counted.extend(counted)
                self._recent.extend(each.score for each in counted)
                self._recent_infos.extend(each.info for each in counted)
                self.score = sum(self._recent) / len(self._recent)
        self.info = info_means(self._recent_infos)
        return added

    def state_dict(self) -> State:
        return {
            "recent": list(self._recent),
            "score": self.score,
            "held_back": [_as_row(episode) for episode in self._held_back],
            "recent_infos": [list(info.items()) for info in self._recent_infos],
            "has_begun": self._order.has_begun,
            "starts": list(self._order.starts),
            "uncounted": [_as_row(episode) for ended in self._order.ended.values() for episode in ended],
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
            self._order.ended[episode.env].append(episode)


def _as_row(episode: Episode) -> list[Any]:
    """`info` is stored as pairs, since the codec reserves some keys."""
    return [episode.agent_steps, episode.env, episode.score, episode.length, episode.truncated, *episode.info.items()]


def _from_row(row: Sequence[Any]) -> Episode:
    agent_steps, env, score, length, truncated, *info = row
    return Episode(agent_steps, env, score, length, truncated, dict(info))
