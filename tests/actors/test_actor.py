import pickle

import numpy as np
import pytest

from joyride.actors.evaluation import summary
from joyride.core import codec
from joyride.core.experience import Weights
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker, look_up
from joyride.networks.weights import export_weights
from joyride.replay.records.chunks import decode_chunk
from joyride.runtime.roles import build_actor, build_agent, build_evaluator
from tests.making import config_for
from tests.toys import Counter


class Collected(list):
    def insert(self, round_index, chunks, lane=0):
        self += chunks


def weights_for(config, version=0):
    spaces = EnvironmentMaker(config.env).spaces
    return Weights(version, export_weights(build_agent(config.model_copy(update={"seed": version}), spaces, True)))


def actor_for(config, journal=None):
    actor = build_actor(config, EnvironmentMaker(config.env))
    actor.restore({0: journal or Journal()})
    return actor


def evaluate(config, weights, environments=None, seconds=60):
    evaluator = build_evaluator(config, environments or EnvironmentMaker(config.env))
    episodes = []
    while left := range(len(episodes), config.eval.episodes):
        episodes += evaluator.advance(weights, seconds, left).finished
    return episodes


def test_an_actor_acts_with_the_published_version_after_an_update_and_after_a_restore():
    config = config_for("CartPole-v1")
    actor, journal = actor_for(config), Journal()
    for version in range(3):
        published = weights_for(config, version)
        for each in (actor_for(config, journal), actor):
            result = each.collect(version, published)[0]
            assert Weights(version, export_weights(each.agent)).sha256() == published.sha256()
        journal.add(result)


@pytest.mark.parametrize(("address", "most_bytes"), [("local", 45_000), ("a cluster", 14_000)])
def test_any_actor_can_restore_a_group_from_a_snapshot_and_the_actions_since(address, most_bytes):
    given = {"env.count": 1, "env.sticky": 0.25, "algo.rollout_steps": 200, "env.size": 42, "net.encoder": "small"}
    given |= {"net.hidden": 8, "env.max_episode_frames": 700, "layout.address": address}
    config = config_for("breakout", "rainbow", given)
    actor, journal, weights = actor_for(config), Journal(), weights_for(config)
    for round_index in range(4):
        journal.add(actor.collect(round_index, weights, Collected())[0])
    assert journal.snapshot is not None
    assert len(journal.actions) == 1
    assert len(pickle.dumps(journal)) - journal.actions[0].nbytes < most_bytes
    saved, journal = codec.decode(codec.encode(journal.state_dict())), Journal()
    journal.load_state_dict(saved)

    expected, chunks = Collected(), Collected()
    episodes = actor.collect(4, weights, expected)[0].episodes
    assert actor_for(config, journal).collect(4, weights, chunks)[0].episodes == episodes != []
    assert [(chunk.sequence, chunk.data) for chunk in chunks] == [(chunk.sequence, chunk.data) for chunk in expected]


def test_a_gymnasium_snapshot_does_not_grow_with_the_episode_and_still_restores_it():
    config = config_for("Pendulum-v1", "a2c", {"env.count": 2, "algo.rollout_steps": 9, "net.hidden": 4})
    actor, journal, weights, sizes = actor_for(config), Journal(), weights_for(config), []
    for round_index in range(30):  # past the end of the first episodes, at step 200
        result = actor.collect(round_index, weights)[0]
        if round_index % 7 == 0:
            (loaded := Journal()).load_state_dict(journal.state_dict())
            restored = actor_for(config, loaded).collect(round_index, weights)[0]
            np.testing.assert_array_equal(restored.rollout.frames, result.rollout.frames)
        journal.add(result)
        sizes.append(len(pickle.dumps(result.snapshot)))
    assert sizes[20] < sizes[1] + 20


def test_actor_priorities_are_its_own_td_errors():
    given = {"replay.prioritized": True, "replay.actor_priorities": True, "env.count": 1, "algo.gamma": 0.5}
    config = config_for("tests.toys:Counter", "dqn", given)
    weights, chunks = weights_for(config), Collected()
    for array in weights.arrays.values():
        array[...] = 0
    weights.arrays["action_head.bias"][:] = 4
    actor_for(config).collect(0, weights, chunks)
    np.testing.assert_allclose(chunks[0].priorities, [abs(1 + 0.5 * 4 - 4), abs(1 - 4)])


def test_replay_loses_nothing_when_an_episode_cannot_be_restored():
    config = config_for("tests.toys:Unrepeatable", "dqn", {"env.count": 1, "algo.rollout_steps": 5, "algo.n_step": 3})
    weights, chunks = weights_for(config), Collected()
    journal = Journal()
    journal.add(actor_for(config).collect(0, weights, chunks)[0])
    result = actor_for(config, journal).collect(1, weights, chunks)[0]
    assert not result.episodes
    (chunk,) = chunks
    discounts = decode_chunk(chunk, EnvironmentMaker(config.env).spaces, 3).discounts
    np.testing.assert_allclose(discounts, 0.99 ** np.array([3, 3, 3, 2, 1]), rtol=1e-6)


def test_evaluation_does_not_favour_short_episodes():
    class OfLength(Counter):
        def __init__(self, length):
            self.length = length

        def step(self, action):
            return super().step(action)[0], 1.0, self.count == self.length, False, {}

    config, lengths = config_for("tests.toys:Counter", None, {"eval.episodes": 2}), iter([1, 100])
    simulator = look_up("tests.toys:Counter")
    simulator.factory = lambda: OfLength(next(lengths))
    episodes = evaluate(config, weights_for(config), EnvironmentMaker(config.env, simulator))
    assert summary(config.env, episodes) == {
        "scores": [1, 100],
        "mean": 50.5,
        "human_normalized": None,
        "truncated": 0,
    }


def test_a_policy_that_never_fires_ends_at_the_cap_as_truncated():
    config = config_for("breakout", None, {"eval.episodes": 1, "eval.greedy": True, "env.max_episode_frames": 2000})
    weights = weights_for(config)
    weights.arrays["policy_head.bias"][0] = 100
    result = summary(config.env, evaluate(config, weights))
    assert result["truncated"] == 1
    assert result["human_normalized"] == pytest.approx((0 - 1.7) / (30.5 - 1.7))


def test_how_evaluation_is_sliced_does_not_change_it():
    config = config_for("CartPole-v1")
    assert evaluate(config, weights_for(config), seconds=0) == evaluate(config, weights_for(config))
