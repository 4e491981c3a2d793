r"""Resets with annealing, as in SR-SPR (D'Oro et al. 2023) and BBF (Schwarzer et al. 2023):

joyride train CartPole-v1 --steps 30k --set algo.name=examples.resets:ResettingDQN \
    --set replay.warmup_steps=1k --set algo.lr=2e-3
"""

import joyride

PERIOD = 10_000  # steps between resets
# After each reset, long returns and a short horizon bring the new layers up quickly.
ANNEALING = {"shape": "exponential", "over_steps": PERIOD // 4, "every_steps": PERIOD}


class ResettingDQN(joyride.DQN):
    default_preset = "dqn-fast"

    reset_every_steps: int = PERIOD
    """Keep it the same as every_steps in algo.n_step and algo.gamma."""
    renewed: tuple[str, ...] = ("hidden", "action_head", "value_head")
    """The layers that start anew."""
    perturbation: float = 0.5
    """The others move this share of the way to new weights."""
    n_step: joyride.Schedule = joyride.Schedule(start=10, end=3, **ANNEALING)
    gamma: joyride.Schedule = joyride.Schedule(start=0.97, end=0.997, **ANNEALING)
    epsilon: joyride.Schedule = joyride.Schedule(start=1, end=0.01, over_steps=3000)
    minibatch_size: int = 128
    target_every_updates: int = 1
    target_tau: float = 0.05

    def after_update(self, network, context, at):
        has_time_to_recover = at.budget - at.agent_steps > self.reset_every_steps / 2
        if at.is_due(self.reset_every_steps) and has_time_to_recover:
            context.reset(share=self.perturbation)
            context.reset(*self.renewed)
            context.update_target()
