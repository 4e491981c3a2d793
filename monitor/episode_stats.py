"""The recent score and `info`, and whether the score has reached the target."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ..core.experience import Episode, Info, State, info_means

_Episode = TypeVar("_Episode")
_MOST_WAITING = 4  # episodes for each environment, behind one that goes on and on


class StartOrder(Generic[_Episode]):
    """Puts episodes in the order in which they began.

    Environments run side by side, so the episodes that end first are the short ones, and their mean is not the agent's
    score. When an episode begins does not depend on how it goes.
    """

    def __init__(self, envs: Sequence[int]) -> None:
        self._envs = envs
        self.has_begun = False  # the first episodes begin together, so they count together
        self.starts: deque[int] = deque()  # the environment of each later episode that does not count yet
        self.ended: defaultdict[int, deque[_Episode]] = defaultdict(deque)  # those of them that are over

    def add(self, env: int, episode: _Episode) -> list[_Episode]:
        """Takes episodes as they end. Returns those that now count: all that began before them are over too."""
        self.ended[env].append(episode)
        self.starts.append(env)
        if not self.has_begun and (len(self.ended) == len(self._envs) or self._waits_too_long(running=0)):
            self.starts.extendleft(reversed(self._envs))
            self.has_begun = True
        counted = list(self._due()) if self.has_begun else []
        while self.has_begun and self._waits_too_long(running=len(self._envs)):
            self.starts.rotate(-1)  # as if it had begun just now
            counted += self._due()
        return counted

    def _waits_too_long(self, running: int) -> bool:
        return len(self.starts) - running > _MOST_WAITING * len(self._envs)

    def _due(self) -> Iterator[_Episode]:
        while ended := self.ended[self.starts[0]]:
            self.starts.popleft()
            yield ended.popleft()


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
