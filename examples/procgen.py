"""StarPilot from Procgen, on 200 levels, evaluated on levels that it has never seen.

pip install envpool    # on Linux, its Procgen also needs Qt 5: apt install libqt5gui5
python examples/procgen.py
"""

import envpool

import joyride

SETTINGS = {
    "env.count": 32,
    "env.stack": 1,
    "algo.epochs": 2,
    "algo.gae_lambda": 0.95,
    "algo.lr": 5e-4,
    "algo.entropy_weight": 0.01,
    "eval.every_steps": "500k",
    "eval.episodes": 50,
    "eval.env.kwargs.num_levels": 0,  # any of 2 billion
    "eval.best_by": "training",  # so that the held-out levels do not choose the best model
}


def make(num_envs, seed, game="Starpilot", num_levels=200):
    return envpool.make_gymnasium(f"{game}Easy-v0", num_envs=num_envs, seed=seed, num_levels=num_levels)


if __name__ == "__main__":
    joyride.train(make, steps="3M", settings=SETTINGS)
