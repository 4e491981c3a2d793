"""What whole runs log, in environments whose returns are known."""

import math
import random
import types
import weakref
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from joyride.actors import summarizing
from joyride.algorithms.dqn import DQN
from joyride.algorithms.policies import EpsilonGreedy
from joyride.core.algorithm import TransitionSpec
from joyride.learner.diagnostics import probe
from joyride.learner.diagnostics.diagnostics import Diagnostics
from joyride.storage.model_file import Model
from tests.making import DIAGNOSTICS, lines, resume, train
from tests.simulated_gpu.simulation import simulated_gpu

HERE = "tests.learner.diagnostics.test_logged"
SMALL = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 16, "net.hidden": 8, "algo.gamma": 0.5}
REPLAY = {"replay.warmup_steps": 64, "replay.capacity": 500, "algo.minibatch_size": 8, "algo.steps_per_update": 32}
LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 4}
R2D2 = REPLAY | LSTM | {"algo.sequence_length": 4, "algo.burn_in": 0, "net.stream_hidden": 4}
FROZEN = {"algo.lr": 0, "algo.normalize_rewards": False, "net.normalize_vectors": False}


class Stairs(gymnasium.Env):
    """Shows 0 to 4. With γ = 0.5 its rewards make the return from each state 6."""

    observation_space = gymnasium.spaces.Box(0, 5, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(1, self.count, np.float32), 6.0 if self.count == 5 else 3.0, self.count == 5, False, {}


class Ramp(Stairs):
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)


class Corridor(Stairs):
    """Allows two of its three actions."""

    action_space = gymnasium.spaces.Discrete(3)

    def action_masks(self):
        return np.array([1, 0, 1])


class Restless(nn.Linear):
    """Changes itself and every global generator in each pass."""

    def __init__(self, shape):
        super().__init__(shape[0], 8)
        self.passes = nn.Buffer(torch.zeros(1))

    def forward(self, inputs):
        self.passes += 1
        return super().forward(inputs).relu() + torch.rand(1) + np.random.rand() + random.random()


class Fussy(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)

    def forward(self, inputs):
        if torch.overrides.has_torch_function_unary(inputs):
            raise RuntimeError("not while watched")
        return super().forward(inputs)


class Indexed(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)
        self.order = nn.Parameter(torch.arange(8).flip(0), requires_grad=False)
        self.mask = nn.Parameter(torch.ones(8, dtype=torch.bool), requires_grad=False)

    def forward(self, inputs):
        return super().forward(inputs)[:, self.order] * self.mask


class Counting(EpsilonGreedy):
    def initial_state(self, batch_size):
        return {"steps": torch.zeros(1)}


class CountingDQN(DQN):
    """Its policy's state is one number for a whole group."""

    def experience(self):
        return TransitionSpec(8, 32, drops_policy_state=True)

    def policy(self, network, context):
        return Counting(network, lambda _: 0.5, context)


def own_weight_norm(batch):
    return batch.default_loss() | {"weight_norm": torch.tensor(-7.0)}


def last_line(folder, preset, settings, env=f"{HERE}:Stairs", steps=320):
    train(folder, env, preset, SMALL | settings, steps=steps)
    return lines(folder / "metrics.jsonl")[-1]


def arrays_of(folder):
    return Model.load(folder / "final.safetensors").weights.arrays


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("ppo", LSTM), ("pqn", {}), ("dqn", REPLAY | {"algo.n_step": 3}), ("iqn", REPLAY), ("r2d2", R2D2)],
)
def test_every_family_logs_all_and_the_real_return(tmp_path, preset, settings):
    line = last_line(tmp_path, preset, settings)
    assert line.keys() >= DIAGNOSTICS
    assert (line["discounted_return"], line["max_reward"]) == pytest.approx((6, 6))


def test_masks_limit_the_entropy(tmp_path):
    line = last_line(tmp_path, "ppo", {"env.stack": 2}, f"{HERE}:Corridor")
    assert line["max_entropy"] == pytest.approx(math.log(2))
    assert line["entropy"] == pytest.approx(math.log(2), abs=0.05)


def test_returns_are_clipped_and_go_on_beyond_a_time_limit(tmp_path):
    line = last_line(tmp_path, "a2c", {"env.clip_rewards": True, "env.max_episode_frames": 3})
    assert (line["discounted_return"], line["max_reward"]) == pytest.approx((2, 1))


@pytest.mark.parametrize(("preset", "settings"), [("a2c", {}), ("dqn", REPLAY)])
def test_normalised_returns_are_in_the_learners_units(tmp_path, preset, settings):
    line = last_line(tmp_path, preset, settings | {"algo.normalize_rewards": True})
    arrays = arrays_of(tmp_path)
    divisor = math.sqrt(arrays["rewards.variance"][0] + (preset == "dqn") * arrays["rewards.mean"][0] ** 2)
    assert (line["discounted_return"], line["max_reward"]) == pytest.approx((6 / divisor, 6 / divisor))


def test_a_recurrent_value_is_the_one_that_the_actor_had_at_that_step(tmp_path):
    values = []

    def visits(rollout, times, columns):
        values.extend(rollout.extras["values"][times, columns])
        return original(rollout, times, columns)

    original = summarizing._visits
    with mock.patch.object(summarizing, "_visits", visits):
        line = last_line(tmp_path, "ppo", LSTM | FROZEN)
    assert line["predicted_value"] == pytest.approx(np.mean(values), rel=1e-5)


@pytest.mark.parametrize(
    ("preset", "settings", "value"),
    [("dqn", REPLAY, 3), ("r2d2", R2D2, 2.988)],  # its dueling head gives 3 - 2, which is √(2.988 + 1) - 1 + 0.003
)
def test_the_q_value_is_of_the_action_taken_and_not_rescaled(tmp_path, preset, settings, value):
    settings = settings | FROZEN | {"algo.epsilon": 0, "algo.per_actor_epsilon": 0}
    model = set_by_hand(tmp_path / "start", preset, settings, {"action_head.bias": [1, 3]})
    train(tmp_path / "run", f"{HERE}:Stairs", preset, SMALL | settings, steps=320, init_from=model)
    line = lines(tmp_path / "run/metrics.jsonl")[-1]
    assert line["predicted_value"] == pytest.approx(value, rel=1e-3)
    assert (line["action_share/1"], line["dormant_ratio"], line["weight_norm"]) == pytest.approx((1, 1, math.sqrt(10)))


def set_by_hand(folder, preset, settings, given):
    """A model whose other weights are 0."""
    last_line(folder, preset, settings, steps=64)
    model = Model.load(folder / "final.safetensors")
    for name, array in model.weights.arrays.items():
        model.weights.arrays[name] = np.zeros_like(array) + np.float32(given.get(name, 0))
    model.save(folder / "set.safetensors")
    return folder / "set.safetensors"


def test_munchausens_bonuses_are_on_neither_side_or_on_both(tmp_path):
    settings = (
        REPLAY | FROZEN | {"algo.munchausen": True, "algo.munchausen_temperature": 1, "env.max_episode_frames": 3}
    )
    model = set_by_hand(tmp_path / "start", "dqn", settings, {})
    train(tmp_path / "run", f"{HERE}:Stairs", "dqn", SMALL | settings, steps=320, init_from=model)
    line = lines(tmp_path / "run/metrics.jsonl")[-1]
    assert line["predicted_value"] == pytest.approx(0.9 * math.log(2))
    assert line["discounted_return"] == pytest.approx(6 + 0.1 * math.log(2))


@pytest.mark.parametrize("temperature", [1e-9, 1])
def test_sacs_critics_learn_the_logged_return_with_its_entropy(tmp_path, temperature):
    settings = REPLAY | {"algo.steps_per_update": 2, "algo.lr": 0.02, "algo.target_tau": 0.5, "algo.random_steps": 0}
    settings |= {"algo.temperature": temperature, "algo.learn_temperature": False, "env.max_episode_frames": 3}
    line = last_line(tmp_path, "sac", settings, f"{HERE}:Ramp", steps=448)
    entropy = temperature * math.log(2)  # the most that an action from -1 to 1 can have
    assert line["discounted_return"] == pytest.approx(6 + entropy, abs=0.2)
    assert line["predicted_value"] == pytest.approx(line["discounted_return"], abs=0.3)


def test_an_unbalanced_curiosity_bonus_is_part_of_the_return(tmp_path):
    settings = {"algo.bonus": "icm", "bonus.balance": False, "env.max_episode_frames": 3, "log.every_steps": 1}
    line = last_line(tmp_path, "a2c", settings)
    assert line["discounted_return"] - 6 == pytest.approx(2 * line["icm_bonus"]) != 0
    assert line["max_reward"] - 3 == pytest.approx(line["icm_bonus"])


def test_the_update_norm_is_the_change_over_the_last_round(tmp_path):
    last_line(tmp_path, "a2c", {}, steps=128)
    before = arrays_of(tmp_path)
    resume(tmp_path, steps=192)
    change = np.concatenate([(array - before[name]).ravel() for name, array in arrays_of(tmp_path).items()])
    assert lines(tmp_path / "metrics.jsonl")[-1]["update_norm"] == pytest.approx(np.linalg.norm(change))


def test_a_run_stopped_inside_a_window_logs_the_same(tmp_path):
    def stop(event):
        if event.kind == "progress" and 3000 < event.agent_steps < 3300:
            event.stop()

    settings = SMALL | {"algo.gamma": 0.99, "algo.rollout_steps": 64, "log.every_steps": 1, "env.group_size": 4}
    for name, callback in (("whole", None), ("parts", stop)):
        train(tmp_path / name, "CartPole-v1", "a2c", settings, steps=4608, callback=callback)
    assert resume(tmp_path / "parts").agent_steps == 4608
    whole, parts = (
        [{key: line.get(key) for key in DIAGNOSTICS} for line in lines(tmp_path / name / "metrics.jsonl")]
        for name in ("whole", "parts")
    )
    assert parts == whole
    assert len({line["predicted_value"] for line in whole} - {None}) == 2


def test_the_rest_of_a_window_that_warm_up_cut_is_not_mixed_with_the_next(tmp_path):
    settings = REPLAY | {"env.count": 32, "env.group_size": 32, "algo.rollout_steps": 8, "log.every_steps": 1}
    settings |= {"replay.warmup_steps": 17_000, "replay.capacity": 20_000, "algo.steps_per_update": 256}
    last_line(tmp_path, "dqn", settings, steps=22_784)
    probed = [line["agent_steps"] for line in lines(tmp_path / "metrics.jsonl") if "dormant_ratio" in line]
    assert probed[0] == 5 * 4096 + 2048


def test_the_simulated_gpu_logs_the_same_for_sac(tmp_path):
    settings = REPLAY | {"algo.normalize_rewards": True, "net.kernels": False}
    expected = last_line(tmp_path / "cpu", "sac", settings, f"{HERE}:Ramp")
    with simulated_gpu():
        line = last_line(tmp_path / "gpu", "sac", settings | {"layout.device": "cuda"}, f"{HERE}:Ramp")
    for name in ("predicted_value", "discounted_return", "max_reward", "dormant_ratio", "action_share/low"):
        assert line[name] == expected[name]


def test_probes_change_no_bit(tmp_path):
    def weights(name):
        np.random.seed(0)
        random.seed(0)
        settings = SMALL | {"net.encoder": f"{HERE}:Restless", "algo.rollout_steps": 64, "env.group_size": 4}
        return train(tmp_path / name, f"{HERE}:Stairs", "a2c", settings, steps=2560).weights_sha256

    probed = weights("probed")
    assert "dormant_ratio" in lines(tmp_path / "probed/metrics.jsonl")[0]
    with mock.patch.object(summarizing, "sampled_steps", return_value=[]):
        assert weights("unprobed") == probed


def test_a_network_that_cannot_be_probed_trains_on(tmp_path, capsys):
    line = last_line(tmp_path, "a2c", {"net.encoder": f"{HERE}:Fussy"})
    assert DIAGNOSTICS - line.keys() == {"dormant_ratio", "dormant_ratio_worst", "predicted_value"}
    assert capsys.readouterr().err.count("not while watched") == 1


def test_a_users_term_keeps_its_name(tmp_path):
    assert last_line(tmp_path, "a2c", {"algo.custom_loss": f"{HERE}:own_weight_norm"})["weight_norm"] == -7


def test_parameters_that_are_no_real_numbers_have_no_part_in_the_norms(tmp_path):
    line = last_line(tmp_path, "a2c", {"net.encoder": f"{HERE}:Indexed", "net.normalize_vectors": False})
    trained = [array for name, array in arrays_of(tmp_path).items() if name.endswith(("weight", "bias"))]
    assert line["weight_norm"] == pytest.approx(math.hypot(*map(np.linalg.norm, trained)))


def test_a_policy_whose_state_has_no_row_for_each_environment_trains_on(tmp_path):
    line = last_line(tmp_path, "dqn", REPLAY | {"algo.name": f"{HERE}:CountingDQN"})
    assert line["discounted_return"] == pytest.approx(6)


@pytest.mark.slow
def test_no_array_of_a_result_from_ray_is_kept(tmp_path):
    """Each would pin its result's whole rollout in the object store."""
    references = []
    alive = []

    def add(diagnostics, results, *rest):
        alive.extend(reference() is not None for reference in references)
        references.clear()
        original(diagnostics, results, *rest)
        for result in results:
            rewards, terminated, _, (_, columns, visits) = result.summary
            references.extend(map(weakref.ref, (result.actions, rewards, terminated, columns, visits.observations)))

    original = Diagnostics.add
    with mock.patch.object(Diagnostics, "add", add):
        train(tmp_path, f"{HERE}:Stairs", "a2c", SMALL | {"algo.rollout_steps": 32}, steps=512, actors=1)
    assert alive
    assert not any(alive)


def test_a_round_of_many_windows_is_probed_on_its_last_64_states(tmp_path):
    settings = {"env.count": 512, "env.group_size": 256, "algo.rollout_steps": 16}
    with mock.patch.object(summarizing, "_visits", wraps=summarizing._visits) as visits:
        line = last_line(tmp_path, "a2c", settings, steps=8192)
    times = np.concatenate([call.args[1] for call in visits.call_args_list])
    assert (len(times), times.min()) == (64, 12)
    assert line["discounted_return"] == pytest.approx(6)


def test_slow_probes_are_left_out_until_the_run_has_paid_for_them(tmp_path, monkeypatch):
    """A probe takes 4 seconds, and a window of 2,048 steps takes 120."""
    probed_at = []
    steps = 0

    def run(*arguments):
        probed_at.append(steps // 2048)
        return original(*arguments)

    def note(event):
        nonlocal steps
        steps = event.agent_steps

    original = probe.Probe._run
    monkeypatch.setattr(probe.Probe, "_run", run)
    clock = types.SimpleNamespace(monotonic=lambda: 120 * steps / 2048, thread_time=lambda: 4.0 * len(probed_at))
    monkeypatch.setattr(probe, "time", clock)
    monkeypatch.setattr(probe, "_FREE_SECONDS", 3)
    settings = SMALL | {"env.count": 32, "env.group_size": 32, "log.every_steps": 1}
    train(tmp_path, f"{HERE}:Stairs", "a2c", settings, steps=6 * 2048, callback=note)
    assert probed_at == [0, 1, 4]
    assert lines(tmp_path / "metrics.jsonl")[-1]["discounted_return"] == pytest.approx(6)
