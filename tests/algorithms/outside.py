"""Small algorithms outside the package, each written in a way that the built-in ones are not."""

import torch
from torch import nn

import joyride


class Tiny(joyride.Algorithm):
    default_preset = "dqn-fast"

    tau: float | None = 1.0
    window: tuple[int | None, int] = (0, 1)
    minimizations: int = 1

    def experience(self):
        return joyride.TransitionSpec(5, 4)

    def network(self, net, spaces):
        torso = joyride.Torso(net, spaces)
        return nn.Sequential(torso, nn.Linear(torso.width, spaces.action_count))

    def policy(self, network, context):
        return joyride.EpsilonGreedy(network, lambda at: 0.1, context)

    def learner(self, network, context):
        def update(batch, at):
            for _ in range(self.minimizations):
                context.minimize({"loss": network(batch.observation).square()})
            context.log(index=at.index)
            return batch.returns

        return update


class Opinionated(Tiny):
    lr: joyride.Algorithm.model_fields["lr"].annotation = 1e-5
    batch_envs: int | None = 4

    def network(self, net, spaces):
        network = super().network(net, spaces)
        network[0].hidden[0].bias.data.fill_(7)
        nn.init.zeros_(network[1].weight)
        return network


class Polyak(Tiny):
    """Also keeps a module that holds a torso of its own, and the network's."""

    def learner(self, network, context):
        context.target_network()
        own = joyride.Torso(joyride.NetConfig(encoder="mlp", hidden=4, normalize_vectors=True), network[0].spaces)
        context.keep("critic", nn.ModuleList([own, network[0]]))
        step = super().learner(network, context)

        def update(batch, at):
            step(batch, at)
            context.update_target(self.tau)

        return update


class Sharded(Tiny):
    """Logs what each learner sees. Two learners have 2 and 3 rows."""

    def learner(self, network, context):
        def update(batch, at):
            positions, rows = batch.observation["vector"][:, 0, 0], len(batch.actions)
            context.minimize({"loss": network(batch.observation).square(), "position": positions})
            noise = torch.rand(())
            context.log(rows=rows, mean=context.mean(positions), spread=(noise - context.mean(noise)).abs())
            if rows == 3:
                context.log(odd=1)

        return update


class Counting(joyride.EpsilonGreedy):
    """Its greedy action alternates."""

    def initial_state(self, batch_size):
        return {"count": torch.zeros(batch_size, dtype=torch.long)}

    def outputs(self, step, state):
        return {"action": state["count"] % 2}, {"count": state["count"] + 1}


class Stateful(Tiny):
    drops: bool = False

    def experience(self):
        return joyride.TransitionSpec(5, 4, drops_policy_state=True) if self.drops else super().experience()

    def policy(self, network, context):
        return Counting(network, lambda at: 0.1, context)


class Coin(joyride.ActingPolicy):
    """Tosses torch's coin, though its greedy action is 1."""

    seen = set()  # noqa: RUF012

    def __init__(self, context):
        self._context = context

    def outputs(self, step, state):
        return {"action": torch.ones(len(step.first), dtype=torch.long)}, state

    def act(self, step, state, at):
        if self._context.evaluation:
            self.seen.add((at.agent_steps, at.budget))
        return joyride.PolicyOutput(torch.randint(2, (len(step.first),)).numpy())


class Tossing(Tiny):
    def policy(self, network, context):
        return Coin(context)
