"""Times what an actor adds to a step of 1,024 native CartPoles: all but the simulator and the policy.

python -m benchmarks.speed.batched

The policy is untrained, so an episode ends every 22 steps or so.
"""

import statistics
import time
from unittest import mock

from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from joyride.actors.inference import Inference
from joyride.core.experience import Weights
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.weights import export_weights
from joyride.runtime import request
from joyride.runtime.roles import build_actor, build_agent

ROUNDS = 15
CASES = {
    "Reset one by one": {},
    "Behind a wrapper, with skipped steps": {"env.wrappers": ["gymnasium.vector:VectorWrapper"]},
}


def timed(owner: type, name: str, seconds: dict[str, float]) -> mock._patch:
    method = getattr(owner, name)

    def timed_method(*arguments: object) -> object:
        started = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - started
        return result

    return mock.patch.object(owner, name, timed_method)


def microseconds(settings: dict[str, object]) -> list[float]:
    """The median CPU time for a step: Joyride's own, the simulator's and the policy's."""
    chosen = request.user_layers([], {"env.vectorized": True, "env.count": 1024} | settings, {})
    config = request.new_config(request.environment_of("CartPole-v1", chosen), "CartPole-v1", chosen)
    maker = EnvironmentMaker(config.env)
    weights = Weights(0, export_weights(build_agent(config, maker.spaces, initialize=True)))
    actor = build_actor(config, maker)
    seconds = {}
    rounds = []
    with timed(CartPoleVectorEnv, "step", seconds), timed(Inference, "__call__", seconds):
        actor.restore({group: Journal() for group in range(len(config.env.groups))})
        for number in range(ROUNDS):
            seconds.update(step=0.0, __call__=0.0)
            started = time.process_time()
            actor.collect(number, weights)
            rounds.append([time.process_time() - started - sum(seconds.values()), *seconds.values()])
    return [statistics.median(part) * 1e6 / config.round_steps for part in zip(*rounds, strict=True)]


def main() -> None:
    print("| CartPoles | Joyride, µs a step | The simulator | The policy |")
    for name, settings in CASES.items():
        print(f"| {name} |", *(f"{part:.2f} |" for part in microseconds(settings)), flush=True)


if __name__ == "__main__":
    main()
