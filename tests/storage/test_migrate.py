"""Stored files of earlier formats become today's, so that a default may change."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from joyride.core import codec
from joyride.runtime import request
from joyride.storage import migrate
from joyride.storage.model_file import Model
from joyride.storage.run_folder import RunFolder
from tests.making import resume

RELEASED = Path(__file__).parents[1] / "runtime/released"
CHECKPOINTS = sorted(RELEASED.glob("format-*/*/checkpoints/*"))


@pytest.fixture
def changed_default(monkeypatch):
    """As if `algo.vtrace`, which the run does not state, had been on until now."""
    monkeypatch.setitem(migrate._FIRST_RELEASE, "algo.vtrace", True)
    return RELEASED / "format-1/a2c-cartpole"


def test_every_reader_gives_an_old_run_the_value_that_it_had(changed_default, tmp_path):
    folder = RunFolder(changed_default)
    assert folder.read_config().algo.vtrace
    assert folder.checkpoints().newest().state()["config"]["algo.vtrace"]
    assert Model.load(changed_default / "final.safetensors").config.algo.vtrace
    assert Model.load(folder.checkpoints().paths()[-1]).config.algo.vtrace
    assert request.to_train("CartPole-v1", tmp_path, [changed_default / "config.toml"], {}, {}).config.algo.vtrace


def test_a_resume_stores_the_old_value_in_todays_format(changed_default, tmp_path, monkeypatch):
    folder = shutil.copytree(changed_default, tmp_path / "run")
    resume(folder, steps=210)
    monkeypatch.undo()
    assert json.loads((folder / "run.json").read_text())["joyride_format"] == migrate.FORMAT_VERSION
    assert RunFolder(folder).read_config().algo.vtrace
    assert Model.load(folder / "final.safetensors").config.algo.vtrace


@pytest.mark.parametrize("checkpoint", CHECKPOINTS, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_migration_leaves_its_input_and_a_migrated_config_as_they_are(checkpoint):
    stored = codec.decode((checkpoint / "state.safetensors").read_bytes())
    before = copy.deepcopy(stored)
    config = migrate.state(stored, 1)["config"]
    np.testing.assert_equal(stored, before)
    assert migrate.config(config, 1) == config  # a run may be killed between writing config.toml and run.json
