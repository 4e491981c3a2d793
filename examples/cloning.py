"""Behaviour cloning from what `joyride record` wrote, then PPO. For vector observations and Discrete actions.

python -m examples.cloning Acrobot-v1 datasets/acrobot-v0 runs/cloned
"""

import sys

import minari
import numpy as np
import torch

import joyride


def clone(env: str, dataset: str, seed: int = 0, updates: int = 2000) -> joyride.Policy:
    episodes = list(minari.MinariDataset(f"{dataset}/data"))
    observations = np.concatenate([episode.observations[:-1] for episode in episodes])  # the last has no action
    actions = torch.from_numpy(np.concatenate([episode.actions for episode in episodes]))

    policy = joyride.new_policy(env, seed=seed)
    policy.update_statistics(observations)  # or PPO's first round would rescale the inputs under the clone
    inputs = policy.inputs(observations)
    optimizer = torch.optim.Adam(policy.network.parameters(), lr=1e-3)
    for rows in np.random.default_rng(seed).integers(len(actions), size=(updates, 256)):
        distribution, _ = policy.network({name: part[rows] for name, part in inputs.items()})
        loss = -distribution.log_prob(actions[rows]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return policy


def fine_tune(env: str, model: str, out: str, steps: int = 50_000, **flags) -> joyride.Result:
    """The critic learns alone for a fifth of the steps, since an untrained one's advantages would mislead the clone."""
    frozen = {"net.freeze": ["hidden", "policy_head"]}
    joyride.train(env, init_from=model, settings=frozen, steps=steps // 5, run_dir=f"{out}/critic", **flags)
    warmed_up = f"{out}/critic/final.safetensors"
    return joyride.train(env, init_from=warmed_up, steps=steps - steps // 5, run_dir=f"{out}/ppo", **flags)


if __name__ == "__main__":
    env, dataset, out = sys.argv[1:]
    clone(env, dataset).save(model := f"{out}/clone.safetensors")
    fine_tune(env, model, out)
    for path in (model, f"{out}/ppo"):
        print(path, joyride.evaluate(path)["mean"])
