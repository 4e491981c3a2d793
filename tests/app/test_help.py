import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from joyride import InputError
from joyride.app.cli import app
from joyride.config import layers


def output(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.mark.parametrize("command", get_command(app).commands)
def test_help_lists_each_command_with_its_whole_summary(command):
    summary = output(command, "--help").split("\n\n")[1].strip()
    assert re.search(rf"{command} +{re.escape(summary)}", output("--help"))


def test_settings_prints_every_key_as_plain_text():
    text = output("settings")
    assert set(re.findall(r"^  (\S+)", text, re.MULTILINE)) == set(layers.built_in_keys())
    assert not re.search(r"`|\]\(|\*", text)


@pytest.mark.parametrize("word", ["gamma", "DISCOUNT"])
def test_settings_looks_in_keys_and_meanings(word):
    assert (
        output("settings", word)
        == "Every algorithm\n  algo.gamma (default: 0.99)\n      The discount factor. It may be a schedule.\n"
    )


def test_settings_knows_other_tools_names_and_misspellings():
    assert "A2C and PPO\n  algo.entropy_weight" in output("settings", "ent_coef")
    with pytest.raises(InputError, match="no setting mentions 'gamam'; did you mean 'gamma'"):
        output("settings", "gamam")
