"""What commands print, for programs and in any locale."""

import contextlib
import io
import json
import os
import tomllib

import gymnasium

import joyride
from joyride.app import cli, cli_results
from tests.making import QUIET, train

TINY = {"env.count": 1, "algo.rollout_steps": 8}


class Chatty(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        print("from Python")

    def reset(self, **options):
        os.write(1, b"from C\n")
        return super().reset(**options)


def ascii_stdout():
    return contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii"))


def test_json_is_all_that_eval_prints(tmp_path, capfd):
    train(tmp_path, f"{__name__}:Chatty", "a2c", TINY, steps=8)
    capfd.readouterr()
    cli_results.evaluate(tmp_path, episodes=2, as_json=True)
    printed = capfd.readouterr()
    assert len(json.loads(printed.out)["scores"]) == 2
    assert set(printed.err.splitlines()) == {"from Python", "from C"}


def test_a_dry_run_prints_only_its_config_and_as_utf_8(tmp_path):
    with ascii_stdout() as stdout:
        options = ["--set", "log.wandb_project=café", "--run-dir", str(tmp_path), "--dry-run"]
        cli.app(["train", f"{__name__}:Chatty", *options], standalone_mode=False)
    assert tomllib.loads(stdout.buffer.getvalue().decode())["log"]["wandb_project"] == "café"


def test_a_character_that_the_locale_lacks_does_not_end_a_run(tmp_path):
    with ascii_stdout() as stdout:
        joyride.train("CartPole-v1", "a2c", settings=QUIET | TINY, steps=8, actors=0, run_dir=tmp_path / "café")
    assert rb"caf\xe9" in stdout.buffer.getvalue()
