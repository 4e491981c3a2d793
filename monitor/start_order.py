"""Puts episodes in the order in which they began.

Environments run side by side, so the episodes that end first are the short ones, and their mean is not the agent's
score. When an episode begins does not depend on how it goes.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

_Episode = TypeVar("_Episode")
_MOST_WAITING = 4  # episodes for each environment, behind one that goes on and on


class StartOrder(Generic[_Episode]):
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
