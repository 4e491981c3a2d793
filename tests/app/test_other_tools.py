"""What Minari, W&B and TensorBoard need of Joyride."""

import os
import shutil
import signal
from unittest import mock

import gymnasium
import minari
import numpy as np
import pytest
import wandb
from gymnasium.envs.classic_control import CartPoleEnv
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.backend_context import Context
from tensorboard.plugins.hparams.list_session_groups import Handler

import joyride
from joyride.monitor.logs import Logs
from joyride.storage import sweep_folder
from tests.making import resume, train

TINY = {"env.count": 1, "algo.rollout_steps": 8, "log.every_steps": 8}
MIRRORED = TINY | {"log.wandb_project": "trial"}


class Terminated(gymnasium.Wrapper):
    def step(self, action):
        os.kill(os.getpid(), signal.SIGTERM)
        return super().step(action)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    given = TINY | {"env.kwargs.map_name": "8x8", "env.max_episode_frames": 7}
    return train(tmp_path_factory.mktemp("lake"), "FrozenLake-v1", "a2c", given, steps=8).run_dir


@pytest.fixture
def wandb_init(monkeypatch):
    monkeypatch.setattr(wandb, "init", mock.Mock())
    return wandb.init


def test_minari_lists_a_dataset_in_a_namespace_and_recovers_its_environment(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    joyride.record(lake, tmp_path / "team/lake-v0", episodes=1)
    assert list(minari.list_local_datasets()) == ["team/lake-v0"]
    env = minari.load_dataset("team/lake-v0").recover_environment()
    assert (env.spec.id, env.observation_space.n, env.spec.max_episode_steps) == ("FrozenLake-v1", 64, 7)


def recorded(run, tmp_path, **options):
    """The dataset, after a check that the recovered environment repeats each episode, and that gives its score."""
    scores = joyride.record(run, tmp_path / "set-v0", episodes=2, seed=5, **options)["scores"]
    dataset = minari.MinariDataset(tmp_path / "set-v0/data")
    gymnasium.registry.pop("Mine-v0", None)  # as in the reader's program
    env = dataset.recover_environment()
    assert [episode.rewards.sum() for episode in dataset] == scores
    for episode, metadata in zip(dataset, dataset.storage.get_episode_metadata(range(2)), strict=True):
        first, _ = env.reset(seed=metadata["seed"])
        observations, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_array_equal([first, *observations], episode.observations)
        assert list(rewards) == list(episode.rewards)
    return dataset


def normalized_pole():
    return gymnasium.wrappers.NormalizeReward(CartPoleEnv())


@pytest.mark.parametrize(
    ("entry_point", "wrappers"),
    [
        (CartPoleEnv, []),
        (normalized_pole, []),
        (CartPoleEnv, ["gymnasium.wrappers:NormalizeReward", "gymnasium.wrappers:TimeAwareObservation"]),
    ],
)
def test_a_registered_class_is_recovered_with_its_wrappers_and_the_games_rewards(tmp_path, entry_point, wrappers):
    gymnasium.register("Mine-v0", entry_point, max_episode_steps=50)
    run = train(tmp_path / "run", "Mine-v0", "a2c", TINY | {"env.wrappers": wrappers}, steps=8).run_dir
    assert set(recorded(run, tmp_path)[0].rewards) == {1}


def test_an_atari_episode_is_repeated_from_its_seed(tmp_path):
    run = train(tmp_path / "run", "pong", None, TINY | {"env.max_episode_frames": 300}, steps=8).run_dir
    first, second = recorded(run, tmp_path)
    assert not np.array_equal(first.observations, second.observations)


class Keyed(gymnasium.ObservationWrapper):
    def __init__(self, key):
        super().__init__(CartPoleEnv())
        self.key = tuple(key) if isinstance(key, list) else key
        inner = gymnasium.spaces.Dict({self.key: self.env.observation_space})
        self.observation_space = gymnasium.spaces.Tuple([inner])

    def observation(self, observation):
        return ({self.key: observation},)


@pytest.mark.parametrize("key", ["robot/arm", 0, ["a", 0]])
def test_a_key_that_minari_cannot_store_is_refused_before_a_step(tmp_path, monkeypatch, key):
    run = train(tmp_path / "run", f"{__name__}:Keyed", "a2c", TINY | {"env.kwargs.key": key}, steps=8).run_dir
    monkeypatch.delattr(CartPoleEnv, "step")
    with pytest.raises(joyride.InputError, match="Minari cannot store the key"):
        joyride.record(run, tmp_path / "set-v0")
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize(("name", "advice"), [("mine", "mine-v0"), ("my 1.5-v2", "my-1-5-v0")])
def test_a_name_that_would_break_minaris_listing_is_refused(lake, tmp_path, name, advice):
    with pytest.raises(joyride.InputError, match=f"such as {advice},"):
        joyride.record(lake, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_terminated_recording_leaves_nothing(lake, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        joyride.record(lake, tmp_path / "lake-v0", settings={"env.wrappers": [f"{__name__}:Terminated"]})
    assert not list(tmp_path.iterdir())


def test_a_resume_keeps_its_wandb_run_and_a_copy_gets_its_own(tmp_path, wandb_init):
    train(tmp_path / "run", "CartPole-v1", "a2c", MIRRORED, steps=8)
    resume(shutil.copytree(tmp_path / "run", tmp_path / "copy"), steps=16)
    resume((tmp_path / "run").rename(tmp_path / "renamed"), steps=16)
    first, copied, resumed = (call.kwargs["id"] for call in wandb_init.call_args_list)
    assert first == resumed != copied


def test_the_runs_of_a_sweep_share_a_wandb_group_unless_the_user_names_one(tmp_path, wandb_init, monkeypatch):
    with sweep_folder.claimed(tmp_path / "rates", [tmp_path / "rates/run"]):
        train(tmp_path / "rates/run", "CartPole-v1", "a2c", MIRRORED, steps=8)
    train(tmp_path / "rates/alone", "CartPole-v1", "a2c", MIRRORED, steps=8)
    monkeypatch.setenv("WANDB_RUN_GROUP", "mine")
    resume(tmp_path / "rates/run", steps=16)
    assert [call.kwargs["group"] for call in wandb_init.call_args_list] == ["rates", None, "mine"]


def test_tensorboards_hparams_page_has_a_row_for_each_run_also_after_a_resume(tmp_path):
    for name, rate in (("slow", 1e-4), ("fast", 1e-3)):
        train(tmp_path / name, "CartPole-v1", "a2c", TINY | {"algo.lr": rate, "net.hidden": [4, 4]}, steps=8)
    resume(tmp_path / "fast", steps=16)
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path))
    events.Reload()
    backend = Context(TBContext(data_provider=MultiplexerDataProvider(events, str(tmp_path))))
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=[api_pb2.STATUS_UNKNOWN])
    fast, slow = Handler(RequestContext(), backend, "", request).run().session_groups
    assert (fast.name, slow.name) == ("fast/tensorboard", "slow/tensorboard")
    assert (fast.hparams["algo.lr"].number_value, slow.hparams["algo.lr"].number_value) == (1e-3, 1e-4)
    assert (fast.hparams["env.id"].string_value, fast.hparams["net.hidden"].string_value) == ("CartPole-v1", "[4, 4]")
    assert {each.name.tag: each.training_step for each in fast.metric_values}["train/loss"] == 16


def test_only_a_new_runs_own_mistake_with_wandb_stops_it(tmp_path, wandb_init, capsys):
    wandb_init.side_effect = wandb.errors.AuthenticationError("wrong key")
    with pytest.raises(joyride.InputError, match="wrong key"):
        train(tmp_path, "CartPole-v1", "a2c", MIRRORED, steps=8)

    wandb_init.side_effect = wandb.errors.CommError("timed out")
    assert train(tmp_path, "CartPole-v1", "a2c", MIRRORED, steps=8).agent_steps == 8
    wandb_init.side_effect = wandb.errors.AuthenticationError("cannot verify the key")
    assert resume(tmp_path, steps=16).agent_steps == 16
    wandb_init.side_effect = None
    wandb_init.return_value.log.side_effect = wandb_init.return_value.finish.side_effect = BrokenPipeError
    assert resume(tmp_path, steps=40).agent_steps == 40
    assert capsys.readouterr().err.count("W&B failed") == 3


def test_a_mistake_with_wandb_does_not_cost_the_run_that_was_to_be_overwritten(tmp_path, launcher):
    run = tmp_path / "run"
    earlier = train(run, "CartPole-v1", "a2c", TINY, steps=8)
    flags = ["--run-dir", run, "--overwrite", "--actors", 0, "--steps", 8, "--set", "log.wandb_project=trial"]
    env = {"WANDB_MODE": "ofline", "WANDB_ERROR_REPORTING": "false"}
    refused = launcher.run("train", "CartPole-v1", *flags, env=env, expected=2)
    assert "ofline" in refused.stderr
    assert resume(run).weights_sha256 == earlier.weights_sha256


def test_an_open_tensorboard_drops_the_steps_that_a_resume_takes_again(tmp_path):
    logs = Logs(lambda: tmp_path, 0, {}, None)
    logs.metrics(10, 0, 0, {"loss": 1})
    checkpoint = logs.synced_sizes()
    logs.metrics(20, 0, 0, {"loss": 2})
    logs.metrics(30, 0, 0, {"loss": 3})
    page = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    Logs(lambda: tmp_path, 10, checkpoint, None).metrics(20, 0, 0, {"loss": 2})
    assert [point.step for point in page.Reload().Tensors("train/loss")] == [10, 20]
