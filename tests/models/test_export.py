"""`export --torch`, held against `Policy.act` in a process that cannot import Joyride."""

import json
import subprocess
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from torch.utils._pytree import tree_map

import joyride
from joyride.envs.config import EnvConfig
from joyride.envs.resizing import resized
from joyride.models import preprocessing
from tests.envs import choosing
from tests.processes import ROOT
from tests.toys import Counter, Keyboard, Mirror

MASKED = {"env.action_mask": True}
LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 8}
STEPS = 24
ROWS = 3

# Plays each episode's rows together, and then the first row alone.
PLAYER = """
import sys
sys.modules.update(joyride=None, gymnasium=None, cv2=None, tests=None)
import torch
from torch.utils._pytree import tree_map

for folder in sys.argv[1:]:
    program = torch.export.load(f"{folder}/policy.pt2").module()
    steps = torch.load(f"{folder}/steps.pt")
    for rows in (slice(None), slice(1)):
        carried = {}
        for observation, first, keywords, expected in tree_map(lambda tensor: tensor[rows], steps):
            if hasattr(program, "initial_state"):
                carried.setdefault("state", program.initial_state.repeat(len(first), 1))
                carried["state"][first] = program.initial_state
            outputs = program(observation, **keywords, **carried)
            carried = {name: outputs[name] for name in carried}
            found = {name: outputs[name] for name in expected}
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4, msg=lambda text: f"{folder}: {text}")
"""


class Boards(Counter):
    observation_space = spaces.Tuple([spaces.Box(-1, 2, (5, 5), np.int8), spaces.Box(1, 3, (3, 4, 2), np.int8)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), 0.0, False, False, {}


class FloatCamera(Boards):
    observation_space = spaces.Box(0, 1, (3, 50, 70))
    action_space = spaces.Box(np.float32([0, -5]), np.float32([10, -1]))


def pong():
    return gymnasium.make("ale_py:ALE/Pong-v5")


def gym(name):
    return name, lambda: gymnasium.make(name)


def own(cls):
    return f"{cls.__module__}:{cls.__name__}", cls


CASES = {
    "ppo": (*gym("CartPole-v1"), "ppo-vector", {"net.normalize_vectors": True}),
    "sac": (*gym("Pendulum-v1"), "sac", {}),
    "r2d2": (*gym("Acrobot-v1"), "r2d2", LSTM | {"env.stack": 2}),
    "keys": (
        *own(choosing.House),
        "ppo",
        MASKED | {"env.observation": "dict", "net.encoder": "tests.envs.choosing:ByKey", "env.stack": 2},
    ),
    "atari": ("pong", pong, "ppo-fast", {}),
}
RARER_CASES = {
    "box": (*gym("Pendulum-v1"), "ppo-continuous", LSTM),
    "tuple": (*gym("Blackjack-v1"), "dqn", {}),
    "iqn": (*gym("Acrobot-v1"), "iqn", {}),
    "qr-dqn": (*gym("Acrobot-v1"), "qr-dqn", {}),
    "mask in observation": (*own(choosing.DoorsInObservation), "pqn", MASKED),
    "joint mask": (*own(choosing.Corridors), "dqn", MASKED),
    "starts": (*own(Keyboard), "a2c", {}),
    "mixed": (*own(Mirror), "rainbow", {"env.size": 20, "net.encoder": "small", "net.normalize_pixels": True}),
    "grids": (*own(Boards), "ppo-grid", {"env.observation": "grid"}),
    "floats": (*own(FloatCamera), "ppo-fast", {"env.observation": "image"}),
    "nature": ("pong", pong, "pqn", {}),
    "resnet": ("pong", pong, "btr", {"env.size": 42}),
    "hadamax": ("pong", pong, "hadamax", {"env.size": [18, 21]}),
    "own algorithm": (*gym("CartPole-v1"), None, {"algo.name": "tests.algorithms.recall:Recall"}),
}


def record(folder, name, make, preset, settings):
    """Exports a policy, and saves its steps in a few environments, whose episodes end at different times."""
    policy = joyride.new_policy(name, preset, settings={"net.hidden": 16} | settings)
    envs = [gymnasium.wrappers.TimeLimit(make(), 5 + 6 * row) for row in range(ROWS)]
    latest = [(*env.reset(seed=row), 0.0, True) for row, env in enumerate(envs)]
    policy.update_statistics([envs[0].reset(seed=seed)[0] for seed in (1, 2, 0)])
    with torch.no_grad():
        for parameter in policy.network.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    policy.save(folder / "model.safetensors")
    joyride.export(folder / "model.safetensors", torch=folder / "policy.pt2", allow_import=True)

    space = envs[0].observation_space
    steps = []
    for _ in range(STEPS):
        observations, infos, rewards, first = map(list, zip(*latest, strict=True))
        batch = concatenate(space, observations, create_empty_array(space, ROWS))
        keywords = {"reward": np.float32(rewards)} if preset in ("r2d2", None) else {}
        if "action_mask" in infos[0]:
            keywords["action_mask"] = np.array([np.hstack(info["action_mask"]) for info in infos])
        actions = policy.act_batch(observations, first=first, greedy=True, **keywords)
        outputs = {k: v for k, v in policy.outputs().items() if k in ("log_probs", "q_values", "sum")}
        steps.append(tree_map(torch.tensor, (batch, np.array(first), keywords, {"action": actions, **outputs})))
        for row, (env, action) in enumerate(zip(envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            latest[row] = (
                (*env.reset(), reward, True) if terminated or truncated else (observation, info, reward, False)
            )
    torch.save(steps, folder / "steps.pt")


@pytest.mark.parametrize("cases", [CASES, pytest.param(RARER_CASES, marks=pytest.mark.slow)], ids=["usual", "rarer"])
def test_torch_alone_takes_the_policys_actions(tmp_path, cases):
    for name, case in cases.items():
        record(tmp_path / name, *case)
    played = subprocess.run([sys.executable, "-c", PLAYER, *cases], cwd=tmp_path, capture_output=True, text=True)
    assert played.returncode == 0, played.stderr

    with zipfile.ZipFile(tmp_path / name / "policy.pt2") as archive:
        files = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert json.loads(files["joyride"])["versions"]["torch"] == torch.__version__
    assert not any(str(ROOT).encode() in data for data in files.values())


@pytest.mark.parametrize("method", ["area", "linear"])
@pytest.mark.parametrize(
    "shape", [(210, 160), (250, 160), (96, 96), (42, 42), (84, 84), (126, 168), (10, 10), (30, 99)]
)
def test_torch_resizes_as_opencv_does(shape, method):
    config = EnvConfig.model_construct(size=(42, 42), resize=method)
    images = np.random.default_rng(0).integers(256, size=(4, *shape), dtype=np.uint8)
    expected = np.array([resized(image, config) for image in images])
    np.testing.assert_array_equal(preprocessing.resized(torch.tensor(images[None]), config)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("files", "problem"), [({}, "needs a file"), ({"torch": "final.safetensors"}, r"end in \.pt2")]
)
def test_an_export_needs_a_file_of_its_kind(files, problem):
    with pytest.raises(joyride.InputError, match=problem):
        joyride.export(ROOT / "tests/runtime/released/format-1/a2c-cartpole", **files)
