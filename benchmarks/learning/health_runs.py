"""The runs on which benchmarks/learning/health.py counts verdicts."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    env: str
    preset: str | None
    steps: int
    settings: dict[str, Any]
    verdict: str | None = None  # that a sick run has to get


_CARTPOLE = "CartPole-v1"
_PENDULUM = "Pendulum-v1"
_CHASE = "examples.chase:Chase"
_CUE = "examples.memory:Cue"
_LANDER = "LunarLander-v3"
_MINATAR = "minatar:MinAtar/Breakout-v1"
_MINIGRID = {"env.wrappers": ["minigrid.wrappers:ImgObsWrapper"]}
_SMALL_CHASE = {"env.size": 32, "env.stack": 1, "net.hidden": 64, "net.normalize_pixels": False, "algo.gamma": 0.9}
# A run has learned if its last 20 episodes reach this score, which is well above random play.
LEARNED_SCORES = {
    _CARTPOLE: 50,
    _PENDULUM: -800,
    _CHASE: 0.6,
    _CUE: 0.6,
    _LANDER: -100,
    _MINATAR: 2,
    "Acrobot-v1": -400,
    "Blackjack-v1": -0.2,
    "CliffWalking-v1": -150,
    "FrozenLake-v1": 0.2,
    "MountainCar-v0": -180,
    "Taxi-v4": -100,
    "examples.dials:Dials": 9,
    "minigrid:MiniGrid-Empty-5x5-v0": 0.8,
    "pong": -18,
}

_A2C = {
    "net.hidden": [64, 64],
    "net.shared": False,
    "algo.optimizer": "adam",
    "algo.lr": 2e-3,
    "algo.rollout_steps": 16,
    "algo.gae_lambda": 0.9,
    "algo.normalize_rewards": True,
}
_ASYNCHRONOUS = {"env.count": 16, "env.group_size": 8, "algo.batch_envs": 8, "log.every_steps": 2000}
_REPLAY = {
    "net.hidden": [64, 64],
    "replay.capacity": 50_000,
    "replay.warmup_steps": 1000,
    "algo.lr": 1e-3,
    "algo.steps_per_update": 8,
    "algo.minibatch_size": 32,
}
_EPSILON = {"algo.epsilon": {"start": 1, "end": 0.05, "over_steps": 5000}}
_DQN = _REPLAY | _EPSILON | {"algo.target_every_steps": 500}
_IQN = {"algo.name": "iqn", "algo.quantiles": 8, "algo.target_quantiles": 8, "algo.policy_quantiles": 8}
_LSTM = {"env.count": 16, "env.group_size": 16, "net.hidden": 64, "net.recurrent_size": 64, "log.every_steps": 2000}
_R2D2 = {
    "net.stream_hidden": 64,
    "algo.pacing": "synchronous",
    "algo.rollout_steps": 16,
    "algo.sequence_length": 16,
    "algo.burn_in": 4,
    "algo.steps_per_update": 32,
    "algo.target_every_updates": 25,
}
_PQN = {"net.hidden": [64, 64], "algo.lr": 2e-3, "algo.rollout_steps": 32, "algo.minibatch_size": 64}
_SAC = {"net.hidden": [64, 64], "algo.minibatch_size": 64, "algo.lr": 1e-3, "algo.steps_per_update": 2}

HEALTHY = {
    "ppo": Case(_CARTPOLE, None, 100_000, {}),
    "ppo-low-entropy": Case(_CARTPOLE, None, 60_000, {"algo.entropy_weight": 0, "algo.lr": 3e-3}),
    "ppo-raw-rewards": Case(_CARTPOLE, "ppo", 60_000, {"net.hidden": [64, 64], "net.shared": False}),
    "ppo-negative": Case("Acrobot-v1", None, 60_000, {}),
    "ppo-continuous": Case(_PENDULUM, None, 80_000, {}),
    "ppo-solved-early": Case("minigrid:MiniGrid-Empty-5x5-v0", None, 30_000, _MINIGRID),
    "ppo-dials": Case("examples.dials:Dials", None, 50_000, {"algo.gamma": 0}),
    "ppo-sparse": Case("MountainCar-v0", None, 80_000, {"algo.bonus": "icm"}),
    "ppo-images": Case(_CHASE, None, 30_000, _SMALL_CHASE | {"algo.rollout_steps": 32, "algo.lr": 1e-3}),
    "ppo-lstm": Case(_CUE, "ppo-lstm", 40_000, _LSTM | {"algo.rollout_steps": 32, "algo.lr": 3e-3, "algo.clip": 0.2}),
    "a2c": Case(_CARTPOLE, "a2c", 80_000, _A2C),
    "impala": Case(_CARTPOLE, "impala", 80_000, _A2C | _ASYNCHRONOUS),
    "pqn": Case(_CARTPOLE, "pqn", 60_000, _PQN),
    "dqn": Case(_CARTPOLE, "dqn", 60_000, _DQN | {"algo.target_every_steps": 200}),
    "dqn-fast": Case(_CARTPOLE, "dqn-fast", 60_000, {}),
    "dqn-negative": Case("Acrobot-v1", "dqn-fast", 40_000, _DQN),
    "dqn-sparse": Case("FrozenLake-v1", "dqn-fast", 40_000, _DQN),
    "rainbow": Case(_CARTPOLE, "rainbow", 24_000, _REPLAY | {"algo.target_every_steps": 500}),
    "qr-dqn": Case(_CARTPOLE, "qr-dqn", 24_000, _DQN | {"algo.quantiles": 16}),
    "iqn": Case(_CARTPOLE, "dqn-fast", 24_000, _DQN | _IQN),
    "apex": Case(_CARTPOLE, "apex", 30_000, _REPLAY | _ASYNCHRONOUS | {"algo.target_every_updates": 50}),
    "r2d2": Case(_CUE, "r2d2", 30_000, _REPLAY | _LSTM | _R2D2),
    "sac": Case(_PENDULUM, "sac", 14_000, _SAC),
    "pong-ppo": Case("pong", "ppo-fast", 250_000, {}),
    "pong-dqn": Case("pong", "dqn-fast", 200_000, {}),
    # The Nature network loses many units in its first updates.
    "pong-nature-dqn": Case("pong", "dqn", 24_000, {"replay.warmup_steps": 4000}),
    "pong-nature-a2c": Case("pong", "a2c", 30_000, {}),
}

_NO_TARGET = {"algo.lr": 3e-3, "algo.steps_per_update": 4, "algo.target_every_steps": 20}
SICK = {
    "huge-gradients": Case(
        _CARTPOLE, "dqn", 12_000, _DQN | _NO_TARGET | {"algo.lr": 0.03, "algo.gamma": 1}, "diverged"
    ),
    "huge-kl": Case(_PENDULUM, None, 20_000, {"algo.lr": 0.1}, "diverged"),
    "nan": Case(_CARTPOLE, "ppo", 20_000, {"algo.optimizer": "sgd", "algo.lr": 1, "algo.max_grad_norm": 0}, "diverged"),
    "one-action": Case(_CARTPOLE, None, 20_000, {"algo.lr": 0.1}, "entropy_collapsed"),
    "a2c-one-action": Case(_CARTPOLE, "a2c", 30_000, _A2C | {"algo.lr": 0.05}, "entropy_collapsed"),
    "tiny-rate": Case(_CARTPOLE, None, 30_000, {"algo.lr": 1e-7}, "not_learning"),
    "no-reward": Case("MountainCar-v0", "ppo", 30_000, {"net.hidden": 64}, "not_learning"),
    "no-threshold": Case(_PENDULUM, None, 30_000, {"algo.lr": 1e-7}, "not_learning"),
    "still-random": Case(_CARTPOLE, "dqn", 30_000, _REPLAY, "not_learning"),
    "quick-target": Case(_CARTPOLE, "dqn", 12_000, _DQN | _NO_TARGET, "q_too_high"),
    "dead-units": Case(_CARTPOLE, "dqn", 20_000, _DQN | {"algo.lr": 0.3}, "dormant"),
    "dead-filters": Case(_CHASE, None, 16_000, _SMALL_CHASE | {"algo.lr": 0.05}, "dormant"),
    "long-warm-up": Case(_CARTPOLE, "dqn", 20_000, {}, "few_updates"),
    "large-rounds": Case(_CARTPOLE, "a2c", 30_000, {"algo.rollout_steps": 128}, "few_updates"),
}

OTHER_TASKS = {
    "lander-ppo": Case(_LANDER, None, 80_000, {}),
    "lander-dqn": Case(_LANDER, "dqn", 30_000, _DQN),
    "minatar": Case(_MINATAR, None, 50_000, {}),
    "taxi": Case("Taxi-v4", "dqn-fast", 40_000, {}),
    "lander-one-action": Case(_LANDER, None, 20_000, {"algo.lr": 0.1}, "entropy_collapsed"),
    "lander-tiny-rate": Case(_LANDER, None, 20_000, {"algo.lr": 1e-7}, "not_learning"),
    "minatar-dead-filters": Case(_MINATAR, None, 16_000, {"algo.lr": 0.1}, "dormant"),
    "minatar-tiny-rate": Case(_MINATAR, None, 16_000, {"algo.lr": 1e-8}, "not_learning"),
    "blackjack": Case("Blackjack-v1", None, 30_000, {}),
    "cliff": Case("CliffWalking-v1", None, 40_000, {"env.max_episode_frames": 200}),
    "blackjack-tiny-rate": Case("Blackjack-v1", None, 20_000, {"algo.lr": 1e-7}, "not_learning"),
}
