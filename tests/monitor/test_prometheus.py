import json
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from joyride.monitor.prometheus import listed, run_metrics, serving
from joyride.monitor.status import RunStats, Status
from joyride.storage.run_info import run_info
from tests.making import config_for


def test_every_term_is_served_whatever_its_name():
    status = Status("running", "training", 0, 0, 0, 0, 0, None, None, None, 0, 0, "cpu")
    latest = dict.fromkeys(["loss", "replay_loss", "kl", "replay_size", "replay_bytes", "replay_lost"], 1.0)
    families = run_metrics(run_info(config_for("CartPole-v1")), RunStats(status, 0, latest, {}, [], [], 0, 0, 0))
    (terms,) = (family.samples for family in families if family.name == "joyride_loss")
    assert [sample.labels["term"] for sample in terms] == ["loss", "replay_loss"]


def test_a_key_of_info_is_a_label_whatever_its_name():
    status, key = Status("running", "training", 0, 0, 0, 0, 0, None, None, None, 0, 0, "cpu"), 'a "b"\\ é}'
    stats = RunStats(status, 0, {}, {}, [], [], 0, 0, 0, episode_info={key: 0.5})
    with serving("127.0.0.1", 0, lambda: run_metrics(run_info(config_for("CartPole-v1")), stats)) as url:
        families = text_string_to_metric_families(urlopen(url).read().decode())
    ((sample,),) = (family.samples for family in families if family.name == "joyride_episode_info_mean")
    assert (sample.labels, sample.value) == ({"key": key}, 0.5)


def test_a_resume_replaces_a_killed_runs_target_and_the_last_run_leaves_nothing(tmp_path):
    def targets():
        return sorted(json.loads(file.read_text())[0]["targets"][0] for file in tmp_path.glob(".prometheus/*"))

    killed = listed("http://127.0.0.1:1/metrics", tmp_path / "a/run", tmp_path / "a")
    killed.__enter__()
    with listed("http://127.0.0.1:2/metrics", tmp_path / "a/run", tmp_path / "a"):
        with listed("http://[::1]:3/metrics", tmp_path / "b/run", tmp_path / "b"):
            assert targets() == ["127.0.0.1:2", "[::1]:3"]
        assert targets() == ["127.0.0.1:2"]
    assert not list(tmp_path.iterdir())
