"""A run's verdicts, as a pure function of its settings and the lines of metrics.jsonl."""

from collections.abc import Iterable, Mapping

from ...core.experience import State
from ..status import RunInfo, Verdict, VerdictCode, of_task, task_prefix
from .history import History
from .rules import Rules

_GROWTH = 1.01  # of the steps between judgements, since one takes longer as the log grows


class Judge:
    def __init__(self, info: RunInfo) -> None:
        self._history = History(len(info.scored_envs) / info.env.count)
        self._rules = Rules(info, self._history).by_code()
        self._judged_steps = 0
        self.tasks = {name: Judge(task) for name, task in info.tasks.items()}
        self.verdicts: list[Verdict] = []
        self._judge()

    def add(self, line: Mapping[str, float]) -> None:
        self._history.add(line)
        for name, judge in self.tasks.items():
            judge.add(of_task(line, name))
        if self._history.steps >= _GROWTH * self._judged_steps:
            self._judge()

    def note_divergence(self, error: str) -> None:
        """For a run that fails on NaN or infinity, which no line holds."""
        for judge in self.tasks.values():
            judge.note_divergence(error)
        self.verdicts = [Verdict("diverged", error), *(each for each in self.verdicts if each.code != "diverged")]

    def state_dict(self) -> State:
        of_tasks = {task_prefix(name): judge.state_dict() for name, judge in self.tasks.items()}
        return {"verdicts": [[verdict.code, verdict.message] for verdict in self.verdicts], **of_tasks}

    def load_state_dict(self, state: State, lines: Iterable[Mapping[str, float]]) -> None:
        """`lines` are those that were logged before the state was saved."""
        self.verdicts = [Verdict(code, message) for code, message in state["verdicts"]]
        for name, judge in self.tasks.items():
            judge.load_state_dict(state[task_prefix(name)], [])
        for line in lines:
            self._history.add(line)
            for name, judge in self.tasks.items():
                judge._history.add(of_task(line, name))

    def _judge(self) -> None:
        standing = {verdict.code for verdict in self.verdicts}
        messages = {
            code: self._of_tasks(code) if self.tasks else rule(2 if code in standing else 1)
            for code, rule in self._rules.items()
        }
        # A new list, since another thread reads it.
        self.verdicts = [Verdict(code, message) for code, message in messages.items() if message]
        self._judged_steps = self._history.steps

    def _of_tasks(self, code: VerdictCode) -> str | None:
        """The first task's message, with the names of all that have the verdict, unless it is about none of them."""
        found = {
            name: each.message for name, judge in self.tasks.items() for each in judge.verdicts if each.code == code
        }
        if not found:
            return None
        first, *others = found
        if len(found) == len(self.tasks) and len(set(found.values())) == 1:
            return found[first]
        return f"{first}: {found[first]}" + (f" Likewise {', '.join(others)}." if others else "")
