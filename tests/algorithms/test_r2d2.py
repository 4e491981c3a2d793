"""R2D2's loss, against a slow one that works on the actor's own record of its steps."""

import itertools
import math

import numpy as np
import pytest
import torch

from joyride.algorithms.r2d2 import rescaled, unscaled
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.learner.replay_batches import SequenceBatches
from joyride.replay.records.sequences import SequenceReader
from joyride.replay.records.transitions import Sample
from joyride.runtime.roles import build_actor, build_learner, sequence_layout
from tests.algorithms.slow_networks import linear, lstm, relu
from tests.making import config_for

BURN_IN, LENGTH, N_STEP, GAMMA = 3, 7, 3, 0.9
SMALL = {"net.recurrent_size": 5, "net.hidden": 6, "net.stream_hidden": 4, "net.init": "torch", "layout.device": "cpu"}
SMALL |= {"env.count": 2, "env.max_episode_frames": 13, "algo.pacing": "synchronous", "algo.rollout_steps": 9}
SMALL |= {"algo.burn_in": BURN_IN, "algo.sequence_length": LENGTH, "algo.n_step": N_STEP, "algo.gamma": GAMMA}


def h(x):
    return math.copysign(math.sqrt(abs(x) + 1) - 1, x) + 1e-3 * x


def h_inverse(y):
    low, high = -1e7, 1e7
    for _ in range(70):
        low, high = (middle, high) if h(middle := (low + high) / 2) < y else (low, middle)
    return low


def test_value_rescaling_on_worked_numbers():
    values = torch.tensor([-99.0, -0.01, 0, 3, 9999])
    assert rescaled(values).tolist() == pytest.approx([-9.099, -0.004998, 0, 1.003, 108.999], abs=1e-5)
    assert unscaled(rescaled(values)).tolist() == pytest.approx(values.tolist(), rel=1e-6, abs=1e-6)


class Kept(list):
    def insert(self, round_index, chunks, lane):
        self.extend(chunks)


def sequences(given):
    """A learner's context, a sample of all that an actor wrote, and the batch that is made of it."""
    config = config_for("CartPole-v1", "r2d2", SMALL | given)
    maker, chunks = EnvironmentMaker(config.env), Kept()
    context, actor = build_learner(config, maker.spaces).context, build_actor(config, maker)
    actor.restore({0: Journal()})
    for index in range(8):
        actor.collect(index, context.weights(0), chunks)
    layout = sequence_layout(config, maker.spaces, context.network)
    records = SequenceReader(layout).gather([chunk.data for chunk in chunks], [0] * len(chunks))
    sample = Sample(records, np.linspace(0.2, 1, len(chunks), dtype=np.float32), None)
    return context, chunks, records, SequenceBatches(context, layout).batch(sample, None)


def slow_outputs(weights, frames, rows, state):
    """Each row's Q-values, and the state after it."""
    for frame, row in zip(frames, rows, strict=True):
        features = relu(linear(weights, "hidden.0", frame))
        inputs = np.array([*features, *np.eye(2)[row["previous_action"]], row["previous_reward"]])
        state = lstm(weights, "lstms.0", inputs, state, row["first"])
        advantages = linear(weights, "action_head", relu(linear(weights, "action_stream.0", state[0])))
        value = linear(weights, "value_head", relu(linear(weights, "value_stream.0", state[0])))
        yield value + advantages - advantages.mean(), state


def test_the_stored_state_is_the_one_that_the_steps_before_led_to():
    context, chunks, (frames, rows, states), _ = sequences({})
    own = [number for number, chunk in enumerate(chunks) if chunk.env == 1]
    compared = 0
    for this, following in itertools.pairwise(own):
        if not rows[following, 0]["first"]:
            steps = slow_outputs(context.weights(0).arrays, frames[this], rows[this], states[this]["lstm_state"])
            assert states[following]["lstm_state"] == pytest.approx(list(steps)[LENGTH - 1][1], abs=1e-6)
            compared += 1
    assert compared > 5


@pytest.mark.parametrize(("double", "rescales", "anneals"), [(True, True, False), (False, False, True)])
def test_loss_and_priorities_are_the_slow_ones(double, rescales, anneals):
    given = {"algo.n_step": {"start": 5, "end": 1}} if anneals else {}
    context, _, records, batch = sequences(given | {"algo.double": double, "algo.value_rescaling": rescales})
    torch.manual_seed(0)
    for parameter in [*context.target.parameters(), *context.network.parameters()]:
        parameter.data.normal_()
    saved, (squash, stretch) = context.state_dict(), (h, h_inverse) if rescales else (float, float)
    learned = records.rows[:, BURN_IN:-1]
    assert learned["terminated"].any()
    assert not learned["is_step"].all()

    losses, priorities = [], []
    for frames, rows, state, weight in zip(*records, batch.weights.tolist(), strict=True):
        online, target = (
            [q for q, _ in slow_outputs(saved[name], frames, rows, state["lstm_state"])]
            for name in ("network", "target")
        )
        errors = []
        for t in (t for t in range(BURN_IN, BURN_IN + LENGTH) if rows[t]["is_step"]):
            total, discount, end = 0.0, 1.0, t
            while discount and end < min(t + N_STEP, BURN_IN + LENGTH) and rows[end]["is_step"]:
                total += discount * rows[end]["reward"]
                discount *= 0 if rows[end]["terminated"] else GAMMA
                end += 1
            total += discount * stretch(target[end][np.argmax((online if double else target)[end])])
            errors.append(abs(squash(total) - online[t][rows[t]["action"]]))
        losses.append(weight * sum(error**2 for error in errors) / 2)
        priorities.append(0.9 * max(errors) + 0.1 * sum(errors) / len(errors))

    terms, ours = context.algo.terms(context.network, context.target, batch, N_STEP if anneals else None)
    assert terms["loss"].tolist() == pytest.approx(losses, rel=1e-4)
    assert ours.tolist() == pytest.approx(priorities, rel=1e-4)


def test_the_burn_in_changes_the_loss_and_gets_no_gradient():
    context, _, _, batch = sequences({})
    before, steps = (part.observation["vector"].requires_grad_() for part in (batch.burn_in, batch.steps))
    loss = context.algo.terms(context.network, context.target, batch)[0]["loss"].sum()
    loss.backward()
    assert before.grad is None
    assert steps.grad.any()
    before.data += 1
    assert context.algo.terms(context.network, context.target, batch)[0]["loss"].sum() != loss
