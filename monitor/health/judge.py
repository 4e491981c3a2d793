"""A run's verdicts, as a pure function of its settings and the lines of metrics.jsonl."""

from collections.abc import Iterable, Mapping

from ...core.experience import State
from ..status import RunInfo, Verdict
from .history import History
from .rules import Rules

_GROWTH = 1.01  # of the steps between judgements, since one takes longer as the log grows


class Judge:
    def __init__(self, info: RunInfo) -> None:
        self._history = History(len(info.scored_envs) / info.env.count)
        self._rules = Rules(info, self._history).by_code()
        self._judged_steps = 0
        self.verdicts: list[Verdict] = []
        self._judge()

    def add(self, line: Mapping[str, float]) -> None:
        self._history.add(line)
        if self._history.steps >= _GROWTH * self._judged_steps:
            self._judge()

    def note_divergence(self, error: str) -> None:
        """For a run that fails on NaN or infinity, which no line holds."""
        self.verdicts = [Verdict("diverged", error), *(each for each in self.verdicts if each.code != "diverged")]

    def state_dict(self) -> State:
        return {"verdicts": [[verdict.code, verdict.message] for verdict in self.verdicts]}

    def load_state_dict(self, state: State, lines: Iterable[Mapping[str, float]]) -> None:
        """`lines` are those that were logged before the state was saved."""
        self.verdicts = [Verdict(code, message) for code, message in state["verdicts"]]
        for line in lines:
            self._history.add(line)

    def _judge(self) -> None:
        standing = {verdict.code for verdict in self.verdicts}
        messages = {code: rule(2 if code in standing else 1) for code, rule in self._rules.items()}
        # A new list, since another thread reads it.
        self.verdicts = [Verdict(code, message) for code, message in messages.items() if message]
        self._judged_steps = self._history.steps
