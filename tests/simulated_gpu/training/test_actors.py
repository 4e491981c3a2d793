"""`--actor-device cuda` on the simulated GPU."""

from unittest import mock

import numpy as np
import psutil
import pytest
import torch

import joyride
from joyride.actors.actor import Actor
from joyride.actors.gpu import GpuNetwork
from joyride.cluster.cores import env_worker_count, learner_cores, local_actor_count
from joyride.cluster.workers import InProcess
from joyride.core.errors import InputError
from joyride.core.experience import Weights
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.serial_batch import SerialBatch
from joyride.networks.weights import export_weights
from joyride.runtime.gpu_resources import require_memory_for_actors
from joyride.runtime.pools.supervisor import Supervisor
from joyride.runtime.roles import build_actor, build_agent, build_evaluator
from tests.making import QUIET, SMALL_IMAGES, config_for, lines, resume, spaces_of, status_of, train
from tests.simulated_gpu.cases import CASES, IMAGE, ROUND_STEPS
from tests.simulated_gpu.simulation import simulated_gpu

PLUGINS = "tests.simulated_gpu.plugins"
ON_GPU = SMALL_IMAGES | {"layout.actor_device": "cuda", "env.count": 4, "env.group_size": 2, "algo.rollout_steps": 4}
GREEDY = {"algo.epsilon": 0.5}  # so that the network is asked, but not in every step
WARNING = "the policy runs without a CUDA graph"
OPTIONS = {
    "a2c-image-rmsprop": {},
    "ppo-lstm-image-drq": {"net.normalize_pixels": True, "algo.policy_lag": 1},
    "ppo-keys-masked-parts-icm": {},
    "ppo-vector-box-icm": {"algo.policy_lag": 2},
    "dqn-vector-rmsprop": GREEDY,
    "rainbow-mixed-normalised": {"replay.actor_priorities": True},
    "qr-dqn-masked-munchausen": GREEDY,
    "btr-image-drq-compiled": GREEDY | {"drq.enabled": False},
    "r2d2-mixed-compiled": {},
    "sac-image-compiled": {"algo.random_steps": 16},
    "pqn-image": {"algo.optimizer": "adam"},
}


def run(folder, name, settings=None, rounds=3, **flags):
    case = CASES[name]
    settings = case.settings | {"net.kernels": False, "learner.compile": False} | (settings or {})
    return train(folder, case.env, case.preset, settings, steps=rounds * ROUND_STEPS, **flags)


@pytest.mark.parametrize("name", OPTIONS)
def test_policy_and_update_as_graphs_train_and_resume_to_the_cpus_bits(tmp_path, name, capsys):
    expected = run(tmp_path / "cpu", name, OPTIONS[name], rounds=5, device="cpu")
    with simulated_gpu() as gpu:
        run(tmp_path / "gpu", name, OPTIONS[name], device="cuda", actor_device="cuda")
        resumed = resume(tmp_path / "gpu", steps=5 * ROUND_STEPS, device="cuda", actor_device="cuda")
    assert resumed.weights_sha256 == expected.weights_sha256
    assert "CUDA graph" not in capsys.readouterr().err
    passes = 5 * ROUND_STEPS // 2
    assert gpu.counts.replays.total() > passes / 2
    assert gpu.counts.captures.total() <= 2 * (2 + 2)  # in each process, the groups' and those of the update and ICM


def test_a_resume_on_the_cpu_warns(tmp_path, capsys):
    with simulated_gpu():
        run(tmp_path, "a2c-image-rmsprop", rounds=1, device="cpu", actor_device="cuda")
    resume(tmp_path, steps=2 * ROUND_STEPS)
    assert "the actors were on cuda and continue on cpu" in capsys.readouterr().err


def weights_for(config):
    return Weights(0, export_weights(build_agent(config, spaces_of(config), initialize=True)))


def collect(config, groups):
    with simulated_gpu():
        actor = build_actor(config, EnvironmentMaker(config.env))
        actor.restore({group: Journal() for group in groups})
        results = actor.collect(0, weights_for(config))
    return {group: result.rollout.extras["values"].tolist() for group, result in results.items()}


def test_a_group_gives_the_same_alone_in_turns_and_eagerly_even_if_the_encoder_draws():
    settings = ON_GPU | {"net.encoder": f"{PLUGINS}:Jittery"}
    config, eager = (config_for(IMAGE, "ppo", settings | {"learner.graphs": on}) for on in (True, False))
    assert collect(config, [0, 1]) == collect(config, [0]) | collect(config, [1]) == collect(eager, [0, 1])


def test_one_group_steps_during_the_others_pass(monkeypatch):
    events, start_step = [], SerialBatch.start_step
    monkeypatch.setattr(SerialBatch, "start_step", lambda *given: events.append("step") or start_step(*given))
    start_pass = GpuNetwork.start_pass
    monkeypatch.setattr(GpuNetwork, "start_pass", lambda *given: events.append("pass") or start_pass(*given))
    collect(config_for(IMAGE, "ppo", ON_GPU), [0, 1])
    assert events == ["pass", "pass", *["step", "pass"] * 6, "step", "step"]


def test_the_actor_steps_between_updates_with_weights_that_never_left_the_card(tmp_path, monkeypatch):
    rounds_ahead, work_ahead = [], Actor.work_ahead
    monkeypatch.setattr(Actor, "work_ahead", lambda *given: rounds_ahead.append(given[1]) or work_ahead(*given))
    settings = QUIET | CASES["ppo-float-grid-uneven"].settings | {"algo.policy_lag": 1, "algo.minibatch_size": 16}
    with simulated_gpu() as gpu:
        env, flags = CASES["ppo-float-grid-uneven"].env, {"device": "cuda", "actor_device": "cuda", "env_workers": 1}
        joyride.train(env, "ppo", settings=settings, steps=4 * ROUND_STEPS, run_dir=tmp_path, **flags)
    assert [process["role"] for process in status_of(tmp_path)["processes"]].count("actor") == 0
    assert rounds_ahead == [1] * 4 + [2] * 4 + [3] * 4
    loaded = sum(count for place, count in gpu.counts.uploads.items() if place.startswith("weights.py"))
    network = joyride.load(tmp_path)._network
    moved = 2 * len([*network.parameters(), *network.buffers()])  # the learner's network and the actor's
    assert loaded == moved + len(network.state_dict())  # only the initial weights


@pytest.mark.parametrize(("env_workers", "more"), [(1, {}), (0, {"env.wrappers": [f"{PLUGINS}:SeedingTorch"]})])
def test_the_learners_draws_do_not_depend_on_when_the_actor_works(tmp_path, env_workers, more):
    """A resume collects its first round before the updates, and an unbroken run between them."""
    settings = {"net.encoder": f"{PLUGINS}:Jittery", "algo.epsilon": 0} | more
    flags = {"device": "cuda", "actor_device": "cuda", "env_workers": env_workers}
    with simulated_gpu():
        unbroken = run(tmp_path / "unbroken", "dqn-vector-rmsprop", settings, rounds=4, **flags)
        run(tmp_path / "resumed", "dqn-vector-rmsprop", settings, rounds=2, **flags)
        assert resume(tmp_path / "resumed", steps=4 * ROUND_STEPS, **flags).weights_sha256 == unbroken.weights_sha256


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"net.encoder": f"{PLUGINS}:Waiting"}, WARNING),
        ({"algo.name": f"{PLUGINS}:Bootstrapped", "algo.quantiles": 4}, WARNING),
        ({"algo.name": f"{PLUGINS}:WithOwnPolicy", "algo.quantiles": 4}, "acts on the CPU despite --actor-device"),
    ],
)
def test_a_policy_that_no_graph_can_hold_gives_the_same_bits_and_says_why_once(tmp_path, capsys, settings, note):
    settings = settings | {"algo.epsilon": 0}
    expected = run(tmp_path / "cpu", "dqn-vector-rmsprop", settings, device="cpu")
    with simulated_gpu() as gpu:
        result = run(tmp_path / "gpu", "dqn-vector-rmsprop", settings, device="cpu", actor_device="cuda")
    assert result.weights_sha256 == expected.weights_sha256
    assert capsys.readouterr().err.count(note) == 1
    assert not gpu.counts.replays


def test_evaluation_plays_its_episodes_as_one_group_with_the_cpus_greedy_scores():
    def evaluated(device, slices):
        config = config_for("CartPole-v1", "ppo", {"layout.actor_device": device, "eval.greedy": True})
        evaluator, weights = build_evaluator(config, EnvironmentMaker(config.env)), weights_for(config)
        return [episode for numbers in slices for episode in evaluator.advance(weights, 60, numbers).finished]

    expected = evaluated("cpu", [range(10)])
    with simulated_gpu() as gpu:
        assert evaluated("cuda", [range(3), range(3, 10)]) == expected
    lengths = [episode.length for episode in expected]
    assert min(lengths) < max(lengths) == 2 + gpu.counts.replays.total()


def test_stepping_processes_change_no_bit_and_no_score_even_if_they_are_killed_between_updates(tmp_path, capsys):
    def outcome(name, **flags):
        settings = GREEDY | {"eval.every_steps": 2 * ROUND_STEPS, "eval.episodes": 3, "log.every_steps": 1}
        with simulated_gpu():
            result = run(
                tmp_path / name, "dqn-vector-rmsprop", settings, 6, device="cuda", actor_device="cuda", **flags
            )
        return result.weights_sha256, lines(tmp_path / name / "evaluations.jsonl")

    def kill_them(event):
        if event.kind == "evaluation" and event.agent_steps == 2 * ROUND_STEPS:
            for child in set(psutil.Process().children()) - others:
                if "env_worker_main" in " ".join(child.cmdline()):
                    child.kill()

    others = set(psutil.Process().children())
    assert outcome("none") == outcome("killed", env_workers=2, callback=kill_them)
    assert capsys.readouterr().err.count("lost a stepping process") == 2  # the actor's and the evaluator's
    assert set(psutil.Process().children()) <= others


def test_a_run_evaluates_and_makes_clips_on_the_gpu(tmp_path):
    settings = {"eval.every_steps": ROUND_STEPS, "eval.episodes": 3, "eval.clip_steps": 3, "eval.noisy": True}
    with simulated_gpu():
        run(tmp_path, "rainbow-image-compiled", settings, rounds=2, device="cuda", actor_device="cuda")
    assert np.shape([line["scores"] for line in lines(tmp_path / "evaluations.jsonl")]) == (2, 3)


@pytest.mark.parametrize(
    ("preset", "size"), [("ppo-gpu", 64), ("btr", 32), ("a2c", 16), ("ppo", 8), ("dqn", 4), ("apex", 40)]
)
def test_groups_are_large_for_a_gpu_and_stay_as_they_are_under_auto(preset, size):
    plain = config_for("pong", preset)
    on_gpu, chosen = (
        config_for("pong", preset, {"layout.actor_device": "cuda"} | more) for more in ({}, {"env.group_size": 2})
    )
    assert on_gpu.env.group_size == size
    assert chosen.env.group_size == 2
    assert (plain.layout.actor_device, plain.acts_on_gpu, plain.runs_without_ray) == ("auto", False, False)


@pytest.mark.parametrize(("preset", "env_workers"), [("ppo-gpu", 13), ("btr", 13), ("ppo", 8), ("dqn", 4)])
def test_on_16_cores_one_actor_drives_the_stepping_processes(preset, env_workers):
    config = config_for("pong", preset, {"layout.actor_device": "cuda", "learner.threads": 2})
    assert local_actor_count(config, 16, cuda=True) == 1
    assert env_worker_count(config, 1, 16 - learner_cores(config, cuda=True), lambda: 300e-6) == env_workers


def test_too_many_actors_for_the_gpu_and_no_gpu_are_refused(tmp_path):
    config, host = config_for(IMAGE, "ppo", ON_GPU), InProcess()
    supervisor = Supervisor(config.layout, EnvironmentMaker(config.env).traits)
    with simulated_gpu(), mock.patch.object(torch.cuda, "mem_get_info", return_value=(2 * 2**30, 2**33)):
        host.actors_per_gpu = 4
        require_memory_for_actors(config, spaces_of(config), host, supervisor)
        host.actors_per_gpu = 5
        with pytest.raises(InputError, match=r"5 actors on one GPU need about .* use at most 4 for each GPU"):
            require_memory_for_actors(config, spaces_of(config), host, supervisor)
    with mock.patch.object(torch.cuda, "is_available", bool), pytest.raises(InputError, match="needs a GPU"):
        train(tmp_path, IMAGE, "ppo", SMALL_IMAGES, actor_device="cuda", steps=1)
