"""The short runs that same_weights.py compares. A case is the arguments of `joyride.train`, as plain data."""

from typing import Any

Case = dict[str, Any]
_SHARED = {"learner.threads": 1, "eval.every_steps": 0, "log.every_steps": 1}


def case(env: str, preset: str, steps: int, settings: dict[str, Any], **arguments: Any) -> Case:
    return {"env": env, "preset": preset, "steps": steps, "settings": _SHARED | settings, "actors": 0} | arguments


def variant(base: Case, settings: dict[str, Any], **arguments: Any) -> Case:
    return base | {"settings": base["settings"] | settings} | arguments


def _pong(preset: str, steps: int, envs: int, settings: dict[str, Any] | None = None) -> Case:
    """The preset's own network and group size, since the CPU kernels leave small ones to torch."""
    return case("pong", preset, steps, {"env.count": envs} | (settings or {}))


def _replay(warmup_steps: int) -> dict[str, Any]:
    return {"replay.capacity": 2000, "replay.warmup_steps": warmup_steps}


_CHASE = "examples.chase:Chase"
_MIXED = "tests.toys:Mirror"
_ROUNDS = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 16}
_IMAGES = {"env.size": [18, 22], "env.stack": 2, "net.encoder": "small", "net.hidden": 32}
_MINIBATCHES = {"algo.minibatch_size": 24, "algo.epochs": 2}  # which do not divide a round
_Q = _ROUNDS | {
    "algo.steps_per_update": 16,
    "algo.target_every_steps": 50,
    "algo.epsilon": {"start": 1, "end": 0.1, "over_steps": 128},
    "replay.capacity": 200,  # so that old transitions are evicted
    "replay.warmup_steps": 64,
}
_C51 = {"algo.distributional": True, "algo.atoms": 11, "algo.value_min": -5, "algo.value_max": 5}
_PRIORITIZED = {"replay.prioritized": True}
_RAINBOW_PARTS = _PRIORITIZED | {"algo.double": True, "algo.dueling": True, "algo.noisy": True, "algo.n_step": 3}
_ASYNC = {"algo.pacing": "free", "algo.batch_envs": 2}
_VTRACE = {"algo.vtrace": True, "algo.policy_lag": 2, "algo.lr": 0.05}  # so that the ratios are far from 1
_ICM = {"icm.enabled": True, "icm.bonus_weight": 1}
_ON_POLICY_ICM = _ICM | {"icm.batch_size": 15, "icm.steps_per_update": 32}
_DRQ = {"drq.enabled": True}
_EVALUATED = {"eval.every_steps": 128, "eval.episodes": 2}
_TWO_LEARNERS = {"actors": 1, "learners": 2}

_PPO = case("CartPole-v1", "ppo", 192, _ROUNDS | _MINIBATCHES | {"net.hidden": 32, "algo.lr": 0.01})
_PPO_IMAGES = variant(_PPO, _IMAGES | {"algo.lr": 1e-3}, env=_CHASE)
_PPO_BOX = variant(_PPO, {}, env="Pendulum-v1")
_PPO_MIXED = variant(_PPO_IMAGES, {}, env=_MIXED)
_A2C = case("CartPole-v1", "a2c", 256, _ROUNDS | {"net.hidden": 32})
_DQN = case("CartPole-v1", "dqn", 320, _Q | {"net.hidden": 32, "algo.lr": 0.03})  # so that greedy actions change
_DQN_IMAGES = variant(_DQN, _IMAGES | {"algo.lr": 1e-3}, env=_CHASE)
_DQN_MIXED = variant(_DQN_IMAGES, {}, env=_MIXED)
_RAINBOW = variant(_DQN_IMAGES, _C51, preset="rainbow")
_PQN = case("CartPole-v1", "pqn", 256, _ROUNDS | _MINIBATCHES | {"net.hidden": 32, "algo.lr": 0.01})
_SEQUENCES = {"algo.sequence_length": 4, "algo.burn_in": 2, "algo.minibatch_size": 4, "algo.steps_per_update": 32}
_CONTINUOUS = {"algo.rollout_steps": 16, "algo.epochs": 2}

CASES: dict[str, Case] = {
    # Presets
    "preset-a2c": _pong("a2c", 120, 8),
    "preset-a2c-rlpyt": _pong("a2c-rlpyt", 160, 16, {"algo.random_env_steps": 5}),
    "preset-a2c-yarlp": _pong("a2c-yarlp", 80, 8),
    "preset-apex": _pong(
        "apex",
        256,
        8,
        _replay(128)
        | {"algo.batch_envs": 8, "algo.rollout_steps": 8, "algo.minibatch_size": 64, "algo.steps_per_update": 64},
    ),
    "preset-btr": _pong(
        "btr", 64, 4, _replay(48) | {"algo.rollout_steps": 4, "algo.minibatch_size": 4, "algo.steps_per_update": 8}
    ),
    "preset-der": _pong("der", 48, 1, _replay(40)),
    "preset-dqn": _pong("dqn", 96, 4, _replay(64) | {"algo.rollout_steps": 4, "algo.epsilon": 0.5}),
    "preset-dqn-fast": _pong("dqn-fast", 256, 4, _replay(128) | {"algo.epsilon": 0.5, "algo.target_every_steps": 80}),
    "preset-dqn-parl": _pong("dqn-parl", 48, 4, _replay(40) | {"algo.rollout_steps": 4, "algo.epsilon": 0.5}),
    "preset-hadamax": _pong("hadamax", 16, 2, {"algo.rollout_steps": 4, "env.size": 42}),
    "preset-impala": _pong("impala", 240, 16, {"algo.batch_envs": 16, "algo.rollout_steps": 5}),
    "preset-iqn": _pong("iqn", 48, 4, _replay(40) | {"algo.rollout_steps": 4, "algo.epsilon": 0.5}),
    "preset-ppo": _pong("ppo", 128, 4, {"algo.rollout_steps": 16, "algo.epochs": 2}),
    "preset-ppo-continuous": case("Pendulum-v1", "ppo-continuous", 256, _CONTINUOUS),
    "preset-ppo-drq": case("tests.toys:SlidingCatch", "ppo-drq", 256, _CONTINUOUS | {"env.size": 36}),
    "preset-ppo-fast": _pong("ppo-fast", 512, 8, {"algo.rollout_steps": 32}),
    "preset-ppo-gpu": _pong("ppo-gpu", 128, 8, {"algo.rollout_steps": 8, "algo.epochs": 2}),
    "preset-ppo-grid": case("tests.toys:Catch", "ppo-grid", 256, _ROUNDS),
    "preset-ppo-icm": case("MountainCarContinuous-v0", "ppo-icm", 512, _CONTINUOUS),
    "preset-ppo-lstm": _pong("ppo-lstm", 128, 4, {"algo.rollout_steps": 16, "algo.epochs": 2}),
    "preset-ppo-mujoco": case("Pendulum-v1", "ppo-mujoco", 256, {"algo.rollout_steps": 128, "algo.epochs": 2}),
    "preset-ppo-vector": case("CartPole-v1", "ppo-vector", 1024, {}),
    "preset-pqn": _pong("pqn", 128, 4, {"algo.rollout_steps": 16, "algo.epochs": 2}),
    "preset-pqn-gpu": _pong("pqn-gpu", 128, 4, {"algo.rollout_steps": 16}),
    "preset-qr-dqn": _pong("qr-dqn", 48, 4, _replay(40) | {"algo.rollout_steps": 4, "algo.epsilon": 0.5}),
    "preset-r2d2": _pong("r2d2", 192, 8, _replay(128) | _SEQUENCES | {"algo.batch_envs": 8, "algo.rollout_steps": 8}),
    "preset-sac": case("Pendulum-v1", "sac", 128, _replay(64) | {"algo.random_steps": 64, "algo.steps_per_update": 8}),
    "preset-rainbow": _pong("rainbow", 80, 4, _replay(60) | {"algo.rollout_steps": 4}),
    "preset-rainbow-chainerrl": _pong("rainbow-chainerrl", 48, 4, _replay(36) | {"algo.rollout_steps": 4}),
    # With input normalisation off, as a change to that would hide any other in ppo-fast.
    "pong-ppo-fast-unnormalized": _pong("ppo-fast", 256, 8, {"net.normalize_pixels": False, "algo.rollout_steps": 16}),
    "pong-ppo-custom-loss": _pong("ppo", 64, 4, {"algo.rollout_steps": 8, "algo.epochs": 1})
    | {"loss": "examples.kl_penalty:loss"},
    "pong-dqn-fast-sticky-truncation": _pong(
        "dqn-fast", 128, 2, _replay(96) | {"env.sticky": 0.25, "env.max_episode_frames": 150}
    ),
    # PPO
    "ppo": _PPO,
    "ppo-no-value-clipping": variant(_PPO, {"algo.clip_value": False}),
    "ppo-no-advantage-normalization": variant(_PPO, {"algo.normalize_advantages": False}),
    "ppo-normalize-rewards": variant(_PPO, {"algo.normalize_rewards": True}),
    "ppo-normalize-vectors": variant(_PPO, {"net.normalize_vectors": True}),
    "ppo-schedules": variant(
        _PPO, {key: {"start": 0.1, "end": 0.01} for key in ("algo.lr", "algo.clip", "algo.entropy_weight")}
    ),
    "ppo-layer-norm": variant(_PPO, {"net.layer_norm": True}),
    "ppo-tanh": variant(_PPO, {"net.activation": "tanh"}),
    "ppo-unshared": variant(_PPO, {"net.shared": False}),
    "ppo-stream-hidden": variant(_PPO, {"net.stream_hidden": 16}),
    "ppo-policy-lag": variant(_PPO, {"algo.policy_lag": 1}),
    "ppo-async": variant(_PPO, _ASYNC | {"algo.normalize_rewards": True}),
    "ppo-truncation": variant(_PPO, {"env.max_episode_frames": 7}),
    "ppo-random-env-steps": variant(_PPO, {"algo.random_env_steps": 24}),
    "ppo-rmsprop": variant(_PPO, {"algo.optimizer": "rmsprop"}),
    "ppo-icm": variant(_PPO, _ON_POLICY_ICM),
    "ppo-custom-loss": variant(_PPO, {}, loss="examples.kl_penalty:loss"),
    "ppo-evaluation": variant(_PPO, _EVALUATED, seed=1),
    "ppo-resume": variant(_PPO, _ON_POLICY_ICM | {"algo.normalize_rewards": True}, resume_steps=320),
    "ppo-images": _PPO_IMAGES,
    **{
        f"ppo-images-init-{init}": variant(_PPO_IMAGES, {"net.init": init})
        for init in ("xavier", "kaiming", "torch")  # the default is orthogonal
    },
    "ppo-images-normalize-pixels": variant(_PPO_IMAGES, {"net.normalize_pixels": True}),
    "ppo-images-tanh": variant(_PPO_IMAGES, {"net.activation": "tanh"}),
    "ppo-images-icm": variant(_PPO_IMAGES, _ON_POLICY_ICM),
    "ppo-images-drq": variant(_PPO_IMAGES, _DRQ),
    "ppo-images-drac": variant(_PPO_IMAGES, _DRQ | {"drq.mode": "drac"}),
    "ppo-images-drq-custom-loss": variant(_PPO_IMAGES, _DRQ, loss="examples.kl_penalty:loss"),
    "ppo-images-muon": variant(_PPO_IMAGES, {"algo.optimizer": "muon"}),
    "ppo-images-bfloat16": variant(_PPO_IMAGES, {"learner.bfloat16": True}),
    "ppo-images-custom-encoder": variant(_PPO_IMAGES, {"net.encoder": "examples.residual_encoder:Residual"}),
    **{f"ppo-box-{std}-std": variant(_PPO_BOX, {"net.deviation": std}) for std in ("fixed", "learned", "state")},
    "ppo-box-icm": variant(_PPO_BOX, _ON_POLICY_ICM),
    "ppo-box-images-drac": variant(_PPO_IMAGES, _DRQ | {"drq.mode": "drac"}, env="tests.toys:SlidingCatch"),
    "ppo-mixed": _PPO_MIXED,
    "ppo-mixed-icm-drq": variant(_PPO_MIXED, _ON_POLICY_ICM | _DRQ),
    "ppo-mixed-normalize-inputs": variant(_PPO_MIXED, {"net.normalize_pixels": True, "net.normalize_vectors": True}),
    # A2C
    "a2c": _A2C,
    "a2c-adam-gae": variant(_A2C, {"algo.optimizer": "adam", "algo.gae_lambda": 0.9}),
    "a2c-normalize-advantages": variant(_A2C, {"algo.normalize_advantages": True}),
    "a2c-vtrace": variant(_A2C, _VTRACE),
    "a2c-vtrace-clipping": variant(_A2C, _VTRACE | {"algo.vtrace_rho": 2, "algo.vtrace_c": 0.9}),
    "a2c-vtrace-async": variant(_A2C, _VTRACE | _ASYNC),
    "a2c-vtrace-truncation": variant(_A2C, _VTRACE | {"env.max_episode_frames": 7}),
    "a2c-vtrace-box": variant(_A2C, _VTRACE, env="Pendulum-v1"),
    "a2c-vtrace-images-drq": variant(_A2C, _VTRACE | _IMAGES | _DRQ, env=_CHASE),
    # DQN
    "dqn": _DQN,
    "dqn-double": variant(_DQN, {"algo.double": True}),
    "dqn-dueling": variant(_DQN, {"algo.dueling": True}),
    "dqn-dueling-unshared": variant(_DQN, {"algo.dueling": True, "net.shared": False, "net.stream_hidden": 16}),
    "dqn-icm-normalized": variant(_DQN, {"icm.enabled": True}),
    "dqn-n-step": variant(_DQN, {"algo.n_step": 3}),
    "dqn-n-step-truncation": variant(_DQN, {"algo.n_step": 3, "env.max_episode_frames": 7}),
    "dqn-c51": variant(_DQN, _C51),
    "dqn-noisy": variant(_DQN, {"algo.noisy": True}),
    "dqn-prioritized": variant(_DQN, _PRIORITIZED),
    "dqn-prioritized-memory": variant(_DQN, _PRIORITIZED | {"replay.normalize": "memory"}),
    "dqn-prioritized-two-shards": variant(_DQN, _PRIORITIZED, shards=2),
    "dqn-actor-priorities": variant(_DQN, _PRIORITIZED | {"replay.actor_priorities": True}),
    "dqn-per-actor-epsilon": variant(_DQN, {"algo.epsilon_ladder": 7}),
    "dqn-huber": variant(_DQN, {"algo.loss": "huber"}),
    "dqn-gradient-clipping": variant(_DQN, {"algo.max_grad_norm": 0.1}),
    "dqn-target-every-steps": variant(_DQN, {"algo.target_every_steps": 100}),
    "dqn-target-every-updates": case(
        "CartPole-v1",
        "dqn",
        320,
        {key: value for key, value in _DQN["settings"].items() if key != "algo.target_every_steps"}
        | {"algo.target_every_updates": 5},
    ),
    "dqn-no-policy-lag": variant(_DQN, {"algo.policy_lag": 0}),
    "dqn-async": variant(_DQN, _ASYNC),
    "dqn-normalize-rewards": variant(_DQN, {"algo.normalize_rewards": True}),
    "dqn-normalize-vectors": variant(_DQN, {"net.normalize_vectors": True}),
    "dqn-layer-norm-orthogonal": variant(_DQN, {"net.layer_norm": True, "net.init": "orthogonal"}),
    "dqn-rmsprop": variant(_DQN, {"algo.optimizer": "rmsprop"}),
    "dqn-muon": variant(_DQN, {"algo.optimizer": "muon"}),
    "dqn-icm": variant(_DQN, _ICM),
    "dqn-custom-loss": variant(_DQN, _PRIORITIZED, loss="examples.munchausen:munchausen"),
    "dqn-evaluation": variant(_DQN, _EVALUATED, seed=1),
    "dqn-images": _DQN_IMAGES,
    "dqn-images-normalize-pixels": variant(_DQN_IMAGES, {"net.normalize_pixels": True}),
    "dqn-images-icm": variant(_DQN_IMAGES, _ICM | {"net.normalize_pixels": True, "algo.normalize_rewards": True}),
    "dqn-images-drq": variant(_DQN_IMAGES, _DRQ),
    "dqn-images-drq-custom-loss": variant(_DQN_IMAGES, _DRQ, loss="examples.munchausen:munchausen"),
    "dqn-images-bfloat16": variant(_DQN_IMAGES, {"learner.bfloat16": True}),
    "dqn-images-custom-encoder": variant(_DQN_IMAGES, {"net.encoder": "examples.residual_encoder:Residual"}),
    "dqn-mixed": variant(_DQN_MIXED, {"net.normalize_vectors": True}),
    "rainbow-images": _RAINBOW,
    "rainbow-images-drq": variant(_RAINBOW, _DRQ),
    "rainbow-images-actor-priorities": variant(_RAINBOW, {"replay.actor_priorities": True}),
    "rainbow-images-resume": variant(_RAINBOW, {}, steps=192, resume_steps=320),
    "dqn-munchausen": variant(_DQN, {"algo.munchausen": True}),
    # Quantiles
    "qr-dqn-rainbow": variant(_DQN, _RAINBOW_PARTS, preset="qr-dqn"),
    "iqn-rainbow": variant(_DQN, _RAINBOW_PARTS | {"replay.actor_priorities": True}, preset="iqn"),
    "iqn-images-munchausen-drq": variant(_DQN_IMAGES, _DRQ | {"algo.munchausen": True}, preset="iqn"),
    # PQN
    "pqn": _PQN,
    "pqn-one-step": variant(_PQN, {"algo.q_lambda": 0}),
    "pqn-truncation": variant(_PQN, {"env.max_episode_frames": 7}),
    "pqn-resume": variant(_PQN, {}, steps=128, resume_steps=256),
    "pqn-images": variant(_PQN, _IMAGES | {"algo.lr": 1e-3}, env=_CHASE),
    "pqn-images-resnet": variant(_PQN, _IMAGES | {"algo.lr": 1e-3, "net.encoder": "resnet"}, env=_CHASE),
    # These start Ray, and are by far the slowest. Their batches are odd, so the learners' shares differ.
    "two-learners-ppo": variant(_PPO_IMAGES, _ON_POLICY_ICM | _DRQ | {"algo.normalize_rewards": True}, **_TWO_LEARNERS),
    "two-learners-vtrace": variant(
        _A2C, _VTRACE | {"env.count": 3, "algo.rollout_steps": 15, "algo.normalize_advantages": True}, **_TWO_LEARNERS
    ),
    "two-learners-dqn": variant(
        _RAINBOW,
        _ICM | _DRQ | {"algo.minibatch_size": 15, "algo.normalize_rewards": True, "net.normalize_pixels": True},
        **_TWO_LEARNERS,
    ),
}
