"""Each autoreset mode gives the experience that single environments give."""

import itertools

import numpy as np
import pytest

from joyride.core.errors import InputError
from joyride.replay.records.sequences import SequenceReader
from joyride.runtime.roles import build_network, sequence_layout
from tests.actors.test_actor import Collected, actor_for, weights_for
from tests.envs.vector import counters
from tests.making import always, config_for, group_of, spaces_of

NATIVE, LISTED, SINGLE = (f"tests.envs.vector.counters:{name}" for name in ("Counters", "listed", "Counter"))
MODES = ("NextStep", "SameStep", "Disabled")
SIMULATORS = {f"native {mode}": (NATIVE, {"mode": mode}) for mode in MODES}
SIMULATORS |= {f"sync {mode}": (LISTED, {"mode": mode}) for mode in MODES}
SIMULATORS |= {f"{kind} NextStep": (LISTED, {"mode": "NextStep", "kind": kind}) for kind in ("async", "wrapped")}
SKIPPING = ("native NextStep", "wrapped NextStep")
ROWS, ROUNDS = 3, 12


def config_of(env, kwargs, preset="ppo-vector", settings=None):
    given = {"env.count": ROWS, "env.group_size": ROWS, "env.stack": 2, "algo.rollout_steps": 5, "env.kwargs": kwargs}
    return config_for(env, preset, given | {"net.hidden": 8} | (settings or {}))


def collected(config, rounds=ROUNDS):
    actor, weights, chunks = actor_for(config), weights_for(config), Collected()
    results = [actor.collect(number, weights, chunks)[0] for number in range(rounds)]
    actor.close()
    return results, chunks


def written(config, chunks, row):
    """Less the state of a sequence that starts with an episode, which the network clears."""
    data = [chunk.data for chunk in chunks if chunk.env == row]
    spaces = spaces_of(config)
    if (layout := sequence_layout(config, spaces, build_network(config, spaces))) is None:
        return data
    frames, rows, states = SequenceReader(layout).gather(data, [])
    states[rows["first"][:, 0]] = 0
    return [[part.tobytes() for part in sequence] for sequence in zip(frames, rows, states, strict=True)]


def steps_of(rollout, column):
    """All that a learner gets of each step, by the observation that it was taken at."""
    columns = [rollout.frames[rollout.index], rollout.frames[rollout.next_index], rollout.rewards, rollout.terminated]
    columns += [rollout.episode_over, rollout.first, rollout.previous_rewards, *rollout.extras.values()]
    rows = zip(*(each[:, column].tolist() for each in columns), strict=True)
    return {tuple(row[0][-1]): row for row in rows}


@pytest.mark.parametrize("name", SIMULATORS)
def test_rollouts_hold_real_steps_in_order_and_episodes_are_whole(name):
    results, _ = collected(config_of(*SIMULATORS[name], settings={"env.info_keys": "step"}))
    for row in range(ROWS):
        every = [(row, episode, step) for episode in range(99) for step in range(counters.length(row, episode))]
        numbers = []
        for result in results:
            steps = steps_of(result.rollout, row)
            numbers += [start := every.index(next(iter(steps)))]
            assert list(steps) == every[start : start + 5]
            for (_, episode, step), (before, after, reward, terminated, is_over, first, *_) in steps.items():
                assert before == [[row, episode, max(step - 1, 0)], [row, episode, step]]
                assert after == [[row, episode, step], [row, episode, step + 1]]
                assert (reward, terminated, is_over and not terminated) == counters.outcome(row, episode, step + 1)
                assert first == (step == 0)
        # The row with the most resets sets the pace, and the others take steps that no rollout has room for.
        assert (np.diff(numbers) == 5).all() == (name not in SKIPPING or row == 0)
        episodes = [episode for result in results for episode in result.episodes if episode.env == row]
        assert len(episodes) >= 9
        for number, episode in enumerate(episodes):
            length = counters.length(row, number)
            score = sum(counters.outcome(row, number, step + 1)[0] for step in range(length))
            assert (episode.length, episode.score, episode.truncated) == (length, score, number % 2 == 1)
            assert episode.info == {"step": length}
            assert episode.agent_steps <= ROUNDS * 5 * ROWS


def test_a_recurrent_policy_has_the_states_that_it_has_in_single_environments():
    lstm = {"net.recurrent": "lstm", "algo.minibatch_size": 15}
    results, _ = collected(config_of(*SIMULATORS["native NextStep"], settings=lstm))
    for row in range(ROWS):
        singles, _ = collected(config_of(SINGLE, {"row": row}, settings=lstm | {"algo.rollout_steps": 10}))
        expected = {key: step for result in singles for key, step in steps_of(result.rollout, row).items()}
        for result in results:
            assert steps_of(result.rollout, row).items() <= expected.items()
    for rollout in (result.rollout for result in results):
        assert {len(part) for part in rollout.bootstrap_states.values()} == {rollout.bootstraps.sum()}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("dqn", {"algo.n_step": 3}), ("r2d2", {"algo.burn_in": 1, "algo.sequence_length": 3, "algo.batch_envs": ROWS})],
)
def test_replay_gets_every_step_as_from_single_environments(preset, settings):
    expected = []
    for row in range(ROWS):
        config = config_of(SINGLE, {"row": row}, preset, settings | {"algo.rollout_steps": 10})
        expected.append(written(config, collected(config)[1], row))
    for mode, steps in [("NextStep", 1), *((mode, 5) for mode in MODES)]:
        config = config_of(NATIVE, {"mode": mode}, preset, settings | {"algo.rollout_steps": steps})
        results, chunks = collected(config, ROUNDS * 5 // steps)
        for row in range(ROWS):
            records = written(config, chunks, row)
            assert len(records) >= 8
            assert records == expected[row][: len(records)]
        taken = sum(episode.length for result in results for episode in result.episodes)
        taken += sum(results[-1].snapshot["group"]["lengths"])
        assert 0 <= taken - ROUNDS * 5 * ROWS < ROWS


@pytest.mark.parametrize("name", ["sync NextStep", "sync SameStep", "native Disabled"])
def test_the_cap_truncates_single_rows_at_their_true_last_observation(name):
    group = group_of(config_of(*SIMULATORS[name], settings={"env.max_episode_frames": 4}))
    rollout, episodes = group.collect(always(0), 12)
    assert [(each.length, each.truncated) for each in episodes if each.env == 2] == [(4, True)] * 3
    assert [each.length for each in episodes if each.env == 0] == [1, 2, 3] * 2
    seen = rollout.frames[rollout.index[:, 2, -1]][:, 1:].tolist()
    assert seen == [list(place) for place in itertools.product(range(3), range(4))]
    assert rollout.frames[rollout.next_index[3::4, 2, -1]][:, 2].tolist() == [4] * 3
    assert not rollout.terminated[:, 2].any()


def test_a_cap_that_would_cut_other_rows_short_is_refused():
    group = group_of(config_of(NATIVE, {}, settings={"env.max_episode_frames": 3}))
    with pytest.raises(InputError, match="cannot reset one environment alone"):
        group.collect(always(0), 12)
