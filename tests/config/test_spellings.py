"""Users may write a setting's earlier name. Whatever Joyride writes has today's."""

import json
import tomllib

import onnx
import pytest
import safetensors

from joyride import InputError
from joyride.app import cli_results
from joyride.config.files import read_assignments
from joyride.config.keys import RENAMED_KEYS
from joyride.config.layers import Layer
from joyride.envs.catalog import look_up
from joyride.runtime import request
from tests.making import SMALL_IMAGES, as_flags, resume, train

# An environment, a preset, today's spellings and the earlier ones.
CASES = {
    "box": (
        "tests.toys:SlidingCatch",
        "ppo",
        {"net.std": "state", "net.std_start": 0.7, "net.std_floor": 0.1, "algo.pacing": "asynchronous"},
        {"net.deviation": "state", "net.deviation_start": 0.7, "net.deviation_floor": 0.1, "algo.pacing": "free"},
    ),
    "discrete": (
        "tests.toys:Catch",
        "apex",
        {"algo.per_actor_epsilon": 3.0, "algo.pacing": "synchronous"},
        {"algo.epsilon_ladder": 3.0, "algo.pacing": "lockstep"},
    ),
}
TINY = SMALL_IMAGES | {"env.count": 2, "env.group_size": 2, "algo.rollout_steps": 4}


def resolve(env, preset, file=None, assignments=None):
    return request.new_config(
        look_up(env), env, request.user_layers([file] if file else [], assignments or {}, {"preset": preset})
    )


def flat(toml):
    """Without the translation that reading a file would make."""
    sections = {name: keys for name, keys in tomllib.loads(toml).items() if isinstance(keys, dict)}
    return {f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()}


@pytest.mark.parametrize(
    ("preset", "earlier", "weight", "normalize"),
    [
        ("ppo", {"icm.bonus_weight": 3}, 3, False),
        ("ppo-icm", {"icm.normalized_weight": 2}, 2, True),
        ("ppo-icm", {"icm.bonus_weight": None, "icm.normalized_weight": 2}, 2, True),
    ],
)
def test_the_earlier_names_of_the_icm_weight_also_say_whether_it_is_normalized(preset, earlier, weight, normalize):
    for given in (earlier, read_assignments(f"{key}={value}" for key, value in earlier.items())):
        bonus = resolve("Pendulum-v1", preset, None, given | {"icm.enabled": True}).bonus
        assert (bonus.weight, bonus.normalize) == (weight, normalize)


def test_the_earlier_icm_section_sets_the_bonus():
    today = {"algo.bonus": "icm", "algo.bonus_kwargs": {"features": 3, "forward_weight": 0.5}, "bonus.lr": 0.1}
    table = {"icm": {"enabled": True, "features": 3, "forward_weight": 0.5, "lr": 0.1}}
    flags = read_assignments(["icm.enabled=yes", "icm.features=3", "icm.forward_weight=0.5", "icm.lr=0.1"])
    for earlier in (table, flags):
        assert resolve("Pendulum-v1", None, None, earlier) == resolve("Pendulum-v1", None, None, today)
    assert resolve("Pendulum-v1", "ppo-icm", None, read_assignments(["icm.enabled=False"])).algo.bonus is None


@pytest.mark.parametrize("case", CASES)
def test_either_spelling_gives_the_same_config_from_set_from_python_and_from_files(tmp_path, case):
    env, preset, usual, earlier = CASES[case]
    configs = []
    for given in (usual, earlier):
        (tmp_path / "a.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in given.items()))
        (tmp_path / "a.yaml").write_text("".join(f"{key}: {value}\n" for key, value in given.items()))
        configs += [resolve(env, preset, tmp_path / name) for name in ("a.toml", "a.yaml")]
        configs += [resolve(env, preset, None, each) for each in (given, read_assignments(as_flags(given)[1::2]))]
    assert configs == [configs[0]] * 8
    for key, value in usual.items():
        section, name = key.split(".")
        assert getattr(getattr(configs[0], section), name) == value
        assert getattr(getattr(resolve(env, preset), section), name) != value


def test_an_earlier_name_works_in_a_table_yields_to_a_later_layer_and_is_a_duplicate_beside_its_key(tmp_path):
    (file := tmp_path / "a.toml").write_text("[net]\nstd_start = 0.7")
    assert resolve("Pendulum-v1", "ppo", file).net.std_start == 0.7
    assert resolve("Pendulum-v1", "ppo", file, {"net.deviation_start": 0.2}).net.std_start == 0.2
    with pytest.raises(InputError, match=r"duplicate key net\.std"):
        Layer.of("file", {"net": {"std": "fixed", "deviation": "state"}})


@pytest.mark.parametrize("case", CASES)
def test_dry_runs_run_folders_and_models_hold_todays_spellings(tmp_path, launcher, case):
    env, preset, usual, earlier = CASES[case]
    printed = launcher.run("train", env, "--preset", preset, *as_flags(earlier), "--dry-run").stdout
    run = train(tmp_path / "run", env, preset, TINY | earlier, steps=8).run_dir
    with safetensors.safe_open(run / "final.safetensors", "numpy") as file:
        model = json.loads(file.metadata()["joyride"])
    for written in (flat(printed), flat((run / "config.toml").read_text()), model["config"]):
        assert written.items() >= (usual | {"env.kind": "image"}).items()
        assert not written.keys() & RENAMED_KEYS.keys()
    assert resume(run, settings=earlier, steps=16).agent_steps == 16


def test_an_onnx_file_keeps_the_names_of_its_inputs_and_outputs(tmp_path):
    train(tmp_path, "tests.toys:SlidingCatch", "ppo", TINY, steps=8)
    cli_results.export(tmp_path, tmp_path / "model.onnx")
    proto = onnx.load(tmp_path / "model.onnx")
    (described,) = (json.loads(each.value) for each in proto.metadata_props if each.key == "joyride")
    assert described["env"]["kind"] == "image"
    assert [each.name for each in proto.graph.input] == ["picture"]
    assert {each.name for each in proto.graph.output} == {"action", "action_mean", "action_deviation", "value"}
