"""What the server tells the page about some folders."""

import json
import math
import shutil
import sys

import pytest

from joyride import InputError
from joyride.config import layers
from joyride.dashboard import charts, detail, overview, served_runs
from joyride.dashboard.served_runs import ServedRuns, id_of
from joyride.storage.run_folder import RunFolder
from tests.dashboard.serving import append, saved
from tests.processes import ROOT


def chart(*folders, **query):
    runs = ",".join(map(id_of, folders))
    return charts.of(ServedRuns([folders[0].parent]), charts.Query(runs=runs, **query))


def everything(*folders):
    """All that the page can learn, as strict JSON."""
    served = ServedRuns(folders)
    listing = overview.of(served)
    ids = [run["id"] for run in listing["runs"]]
    details = [detail.of(served, each, ids[0]) for each in ids]
    curves = charts.of(served, charts.Query(runs=",".join(ids), metric="loss"))
    return json.dumps([listing, details, curves], allow_nan=False)


def test_variants_are_compared_where_all_their_seeds_have_got_to(tmp_path):
    runs = [
        saved(tmp_path / "a1", [10, 20, 30, 40], {"seed": 1}, state="interrupted"),
        saved(tmp_path / "a2", [20, 40, 60], {"seed": 2}, state="interrupted"),
        saved(tmp_path / "b1", [1, 2, 3, 4, 500], {"algo.lr": 0.5}),
    ]
    answer = chart(*runs)
    slow, fast = answer["series"]
    assert (slow["name"], fast["name"]) == ("ppo-vector algo.lr=0.001", "ppo-vector algo.lr=0.5")
    assert (answer["equal_steps"], answer["range"], fast["at_equal"]["mean"]) == (300, [0, 500], 3)
    assert slow["at_equal"] == {"mean": 45, "low": 30, "high": 60, "seeds": 2}
    assert (slow["x"], slow["mean"], slow["high"]) == ([100, 200, 300, 400], [15, 30, 45, None], [20, 40, 60, None])
    assert slow["ahead"] == [[None, None, 30, 40]]
    assert (slow["latest"], fast["latest"], chart(*runs, hidden=slow["name"])["equal_steps"]) == (50, 500, None)
    assert chart(*runs, axis="seconds", metric="loss")["series"][0]["x"] == [2, 4, 6, 8]
    assert [line["name"] for line in chart(*runs, lines="runs")["series"]] == ["a1", "a2", "b1"]


def test_finished_variants_are_compared_at_the_smaller_budget(tmp_path):
    short = saved(tmp_path / "short", [10, 20], {"steps": 200})
    long = saved(tmp_path / "long", [1, 2, 3, 40], {"steps": 400, "algo.lr": 0.5})
    answer = chart(short, long)
    assert answer["equal_steps"] == 200
    assert [(line["at_equal"]["mean"], line["latest"]) for line in answer["series"]] == [(20, 20), (2, 40)]


@pytest.mark.parametrize("name", ["format-1/a2c-cartpole", "format-2/sac-box", "format-3/sac-box"])
def test_a_seed_of_an_earlier_release_joins_its_variant(tmp_path, name):
    old = shutil.copytree(ROOT / "tests/runtime/released" / name, tmp_path / "old")
    config = RunFolder(old).read_config()
    new = saved(tmp_path / "new", [1])
    (new / "config.toml").write_text(layers.to_toml(config.model_copy(update={"seed": config.seed + 1})))
    if config.preset == "a2c":
        adam = saved(tmp_path / "adam", [1], {"algo.optimizer": "adam"}, preset="a2c")  # which has a later setting
        assert sorted(line["seeds"] for line in chart(old, new, adam)["series"]) == [1, 2]
    assert [line["seeds"] for line in chart(old, new)["series"]] == [2]
    listed = {key for run in overview.of(ServedRuns([old, new]))["runs"] for key in run["settings"]}
    assert not listed & {"env.action_range", "log.clips"}


def test_a_long_curve_is_reduced_without_losing_a_spike_or_a_gap_and_a_zoom_shows_all(tmp_path):
    scores = [1.0] * 10_000
    scores[4321] = 990
    scores[7000] = math.nan
    scores[8000] = math.inf
    run = saved(tmp_path / "a", scores)
    (line,) = chart(run, metric="loss")["series"]
    assert len(line["x"]) <= 802
    values = dict(zip(line["x"], line["mean"], strict=True))
    assert (values[432_200], values[700_100], values[800_100], values[1_000_000]) == (99, None, None, 0.1)
    (line,) = chart(run, metric="loss", start=5050, end=5350)["series"]
    assert line["x"] == [5000, 5100, 5200, 5300, 5400]


def test_episodes_are_read_only_for_detail_that_the_metrics_lack(tmp_path):
    run = saved(tmp_path / "a", [1.0] * 500)
    append(run / "episodes.jsonl", [{"agent_steps": n, "seconds": n, "env": 0, "score": 7} for n in range(0, 999, 9)])
    assert set(chart(run)["series"][0]["mean"]) == {1}
    assert set(chart(run, start=100, end=900)["series"][0]["mean"]) == {7}


def test_a_log_is_kept_only_while_somebody_looks_at_its_run(tmp_path, monkeypatch):
    served = ServedRuns([saved(tmp_path / "a", [1, 2])])
    (run,) = served.find([id_of(tmp_path / "a")])
    log = run.logs["metrics"]
    for seconds, is_kept in ((math.inf, True), (-1, False)):
        monkeypatch.setattr(served_runs, "_KEEP_SECONDS", seconds)
        served.refresh()
        assert (run.logs["metrics"] is log) == is_kept


def test_environments_share_no_chart_and_only_atari_has_a_published_band(tmp_path):
    pole = saved(tmp_path / "pole", [1, 2])
    pong = saved(tmp_path / "pong", [-21, -20], env="pong", preset="ppo", agent_steps=2_000_000)
    with pytest.raises(InputError, match="different environments"):
        chart(pole, pong)
    assert chart(pole)["published"] == chart(pong, metric="loss")["published"] == []
    assert chart(pong, axis="seconds")["published"] == []
    assert chart(pong, start=2e7, end=3e7)["published"] == []
    line = chart(pong)["published"][0]
    assert line["x"][-1] == 2_000_000
    assert -21 <= line["low"][-1] <= line["mean"][-1] <= line["high"][-1] <= 21


@pytest.mark.parametrize("name", ["config.toml", "status.json", "run.json", "info.json", "metrics.jsonl"])
def test_a_run_with_a_damaged_file_still_has_its_curves(tmp_path, name):
    run = saved(tmp_path / "a", [1, 2], env="pong", preset="ppo")
    with (run / name).open("a") as file:
        file.write("[\n")
    everything(tmp_path)
    assert chart(run, lines="runs")["series"][0]["mean"] == [1, 2]


def test_a_row_has_only_the_settings_that_differ_within_its_folder(tmp_path):
    saved(tmp_path / "sweep/a", [1], {"algo.lr": 0.1})
    saved(tmp_path / "sweep/b", [1], {"algo.lr": 0.2})
    saved(tmp_path / "sweep/c", [1], preset="dqn")
    saved(tmp_path / "it's alone", [1], {"algo.gamma": 0.5}, state="running")
    alone, *others = overview.of(ServedRuns([tmp_path]))["runs"]
    assert (alone["settings"], alone["state"]) == ({}, "killed")
    assert alone["resume_command"] == f"joyride resume '{tmp_path}/it'\"'\"'s alone'"
    assert [list(run["settings"].items()) for run in others] == [
        [("preset", "ppo-vector"), ("algo.lr", "0.1")],
        [("preset", "ppo-vector"), ("algo.lr", "0.2")],
        [("preset", "dqn")],
    ]


@pytest.mark.parametrize("linked", ["", "clip.gif", "metrics.jsonl", "status.json", "config.toml"])
def test_no_link_leads_out_of_the_given_folders(tmp_path, linked):
    outside = saved(tmp_path / "outside/run", [1, 2])
    (outside / "clip.gif").write_bytes(b"GIF89a")
    run = shutil.copytree(outside, tmp_path / "runs/run")
    served = ServedRuns([tmp_path / "runs"])
    assert detail.clip(served, id_of(run)) == b"GIF89a"

    (run / linked).rename(tmp_path / "replaced")
    (run / linked).symlink_to(outside / linked)
    with pytest.raises(InputError):
        detail.clip(served, id_of(run))
    assert detail.of(served, id_of(run), "") is None
    assert charts.of(served, charts.Query(runs=id_of(run)))["series"] == []
    listing = overview.of(served)
    assert (listing["runs"], listing["has_links_out"]) == ([], True)
    assert overview.of(ServedRuns([tmp_path / "runs", outside.parent]))["has_links_out"] is False


def test_a_link_in_place_of_a_runs_parent_leads_nowhere_either(tmp_path):
    run = saved(tmp_path / "runs/sweep/run", [1, 2])
    served = ServedRuns([tmp_path / "runs"])
    assert detail.of(served, id_of(run), "")
    run.parent.symlink_to(run.parent.rename(tmp_path / "outside"))
    assert detail.of(served, id_of(run), "") is None
    assert overview.of(served)["runs"] == []


def test_checkpoints_on_another_disk_are_not_listed(tmp_path):
    (tmp_path / "disk/000007-step-100").mkdir(parents=True)
    run = saved(tmp_path / "runs/a", [1, 2], checkpoint_steps=200)
    (run / "checkpoints").symlink_to(tmp_path / "disk")
    (checkpoint,) = detail.of(ServedRuns([run]), id_of(run), "")["checkpoints"]
    assert (checkpoint["name"], checkpoint["steps"]) == ("In a linked folder", 200)


def test_a_damaged_config_is_not_taken_from_a_checkpoint_outside(tmp_path):
    run = shutil.copytree(ROOT / "tests/runtime/released/format-3/sac-box", tmp_path / "runs/a")
    (run / "config.toml").write_text("[")
    assert detail.of(ServedRuns([run.parent]), id_of(run), "")["config"]["preset"] == "sac"
    (run / "checkpoints").symlink_to((run / "checkpoints").rename(tmp_path / "outside"))
    served = ServedRuns([run.parent])
    assert (detail.of(served, id_of(run), ""), overview.of(served)["has_links_out"]) == (None, True)


def test_no_name_in_a_sweeps_list_breaks_the_page_or_leads_out(tmp_path):
    saved(tmp_path / "outside", [1])
    saved(tmp_path / "runs/a", [1])
    names = ["a", "../outside", str(tmp_path / "outside"), "..", "a\0b", "\ud800"]
    (tmp_path / "runs/sweep.json").write_text(json.dumps({"runs": names}))
    assert [run["name"] for run in json.loads(everything(tmp_path / "runs"))[0]["runs"]] == ["a"]


def test_no_file_that_is_nested_too_deeply_breaks_the_page(tmp_path):
    for name in ("status", "heartbeat", "info", "run", "provenance", "command", "sweep"):
        run = saved(tmp_path / name, [1], env="pong", preset="ppo", agent_steps=2_000_000)
        (tmp_path / "sweep.json" if name == "sweep" else run / f"{name}.json").write_text("[" * 100_000)
    listing, *_ = json.loads(everything(tmp_path))
    assert len(listing["runs"]) == 7
    assert chart(tmp_path / "info")["published"]


def test_the_largest_numbers_break_no_chart(tmp_path):
    largest = sys.float_info.max
    run = saved(tmp_path / "a", [1, largest], env="pong", preset="ppo", state="interrupted", agent_steps=1e300)
    assert chart(run)["series"][0]["mean"] == [1, None, None]


def test_secrets_in_settings_are_hidden_everywhere_and_still_tell_variants_apart(tmp_path):
    for name in "ab":
        kwargs = {"apiKey": f'hunter"{name}', "server": f"db://me:sesame{name}@host/x", "tokenizer": "gpt2"}
        run = saved(tmp_path / name, [1, 2], state="failed", error=f'hunter"{name} was refused')
        with (run / "config.toml").open("a") as file:
            file.write("\n[env.kwargs]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in kwargs.items()))
    shown = everything(tmp_path)
    assert ["hunter" in shown, "sesame" in shown, "gpt2" in shown, "db://me:(hidden" in shown] == [0, 0, 1, 1]
    assert len(json.loads(shown)[2]["series"]) == 2


@pytest.mark.parametrize("junk", [math.nan, "text", [1], {"a": math.inf}, None])
def test_junk_in_a_status_breaks_nothing(tmp_path, junk):
    keys = ["agent_steps", "seconds", "steps_per_second", "score_last20", "best_eval_score", "checkpoint_steps"]
    keys += ["health", "time_split", "advice", "processes", "evaluators", "device", "error", "phase"]
    saved(tmp_path / "a", [1, math.nan], **dict.fromkeys(keys, junk))
    listing, (about,), curves = json.loads(everything(tmp_path))
    assert (listing["runs"][0]["score"], about["processes"], about["time_split"]) == (None, [], {})
    assert curves["series"][0]["mean"] == [0.1, None]
