from dataclasses import replace

import pytest

from joyride.monitor.health.stall import StallWatch
from joyride.monitor.status import Status
from joyride.storage.run_info import run_info
from tests.making import config_for

START = Status("running", "starting", 0, 0, 0, 0, 0, None, None, None, 0, 0, "cpu")


class Watched:
    """A run that is checked once a second."""

    def __init__(self):
        self._watch = StallWatch(run_info(config_for("CartPole-v1")))
        self._status = START
        self.wait(1)

    def wait(self, seconds, pause=1, is_evaluating=False, **changes):
        """Returns the verdicts at the end of it."""
        self._status = replace(self._status, **changes)
        for _ in range(seconds // pause):
            self._status = replace(self._status, seconds=self._status.seconds + pause)
            verdicts = self._watch.verdicts(self._status, self._status.seconds if is_evaluating else 0)
        return verdicts

    def round(self, seconds, **options):
        steps = self._status.agent_steps + 512
        return self.wait(seconds, phase="training", agent_steps=steps, updates=steps, **options)


def test_a_minute_without_a_step_is_a_stall_until_the_next_step():
    run = Watched()
    assert run.round(60) == []
    (verdict,) = run.wait(2)
    assert (verdict.code, "stuck at step 512 for 61 seconds" in verdict.message) == ("stalled", True)
    assert run.round(1) == []


def test_a_run_whose_rounds_are_slow_gets_three_times_its_longest():
    run = Watched()
    assert (run.wait(100), run.round(290)) == ([], [])
    assert run.wait(20)


@pytest.mark.parametrize("phase", ["starting", "saving", "training"])
def test_the_start_a_save_and_the_first_update_may_take_five_minutes(phase):
    run = Watched()
    assert run.wait(290, phase=phase) == []
    assert run.wait(20)


def test_evaluations_count_as_progress():
    assert Watched().round(1000, is_evaluating=True) == []


def test_a_process_that_was_paused_has_not_stalled():
    run = Watched()
    run.round(1)
    assert run.wait(3600, pause=3600) == []


def test_a_run_that_has_ended_is_not_stalled():
    assert Watched().round(100, state="finished") == []
