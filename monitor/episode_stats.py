"""The recent score and `info`, and whether the score has reached the target."""

from collections import deque
from collections.abc import Iterable

from ..core.experience import Episode, Info, State, info_means

WINDOW = 20


class EpisodeStats:
    def __init__(self, target: float | None, scored_envs: range) -> None:
        self._target, self._scored_envs = target, scored_envs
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

    def counts(self, episode: Episode) -> bool:
        return episode.env in self._scored_envs

    def add(self, episodes: Iterable[Episode]) -> list[Episode]:
        """Adds episodes in the order they ended, and returns those added.

        Episodes after the one that reaches the target are held back, so the score stays at the target. They are added
        if the run is continued.
        """
        self._held_back += sorted(episodes, key=lambda episode: (episode.agent_steps, episode.env))
        added = []
        while self._held_back and not self.target_reached:
            added.append(episode := self._held_back.popleft())
            if self.counts(episode):
                self._recent.append(episode.score)
                self.score = sum(self._recent) / len(self._recent)
                self._recent_infos.append(episode.info)
        self.info = info_means(self._recent_infos)
        return added

    def state_dict(self) -> State:
        held_back = [[e.agent_steps, e.env, e.score, e.length, e.truncated, *e.info.items()] for e in self._held_back]
        infos = [list(info.items()) for info in self._recent_infos]  # pairs, since the codec reserves some keys
        return {"recent": list(self._recent), "score": self.score, "held_back": held_back, "recent_infos": infos}

    def load_state_dict(self, state: State) -> None:
        self._recent = deque(state["recent"], maxlen=WINDOW)
        self.score = state["score"]
        self._held_back = deque(
            Episode(steps, env, score, length, truncated, dict(info))
            for steps, env, score, length, truncated, *info in state["held_back"]
        )
        self._recent_infos = deque(map(dict, state["recent_infos"]), maxlen=WINDOW)
