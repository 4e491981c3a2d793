import functools
import json
import shutil
import tomllib

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import joyride
from joyride.core.machine import usable_memory
from joyride.storage.model_file import Model
from tests.making import SMALL_Q, lines, status_of, train, training_scores

EVALUATED = {"eval.every_steps": 2000, "eval.episodes": 3, "log.every_steps": 1000}
# Running statistics would change the weights at a rate of 0, and make every late episode score 500.
PLAIN = {"net.normalize_vectors": False, "algo.normalize_rewards": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("run"), "CartPole-v1", None, EVALUATED | PLAIN | {"algo.policy_lag": 1}, steps=9000
    )


def test_steps_round_up_to_whole_rounds_and_each_is_learned_from(run):
    assert (run.agent_steps, run.updates) == (18 * 512, 18 * 32)


def test_the_run_folder(run):
    status, episodes = status_of(run.run_dir), lines(run.run_dir / "episodes.jsonl")
    expected = {"state": "finished", "agent_steps": 9216, "frames": 9216, "actor_restarts": 0, "resumed_at_steps": 0}
    assert status.items() >= (expected | {"replay_size": 0, "replay_bytes": 0, "updates": run.updates}).items()
    assert status["weights_sha256"] == Model.load(run.run_dir / "final.safetensors").weights.sha256()
    assert status["score_last20"] == pytest.approx(
        training_scores(run.run_dir, len({e["env"] for e in episodes}))[-1][1]
    )
    assert status["steps_per_second"] > 9216 / status["seconds"]
    assert [set(process) for process in status["processes"]] == [{"role", "host", "pid", "index", "restarts"}]
    assert set(episodes[0]) == {"agent_steps", "seconds", "env", "score", "length", "truncated"}
    assert {episode["env"] for episode in episodes} == set(range(8))
    assert tomllib.loads((run.run_dir / "config.toml").read_text())["learner"]["threads"] == 1


def test_tensorboard_reads_the_curves(run):
    events = EventAccumulator(str(run.run_dir / "tensorboard")).Reload()
    trained = [
        "loss",
        "policy_loss",
        "value_loss",
        "entropy",
        "grad_norm",
        "kl",
        "explained_variance",
        "lr",
        "policy_lag",
    ]
    expected = {"episode/score", "episode/length", "eval/score", *(f"train/{name}" for name in trained)}
    assert expected <= set(events.Tags()["scalars"])
    rows = lines(run.run_dir / "metrics.jsonl")
    assert [event.step for event in events.Scalars("train/kl")] == [row["agent_steps"] for row in rows]
    assert [event.value for event in events.Scalars("train/kl")] == pytest.approx([row["kl"] for row in rows])
    assert [row["policy_lag"] for row in rows[:2]] == [0.5, 1]


def test_the_best_model_is_that_of_the_best_evaluation_and_eval_takes_it(run):
    evaluations = lines(run.run_dir / "evaluations.jsonl")
    assert [row["agent_steps"] for row in evaluations] == [2048, 4096, 6144, 8192, 9216]
    best = max(reversed(evaluations), key=lambda row: row["mean"])
    assert Model.load(run.run_dir).weights.version * 512 == best["agent_steps"]
    scores = joyride.evaluate(run.run_dir)["scores"]
    assert scores == joyride.evaluate(run.run_dir / "best.safetensors")["scores"]
    assert scores not in (best["scores"], joyride.evaluate(run.run_dir, seed=1)["scores"])


def test_evaluation_logging_and_checkpoints_never_change_the_weights(run, tmp_path):
    given = PLAIN | {"algo.policy_lag": 1, "checkpoint.every_seconds": 0.01}
    assert train(tmp_path, "CartPole-v1", None, given, steps=9000).weights_sha256 == run.weights_sha256
    assert not (tmp_path / "best.safetensors").exists()


def test_a_loaded_policy_scores_well_in_the_users_own_loop(run):
    policy, env, steps = joyride.load(run.run_dir), gymnasium.make("CartPole-v1"), 0
    for seed in range(5):
        (observation, _), over = env.reset(seed=seed), False
        policy.reset()
        while not over:
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            steps, over = steps + 1, terminated or truncated
    assert steps / 5 > 60  # a random policy lasts 22
    with pytest.raises(joyride.InputError, match="not an observation of CartPole-v1"):
        policy.act(np.zeros(5))


def test_an_atari_policy_takes_raw_screens_or_ready_stacks_alike(tmp_path):
    given = {"env.count": 1, "algo.rollout_steps": 64, "eval.greedy": True}
    train(tmp_path, "pong", None, given, steps=64)
    env = AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4"), noop_max=0, frame_skip=1, screen_size=42)
    env, policies, actions = FrameStackObservation(env, 4), [joyride.load(tmp_path) for _ in range(3)], []
    stack, _ = env.reset()
    for _ in range(150):
        views = stack, env.unwrapped.ale.getScreenGrayscale(), env.unwrapped.ale.getScreenRGB()
        actions.append([policy.act(view) for policy, view in zip(policies, views, strict=True)])
        stack = env.step(2)[0]
    from_stacks, from_grey, from_colour = np.array(actions).T
    assert len(set(from_stacks)) > 1
    assert (from_stacks == from_grey).all()
    assert (from_stacks == from_colour).mean() > 0.9  # OpenCV's grey is within a level of the emulator's


def test_init_from_starts_at_a_models_weights(run, tmp_path):
    final = run.run_dir / "final.safetensors"
    started = train(tmp_path / "a", "CartPole-v1", None, PLAIN | {"algo.lr": 0}, steps=1, seed=5, init_from=final)
    assert started.weights_sha256 == run.weights_sha256
    with pytest.raises(joyride.InputError, match="does not fit this run's network"):
        train(tmp_path / "b", "CartPole-v1", "dqn", SMALL_Q, init_from=final)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [("cut", "damaged"), ("flipped", "checksum"), ("foreign", "not a Joyride model"), ("newer", "upgrade Joyride")],
)
def test_a_bad_model_file_is_named(run, tmp_path, damage, message):
    path = shutil.copy(run.run_dir / "final.safetensors", tmp_path / "model.safetensors")
    data = path.read_bytes()
    if damage in ("cut", "flipped"):
        path.write_bytes(data[:-1] + (b"" if damage == "cut" else bytes([data[-1] ^ 1])))
    else:
        metadata = {"joyride": json.dumps({"format": 99})} if damage == "newer" else None
        safetensors.numpy.save_file({"a": np.zeros(1)}, path, metadata)
    with pytest.raises(joyride.InputError, match=message):
        joyride.load(path)


def test_a_replay_that_cannot_fit_in_memory_is_refused_with_the_estimate(tmp_path):
    with pytest.raises(joyride.InputError, match=r"needs at least [\d,.]+ GB of memory"):
        train(tmp_path / "run", "pong", "dqn", {"replay.capacity": 10**12})
    assert not (tmp_path / "run").exists()


def test_frames_that_compress_too_badly_to_fit_stop_the_run_early(tmp_path):
    count = usable_memory() // 4000  # fits if frames compress as Atari's do, but each of these takes over 7,000 bytes
    given = {"replay.capacity": count, "net.encoder": "small", "net.hidden": 1, "env.count": 64}
    with pytest.raises(joyride.InputError, match=r"needs at least [\d,.]+ GB of memory"):
        train(tmp_path, "tests.toys:Snow", "dqn", given | {"algo.epsilon": 1}, steps=count)
    assert status_of(tmp_path)["agent_steps"] < 5000


def test_the_best_model_can_follow_the_training_score_and_checkpoints_the_steps(tmp_path):
    given = {"net.hidden": 16, "checkpoint.every_steps": 1000, "log.every_steps": 1, "algo.lr": 0.01}
    train(tmp_path, "CartPole-v1", "a2c-yarlp", given, steps=3500)
    by_round = {-(-steps // 80): score for steps, score in training_scores(tmp_path, 16)}
    assert Model.load(tmp_path).weights.version == max(reversed(by_round), key=by_round.get) < 44
    assert [path.name.rpartition("-")[2] for path in sorted((tmp_path / "checkpoints").iterdir())] == [
        "2000",
        "3040",
        "3520",
    ]
    assert lines(tmp_path / "metrics.jsonl")[0]["seconds_left"] > 0


def test_evaluation_can_have_its_own_seed_and_cap(tmp_path):
    def scores(name, given):
        given |= {"algo.lr": 0, "eval.every_steps": 1, "eval.episodes": 8}
        return lines(train(tmp_path / name, "CartPole-v1", None, given, steps=1).run_dir / "evaluations.jsonl")[0][
            "scores"
        ]

    usual = scores("usual", {})
    assert scores("capped", {"eval.max_episode_frames": 15}) == [min(score, 15) for score in usual] != usual
    assert scores("same", {"eval.seed": 0}) == usual != scores("other", {"eval.seed": 6})


@pytest.mark.parametrize("call", [joyride.train, joyride.resume, functools.partial(joyride.sweep, "CartPole-v1")])
def test_an_unknown_keyword_is_refused(tmp_path, call):
    with pytest.raises(TypeError, match="unexpected keyword argument 'actor'"):
        call(str(tmp_path / "run"), actor=1)
