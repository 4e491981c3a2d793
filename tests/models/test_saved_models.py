"""A saved model plays as it did in its run, and a folder gives the right one."""

import enum

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation

import joyride
from joyride.algorithms.a2c import A2C
from joyride.core.spaces import Spaces
from joyride.runtime.unsaved_constants import refuse_unsaved_constants
from joyride.storage.model_file import Model
from tests.making import config_for, lines, resume, train
from tests.toys import Counter

TINY = {"env.count": 2, "algo.rollout_steps": 16}
ROUND = 32
EVALUATED = TINY | {"eval.every_steps": ROUND, "eval.episodes": 1}


class Projection(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.directions = [torch.randn(shape[0], 32)]

    def forward(self, inputs):
        return (inputs @ self.directions[0] * 50).sin() * 1000


class UnseededProjection(Projection):
    def __init__(self, shape):
        super().__init__(shape)
        self.directions = [torch.tensor(np.random.default_rng().normal(size=(shape[0], 32))).float()]


class Centred(torch.nn.Module):
    def __init__(self, shape, in_buffer=False, always=False):
        super().__init__()
        self.mean = torch.nn.Buffer(torch.zeros(shape)) if in_buffer else torch.zeros(shape)
        self.always = always

    def forward(self, inputs):
        if self.training or self.always:
            self.mean = self.mean.lerp(inputs.mean(0), 0.001)
        return inputs - self.mean


class Scaled(torch.nn.Module):
    def __init__(self, shape, in_buffer=False):
        super().__init__()
        self.scale = torch.nn.Buffer(torch.ones(())) if in_buffer else 1.0

    def forward(self, inputs):
        if self.training:
            self.scale += max(inputs.abs().max().item() - float(self.scale), 0)
        return inputs / float(self.scale)


def batch_norm(shape, tracks=False):
    return torch.nn.BatchNorm1d(shape[0], track_running_stats=tracks)


class Versioned(torch.nn.Identity):
    def __init__(self, shape, as_tensor=False):
        super().__init__()
        self.as_tensor = as_tensor

    def get_extra_state(self):
        return torch.ones(1) if self.as_tensor else {"version": 1}

    def set_extra_state(self, state):
        pass


class Listed(torch.nn.Module):
    def __init__(self, shape, is_frozen=False):
        super().__init__()
        self.layers = {"first": [torch.nn.Linear(shape[0], 8).requires_grad_(not is_frozen)]}

    def forward(self, inputs):
        return self.layers["first"][0](inputs)


class Graph(torch.nn.Module):
    """Has a sparse constant, a parameter of whole numbers, and a frozen layer that all its instances share."""

    backbone = torch.nn.Linear(4, 8).requires_grad_(False)
    backbone.bias.zero_()

    def __init__(self, shape):
        super().__init__()
        self.adjacency = torch.eye(shape[0]).to_sparse()
        self.offset = torch.nn.Parameter(torch.zeros(1, dtype=torch.long), requires_grad=False)
        self.layer = Graph.backbone

    def forward(self, inputs):
        return self.layer(torch.sparse.mm(self.adjacency, inputs.T).T + self.offset)


class ProjectedA2C(A2C):
    """Its constants come after the encoder, and before a value head that starts at 0."""

    is_seeded: bool = False

    def network(self, net, spaces):
        network = super().network(net, spaces)
        network.value_stream = (Projection if self.is_seeded else UnseededProjection)([network.width])
        network.value_head = torch.nn.Linear(32, 1)
        torch.nn.init.zeros_(network.value_head.weight)
        return network


class Colour(enum.Enum):
    RED = 0


class Keyed(Counter):
    keys = ((0, (1, "a")), (np.int64(2), (3, "b")))

    def __init__(self):
        self.observation_space = gymnasium.spaces.Dict({key: gymnasium.spaces.Discrete(2) for key in self.keys})

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.keys, 1), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class KeyedByColour(Keyed):
    keys = (Colour.RED,)


class Lottery(Counter):
    """Pays its seed's number at each step, whatever the agent does."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random(), *rest


def stop_at(steps):
    return lambda event: event.agent_steps >= steps and event.stop()


def fail_at(steps):
    return lambda event: 1 / (event.agent_steps < steps)


def normalized():
    return gymnasium.wrappers.TimeLimit(NormalizeObservation(Counter()), 9)


def frozen():
    env = NormalizeObservation(Counter())
    env.update_running_mean = False
    return env


def test_a_model_keeps_the_constants_that_its_encoder_drew(tmp_path):
    run = tmp_path / "run"
    train(run, "CartPole-v1", "a2c", TINY, encoder=Projection, seed=1, steps=ROUND)
    observation = np.float32([0.1, 0.2, 0.1, 0.3])
    outputs = []
    for path in (run / "final.safetensors", next(run.glob("checkpoints/0*"))):
        policy = joyride.load(path, allow_import=True)
        policy.act(observation)
        outputs.append(policy.outputs()["value"])
    assert outputs[0] == outputs[1]
    with pytest.raises(joyride.InputError, match="--seed 1"):
        train(tmp_path / "next", "CartPole-v1", "a2c", TINY, encoder=Projection, init_from=run, steps=ROUND)


def test_an_encoder_whose_constants_no_other_process_could_draw_is_refused(tmp_path):
    with pytest.raises(joyride.InputError, match="register_buffer"):
        train(tmp_path, "CartPole-v1", "a2c", TINY, encoder=UnseededProjection, steps=ROUND)


def test_the_constants_of_an_algorithms_network_are_checked_too(tmp_path):
    given = TINY | {"algo.name": f"{__name__}:ProjectedA2C"}
    with pytest.raises(joyride.InputError, match=r"ProjectedA2C gives other outputs.*register_buffer"):
        train(tmp_path / "unseeded", "CartPole-v1", "a2c", given, steps=ROUND)
    given |= {"algo.is_seeded": True}
    train(tmp_path / "seeded", "CartPole-v1", "a2c", given, seed=1, steps=ROUND)
    with pytest.raises(joyride.InputError, match="--seed 1"):
        train(tmp_path / "next", "CartPole-v1", "a2c", given, init_from=tmp_path / "seeded", steps=ROUND)


@pytest.mark.parametrize(
    ("encoder", "fault", "cure", "message"),
    [
        (Centred, {}, {"in_buffer": True}, "changes as it runs.*register_buffer"),
        (Centred, {"always": True}, {"in_buffer": True}, "changes as it runs.*register_buffer"),
        (Scaled, {}, {"in_buffer": True}, "changes as it runs.*register_buffer"),
        (batch_norm, {}, {"tracks": True}, "beside other observations.*track_running_stats"),
        (Versioned, {}, {"as_tensor": True}, "_extra_state is a dict"),
        (Listed, {}, {"is_frozen": True}, r"Listed\.layers holds.*nn\.ModuleList"),
    ],
)
def test_an_encoder_with_state_outside_its_weights_is_refused(tmp_path, encoder, fault, cure, message):
    def run(keywords):
        given = TINY | {"net.encoder_kwargs": keywords}
        return train(tmp_path, "CartPole-v1", "a2c", given, encoder=encoder, steps=ROUND)

    with pytest.raises(joyride.InputError, match=message):
        run(fault)
    assert run(cure).agent_steps == ROUND


def test_the_check_takes_sparse_constants_and_leaves_frozen_parameters_alone():
    config = config_for("CartPole-v1", "a2c", {"net.encoder": f"{__name__}:Graph"})
    refuse_unsaved_constants(config, Spaces((4,), stack=1, action_count=2))
    assert not Graph.backbone.bias.any()


def test_initial_weights_bring_the_floor_that_they_were_normalised_with(tmp_path):
    def floor_of(name, settings, **flags):
        train(tmp_path / name, "CartPole-v1", None, TINY | settings, steps=ROUND, **flags)
        return Model.load(tmp_path / name).config.net.relative_floor

    assert not floor_of("earlier", {"net.relative_floor": False})
    assert not floor_of("tuned", {}, init_from=tmp_path / "earlier")
    assert floor_of("chosen", {"net.relative_floor": True}, init_from=tmp_path / "earlier")


@pytest.mark.parametrize(("env", "wrappers"), [(normalized, []), (Counter, [NormalizeObservation])])
def test_running_statistics_in_a_wrapper_are_refused(tmp_path, env, wrappers):
    with pytest.raises(joyride.InputError, match=r"NormalizeObservation.*net\.normalize_vectors"):
        train(tmp_path, env, "a2c", TINY | {"env.wrappers": wrappers}, steps=ROUND)


def test_frozen_statistics_are_taken(tmp_path):
    assert train(tmp_path, frozen, "a2c", TINY, steps=ROUND).agent_steps == ROUND


def test_a_loaded_policy_takes_tuples_and_numpy_numbers_as_keys(tmp_path):
    train(tmp_path, Keyed, "a2c", TINY, steps=ROUND)
    policy = joyride.load(tmp_path)
    assert policy.act(Keyed().reset()[0]) in (0, 1)
    policy.reset()
    assert policy.act_batch({key: [0, 1, 1] for key in Keyed.keys}).shape == (3,)


def test_a_key_that_no_file_can_hold_is_refused_before_training(tmp_path):
    with pytest.raises(joyride.InputError, match="a model file cannot hold"):
        train(tmp_path, KeyedByColour, "a2c", TINY, steps=ROUND)


def test_a_run_ends_on_episodes_that_did_not_choose_its_model(tmp_path, capsys):
    result = train(tmp_path, Lottery, "a2c", EVALUATED, steps=3 * ROUND, quiet=False)
    means = [row["mean"] for row in lines(tmp_path / "evaluations.jsonl")]
    assert len(means) == 3
    assert result.best_eval_score not in (None, *means)
    assert f"{result.best_eval_score:.2f} for the best model on fresh episodes" in "".join(capsys.readouterr())
    assert resume(tmp_path).best_eval_score == result.best_eval_score


def test_every_early_stop_is_evaluated(tmp_path):
    settings = TINY | {"eval.every_steps": "1M", "eval.episodes": 1, "log.every_steps": ROUND}
    train(tmp_path, Counter, "a2c", settings, steps="2M", callback=stop_at(ROUND))
    resume(tmp_path, callback=stop_at(3 * ROUND))
    assert Model.load(tmp_path / "best.safetensors").agent_steps == 3 * ROUND


def test_a_folder_gives_its_newest_weights_if_they_were_never_evaluated(tmp_path):
    train(tmp_path, Counter, "a2c", EVALUATED | {"log.every_steps": ROUND}, steps=ROUND)
    assert Model.load(tmp_path).source.name == "best.safetensors"
    with pytest.raises(ZeroDivisionError):
        resume(tmp_path, steps="2M", settings={"eval.every_steps": "1M"}, callback=fail_at(3 * ROUND))
    assert Model.load(tmp_path).agent_steps == 3 * ROUND
    resume(tmp_path, steps=4 * ROUND, settings={"eval.every_steps": 0})
    assert Model.load(tmp_path).agent_steps == 4 * ROUND


def test_scores_under_other_evaluation_settings_are_not_compared(tmp_path):
    assert train(tmp_path, Counter, "a2c", EVALUATED, steps=ROUND).best_eval_score == 2
    assert resume(tmp_path, steps=2 * ROUND, settings={"eval.max_episode_frames": 1}).best_eval_score == 1
    assert Model.load(tmp_path / "best.safetensors").agent_steps == 2 * ROUND
    assert [row["agent_steps"] for row in lines(tmp_path / "evaluations.jsonl")] == [ROUND, 2 * ROUND]


def test_a_live_run_has_a_model_from_its_first_round(tmp_path):
    steps = []

    def look(event):
        steps.append(Model.load(tmp_path).agent_steps)

    train(tmp_path, Counter, "a2c", TINY | {"log.every_steps": ROUND}, steps=2 * ROUND, callback=look)
    assert steps[0] == ROUND
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["final.safetensors"]
