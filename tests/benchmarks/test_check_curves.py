import pytest

from benchmarks.learning import baselines, check_curves
from tests.making import config_for


@pytest.mark.parametrize("curve", baselines.recorded_curves(), ids=lambda path: path.stem)
def test_every_curve_names_a_commit_and_a_command_that_is_still_valid(curve):
    commit, run = check_curves.origin(curve)
    assert len(bytes.fromhex(commit)) == 20
    assert curve.stem.startswith(f"{run['preset']}-{run['env']}")
    config = config_for(run["env"], run["preset"], run["settings"])
    assert not config.algo.replay_spec or config.replay.warmup_steps < run["steps"]


def test_the_short_run_has_the_commands_settings(tmp_path):
    (curve := tmp_path / "curve.csv").write_text(
        "# commit abc\n# joyride train pong --preset dqn --set 'algo.lr={start=7e-4,end=0}' --set algo.double=true\n"
    )
    _, run = check_curves.origin(curve)
    config = config_for(run["env"], run["preset"], run["settings"])
    assert (config.algo.lr.start, config.algo.double, config.replay.warmup_steps) == (7e-4, True, 1024)
