import joyride
from joyride.storage import liveness
from joyride.storage.run_folder import read_status
from tests.processes import wait_until


def test_a_run_of_a_moved_sweep_is_stopped_alone_and_then_the_whole_sweep(tmp_path, launcher, capsys):
    sweep = launcher.start("sweep", "CartPole-v1", "--seeds", "1-5", "--jobs", 1, "--steps", "1B", "--out", "old")
    first, second, third, fourth, fifth = (tmp_path / f"out/CartPole-v1-ppo-vector-seed{seed}" for seed in range(1, 6))
    wait_until(lambda: read_status(tmp_path / "old" / first.name).get("agent_steps"), "the first run")
    (tmp_path / "old").rename(tmp_path / "out")
    assert joyride.stop(second)  # which is waiting
    assert joyride.stop(first)
    assert read_status(first)["state"] == "interrupted"
    assert joyride.stop(third)  # which is most likely importing torch
    wait_until(lambda: "seed4 | running" in sweep.stdout, "the fourth run")
    *_, of_third, of_fourth, of_fifth = (run["state"] for run in joyride.status(tmp_path / "out"))
    assert of_third != "starting"
    assert of_fourth in ("starting", "running")
    assert of_fifth == "waiting"
    assert joyride.stop(tmp_path / "out")
    assert not any(map(liveness.is_live, [tmp_path / "out", first, third, fourth]))
    assert "has stopped, with 0 of 5 runs finished" in capsys.readouterr().out
    assert sweep.finish(0).stdout.endswith(f"4 stopped, 1 waiting\nnext: joyride resume {tmp_path}/out --jobs 1\n")
    assert not second.exists()
    assert not fifth.exists()
    assert not (tmp_path / "old").exists()


def test_a_stopped_sweep_returns_a_result_for_each_run(tmp_path, monkeypatch):
    monkeypatch.setattr("joyride.sweeps.queue._Queue.start_more", lambda _: joyride.stop(tmp_path))
    results = joyride.sweep("CartPole-v1", tmp_path, seeds=[1, 2], quiet=True)
    assert [(result.state, result.agent_steps) for result in results] == [("waiting", 0)] * 2


def test_the_printed_command_takes_a_leading_dash_for_no_option(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (sweep := tmp_path / "-a b").mkdir()
    (sweep / "sweep.json").write_text('{"runs": ["a"]}')
    joyride.stop("-a b")
    assert capsys.readouterr().out.endswith("joyride resume './-a b'\n")


def test_a_sweep_whose_list_is_damaged_has_not_finished(tmp_path, capsys):
    (tmp_path / "sweep.json").write_text("{")
    joyride.stop(tmp_path)
    assert capsys.readouterr().out == f"{tmp_path} is not running, and lists no runs\n"
