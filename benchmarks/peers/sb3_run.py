"""Trains Stable-Baselines3 with the hyperparameters of one of Joyride's presets, until it is stopped.

benchmarks/peers/sides.py starts it, and reads the same progress lines from it as from a Joyride run.
"""

import argparse
import json
import tomllib
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack, VecNormalize

_THREADS_BESIDE_A_GPU = 4  # torch's idle threads spin, on cores that the emulators need


class ThreadedEnv(VecEnv):
    """The threaded C++ environments of ale-py or EnvPool, which Stable-Baselines3 does not wrap by itself."""

    def __init__(self, inner: Any, count: int, observations: gymnasium.Space, actions: gymnasium.Space) -> None:
        self._inner = inner
        super().__init__(count, observations, actions)

    def reset(self) -> np.ndarray:
        return self._inner.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self._inner.step(self._actions)
        return observations, rewards.astype(np.float32), terminated | truncated, [{} for _ in rewards]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def unsupported(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError

    set_attr = env_method = close = unsupported


class Progress(BaseCallback):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._updates = path, 0

    def _on_training_start(self) -> None:
        getattr(self.model, "critic", self.model.policy).optimizer.register_step_post_hook(self._count_update)

    def _count_update(self, *_: Any) -> None:
        self._updates += 1

    def _on_rollout_start(self) -> None:
        with self._path.open("a") as file:
            print(json.dumps({"agent_steps": self.model.num_timesteps, "updates": self._updates}), file=file)

    def _on_step(self) -> bool:
        return True


def environments(arrangement: str, game: str, count: int, threads: int = 0) -> VecEnv:
    name = game.title().replace("_", "")
    if arrangement == "AtariVectorEnv":
        import ale_py

        same_step = gymnasium.vector.AutoresetMode.SAME_STEP
        ale = ale_py.AtariVectorEnv(
            game, count, num_threads=threads, repeat_action_probability=0.0, autoreset_mode=same_step
        )
        return ThreadedEnv(ale, count, ale.single_observation_space, ale.single_action_space)
    if arrangement == "EnvPool":
        import envpool

        pool = envpool.make_gymnasium(f"{name}-v5", num_envs=count, num_threads=threads, reward_clip=True)
        return ThreadedEnv(pool, count, pool.observation_space, pool.action_space)
    kind = {"DummyVecEnv": DummyVecEnv, "SubprocVecEnv": SubprocVecEnv}[arrangement]
    return VecFrameStack(make_atari_env(f"ale_py:{name}NoFrameskip-v4", count, vec_env_cls=kind), 4)


def vector_environments(arrangement: str, config: dict[str, Any]) -> VecEnv:
    kind = SubprocVecEnv if arrangement == "SubprocVecEnv" else DummyVecEnv
    env = make_vec_env(config["env"]["id"], config["env"]["count"], vec_env_cls=kind)
    normalizes = {"norm_obs": config["net"]["normalize_vectors"], "norm_reward": config["algo"]["normalize_rewards"]}
    return VecNormalize(env, **normalizes, gamma=config["algo"]["gamma"]) if any(normalizes.values()) else env


def model(config: dict[str, Any], env: VecEnv) -> Any:
    algo = config["algo"]
    rate = algo["lr"]["start"] if isinstance(algo["lr"], dict) else algo["lr"]
    shared = {"policy": "CnnPolicy", "env": env, "learning_rate": rate, "gamma": algo["gamma"]}
    shared["device"] = config["layout"]["device"]
    fused_adam = {"optimizer_kwargs": {"fused": True, "eps": algo["optimizer_eps"]}}
    if config["env"]["kind"] == "vector":
        shared["policy"] = "MlpPolicy"
        activation = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[config["net"]["activation"]]
        fused_adam |= {"net_arch": config["net"]["hidden"], "activation_fn": activation}
    if algo["name"] == "sac":
        return sb3.SAC(
            **shared,
            policy_kwargs=fused_adam,
            learning_starts=config["replay"]["warmup_steps"],
            batch_size=algo["minibatch_size"],
            train_freq=algo["rollout_steps"],
            gradient_steps=round(algo["rollout_steps"] * env.num_envs / algo["steps_per_update"]),
        )
    if algo["name"] == "dqn":
        return sb3.DQN(
            **shared,
            policy_kwargs=fused_adam,
            buffer_size=50_000,  # which is never filled
            learning_starts=config["replay"]["warmup_steps"],
            batch_size=algo["minibatch_size"],
            train_freq=algo["rollout_steps"],
            gradient_steps=round(algo["rollout_steps"] * env.num_envs / algo["steps_per_update"]),
            target_update_interval=algo["target_every_steps"],
            exploration_initial_eps=algo["epsilon"],
            exploration_final_eps=algo["epsilon"],
        )
    shared |= {"n_steps": algo["rollout_steps"], "gae_lambda": algo["gae_lambda"], "vf_coef": algo["value_weight"]}
    shared |= {"ent_coef": algo["entropy_weight"], "max_grad_norm": algo["max_grad_norm"]}
    if algo["name"] == "a2c":
        optimizer = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": algo["optimizer_eps"]}}
        return sb3.A2C(**shared, policy_kwargs=optimizer)
    clips = {"clip_range": algo["clip"], "clip_range_vf": algo["clip"] if algo["clip_value"] else None}
    return sb3.PPO(
        **shared, **clips, batch_size=algo["minibatch_size"], n_epochs=algo["epochs"], policy_kwargs=fused_adam
    )


def use_gpu(cores: int) -> None:
    """With TF32 and cuDNN's autotuning, as rl_games sets itself up."""
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU here")  # Stable-Baselines3 would take the CPU without a word
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(min(cores, _THREADS_BESIDE_A_GPU))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="what `joyride train --dry-run` printed")
    parser.add_argument("progress", type=Path)
    parser.add_argument("arrangement")
    parser.add_argument("cores", type=int)
    options = parser.parse_args()
    config = tomllib.loads(options.config.read_text())
    if config["layout"]["device"] == "cuda":
        use_gpu(options.cores)
    else:
        torch.set_num_threads(1 if options.arrangement == "DummyVecEnv-1-thread" else options.cores)
    count = config["env"]["count"]
    if config["env"]["kind"] == "vector":
        env = vector_environments(options.arrangement, config)
    else:
        env = environments(options.arrangement, config["env"]["id"], count, min(count, options.cores))
    model(config, env).learn(10**7, Progress(options.progress))


if __name__ == "__main__":
    main()
