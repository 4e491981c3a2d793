import re

import pytest

from joyride import InputError
from joyride.config import layers
from joyride.config.other_tools import COUNTERPARTS
from joyride.core.errors import unknown
from tests.making import config_for
from tests.processes import ROOT


def error_for(preset, key):
    with pytest.raises(InputError) as caught:
        config_for("pong", preset, {key: 1})
    return str(caught.value)


@pytest.mark.parametrize(
    ("preset", "key", "meant"),
    [
        ("ppo", "algo.learning_rate", "algo.lr"),
        ("ppo", "ent-coef", "algo.entropy_weight"),
        ("ppo", "num_env_runners", "layout.actors"),
        ("ppo", "batch_size", "algo.minibatch_size"),
        ("ppo", "policy_kwargs.net_arch", "net.hidden"),
        ("ppo", "bonus.learning_rate", "bonus.lr"),
        ("dqn", "algo.buffer_size", "replay.capacity"),
        ("dqn", "algo.exploration_fraction", "algo.epsilon"),
        ("ppo", "algo.entropy", "algo.entropy_weight"),
        ("ppo", "lr", "algo.lr"),
        ("ppo", "eval_episodes", "eval.episodes"),
        ("ppo", "eval.every_step", "eval.every_steps"),
        ("ppo", "algo.hiden", "net.hidden"),
        ("ppo", "env.kwarg.size", "env.kwargs.size"),
    ],
)
def test_a_key_is_found_by_its_name_elsewhere_or_misspelled(preset, key, meant):
    assert f"did you mean {meant!r}?" in error_for(preset, key)


@pytest.mark.parametrize(
    "key",
    ["algo.use_sde", "algo.verbose", "algo.target_entropy", "env.render", "net.dropout", "algo.tau", "algo.lr.end"],
)
def test_no_far_fetched_key_is_suggested(key):
    assert "did you mean" not in error_for("ppo", key)


def test_where_no_name_is_close_a_few_are_listed():
    assert unknown("algorithm", "sac", ["a2c", "ppo"]) == "unknown algorithm 'sac'; choose from a2c, ppo."
    assert unknown("game", "chess", map(str, range(99))) == "unknown game 'chess'."


def test_the_docs_have_the_same_names_and_each_stands_for_a_key():
    _, _, section = (ROOT / "docs/reference.md").read_text("utf-8").partition("## Other libraries' names")
    rows = re.findall(r"^\| (`.*`) \| `(.*)` \|(.*)\|$", section, re.MULTILINE)
    documented = [(key, tuple(re.findall(r"\w+", names)), note.strip()) for names, key, note in rows]
    assert documented == list(COUNTERPARTS)
    assert {each.key for each in COUNTERPARTS} <= set(layers.built_in_keys())
