"""The recent score, and whether it has reached the target."""

from collections import deque
from collections.abc import Iterable

from ..core.experience import Episode, State

WINDOW = 20


class EpisodeStats:
    def __init__(self, target: float | None, scored_envs: range) -> None:
        self._target, self._scored_envs = target, scored_envs
        self._recent: deque[float] = deque(maxlen=WINDOW)
        self._held_back: deque[Episode] = deque()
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
        return added

    def state_dict(self) -> State:
        held_back = [[e.agent_steps, e.env, e.score, e.length, e.truncated] for e in self._held_back]
        return {"recent": list(self._recent), "score": self.score, "held_back": held_back}

    def load_state_dict(self, state: State) -> None:
        self._recent = deque(state["recent"], maxlen=WINDOW)
        self.score = state["score"]
        self._held_back = deque(Episode(*values) for values in state["held_back"])
