"""Stable-Baselines3's side of calls.py, in the ways that its manual and Minari's show. Its training never evaluates."""

import itertools
import multiprocessing
import os
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.peers import sb3_run
from benchmarks.peers.call_work import BATCH, JOB_STEPS, SWEEP_SEEDS, SWEEP_STEPS, Work, run_named


def prepare(work: Work) -> None:
    _new(work).learn(work.round_steps).save(work.folder / "sb3")
    env = _environments(work, 1)
    env.reset()
    observations = np.concatenate([env.step(np.array([env.action_space.sample()]))[0] for _ in range(512)])
    np.save(work.folder / "observations.npy", observations.transpose(0, 3, 1, 2) if work.is_game else observations)


def act(work: Work) -> None:
    work.time_each(_saved(work).predict, work.observations(512))


def act_batch(work: Work) -> None:
    observations = work.observations(512)
    work.time_each(_saved(work).predict, observations.reshape(-1, BATCH, *observations.shape[1:]))


def load(work: Work) -> None:
    work.time_each(_saved, [work])


def job(work: Work, steps: int = JOB_STEPS, seed: int = 0) -> None:
    model = _new(work)
    model.set_random_seed(seed)
    model.learn(steps).save(work.folder / f"job-{seed}")


def sweep(work: Work) -> None:
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)) // work.threads) as pool:
        pool.starmap(job, [(work, SWEEP_STEPS, seed) for seed in SWEEP_SEEDS])


def resume(work: Work) -> None:
    model = _saved(work, _environments(work, work.config["env"]["count"]))
    model.learn(work.round_steps, reset_num_timesteps=False).save(work.folder / "sb3")


def evaluate(work: Work) -> None:
    """In as many environments as there are episodes, which is its fastest way."""
    evaluate_policy(_saved(work), _environments(work, work.episodes), work.episodes, deterministic=False)


def record(work: Work) -> None:
    import minari

    os.environ["MINARI_DATASETS_PATH"] = str(work.folder)
    model, collector = _saved(work), minari.DataCollector(_single(work))
    env = _stacked(work, collector)
    for seed in range(work.episodes):
        for _ in _episode(model, env, seed):
            pass
    collector.create_dataset("sb3-v0")


def play(work: Work) -> None:
    import imageio.v3

    env = _stacked(work, _single(work, render_mode="rgb_array"))
    with imageio.v3.imopen(work.folder / "sb3.mp4", "w", plugin="pyav") as video:
        video.init_video_stream("libx264", fps=30)
        for _ in itertools.islice(_episode(_saved(work), env, 0), work.video_steps):
            video.write_frame(env.render())


def export(work: Work) -> None:
    class Greedy(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.policy = _saved(work).policy

        def forward(self, observation: torch.Tensor) -> Any:
            return self.policy(observation, deterministic=True)

    example = (torch.from_numpy(work.observations(1)),)
    torch.onnx.export(Greedy().eval(), example, work.folder / "sb3.onnx", dynamo=False)  # the faster exporter


def _new(work: Work) -> Any:
    torch.set_num_threads(work.threads)
    return sb3_run.model(work.config, _environments(work, work.config["env"]["count"]))


def _saved(work: Work, env: VecEnv | None = None) -> sb3.PPO:
    torch.set_num_threads(work.threads)
    return sb3.PPO.load(work.folder / "sb3", env)


def _environments(work: Work, count: int) -> VecEnv:
    if work.is_game:
        return sb3_run.environments("DummyVecEnv", work.env, count)
    return sb3_run.vector_environments("DummyVecEnv", work.config | {"env": work.config["env"] | {"count": count}})


def _single(work: Work, **keywords: Any) -> gymnasium.Env[Any, Any]:
    if work.is_game:
        game = gymnasium.make(f"ale_py:{work.env.title()}NoFrameskip-v4", **keywords)
        return gymnasium.wrappers.ReshapeObservation(AtariWrapper(game), (84, 84))
    return gymnasium.make(work.env, **keywords)


def _stacked(work: Work, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    return gymnasium.wrappers.FrameStackObservation(env, 4) if work.is_game else env


def _episode(model: sb3.PPO, env: gymnasium.Env[Any, Any], seed: int) -> Any:
    observation, _ = env.reset(seed=seed)
    ended = False
    while not ended:
        observation, _, terminated, truncated, _ = env.step(model.predict(observation)[0][()])
        ended = terminated or truncated
        yield


if __name__ == "__main__":
    run_named(globals())
