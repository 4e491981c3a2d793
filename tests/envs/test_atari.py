import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from joyride.core import codec, seeds
from joyride.core.protocols import PolicyOutput
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.simulators.atari.emulator import Emulator
from joyride.envs.simulators.atari.environment import Atari
from joyride.envs.simulators.atari.simulator import _MULTIPLAYER
from tests.making import always, config_for, environment, group_of

NOOP, FIRE = 0, 1
PLAIN = {"env.noop_max": 0, "env.fire_on_reset": False, "env.life_loss": False, "env.clip_rewards": False}


def randomly(count, seed=0):
    rng = np.random.default_rng(seed)
    return lambda inputs: PolicyOutput(rng.integers(count, size=len(inputs.observations)))


@pytest.mark.parametrize(
    ("game", "size", "skip", "stack"),
    [
        ("Pong", (84, 84), 4, 4),
        ("Breakout", (104, 80), 4, 2),
        ("SpaceInvaders", (42, 42), 3, 4),
        ("Pong", (84, 84), 1, 1),
    ],
)
def test_frames_and_rewards_equal_those_of_gymnasium(game, size, skip, stack):
    name = f"{game}NoFrameskip-v4"
    given = PLAIN | {"env.size": size, "env.frame_skip": skip, "env.stack": stack, "env.count": 1}
    oracle = AtariPreprocessing(gymnasium.make(name), noop_max=0, frame_skip=skip, screen_size=size[::-1])
    oracle = FrameStackObservation(oracle, stack)
    rollout, _ = group_of(config_for(name, "ppo", given)).collect(randomly(oracle.action_space.n), 400)
    expected, _ = oracle.reset(seed=0)
    for t in range(400):
        np.testing.assert_array_equal(rollout.frames[rollout.index[t, 0], 0], expected)
        expected, reward, terminated, _, _ = oracle.step(rollout.actions[t, 0])
        assert (rollout.rewards[t, 0], rollout.terminated[t, 0]) == (reward, terminated)
        if terminated:
            expected, _ = oracle.reset()
    assert rollout.rewards.any()


def test_without_max_pool_a_frame_is_the_last_screen():
    full = PLAIN | {"env.size": (210, 160)}
    plain, pooled = environment("pong", full | {"env.max_pool": False}), environment("pong", full)
    plain.reset(), pooled.reset()
    frames = [(plain.step(NOOP).frame, pooled.step(NOOP).frame) for _ in range(30)][-1]
    np.testing.assert_array_equal(frames[0][0], plain.ale.getScreenGrayscale())
    assert (frames[1] != frames[0]).any()


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0), ("Pong", 0.25)])
def test_an_id_sets_its_sticky_actions_and_a_step_is_four_frames(name, sticky):
    assert config_for(name).env.sticky == sticky
    game = environment(name)
    game.reset()
    before = game.ale.getFrameNumber()
    game.step(NOOP)
    assert game.ale.getFrameNumber() - before == 4


def test_an_action_sticks_frame_by_frame_at_the_set_rate():
    game = environment("pong", {"env.sticky": 0.25, "env.frame_skip": 1})
    game.reset()
    stuck = 0
    for _ in range(2000):
        held = game.state_dict()["last_action"]
        game.step(NOOP if held else FIRE)
        stuck += game.state_dict()["last_action"] == held
    assert stuck / 2000 == pytest.approx(0.25, abs=0.03)


def test_episodes_start_after_one_to_noop_max_frames():
    game, starts = environment("pong", {"env.noop_max": 3, "env.fire_on_reset": False}), set()
    for _ in range(20):
        game.reset()
        starts.add(game.ale.getEpisodeFrameNumber())
    assert starts == {1, 2, 3}


@pytest.mark.parametrize(("fires", "lives"), [(True, 4), (False, 5)])
def test_fire_on_reset_serves_the_ball(fires, lives):
    game = environment("breakout", {"env.fire_on_reset": fires, "env.noop_max": 0})
    game.reset()
    for _ in range(200):
        game.step(NOOP)
    assert game.ale.lives() == lives


def test_the_full_action_set():
    assert [len(environment("pong", {"env.full_action_set": full}).actions) for full in (False, True)] == [6, 18]


def test_a_lost_life_cuts_only_the_bootstrap():
    rollout, episodes = group_of(config_for("breakout", "ppo", {"env.count": 1})).collect(always(FIRE), 400)
    length = episodes[0].length
    assert rollout.terminated[:length].sum() == 5
    assert rollout.episode_over[:length].sum() == 1
    first_loss = rollout.terminated.argmax()
    np.testing.assert_array_equal(rollout.next_index[first_loss], rollout.index[first_loss + 1])


def test_a_score_is_raw_and_spans_all_lives():
    def first_episode(given):
        config = config_for("space_invaders", "ppo", {"env.count": 1} | given)
        rollout, episodes = group_of(config).collect(randomly(6), 1200)
        return rollout.rewards[: episodes[0].length], episodes[0]

    (clipped, episode), (raw, unclipped) = (
        first_episode({}),
        first_episode({"env.life_loss": False, "env.clip_rewards": False}),
    )
    assert episode == unclipped
    assert episode.score == raw.sum() > clipped.sum()
    np.testing.assert_array_equal(clipped, np.sign(raw))


def test_the_frame_cap_truncates_the_episode_and_not_each_life():
    config = config_for("breakout", "ppo", {"env.count": 1, "env.max_episode_frames": 400})
    rollout, episodes = group_of(config).collect(always(FIRE), 100)
    end = episodes[0].length - 1
    assert episodes[0].truncated
    assert rollout.terminated[:end].any()
    assert (rollout.episode_over[end, 0], rollout.terminated[end, 0]) == (True, False)


def test_streams_differ_by_seed_environment_and_purpose_and_each_repeats():
    def streams():
        purposes = seeds.Stream.ENVIRONMENT, seeds.Stream.EVALUATION_ENVIRONMENT
        groups = [group_of(config_for("CartPole-v1"), seed, purpose) for seed in (0, 1) for purpose in purposes]
        return [row.tobytes() for group in groups for row in group.state_dict()["observations"]]

    assert len(set(streams())) == 16
    assert streams() == streams()


def goes_on_identically(game, given, trials):
    """Each snapshot goes into a new emulator. The cap brings resets into the comparison."""
    config = config_for(game, "ppo", {"env.count": 1, "env.sticky": 0.25, "env.max_episode_frames": 900} | given)
    original, actions = group_of(config), len(environment(game).actions)
    for trial in range(trials):
        if trial:  # the first snapshot is from before any step
            original.collect(randomly(actions, trial), 37 * trial)
        copy = group_of(config, seed=trial + 1)
        assert copy.load_state_dict(codec.decode(codec.encode(original.state_dict()))) == []
        (expected, episodes), (rollout, same) = (group.collect(randomly(actions), 120) for group in (original, copy))
        assert episodes == same
        np.testing.assert_equal(vars(rollout), vars(expected), err_msg=f"trial {trial}")


@pytest.mark.parametrize(("game", "skip"), [("pong", 1), ("qbert", 4)])
def test_a_restored_group_goes_on_identically(game, skip):
    goes_on_identically(game, {"env.frame_skip": skip}, trials=4)


def restores_at(game, moments, cap):
    """The moments are frames since the start, and a new episode begins every `cap` frames. No screen is skipped."""
    given = PLAIN | {"env.frame_skip": 1, "env.sticky": 0.25, "env.life_loss": True, "env.max_episode_frames": cap}
    config = config_for(game, "ppo", given).env
    original, copy = (Atari(config, np.random.default_rng(seed)) for seed in (0, 1))
    actions = np.random.default_rng(0).integers(len(original.actions), size=max(moments) + 8)

    def play(atari, action):
        lives = atari.ale.lives()
        step = atari.step(action)
        first_frame = atari.reset() if step.terminated or step.truncated else None
        return lives, step.frame, step.reward, step.terminated, step.life_lost, atari.ale.getRAM(), first_frame

    original.reset()
    snapshots, expected = {}, []
    for frame, action in enumerate(actions):
        if frame in moments:
            snapshots[frame] = codec.encode(original.state_dict())
        expected.append(play(original, action))
    for number, frame in enumerate(moments):
        if number % 2 == 0:  # some games are then in the middle of drawing a frame
            copy.reset()
        assert copy.restore(codec.decode(snapshots[frame]))
        actual = [play(copy, action) for action in actions[frame : frame + 8]]
        np.testing.assert_equal(actual, expected[frame : frame + 8], err_msg=f"frame {frame}")


@pytest.mark.parametrize("game", ["qbert", "tetris"])
def test_a_snapshot_restores_around_the_start_of_an_episode(game):
    restores_at(game, [290, 300, 301, 0], cap=300)


def test_a_snapshot_restores_the_lives_that_the_emulator_does_not_save():
    restores_at("atlantis2", [2500], cap=9000)


def test_a_snapshot_restores_the_score_that_the_emulator_saves_wrongly():
    original, copy = Emulator("miniature_golf", 0), Emulator("miniature_golf", 1)
    original.reset()
    for _ in range(400):
        original.act(ale_py.Action.NOOP)
    copy.restore(original.state_dict())
    assert copy.state_dict()["state"] == original.state_dict()["state"]


every_game = pytest.mark.parametrize("game", sorted(set(ale_py.roms.get_all_rom_ids()) - set(_MULTIPLAYER)))


@pytest.mark.slow
@every_game
def test_every_game_goes_on_identically_from_a_snapshot(game):
    restores_at(game, [700, 900, 901, 0, 896, 902], cap=900)


@pytest.mark.slow
@every_game
def test_every_game_scores_identically_long_after_a_snapshot(game):
    def play(emulator, frames):
        actions = emulator.ale.getMinimalActionSet()
        results = []
        for index in np.random.default_rng(frames).integers(len(actions), size=frames // 4).repeat(4):
            results.append((emulator.act(actions[index]), emulator.ale.lives(), emulator.ale.game_over()))
            if emulator.ale.game_over():
                emulator.reset()
        return results

    original, copy = Emulator(game, 0), Emulator(game, 1)
    original.reset()
    play(original, 2000)
    copy.restore(original.state_dict())
    assert play(copy, 3000) == play(original, 3000)


@pytest.mark.parametrize(
    ("preset", "words"),
    [*((name, ", sticky 0.25") for name in ("ppo-fast", "dqn-fast", "ppo-gpu")), ("ppo", ", not sticky")],
)
def test_joyrides_own_presets_have_sticky_actions_and_the_start_line_says_so(preset, words):
    assert EnvironmentMaker(config_for("pong", preset).env).adapter.summary().endswith(words)
    assert "sticky" not in EnvironmentMaker(config_for("CartPole-v1", preset).env).adapter.summary()
