"""Batched simulators of the real packages: their seeds, scores and spaces, and whole runs on them."""

import contextlib

import gymnasium
import minari
import numpy as np
import pytest
from PIL import Image

import joyride
from joyride.core.errors import InputError
from joyride.core.protocols import PolicyOutput
from joyride.core.spaces import masks_of, random_allowed
from joyride.envs.catalog import EnvironmentMaker
from joyride.runtime import request
from tests.making import always, config_for, group_of, lines, resume, train

HERE = "tests.envs.vector.factories:"
VECTORIZED = {"env.vectorized": True}
SHORT = {"algo.rollout_steps": 16, "algo.epochs": 1, "eval.episodes": 3}
CLIPPED = {"env.wrappers": [{"name": "gymnasium.wrappers.vector:ClipReward", "kwargs": {"max_reward": 0.5}}]}
NORMALIZED = {"env.wrappers": ["gymnasium.wrappers.vector:NormalizeObservation"]}
POLES = {
    "native": ("CartPole-v1", VECTORIZED),
    "wrapped": (HERE + "wrapped_poles", {}),
    "sync": (HERE + "copies", {"env.kwargs.of": "CartPole-v1"}),
    "seeded when made": (HERE + "SeededWhenMade", {}),
    "pool": (HERE + "pool", {}),
    "wrapped pool": (HERE + "wrapped_pool", {}),
}
NEEDS_ENVPOOL = pytest.mark.slow  # it takes 740 MB, so only `make test-slow` installs it
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")  # by EnvPool's spaces


def new_config(env, settings):
    """With the simulator's own defaults."""
    chosen = request.user_layers([], settings, {})
    return request.new_config(request.environment_of(env, chosen), env, chosen)


def played(config, act, steps, seed=0):
    with contextlib.closing(group_of(config, seed)) as group:
        return group.collect(act, steps)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[NEEDS_ENVPOOL] * ("pool" in name)) for name in POLES])
def test_cartpoles_follow_the_physics_and_their_seeds(name):
    env, settings = POLES[name]
    config = config_for(env, settings=settings)
    (rollout, episodes), (again, _), (other, _) = (played(config, always(1), 40, seed) for seed in (0, 0, 1))
    before, after = rollout.frames[rollout.index[..., 0]], rollout.frames[rollout.next_index[..., 0]]
    np.testing.assert_allclose(after[..., 0], before[..., 0] + 0.02 * before[..., 1], atol=1e-6)
    assert np.array_equal(rollout.terminated, abs(after[..., 2]) > np.radians(12))
    assert abs(before[rollout.first]).max() <= 0.05
    assert all(episode.score == episode.length and 8 <= episode.length <= 11 for episode in episodes)
    assert np.array_equal(rollout.frames, again.frames)
    starts = np.concatenate([before[rollout.first], other.frames[other.index[other.first, 0]]])
    assert len(np.unique(starts, axis=0)) == len(starts) > 50

    maker = EnvironmentMaker(config.env)
    firsts = [maker.make(np.random.default_rng(seed)).reset().tolist() for seed in (0, 0, 1)]
    assert firsts[0] == firsts[1] != firsts[2]


@pytest.mark.parametrize(
    ("env", "settings", "share"),
    [
        ("CartPole-v1", VECTORIZED | CLIPPED, 1),
        (HERE + "wrapped_poles", {"env.wrappers": ["gymnasium.wrappers.vector:RecordEpisodeStatistics"]}, 0.5),
        *(
            (HERE + "copies", {"env.kwargs": {"of": "CartPole-v1", "mode": mode, "wrappers": wrappers}}, 1)
            for mode in ("NextStep", "SameStep")
            for wrappers in [["RecordEpisodeStatistics", "ClipReward"]]
        ),
    ],
)
def test_the_agent_gets_the_wrappers_rewards_and_the_score_is_counted_inside(env, settings, share):
    config = config_for(env, settings=settings)
    rollout, episodes = played(config, always(1), 30)
    assert (rollout.rewards == 0.5).all()
    assert {episode.score / episode.length for episode in episodes} == {share}

    single = EnvironmentMaker(config.env).make(np.random.default_rng(0))
    single.reset()
    steps = [single.step(1)]
    while not steps[-1].terminated:
        steps.append(single.step(1))
    assert (steps[-1].reward, steps[-1].score) == (0.5, share * len(steps))


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("ale", {"episodic_life": True}),
        pytest.param("ale", {"life_loss_info": True, "autoreset_mode": "SameStep"}, marks=pytest.mark.slow),
        pytest.param(
            "pool", {"task": "SpaceInvaders-v5", "episodic_life": True, "reward_clip": True}, marks=NEEDS_ENVPOOL
        ),
    ],
)
def test_atari_scores_are_raw_and_of_whole_games(env, kwargs):
    config = new_config(HERE + env, {"env.kwargs": kwargs, "env.count": 1, "env.info_keys": "lives"})
    rollout, (episode, *_) = played(config, always(1), 750)
    game = slice(episode.length)
    assert rollout.frames[rollout.index[0, 0]].shape == (1, 4, 42, 42)
    assert rollout.terminated[game].sum() == 3  # one for each life
    assert rollout.rewards.max() == 1
    assert episode.score >= 5 * rollout.rewards[game].sum() > 0
    assert rollout.episode_over[game].sum() == 1


@pytest.mark.slow
def test_ales_own_id_gives_the_frames_of_its_vector_environment():
    config = new_config("ALE/Pong-v5", VECTORIZED | {"env.size": 84, "env.count": 2, "env.max_episode_frames": 3})
    rollout, episodes = played(config, always(0), 4)
    assert [(episode.length, episode.truncated) for episode in episodes] == [(3, True)] * 2
    maker = EnvironmentMaker(config.env)
    observations, _ = gymnasium.make_vec("ALE/Pong-v5", 2).reset(seed=0)
    frames = maker.adapter.batched_frames(observations)
    assert np.array_equal(frames, list(map(maker.adapter.frame, observations)))
    assert rollout.frames.shape[1:] == (4, *config.env.size)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("name", ["Doors", "DoorsInObservation", "ImageDoors", "Corridors", "House"])
def test_masks_and_all_kinds_of_observations_are_read_as_in_single_environments(name, mode):
    """A door that is locked raises."""
    of = f"tests.envs.choosing:{name}"
    config = new_config(HERE + "copies", {"env.kwargs": {"of": of, "mode": mode}, "env.count": 2})
    spaces = EnvironmentMaker(config.env).spaces
    assert spaces == EnvironmentMaker(new_config(of, {}).env).spaces
    assert spaces.masked
    rng = np.random.default_rng(0)

    def act(inputs):
        return PolicyOutput(random_allowed(rng, masks_of(inputs.observations[:, -1], spaces), spaces))

    assert [episode.length for episode in played(config, act, 15)[1]] == [5] * 6


@pytest.mark.parametrize(("env", "key"), [("copies", "of"), pytest.param("pool", "task", marks=NEEDS_ENVPOOL)])
def test_box_actions_are_scaled_to_their_bounds(env, key):
    config = config_for(HERE + env, settings={f"env.kwargs.{key}": "Pendulum-v1"})
    rollout, _ = played(config, always([0.5]), 5)
    before, after = rollout.frames[rollout.index[..., 0]], rollout.frames[rollout.next_index[..., 0]]
    torques = ((after[..., 2] - before[..., 2]) / 0.05 - 15 * before[..., 1]) / 3
    np.testing.assert_allclose(torques, 1, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (HERE + "batch_without_size", {}, "Give the function an argument num_envs"),
        pytest.param(HERE + "pool_without_size", {}, "Give the function an argument num_envs", marks=NEEDS_ENVPOOL),
        (HERE + "batch_without_size", VECTORIZED, "takes no argument num_envs"),
        (HERE + "single", {}, "Return a Gymnasium VectorEnv of that size"),
        (HERE + "always_one", {}, "num_envs=2, but steps 1"),
        (HERE + "NoMode", {}, "does not say when it resets"),
        (HERE + "wrapped_poles", {"env.kwargs.num_envs": 4}, "follows from env.group_size"),
        (HERE + "ignores_seeds", {}, "Seed nothing in the constructor"),
        (HERE + "zoo", {"env.kwargs.kind": "AECEnv"}, "Joyride trains one agent"),
        (HERE + "zoo", {"env.kwargs.kind": "ParallelEnv"}, "Joyride trains one agent"),
        (HERE + "copies", {"env.kwargs": {"of": "CartPole-v1", "wrappers": ["ClipReward"]}}, "hides scores"),
        (HERE + "copies", {"env.kwargs.of": "tests.envs.choosing:DoorsByMethod"}, r"have action_masks\(\)"),
        ("CartPole-v1", VECTORIZED | NORMALIZED, "running statistics"),
        ("CartPole-v1", VECTORIZED | {"layout.env_workers": 2}, "cannot divide a batched simulator"),
        ("CartPole-v1,CartPole-v0", VECTORIZED, "cannot share a run"),
        ("Acrobot-v1", VECTORIZED, "has no vector entry point"),
        ("pong", VECTORIZED, "needs a Gymnasium id"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_what_would_not_work_is_refused_before_training(tmp_path, env, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", env, settings=settings, steps=1)


def test_a_function_with_num_envs_can_still_make_single_environments():
    assert not config_for(HERE + "single", settings={"env.vectorized": False}).env.vectorized


def test_groups_are_large_by_default():
    sizes = [
        config_for(HERE + "wrapped_poles", settings={"env.count": count}).env.group_size for count in (8, 1024, 8192)
    ]
    assert sizes == [8, 512, 1024]


def test_native_cartpoles_resume_exactly(tmp_path, capfd):
    whole = train(tmp_path / "whole", "CartPole-v1", settings=VECTORIZED | SHORT, steps=512)
    train(tmp_path / "parts", "CartPole-v1", settings=VECTORIZED | SHORT, steps=256)
    assert resume(tmp_path / "parts", steps=512).weights_sha256 == whole.weights_sha256
    assert "cannot be restored" not in capfd.readouterr().err


def test_other_batches_start_new_episodes_at_a_resume_and_say_so(tmp_path, capfd):
    """Every whole episode scores -20, and its first steps would reach the target."""
    kwargs = {"env.kwargs": {"of": "MountainCar-v0", "max_episode_steps": 20}}
    train(tmp_path, HERE + "copies", settings=SHORT | kwargs | {"env.count": 24}, steps=24 * 48)
    assert "cannot be restored" not in capfd.readouterr().err
    assert resume(tmp_path, stop_at_score=-15, steps=24 * 96).agent_steps == 24 * 96
    assert "cannot be restored" in capfd.readouterr().err
    episodes = lines(tmp_path / "episodes.jsonl")
    assert {(each["agent_steps"] // 24, each["score"]) for each in episodes} == {(n, -20) for n in (20, 40, 68, 88)}


@pytest.mark.parametrize("env", ["SeededWhenMade", pytest.param("pool", marks=NEEDS_ENVPOOL)])
def test_a_resume_does_not_replay_the_first_episodes(env):
    config = config_for(HERE + env)
    group, restored = group_of(config), group_of(config)
    first = group.collect(always(0), 1)[0].frames[:8]
    restored.load_state_dict(group.state_dict())
    assert not np.isin(restored.collect(always(0), 1)[0].frames[:8], first).any()


@pytest.mark.parametrize(
    ("env", "settings"),
    [POLES["native"], pytest.param(HERE + "pool", {"env.kwargs.render_mode": "rgb_array"}, marks=NEEDS_ENVPOOL)],
)
def test_a_model_is_evaluated_and_recorded_in_a_batch_of_one(tmp_path, env, settings):
    train(tmp_path / "run", env, settings=SHORT | settings, steps=128)
    scores = joyride.evaluate(tmp_path / "run", episodes=5)["scores"]
    assert len(set(scores)) > 1
    assert joyride.record(tmp_path / "run", tmp_path / "poles-v0", episodes=5)["scores"] == scores
    assert [len(episode) for episode in minari.MinariDataset(tmp_path / "poles-v0/data")] == scores
    with Image.open(joyride.play(tmp_path / "run", tmp_path / "pole.gif")) as video:
        assert video.n_frames > scores[0] / 2  # like ones are joined
    assert joyride.evaluate(tmp_path / "run", env="CartPole-v1", settings={"env.kwargs": {}})["mean"] > 8


@pytest.mark.parametrize(
    ("env", "settings", "other", "is_batched"),
    [
        ("CartPole-v1", {}, HERE + "wrapped_poles", True),
        (HERE + "wrapped_poles", {}, "gymnasium.envs.classic_control:CartPoleEnv", False),
        (HERE + "wrapped_poles", {}, "CartPole-v1", False),
        ("CartPole-v1", VECTORIZED, "CartPole-v0", True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_another_environment_is_evaluated_in_its_own_form(env, settings, other, is_batched):
    assert new_config(env, settings | {"eval.env.id": other}).eval_env.vectorized == is_batched


@pytest.mark.slow
def test_the_weights_are_the_same_for_any_number_of_actors(tmp_path):
    given = SHORT | {"env.group_size": 2, "eval.every_steps": 512}
    runs = [train(tmp_path / str(n), HERE + "wrapped_pool", settings=given, steps=1024, actors=n) for n in (0, 2)]
    assert runs[0].weights_sha256 == runs[1].weights_sha256


@pytest.mark.slow
@pytest.mark.parametrize("name", ["native", "wrapped", "pool"])
def test_cartpole_is_learned(tmp_path, name):
    env, settings = POLES[name]
    train(tmp_path, env, settings=settings, steps="30k")
    assert joyride.evaluate(tmp_path)["mean"] > 150
